"""Types a page's `console session` blocks into a shell, and compares what it prints with what they show.

A block may leave lines out, and `...` stands for any part of one. Ids, times, durations and decimals may
differ. An id that the page shows stands, in later commands, for the one that was really printed there.
"""

import re
import subprocess
import time

ID = r"\b[0-9a-z]{14}\b"
SHOWN_ID = rf"(?=[a-z]*\d){ID}"
"""On a page, a digit tells it from a long word."""
DURATION = r"\b(?:[\d.]+(?:ms|s|m|h|d))+\b"
TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d(?::[\d.]+)?Z?"
VARYING = {
    "time": TIME,
    "duration": DURATION,
    "decimal": r"\d+\.\d+",
    "revision": r"revision \d+",
    "gap": " +",
}
PARTS = re.compile(
    "|".join(f"(?P<{name}>{part})" for name, part in {"id": SHOWN_ID, "any": r"\.\.\.", **VARYING}.items())
    + "|."
)
QUESTION = re.compile(r"fabctl (why|list|nodes|capacity|doctor|config diff)\b")
"""It is asked again until the services have got as far as the page, as they have for a person who types."""
PATIENCE_S = 20


def steps(page):
    """Each command, with the lines that are shown after it."""
    for block in re.findall(r"^```console session\n(.*?)^```", page.read_text(), re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = re.split(r"(?<!\\)\n", step)
            yield command, [line.strip() for line in shown if line.strip()]


class Session:
    def __init__(self, folder, env):
        self._folder, self._env, self._ids = folder, env, {}
        (folder / ".exported").touch()

    def follow(self, page):
        for command, shown in steps(page):
            give_up_s = time.monotonic() + PATIENCE_S * bool(QUESTION.match(command))
            while fault := self._fault(command, shown):
                assert time.monotonic() < give_up_s, f"$ {command}\n{fault}"

    def _fault(self, command, shown):
        typed = re.sub(r"\b\w{4,14}\b", self._real_id, command)
        script = f". ./.exported; trap 'export -p > .exported' EXIT\n{typed}"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self._folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        stated = re.search(r"# exits with (\d)", command)
        if done.returncode != (int(stated[1]) if stated else 0):
            return f"{done.stdout}\nIt exited with {done.returncode}."
        printed = (line.strip() for line in done.stdout.splitlines())
        for line in shown:
            if not (found := next(filter(None, map(self._pattern(line).fullmatch, printed)), None)):
                return (
                    f"{done.stdout}\nThe page shows a line that is not there, or not in that place:\n{line}"
                )
            self._ids |= {name.removeprefix("_"): real for name, real in found.groupdict().items()}
        return None

    def _real_id(self, word):
        return next((real for shown, real in self._ids.items() if shown.startswith(word[0])), word[0])

    def _pattern(self, line):
        def part(found):
            if found.lastgroup == "id":
                return self._ids.get(found[0], f"(?P<_{found[0]}>{ID})")
            return {"any": ".*", **VARYING}.get(found.lastgroup, re.escape(found[0]))

        return re.compile(PARTS.sub(part, line))
