"""Quantities as people write them, and as the integers used inside.

`parse_*` raises ValueError with a sentence fit for a user, and refuses what could mean two things.
`format_*` rounds, for messages. The annotated types write an exact form that reads back the same.
"""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

KIB, MIB, GIB, TIB, PIB = (1 << 10 * power for power in range(1, 6))
SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

# The largest integer that every JSON reader holds exactly.
_LARGEST = 2**53 - 1
_LONGEST_TEXT = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_TIME_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_AMOUNT = re.compile(rf"\+?({_NUMBER})\s*([A-Za-z]*)")
_SPAN = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-9]+):([0-5]?[0-9])")
# After Slurm's days come hours, so nothing is ambiguous. Four digits would be a year.
_DAYS_AND_HOURS = re.compile(r"([0-9]{1,3})-([0-9]{1,2})(?::([0-5]?[0-9]))?")
_KUBERNETES = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?[0-9]{{1,2}})|([KMGTPE]i|[numkMGTPE]|))")

_BINARY = {"Pi": PIB, "Ti": TIB, "Gi": GIB, "Mi": MIB, "Ki": KIB}
_DECIMAL = {"PB": 10**15, "TB": 10**12, "GB": 10**9, "MB": 10**6, "KB": 10**3}
_BYTE_UNITS = {
    **dict.fromkeys(("b", "byte", "bytes"), 1),
    **{name.lower() + tail: size for name, size in _BINARY.items() for tail in ("", "b")},
    **{name[0].lower() + tail: size for name, size in _DECIMAL.items() for tail in ("", "b")},
}
_SPANS = {"d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_TIME_UNITS = {
    **_SPANS,
    **dict.fromkeys(("sec", "secs", "second", "seconds"), SECOND_MS),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), MINUTE_MS),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), HOUR_MS),
    **dict.fromkeys(("day", "days"), DAY_MS),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY_MS),
}
_KUBERNETES_SUFFIXES = {
    **{prefix: Fraction(1000) ** power for power, prefix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


def parse_bytes(value: object) -> int:
    """Read a size such as `32Gi`, `32GB` or `1.5 tb`. `Gi` is binary; `G` and `GB` are decimal."""
    expected = "a size such as 32Gi or 500MB"
    number, unit = _amount(value, expected)
    if not unit:
        if Fraction(number):
            raise ValueError(f"{number} has no unit: write {number}Gi, {number}Mi or {number}B")
        return 0
    if unit == "m":
        raise ValueError(
            f"{number}m is ambiguous (megabytes to Docker, thousandths of a byte to Kubernetes): "
            f"write {number}Mi or {number}Gi"
        )
    if unit.lower() not in _BYTE_UNITS:
        raise ValueError(f"'{unit}' is not a unit of size: write {expected}")
    return _bounded(math.ceil(_exact(number) * _BYTE_UNITS[unit.lower()]), value)


def parse_cpu(value: object) -> int:
    """Read cores (`6`, `1.5`) or millicores (`500m`), giving millicores."""
    return _thousandths(value, "a number of cores such as 6, 1.5 or 500m")


def parse_gpu(value: object) -> int:
    """Read a number of GPUs (`2`, `0.25`), giving thousandths of a GPU."""
    return _thousandths(value, "a number of GPUs such as 2 or 0.25")


def parse_duration(value: object) -> int:
    """Read `90m`, `1h30m`, `2 days`, `04:00:00` or Slurm's `2-12[:00[:00]]`, giving milliseconds."""
    expected = "a duration such as 90m, 1h30m or 04:00:00"
    text = _text(value, expected).lower()
    if re.fullmatch(_NUMBER, text):
        if Fraction(text):
            raise ValueError(f"{text} has no unit: write {text}s, {text}m or {text}h")
        return 0
    if re.fullmatch("[0-9]+:[0-9]+", text):
        raise ValueError(
            f"{text} is ambiguous (hours and minutes, or minutes and seconds): write {text}:00 or 00:{text}"
        )
    if clock := _CLOCK.fullmatch(text) or _DAYS_AND_HOURS.fullmatch(text):
        parts = zip(clock.groups("0"), (DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS), strict=False)
        return _bounded(sum(int(count) * size for count, size in parts), value)
    spans = _SPAN.findall(text)
    if not spans or _SPAN.sub("", text) or any(unit not in _TIME_UNITS for _, unit in spans):
        raise ValueError(f"{text!r} is not {expected}")
    if len({_TIME_UNITS[unit] for _, unit in spans}) < len(spans):
        raise ValueError(f"{text!r} names a unit twice: write {expected}")
    total = sum(_exact(count) * _TIME_UNITS[unit] for count, unit in spans)
    return _bounded(math.ceil(total), value)


def parse_time(value: object) -> int:
    """Read an RFC 3339 time, giving milliseconds since the epoch. The zone is required."""
    expected = "a time such as 2027-01-02T06:00:00Z"
    text = value.isoformat() if isinstance(value, datetime) else _text(value, expected)
    try:
        moment = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
    except ValueError:
        raise ValueError(f"{text!r} is not {expected}") from None
    if moment.tzinfo is None:
        raise ValueError(f"{text} has no time zone: write {moment.isoformat()}Z, or an offset such as +01:00")
    if moment < _EPOCH or moment.year >= 9999:
        raise ValueError(f"{text} is out of range: write {expected}")
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def parse_kubernetes_quantity(value: object, *, milli: bool = False) -> int:
    """Read a quantity by Kubernetes' grammar, rounded up to whole units or to thousandths."""
    expected = "a Kubernetes quantity such as 32Gi, 500m or 1e3"
    match = _KUBERNETES.fullmatch(_text(value, expected))
    if match is None:
        raise ValueError(f"{value!r} is not {expected}")
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _KUBERNETES_SUFFIXES[suffix]
    return math.ceil(Fraction(number) * scale * (1000 if milli else 1))


def format_bytes(size: int) -> str:
    """`32Gi`, `38.6Gi`, `32GB`: to one decimal, and in decimal units if it was so written."""
    if size % MIB:
        for name in ("TB", "GB", "MB"):
            count, rest = divmod(size, _DECIMAL[name])
            if not rest and 0 < count < 1000:
                return f"{count}{name}"
    for name, unit in _BINARY.items():
        if abs(size) >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + name
    return f"{size}B"


def format_cpu(cpu_milli: int) -> str:
    """Cores, exactly and without a noun: `6`, `1.5`."""
    whole, rest = divmod(abs(cpu_milli), 1000)
    return ("-" if cpu_milli < 0 else "") + f"{whole}.{rest:03}".rstrip("0").rstrip(".")


def format_gpu(gpu_milli: int) -> str:
    """GPUs, exactly and without a noun: `2`, `0.25`."""
    return format_cpu(gpu_milli)


def format_duration(duration_ms: int) -> str:
    """Short, for messages: `250ms`, `45s`, `1m30s`, `14m`, `1h30m`, `2d4h`."""
    duration_ms = max(duration_ms, 0)
    steps = ((DAY_MS, HOUR_MS), (10 * MINUTE_MS, MINUTE_MS), (SECOND_MS, SECOND_MS), (0, 1))
    step = next(step for least, step in steps if duration_ms >= least)
    return _exact_duration(duration_ms - duration_ms % step)


@lru_cache(maxsize=16)
def format_time(time_ms: int) -> str:
    """RFC 3339 in UTC, always with milliseconds, so that times sort as text.

    The end of a very long timeout lies past the year 9999, which is as far as RFC 3339 goes.
    """
    moment = _EPOCH + timedelta(milliseconds=min(max(time_ms, 0), _LAST_TIME_MS))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _text(value: object, expected: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected {expected}")
    text = str(value).strip()
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"too long: write {expected}")
    if text.startswith("-"):
        raise ValueError(f"{text!r} is negative: write {expected}")
    return text


def _amount(value: object, expected: str) -> tuple[str, str]:
    text = _text(value, expected)
    match = _AMOUNT.fullmatch(text)
    if match is None:
        hint = " (use a point for decimals, and no commas)" if "," in text else ""
        raise ValueError(f"{text!r} is not {expected}{hint}")
    return match[1], match[2]


def _exact(number: str) -> Fraction | int:
    # Most numbers are whole, and a Fraction takes ten times as long.
    return int(number) if number.isdigit() else Fraction(number)


def _thousandths(value: object, expected: str) -> int:
    number, unit = _amount(value, expected)
    if unit not in ("", "m"):
        raise ValueError(f"'{number}{unit}' is not {expected}")
    amount = _exact(number) * (1 if unit else 1000)
    if amount.denominator != 1:
        raise ValueError(f"{number}{unit} is finer than a thousandth: write {expected}")
    return _bounded(int(amount), value)


def _bounded(amount: int, value: object) -> int:
    if amount > _LARGEST:
        raise ValueError(f"{value} is too large")
    return amount


def _exact_bytes(size: int) -> str:
    forms = (
        f"{size // unit}{name}" for name, unit in {**_BINARY, **_DECIMAL, "B": 1}.items() if size % unit == 0
    )
    return min(forms, key=len) if size else "0B"


def _exact_duration(duration_ms: int) -> str:
    text = ""
    for name, size in _SPANS.items():
        count, duration_ms = divmod(duration_ms, size)
        text += f"{count}{name}" if count else ""
    return text or "0s"


def _read_by(parse: Callable[[object], int]) -> BeforeValidator:
    """Jobs ask for the same few quantities again and again."""
    remembered = lru_cache(maxsize=256, typed=True)(parse)
    return BeforeValidator(lambda value: remembered(value) if type(value) in (str, int) else parse(value))


def _written_by(write: Callable[[int], str]) -> PlainSerializer:
    remembered = lru_cache(maxsize=256)(write)
    return PlainSerializer(lambda amount: remembered(amount), return_type=str)


def _schema(*examples: str | float) -> WithJsonSchema:
    textual = all(isinstance(example, str) for example in examples)
    return WithJsonSchema({"type": "string" if textual else ["string", "number"], "examples": list(examples)})


Bytes = Annotated[int, _read_by(parse_bytes), _written_by(_exact_bytes), _schema("32Gi", "500MB")]
Millicores = Annotated[int, _read_by(parse_cpu), _written_by(format_cpu), _schema(6, "500m")]
GpuMilli = Annotated[int, _read_by(parse_gpu), _written_by(format_gpu), _schema(2, 0.25)]
Duration = Annotated[
    int, _read_by(parse_duration), _written_by(_exact_duration), _schema("1h30m", "04:00:00")
]
Timestamp = Annotated[
    int, BeforeValidator(parse_time), _written_by(format_time), _schema("2027-01-02T06:00:00Z")
]
