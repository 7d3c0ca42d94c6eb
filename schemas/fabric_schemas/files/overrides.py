"""A job with some of its keys changed, for `rerun` and `update`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fabric_schemas.files.gpu_notation import as_keys
from fabric_schemas.files.job import JobFile, validate_job

_AMOUNTS = ("count", "slice", "mig")


def overridden(request: Mapping[str, Any], changes: Mapping[str, Any]) -> JobFile:
    """As in a JSON merge patch, mappings are merged and null removes a key. Raises BadFile."""
    if isinstance(labels := changes.get("labels"), dict):
        changes = {**changes, "labels": {key.lower(): value for key, value in labels.items()}}
    merged, resources = _merged(request, changes), changes.get("resources")
    if isinstance(resources, dict) and resources.get("gpu") is not None:
        merged["resources"]["gpu"] = _gpu(request.get("resources", {}).get("gpu") or {}, resources["gpu"])
    for name in ("params", "env"):
        if isinstance(changes.get(name), dict):  # a value is replaced whole, even if it is a mapping
            merged[name] |= {key: value for key, value in changes[name].items() if value is not None}
    return validate_job(merged)


def _merged(old: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(old) if isinstance(old, Mapping) else {}
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _gpu(old: dict[str, Any], given: Any) -> Any:
    """`2` keeps the models, and `H100` the count. What cannot be read is left for validation to word."""
    with suppress(ValueError):
        if isinstance(keys := as_keys(given), dict):
            if _is_none(keys):
                return keys
            replaced = _AMOUNTS if any(keys.get(name) is not None for name in _AMOUNTS) else ()
            kept = {name: value for name, value in old.items() if name not in replaced}
            return _merged({} if _is_none(old) else kept, keys)
    return given


def _is_none(gpu: dict[str, Any]) -> bool:
    return str(gpu.get("count")).strip() in ("0", "0.0")
