"""Notes on a command that is legal, and unlikely to do what its author means."""

import re
from collections.abc import Iterator

from fabric_schemas.files.commands import SHEBANG
from fabric_schemas.spec import JobSpec

_SHELL = re.compile(r"(^|[/\s])(a|ba|da|k|z)?sh(\s|$)")
_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)")
_QUOTED = re.compile(
    r"""<<-?\s*+["']?(\w++)["']?.*?\n[ \t]*+\1\b|'[^']*+'|"(?:\\.|[^"\\])*+"|\\\n|(?<!\S)#[^\n]*+""",
    re.DOTALL,
)
_LONGEST_SCRIPT = 8192  # the patterns take quadratic time on text that is made for it
_STOPS_AT_ERRORS = re.compile(r"(^|\s)set\s+(-\w*e|.*errexit)")
_KEYWORD = re.compile(r"^(do|then|else)\b\s*")
# A line that only leads up to the next, or cannot fail in a way that matters.
_HARMLESS = re.compile(
    r"(export|echo|set|trap|if|elif|fi|for|while|until|case|exit)\b|\w+=\S*$|.*([|&{(]$|\|\|)"
)
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")


def advice_on(spec: JobSpec) -> Iterator[str]:
    script = _shell_script(spec.command)
    for key, found in (("setup", spec.setup and _shell_script(spec.setup)), ("script", script)):
        if found and len(found[1]) <= _LONGEST_SCRIPT:
            yield from _hidden_failures(key, *found)
    if not spec.expand:
        yield from _literal_variables(spec, () if script else spec.command)


def _shell_script(command: tuple[str, ...]) -> tuple[str, str] | None:
    """The shell with its options, and the text that it is given."""
    if command[0].startswith(SHEBANG):
        shell, _, text = command[0].removeprefix(SHEBANG).partition("\n")
    else:
        last_option = next((n for n, word in enumerate(command[:-1]) if re.fullmatch(r"-\w*c", word)), 0)
        shell, text = (
            (" ".join(command[: last_option + 1]), command[last_option + 1]) if last_option else ("", "")
        )
    return (shell.strip(), text) if _SHELL.search(shell) else None


def _hidden_failures(key: str, shell: str, text: str) -> Iterator[str]:
    code = _QUOTED.sub(" ", text)
    steps = [step for each in re.split("[;\n]", code) if (step := _KEYWORD.sub("", each.strip()))]
    is_strict = _STOPS_AT_ERRORS.search(code) or re.search(r"\s-\w*e", shell)
    # Under -e too, a line that fails before its last && is passed over.
    hides = [step for step in steps[:-1] if not _HARMLESS.match(step) and (not is_strict or "&&" in step)]
    if hides and is_strict and "(exit $?)" not in steps:
        yield f"the {key} goes on when a line fails before an &&, even with `set -e`: put each part on a line"
    elif hides and not is_strict:
        yield f"the {key} goes on after a line fails, and only its last line counts: start it with `set -e`"
    if re.search(r"(?<!&)&\s.*\bwait\s*($|[;\n])", code, re.DOTALL) and "trap" not in code:
        yield "a bare `wait` hides the failure of what ran in the background: wait for each by its id"
    if "pipefail" in code and shell.split()[0].rpartition("/")[2] == "sh":
        yield "`sh` may refuse `pipefail`: make the first line #!/bin/bash"
    elif "pipefail" not in shell + code and _PIPE.search(code) and "esac" not in steps:
        yield "a failure before a | goes unnoticed: start it with #!/bin/bash and `set -eo pipefail`"


def _literal_variables(spec: JobSpec, words: tuple[str, ...]) -> Iterator[str]:
    texts = [(f"`env` {name}", text) for name, text in spec.env.items()]
    texts += [("`command`", word) for word in words if "\n" not in word]
    for where, text in texts:
        if found := _VARIABLE.search(text):
            fix = "add `expand: true` (or --expand) to have it replaced"
            yield f"${found[1]} in {where} is passed on as it is written: {fix}"
            return
