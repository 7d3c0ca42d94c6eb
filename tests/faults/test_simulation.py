"""A quick set of seeds, and proof that their checks can fail."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from fabric_jobs.policy.entitlements import Entitlements
from fabric_jobs.publisher import publication
from fabric_jobs.runtime import verdicts
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.verdicts import Chain
from fabric_jobs.state import State, fold
from fabric_jobs.state.access import Access
from fabric_jobs.state.recent import RecentIds
from fabric_jobs.state.rulebooks import v2_room
from tests.faults import faults
from tests.faults.simulation import attempt, simulate
from tests.faults.world import World

FOUND_BUGS = [1430, 2457, 3239, 3449, 4301, 5554]


@pytest.mark.parametrize("seed", [*range(40), *FOUND_BUGS])
def test_nothing_is_lost_or_given_twice(seed):
    """Replay a failure with `python -m tests.faults.simulation --seed N`."""
    assert simulate(World(seed))["job.ended"] >= 14


def test_a_seed_replays_byte_for_byte():
    worlds = World(7), World(7)
    for world in worlds:
        simulate(world)
    assert worlds[0].broker.log == worlds[1].broker.log


async def acknowledge_unwritten(service, *events, append=Service.append):
    with contextlib.suppress(LogUnavailable):
        await append(service, *events)


def ignore_the_epoch(state, entry, judge=State.judge):
    return judge(state, replace(entry, epoch=10**9))


def use_the_newest_rules(version, rulebook=fold.rulebook):
    process = asyncio._get_running_loop()
    return rulebook(max(version, process.release) if process else version)


def take_any_batch(chain, stored, accept=Chain.accept):
    batch = verdicts.decode(stored)
    chain.number, chain.term = batch.number - 1, batch.follows
    return accept(chain, stored)


BROUGHT_OUT_BY = {ignore_the_epoch: faults.pause_leader, take_any_batch: faults.pause_leader}
"""Among all the faults, only a few seeds in a hundred meet these."""


@pytest.mark.parametrize(
    ("owner", "name", "bug", "caught_by"),
    [
        (Service, "append", acknowledge_unwritten, "no acknowledged job is lost"),
        (State, "judge", ignore_the_epoch, "a deposed leader decides nothing"),
        (v2_room, "are_free", lambda *_: True, "no GPU is given twice"),
        (Entitlements, "over_limit", lambda *_: None, "no quota is given twice"),
        (Access, "refusal", lambda *_: None, "what a gang keeps goes to no other job"),
        (RecentIds, "add", lambda *_: None, "a second copy changes nothing"),
        (Chain, "accept", take_any_batch, "what took effect is recorded once"),
        (fold, "rulebook", use_the_newest_rules, "each verdict is by the rules in force"),
        (publication, "MANIFEST_NAME", "elsewhere.json", "succeeded implies a manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " in value else "",
)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, bug, caught_by):
    monkeypatch.setattr(owner, name, bug)
    if fault := BROUGHT_OUT_BY.get(bug):
        monkeypatch.setattr(faults, "FAULTS", (fault, fault))
    assert any(caught_by in (attempt(seed)[2] or "") for seed in range(100))
