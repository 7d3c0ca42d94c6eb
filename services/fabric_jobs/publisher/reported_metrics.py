"""The numbers in a job's `metrics.json`, which its sweep's table shows."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fabric_jobs.storage import Store
from fabric_schemas.files.errors import printable
from fabric_schemas.manifest import Manifest
from fabric_schemas.units import MIB, format_bytes

_PATHS = ("outputs/metrics.json", "outputs/replica-0/metrics.json")
_MOST_BYTES, _MOST_NUMBERS, _DEEPEST, _LONGEST_NAME = MIB, 64, 4, 80


class Reported(NamedTuple):
    numbers: dict[str, float]
    problem: str | None = None


def read_metrics(manifest: Manifest, results: Store) -> Reported:
    file = next((file for file in manifest.files if file.path in _PATHS), None)
    if file is None:
        return Reported({})
    if file.size_bytes > _MOST_BYTES:
        return Reported({}, f"metrics.json is not shown, as it is larger than {format_bytes(_MOST_BYTES)}")
    data = b""
    # The team may have put another file in its place since.
    for chunk in results.stream(file.key):
        if len(data := data + chunk) > _MOST_BYTES:
            break
    return parse_metrics(data)


def parse_metrics(data: bytes) -> Reported:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        return Reported({}, 'metrics.json is not shown, as it is not one JSON object such as {"loss": 0.25}')
    found = list(islice(_numbers(document, ()), _MOST_NUMBERS + 1))
    too_many = f"only the first {_MOST_NUMBERS} numbers of metrics.json are shown"
    return Reported(dict(found[:_MOST_NUMBERS]), too_many if len(found) > _MOST_NUMBERS else None)


def _numbers(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    """Of a list, which is a number's history, the last counts. NaN and infinity are no JSON, and do not."""
    if isinstance(value, list) and value:
        value = value[-1]
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for name, inner in value.items():
            yield from _numbers(inner, (*path, name))
    elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max:
        yield printable(".".join(path), _LONGEST_NAME), float(value)
