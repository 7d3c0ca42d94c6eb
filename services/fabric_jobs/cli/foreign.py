"""Another system's file, given where a job is expected, is pointed to `fabctl convert`."""

import os
import shlex
from pathlib import Path

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.output import note
from fabric_schemas.files.errors import BadFile

_INTERPRETERS = ("sbatch", "bash", "sh")


def refuse_if_foreign(data: bytes, name: str, error: BadFile) -> None:
    """For a file that is no good as a job file."""
    from fabric_jobs.convert.formats import Format, recognise

    found = recognise(data)
    if found is Format.SKYPILOT:
        # It may as well be a job file with `run` for `command`.
        raise CommandError(f"{error}\nIf this is {found}, {_pointer(name)}")
    if found:
        subject = "The standard input" if name == "-" else name
        raise CommandError(f"{subject} is {found}, not a job file: {_pointer(name)}")


def look_at_program(command: tuple[str, ...]) -> None:
    """A batch script may well run, so only what could not is refused."""
    is_interpreted = len(command) > 1 and command[0] in _INTERPRETERS
    path = Path(command[1 if is_interpreted else 0])
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113  (a script is too long a name)
        return
    from fabric_jobs.convert.formats import MAX_ORIGINAL_BYTES, recognise

    with path.open("rb") as file:
        found = recognise(file.read(MAX_ORIGINAL_BYTES + 1))
    if found and (is_interpreted or os.access(path, os.X_OK)):
        note(f"{path} is {found}, and what it asks for is not read: {_pointer(str(path))}")
    elif found:
        raise CommandError(f"{path} is {found}, not a program: {_pointer(str(path))}")


def _pointer(name: str) -> str:
    return f"`fabctl convert {shlex.quote(name)}` makes Fabric's file of it"
