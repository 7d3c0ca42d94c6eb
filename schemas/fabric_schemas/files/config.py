"""The operator's file: read, completed with the files that it names, and checked as a whole."""

from collections.abc import Callable
from typing import Any

from fabric_schemas.config import Config
from fabric_schemas.config.policy import BY_TIMEOUT_SETTINGS
from fabric_schemas.files.catalogue import read_catalogue
from fabric_schemas.files.consistency import inconsistencies
from fabric_schemas.files.documents import Document, load_yaml
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.table import TableError
from fabric_schemas.files.validation import validate
from fabric_schemas.units import KIB, format_bytes

MAX_CONFIG_BYTES = 900 * KIB
"""It travels as one event, and NATS allows a message 1 MiB."""


def read_config(
    data: bytes, filename: str | None = None, read_file: Callable[[str], bytes] | None = None
) -> Config:
    """Read an operator's file, or raise BadFile. `read_file` is given a path as the file writes it."""
    config = _validated(load_yaml(data, filename, MAX_CONFIG_BYTES), read_file)
    # In the log, a setting that was given its default value looks like one that was left out.
    given = config.policy.model_fields_set
    if "order" in given or given.isdisjoint(BY_TIMEOUT_SETTINGS):
        return config
    return config.model_copy(update={"policy": config.policy.model_copy(update={"order": "by_timeout"})})


def is_empty(data: bytes) -> bool:
    """Whether a file holds nothing but comments. One that says `{}` means all defaults."""
    return load_yaml(data, max_bytes=MAX_CONFIG_BYTES).value is None


def validate_config(value: object) -> Config:
    """Check an operator's file that came as JSON, with its catalogue in it, or raise BadFile."""
    return _validated(Document(value), None)


def _validated(document: Document, read_file: Callable[[str], bytes] | None) -> Config:
    _inline_catalogue(document, read_file)
    config = validate(Config, document)
    if problems := [
        document.problem("inconsistent", path, message) for path, message in inconsistencies(config)
    ]:
        raise BadFile(problems)
    try:
        size_bytes = len(config.model_dump_json().encode())
    except ValueError:
        document.refuse("bad_value", "holds a character that is not valid Unicode")
    if size_bytes > MAX_CONFIG_BYTES:
        limit = format_bytes(MAX_CONFIG_BYTES)
        document.refuse(
            "too_large", f"with its defaults and catalogue it is larger than the limit of {limit}"
        )
    return config


def _inline_catalogue(document: Document, read_file: Callable[[str], bytes] | None) -> None:
    cloud = _entry(document.value, "cloud")
    key, path = _entry(cloud[1], "catalogue")
    if not isinstance(path, str):
        return
    try:
        if read_file is not None:
            cloud[1][key] = read_catalogue(read_file(path), path)
            return
        message = "a catalogue cannot be read from here: apply the file with `fabctl config apply`"
    except TableError as error:
        message = str(error)
    except (OSError, ValueError) as error:
        message = f"cannot read {path}: {getattr(error, 'strerror', error)}"
    raise BadFile([document.problem("bad_value", (cloud[0], key), message)])


def _entry(mapping: object, name: str) -> tuple[str, Any]:
    """The key as it was written, in whatever letter case, and its value."""
    items = mapping.items() if isinstance(mapping, dict) else ()
    return next(((key, value) for key, value in items if str(key).lower() == name), (name, None))
