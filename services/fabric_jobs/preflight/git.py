"""A git ref fixed to its commit, and that commit's files."""

import asyncio
import os
import re
import signal
from contextlib import closing, suppress
from pathlib import Path

from fabric_jobs.preflight.logins import git as login
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_schemas.files.errors import closest
from fabric_schemas.units import MIB, format_bytes

MOST_OUTPUT_BYTES = 64 * MIB

_COMMIT = re.compile("[0-9a-f]{40}")
_SHORT_COMMIT = re.compile("[0-9a-f]{7,39}")
_TRANSIENT = re.compile(
    r"could not resolve|failed to connect|couldn't connect|timed out|connection (refused|reset|closed)"
    r"|unreachable|returned error: (5\d\d|429)|early eof|hung up|empty reply|no space left",
    re.IGNORECASE,
)
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    # Not `ext::`, which runs a command.
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_LFS_SKIP_SMUDGE": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
}
# A commit gives the same files whatever the settings of the account that preflight runs as.
_CHECKOUT_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "filter.lfs.process=",
    "filter.lfs.smudge=",
    "filter.lfs.required=false",
)


async def resolve_ref(url: str, ref: str) -> str:
    """The commit that a branch, tag or whole commit id names."""
    if _COMMIT.fullmatch(ref.lower()):
        return ref.lower()
    listing = (line.partition("\t") for line in (await run_git("ls-remote", "--", url)).splitlines())
    commits = {name: commit for commit, _, name in listing}
    # An annotated tag is an object of its own, and `^{}` is the commit under it.
    names = [name for name in (ref, f"refs/heads/{ref}", f"refs/tags/{ref}") if name in commits]
    found = {commits.get(f"{name}^{{}}", commits[name]) for name in names}
    if len(found) > 1:
        raise Refused(f"'{ref}' is both a branch and a tag: write refs/heads/{ref} or refs/tags/{ref}")
    if found:
        return found.pop()
    if _SHORT_COMMIT.fullmatch(ref):
        raise Refused(f"it has no branch or tag '{ref}'; to name a commit, give all 40 digits")
    known = [name.split("/", 2)[2] for name in commits if name.startswith(("refs/heads/", "refs/tags/"))]
    match = closest(ref, [name for name in known if name.isprintable()])
    raise Refused(f"it has no branch or tag '{ref}'" + (f"; did you mean '{match}'?" if match else ""))


async def check_out(url: str, commit: str, folder: Path) -> None:
    """Put one commit's files in an empty folder, without history or submodules."""
    await run_git("init", "--quiet", "--template=", str(folder))
    await run_git("-C", str(folder), "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, commit)
    settings = (word for setting in _CHECKOUT_SETTINGS for word in ("-c", setting))
    await run_git("-C", str(folder), *settings, "checkout", "--quiet", "--detach", "FETCH_HEAD")


async def committed_settings(folder: Path, name: str) -> dict[str, str]:
    """The settings in a checkout's own file, such as .gitmodules, and none from files that it includes."""
    file = folder / name
    if file.is_symlink() or not file.is_file():
        return {}
    listing = await run_git("config", "--no-includes", "--file", str(file), "--list", "-z")
    return {key: value for key, _, value in (item.partition("\n") for item in listing.split("\0")[:-1])}


class GitRefused(Refused):
    def __init__(self, cause: str, stderr: str = "") -> None:
        super().__init__(cause)
        self.stderr = stderr


async def run_git(*arguments: str, stdin: str = "") -> str:
    try:
        process = await asyncio.create_subprocess_exec(
            "git",
            *arguments,
            env={**os.environ, **_ENVIRONMENT, **login.variables()},
            stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            # With no terminal ssh cannot prompt, and git's helpers can be ended along with it.
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Unavailable("git is not installed where preflight runs") from None
    try:
        output, errors, _ = await asyncio.gather(
            _read(process, process.stdout), _read(process, process.stderr), _feed(process.stdin, stdin)
        )
        await process.wait()
    except (asyncio.CancelledError, Refused):
        _kill(process)
        await process.wait()
        raise
    if process.returncode == 0:
        return os.fsdecode(output)
    text = errors.decode(errors="replace").strip()
    cause = text.partition("\n")[0].removeprefix("fatal: ") or f"git exited with {process.returncode}"
    if _TRANSIENT.search(text):
        raise Unavailable(cause)
    if "terminal prompts disabled" in text:
        cause = "it wants a login, or there is no such repository: ask the operator to give the team one"
    raise GitRefused("it has no such commit" if "not our ref" in text else cause, text)


async def _read(process: asyncio.subprocess.Process, stream: asyncio.StreamReader | None) -> bytes:
    """A job chooses the server, and so how much git has to say."""
    data = bytearray()
    while stream and (chunk := await stream.read(MIB)):
        data += chunk
        if len(data) > MOST_OUTPUT_BYTES:
            # It is read to its end all the same, since a process is not over until its pipes are.
            _kill(process)
            while await stream.read(MIB):
                pass
            raise Refused(f"git lists over {format_bytes(MOST_OUTPUT_BYTES)} of it: submit a clone instead")
    return bytes(data)


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


async def _feed(stream: asyncio.StreamWriter | None, text: str) -> None:
    if stream:
        with suppress(ConnectionError), closing(stream):
            stream.write(os.fsencode(text))
            await stream.drain()
