"""Writes docs/reasons.md from the guide to the reasons."""

import argparse
import sys
from itertools import groupby
from pathlib import Path

from fabric_schemas.reasons.guide import guide

PAGE = Path(__file__).parent.parent / "docs" / "reasons.md"
HEAD = """\
# Reasons

<!-- Written by `make schemas` from fabric_schemas/reasons/guide.toml. Do not edit. -->

A **reason** says why a job waits, or why a run or a job ended. Its message has the numbers of the case. Its
**code** never changes, and is what `--json`, events, traces and metrics carry. `fabctl explain CODE` and
`GET /v1/reasons/CODE` give an entry of this page."""


def page() -> str:
    paragraphs = [HEAD]
    for topic, entries in groupby(guide().values(), lambda entry: entry.topic):
        paragraphs.append(f"## {topic}")
        paragraphs += (f"### `{entry.code}`\n\n{' '.join(entry.sentences)}" for entry in entries)
    return "\n\n".join(paragraphs) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is stale")
    if not parser.parse_args().check:
        PAGE.write_text(page(), "utf-8")
    elif not PAGE.exists() or PAGE.read_text("utf-8") != page():
        sys.exit(f"{PAGE} is stale: run `make schemas`.")


if __name__ == "__main__":
    main()
