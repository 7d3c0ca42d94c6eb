"""The version audit that a node must pass before its fence is probed. An unknown version fails."""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files

from fabric_jobs.capacity.shape_fit import version_of
from fabric_schemas.config.pools import Slices
from fabric_schemas.node import AuditLine, Node

_MINIMUMS = tomllib.loads(files(__package__).joinpath("fence_minimums.toml").read_text())
_PRE_RELEASE = re.compile(r"[-.~](alpha|beta|rc|dev|pre)", re.IGNORECASE)


def stack_of(node: Node) -> dict[str, str]:
    """The versions that evidence is tied to."""
    return node.stack | ({"driver": node.driver} if node.driver else {})


def audit(node: Node, slices: Slices) -> list[AuditLine]:
    stack = stack_of(node)
    requirements: list[tuple[str, list[dict[str, str]]]] = [
        *_MINIMUMS["requirements"].items(),
        *((part, [{part: least}]) for part, least in _MINIMUMS["if_reported"].items() if part in stack),
        *((f"{part} (this pool)", [{part: least}]) for part, least in slices.minimums.items()),
    ]
    return [_judge(name, alternatives, stack) for name, alternatives in requirements]


def passes_audit(node: Node, slices: Slices) -> bool:
    return bool(node.stack) and all(line.passed for line in audit(node, slices))


def _judge(name: str, alternatives: list[dict[str, str]], stack: Mapping[str, str]) -> AuditLine:
    parts = dict.fromkeys(part for alternative in alternatives for part in alternative)
    return AuditLine(
        requirement=name,
        needs=", or ".join(
            " and ".join(f"{part} {least}{'+' if version_of(least) else ''}" for part, least in each.items())
            for each in alternatives
        ),
        found=", ".join(f"{part} {stack[part]}" for part in parts if part in stack) or None,
        passed=any(
            all(_meets(stack.get(part, ""), least) for part, least in each.items()) for each in alternatives
        ),
    )


def _meets(found: str, least: str) -> bool:
    if not version_of(least):
        return found.lower() == least.lower()
    # A release candidate of the least version comes before it.
    return version_of(found) > version_of(least) or (
        version_of(found) == version_of(least) and not _PRE_RELEASE.search(found)
    )
