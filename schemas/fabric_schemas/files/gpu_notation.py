"""GPUs as users of Slurm and SkyPilot write them, turned into the keys of `resources.gpu`."""

import re
from typing import Any

from fabric_schemas.files.errors import printable
from fabric_schemas.files.fields import listed
from fabric_schemas.units import parse_gpu

_LONGEST_TEXT = 8192
_NUMBER = r"\+?[0-9.]+ ?m?\+?"
_COUNT = re.compile(rf"-?{_NUMBER}|-?[0-9]+,[0-9]{{1,2}}")
_GRES = re.compile(r"(?:(?:--)?gres[/:=]|nvidia\.com/)?gpus?(?:[:=]\s*|$)", re.IGNORECASE)
_COUNT_FIRST = re.compile(r"([0-9]{1,3}) ?[x*] ?([a-z].*)", re.IGNORECASE)
_MEMORY = re.compile(r"[0-9.]+ ?Gi?B?\+?", re.IGNORECASE)
_MIG_TYPE = re.compile(r"(?:(.+)[_-])?([0-9]g\.[0-9]+gb(?:\+me)?)", re.IGNORECASE)
_MODEL_KEY = re.compile(r".*[0-9].*|gpu|.*/gpu", re.IGNORECASE)


def names_models(mapping: dict[Any, Any]) -> bool:
    """Whether it is like `{A100: 8}`. A model has a digit in its name, and none of our keys has."""
    return bool(mapping) and all(_MODEL_KEY.fullmatch(str(key)) for key in mapping)


def alternatives(value: Any) -> Any:
    """`a100|h100` is the list that it looks like, alone or within a list."""
    names = listed(value)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return names
    for name in names:
        if ":" in name:
            raise ValueError(f"'{printable(name)}' is not a model's name: give the number as `count`")
    return [each for name in names for each in name.split("|")]


def as_keys(value: Any) -> Any:
    """`2`, `A100`, `A100:2`, `gpu:a100:2`, `a100|h100:2`, `{A100: 2}` and `[A100:2, H100:2]`."""
    if isinstance(value, int | float) or (isinstance(value, str) and _COUNT.fullmatch(value.strip())):
        return {"count": value}
    if isinstance(value, dict) and names_models(value):
        return _any_of([str(key) if count is None else f"{key}:{count}" for key, count in value.items()])
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return _any_of([each for item in value for each in item.split("|")])
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_TEXT:
        raise ValueError("too long: write a number, or a model and a number such as A100:2")
    if "&" in value or ("," in value and value.count(":") > 1 and _GRES.match(value)):
        raise ValueError(
            f"'{printable(value)}' asks for several kinds at once, and a replica's GPUs are of one: "
            "for either model, write such as a100|h100:2"
        )
    return _any_of(re.split("[|,]", value))


def _any_of(options: list[str]) -> dict[str, Any]:
    names, counts = zip(*map(_name_and_count, options), strict=True)
    # In `a100|h100:4` the count is for both.
    if any(counts[:-1]) and len({count and parse_gpu(count.removesuffix("+")) for count in counts}) > 1:
        raise ValueError(
            f"'{printable('|'.join(options))}' does not give every model the same count, and a job has one: "
            "write such as a100|h100:4, or submit a job for each"
        )
    keys: dict[str, Any] = {} if counts[-1] is None else {"count": counts[-1]}
    if len(names) > 1:
        return keys | {"models": list(names)}
    (name,) = names
    if _MEMORY.fullmatch(name):
        if not keys and not name.endswith("+"):
            raise ValueError(
                f"{name} is ambiguous: write {{memory: {name}}} for a whole GPU with that much, "
                f"or {{slice: {name}}} for a part of one"
            )
        return keys | {"memory": name}
    if mig := _MIG_TYPE.fullmatch(name):
        return keys | {"mig": mig[2], "models": [mig[1]] if mig[1] else []}
    return keys | {"models": [name] if name else []}


def _name_and_count(option: str) -> tuple[str, str | None]:
    text = option.strip()
    if gres := _GRES.match(text):
        text = text[gres.end() :]
        if not text or _COUNT.fullmatch(text):
            return "", text or None
    if reverse := _COUNT_FIRST.fullmatch(text):
        return reverse[2], reverse[1]
    name, *rest = map(str.strip, re.split("[:=]", text))
    if not name or len(rest) > 1 or (rest and not _COUNT.fullmatch(rest[0])):
        raise ValueError(
            f"'{printable(option)}' is not understood: write such as 2, A100, A100:2 or gpu:a100:2"
        )
    return name, rest[0] if rest else None
