"""The same measurement on 0.1.0 and on this release, by turns, since the machine's speed drifts."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE, Release, released


async def by_turns(
    folder: Path, rounds: int, once: Callable[[Path, Release], Awaitable[float]]
) -> tuple[list[float], list[float]]:
    """This release's figures, and 0.1.0's. Each has a new system, and they take turns to go first."""
    ours, theirs = [], []
    order = [(released(FIRST_RELEASE), theirs), (THIS_RELEASE, ours)]
    for _ in range(rounds):
        for release, values in order:
            values.append(await once(folder / f"fabric-{len(ours) + len(theirs)}", release))
        order.reverse()
    return ours, theirs


def compared(name: str, unit: str, ours: list[float], theirs: list[float], **target: float) -> list[Figure]:
    return [
        Figure(name, median(ours), unit, detail=_runs(ours), **target),
        Figure(f"the same at commit {FIRST_RELEASE}", median(theirs), unit, detail=_runs(theirs)),
    ]


def ratio(ours: list[float], theirs: list[float], at_least: float) -> Figure:
    return Figure("the first over the second", median(ours) / median(theirs), "times", at_least=at_least)


def _runs(values: list[float]) -> str:
    return f"median of {', '.join(f'{value:,.0f}' for value in values)}" if len(values) > 1 else ""
