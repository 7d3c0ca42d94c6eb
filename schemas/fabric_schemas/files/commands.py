"""A command as people write it: a list of words, one line, or a script."""

import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from fabric_schemas.files.fields import Text

SHEBANG = "#!"
"""A command whose first word starts with this is a script, for the interpreter that it names."""

_SHELL_SYNTAX = re.compile(r"[|&;<>$`*?~()#\n]|^\w+=")
_PASTED_SPACE = re.compile("[\u00a0\u2007\u202f\u200b]")


def _words(value: Any) -> Any:
    """A command on one line is split into words, unless it needs a shell."""
    if isinstance(value, bool):
        return [value]
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith(SHEBANG):
        return [f"{text}\n"]
    if _SHELL_SYNTAX.search(text):
        return ["sh", "-c", text]
    if pasted := _PASTED_SPACE.search(text.partition(" ")[0]):
        raise ValueError(f"has a no-break or invisible space after '{text[: pasted.start()]}': retype it")
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("has a quote that is not closed, or ends in a backslash") from None


def _setup_words(value: Any) -> Any:
    """Text is for a shell that stops at a failure. So is a list of lines, unlike [pip, install, .]."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        is_words = value[0].startswith(SHEBANG) or "".join(value[1:2]).startswith("-")
        if not is_words and any(" " in item for item in value):
            # By itself, -e lets `a && b` pass when `a` fails.
            value = "\n(exit $?)\n".join(value)
    if isinstance(value, str) and value.strip() and not value.lstrip().startswith(SHEBANG):
        return ["sh", "-ec", value.strip()]
    return _words(value)


def _names_a_program(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0].strip():
        raise ValueError("must start with the program to run, such as [python, train.py]")
    if command[0].startswith(SHEBANG):
        interpreter, _, script = command[0].removeprefix(SHEBANG).partition("\n")
        if not (interpreter.strip() and script.strip()):
            raise ValueError("a script is a line such as #!/bin/bash and then its commands: write `|` above")
    return command


Command = Annotated[
    tuple[Text, ...],
    BeforeValidator(_words, json_schema_input_type=list[str | float | bool] | str),
    AfterValidator(_names_a_program),
]
Setup = Annotated[
    tuple[Text, ...],
    BeforeValidator(_setup_words, json_schema_input_type=list[str | float | bool] | str),
    AfterValidator(_names_a_program),
]
