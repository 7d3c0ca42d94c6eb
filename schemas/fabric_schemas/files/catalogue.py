"""A catalogue of machine types, read from CSV into the entries of the operator's `cloud.catalogue`."""

import re

from fabric_schemas.extended import read_amounts
from fabric_schemas.files.table import Row, TableError, read_table

REQUIRED = ("type", "vcpu", "memory_gib", "usd_per_hour")
OPTIONAL = (
    "gpu_model",
    "gpus",
    "gpu_memory_gib",
    "spot_usd_per_hour",
    "flex_start_usd_per_hour",
    "disk_gib",
    "arch",
    "family",
    "gpu_vendor",
    "extended",
)


def read_catalogue(data: bytes, name: str) -> list[dict[str, object]]:
    """The entries are inlined so that the configuration in the log explains purchases by itself."""
    entries = read_table(data, name, _entry, required=REQUIRED, optional=OPTIONAL, key=["type"])
    if not entries:
        raise TableError(f"{name} lists no machine types")
    return entries


def _entry(row: Row) -> dict[str, object]:
    entry: dict[str, object] = {
        "name": row.text("type"),
        "cpu": row.integer("vcpu", least=1),
        "memory": _size(row, "memory_gib"),
        "usd_per_hour": row.number("usd_per_hour"),
    }
    if count := row.integer("gpus", 0):
        entry["gpu"] = {
            "model": row.text("gpu_model"),
            "count": count,
            "memory": _size(row, "gpu_memory_gib"),
            **({"vendor": vendor} if (vendor := row.text("gpu_vendor", "")) else {}),
        }
    if pairs := row.text("extended", ""):
        entry["extended"] = _extended(row, pairs)
    if row.optional_number("disk_gib"):
        entry["disk"] = _size(row, "disk_gib")
    for column in ("spot_usd_per_hour", "flex_start_usd_per_hour"):
        if (price := row.optional_number(column)) is not None:
            entry[column] = price
    for column in ("arch", "family"):
        if text := row.text(column, ""):
            entry[column] = text.lower()
    return entry


def _extended(row: Row, pairs: str) -> dict[str, str]:
    words = re.findall(r"[^\s,;]+", re.sub(r" ?[=:] ?", "=", pairs))
    amounts = {name: amount for name, _, amount in (word.partition("=") for word in words)}
    if len(amounts) < len(words) or not all(amounts.values()):
        raise row.error("extended", "write each resource once, such as rdma/ib=8 hugepages-2Mi=5Gi")
    try:
        read_amounts(amounts)
    except ValueError as error:
        raise row.error("extended", str(error)) from None
    return amounts


def _size(row: Row, column: str) -> str:
    mebibytes = round(row.number(column) * 1024)
    if not mebibytes:
        raise row.error(column, "must be more than 0")
    return f"{mebibytes}Mi"
