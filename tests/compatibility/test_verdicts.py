"""The fold lets the same events of an old log take effect as the release that wrote it did."""

import json
import lzma
from collections import defaultdict

import pytest

from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.follower import read_entry
from fabric_jobs.state import State
from tests.compatibility.frozen import RELEASES


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda release: release.name)
def test_each_event_of_a_releases_storms_gets_the_same_verdict(release):
    states, verdicts = defaultdict(State), set()
    for line in lzma.decompress((release / "verdicts.jsonl.xz").read_bytes()).splitlines():
        seed, sequence, subject, payload, took_effect = json.loads(line)
        entry = read_entry(Stored(sequence, subject, payload.encode()))
        assert entry, f"no longer known: {payload}"
        assert states[seed].apply(entry) == took_effect, f"seed {seed}, event {sequence}: {payload}"
        verdicts.add(took_effect)
    assert verdicts == {True, False}
    assert not any(state.jobs for state in states.values()), "every job had ended"
