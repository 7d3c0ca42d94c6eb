"""Extended resources: what a node offers by name and amount, such as `rdma/ib` or `hugepages-2Mi`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from fabric_schemas.files.errors import printable
from fabric_schemas.units import parse_bytes, parse_kubernetes_quantity

HUGEPAGES = "hugepages-"

_PAGE_SIZE = re.compile(rf"{HUGEPAGES}([1-9][0-9]{{0,3}})([kmg])i", re.IGNORECASE)
_QUALIFIED = re.compile(
    r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII
)
_COUNT = re.compile(r"[0-9]{1,9}k?")


def is_extended(name: str) -> bool:
    return bool(_PAGE_SIZE.fullmatch(name) or _QUALIFIED.fullmatch(name)) and "kubernetes.io/" not in name


def hugepage_bytes(extended: Mapping[str, int]) -> int:
    """Memory that is set aside for huge pages is not there for anything else."""
    return sum(amount for name, amount in extended.items() if name.startswith(HUGEPAGES))


def read_amounts(given: Any) -> Any:
    """In order of name, and without those of which there are none."""
    if not isinstance(given, dict):
        return given
    amounts = dict(_amount(str(name).strip(), value) for name, value in given.items())
    if len(amounts) < len(given):
        raise ValueError("a resource is given twice: keep one")
    return {name: amount for name, amount in sorted(amounts.items()) if amount}


def _amount(name: str, value: object) -> tuple[str, int]:
    if not is_extended(name):
        raise ValueError(
            f"'{printable(name)}' is not an extended resource: write it as the node does, "
            "such as vpc.amazonaws.com/efa, rdma/ib or hugepages-2Mi"
        )
    if size := _PAGE_SIZE.fullmatch(name):
        page = f"{size[1]}{size[2].upper()}i"
        if (amount := parse_bytes(value)) % parse_bytes(page):
            raise ValueError(f"{name} comes in whole pages: write a multiple of {page}")
        return HUGEPAGES + page, amount
    if not _COUNT.fullmatch(str(value).strip()):
        raise ValueError(f"{name} is counted: write a whole number, not '{printable(str(value))}'")
    return name, parse_kubernetes_quantity(value)


def _written(amounts: Mapping[str, int]) -> dict[str, int | str]:
    return {name: f"{n // 1024}Ki" if name.startswith(HUGEPAGES) else n for name, n in amounts.items()}


ExtendedAmounts = Annotated[
    Annotated[dict[str, int], Field(max_length=32)],
    BeforeValidator(read_amounts),
    PlainSerializer(_written),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "integer"]}}),
]
"""As a file has them: a count of each, and of huge pages a size."""
