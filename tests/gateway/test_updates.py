"""Changing a job that waits or runs."""

import shlex

import pytest
import typer

from fabric_jobs.cli.changes import Changes, with_changes
from fabric_jobs.client import Client, RefusedError
from fabric_jobs.gateway.remedies import with_commands
from fabric_schemas.api.jobs import Remedy
from tests.gateway.fleet import fill_vision, job, token_of, waiting
from tests.support.builders import Log
from tests.support.waiting import wait_until


def refusal_of(call, *arguments):
    with pytest.raises(RefusedError) as refused:
        call(*arguments)
    return refused.value


def test_an_update_keeps_the_id_and_a_refused_one_changes_nothing(system, fabctl, second):
    running, mine = fill_vision(system), waiting(system, timeout="1h", env={"A": "a"})
    before = system.client.job(mine).spec

    assert "limit of 2" in fabctl("update", mine, "--gpu", 3, expect=2).err
    for changes, code in [
        ({"resources": {"gpu": "H100"}}, "impossible"),
        ({"deadline": "2001-01-01T00:00:00Z"}, "impossible"),
        ({"timeout": "soon"}, "invalid"),
        ({"resources": 3}, "invalid"),
        ({"command": "false"}, "invalid"),
        ({}, "invalid"),
    ]:
        assert refusal_of(system.client.update, mine, changes).code == code
    for name in ("sam", "auditor"):
        with Client(system.url, token_of(name)) as other:
            assert refusal_of(other.update, mine, {"timeout": "5m"}).code == "forbidden"
    assert system.client.job(mine).spec == before

    shorter = second.update(mine, {"timeout": "5m"})
    assert (shorter.notes, shorter.job.spec) == ((), before.model_copy(update={"timeout_ms": 300_000}))
    assert "counts its wait from now" in fabctl("update", mine, "--gpu", 2, "--memory", "3Gi").out
    assert system.client.update(mine, {"timeout": "300s"}).notes == ()
    updates = [each for each in system.client.events(job=mine) if each["type"] == "fabric.job.updated.v1"]
    assert [each["data"]["keeps_age"] for each in updates] == [True, False]

    system.client.cancel(running)
    ended = system.until(mine)
    assert (ended.phase, len(ended.runs[0].slots[0].devices)) == ("succeeded", 2)
    assert "fabctl rerun" in fabctl("update", mine, "--timeout", "1h", expect=2).err
    again = system.until(system.client.rerun(mine).id).spec
    assert (again.claim, again.timeout_ms) == (ended.spec.claim, 300_000)


def test_the_command_of_a_sooner_line_starts_the_job_and_gives_no_way_past_the_reservation(system, fabctl):
    for _ in range(2):
        system.until(system.submit(job("sleep 600", "speech", gpu=3, timeout="1h")), "running")
    large = system.submit(job(team="speech", gpu=4, replicas=2))
    wait_until(lambda: "reserved for it" in (system.client.why(large).frees or ""), "a reservation")
    mine = waiting(system, command="sleep 600", timeout="300d")

    (line,) = (line for line in fabctl("why", mine).out.splitlines() if line.startswith("Sooner:"))
    fabctl(*shlex.split(line.rpartition(": fabctl ")[2]))
    system.until(mine, "running")

    assert f"reserved for {large}" in fabctl("update", mine, "--timeout", "300d", expect=2).err
    assert "can only grow" in fabctl("update", mine, "--timeout", "1m", expect=2).err
    assert "only its timeout" in fabctl("update", mine, "--cpu", 2, expect=2).err


def test_a_sweep_is_updated_as_one(system, fabctl):
    sweep = system.client.submit(job("sleep 600", "metered", gpu=2, timeout="1h", sweep={"n": [1, 2, 3]}))
    running = wait_until(lambda: system.client.jobs(sweep=sweep.id, phase="running").items, "a run")[0].id

    assert refusal_of(system.client.update_sweep, sweep.id, {"resources": {"gpu": 4}}).code == "impossible"
    printed = fabctl("update", sweep.id, "--timeout", "10m", "--preemptible")
    assert "Updated 2 jobs" in printed.out
    assert running in printed.err
    specs = {each: system.client.job(each).spec for each in sweep.jobs}
    assert {each for each, spec in specs.items() if not spec.preemptible} == {running}
    assert [spec.params["n"] for spec in specs.values()] == [1, 2, 3]

    system.client.bulk("hold", sweep.id)
    assert set(system.client.update_sweep(sweep.id, {"timeout": "2h"}).changed) == set(sweep.jobs)
    assert {system.client.job(each).code for each in sweep.jobs if each != running} == {"held"}


@pytest.mark.parametrize(
    "changes",
    [{"timeout": "58m"}, {"preemptible": True}, {"resources": {"gpu": {"models": ["A100", "NVIDIA L4"]}}}],
)
def test_a_remedys_command_stands_for_its_changes(changes):
    mine, app, asked = Log().queue("a"), typer.Typer(), []

    @app.command()
    @with_changes
    def update(*, changes: Changes):
        asked.append(changes)

    (remedy,) = with_commands(mine, (Remedy(text="", changes=changes),), rules=2)
    app(shlex.split(remedy.command.removeprefix("fabctl update a ")), standalone_mode=False)
    assert asked == [changes]
    assert with_commands(mine, (remedy,), rules=1) == ()
