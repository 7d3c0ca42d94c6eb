"""Slurm's own meaning of sizes, times and lists of indexes."""

import math
import re

from fabric_schemas.files.job import MAX_SWEEP_JOBS
from fabric_schemas.units import MIB, MINUTE_MS

_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_INDEXES = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?")


def parse_count(text: str) -> int:
    if not (match := re.fullmatch("([0-9]{1,9})([kK]?)", text)):
        raise ValueError(f"'{text}' is not a whole number")
    return int(match[1]) * (1024 if match[2] else 1)


def parse_size(text: str) -> int:
    """In bytes. Every unit is binary, a bare number is MiB, and Slurm counts in whole MiB."""
    if not (match := re.fullmatch("([0-9]{1,15})(?:([KMGT])(?:i?B)?)?", text, re.IGNORECASE)):
        raise ValueError(f"'{text}' is not a size that Slurm reads: write a whole number, such as 64G")
    kibibytes = int(match[1]) << 10 * "KMGT".index((match[2] or "M").upper())
    return math.ceil(kibibytes / 1024) * MIB


def parse_span(text: str) -> int:
    """In milliseconds: `M`, `M:S` or `H:M:S`, and after `D-` the same start with hours."""
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"'{text}' is not a time that Slurm reads: write minutes, or such as 1-12:00:00")
    parts = [int(part) for part in match[2].split(":")]
    seconds_in = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86_400 + sum(n * each for n, each in zip(parts, seconds_in, strict=False))
    return seconds * 1000


def parse_time_limit(text: str) -> int:
    """Rounded up to whole minutes. Zero means none."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return 0
    return math.ceil(parse_span(text) / MINUTE_MS) * MINUTE_MS


def parse_indexes(text: str) -> list[int]:
    """Of an array: `0-15`, `0,6,16-32` or `0-15:4`."""
    indexes: set[int] = set()
    for part in text.strip("[]").split(","):
        if not (match := _INDEXES.fullmatch(part)) or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"'{part}' is not a range of indexes such as 0-15 or 0-15:4")
        indexes.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))[: 10**5])
        if len(indexes) > MAX_SWEEP_JOBS:
            raise ValueError(f"a sweep has at most {MAX_SWEEP_JOBS:,} jobs: split the array")
    return sorted(indexes)
