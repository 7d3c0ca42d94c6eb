"""Following facts, from the start or from a checkpoint, gives the state that judging gave."""

from random import Random

import pytest

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.state import State, recent
from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.digest import digests
from fabric_jobs.state.facts import RECORD
from fabric_jobs.state.projections import QUEUE, RUNS
from fabric_jobs.state.rulebooks import v1_room
from fabric_jobs.state.saved import restore_tables, save_tables
from fabric_schemas import lifecycle
from fabric_schemas.claim import Slot
from fabric_schemas.events.jobs import CancelRequested, Ended
from fabric_schemas.events.runs import Exited
from fabric_schemas.records import Stage
from tests.state.storms import contents, judged, storms
from tests.support.builders import Log, claim, node

SOME = range(0, len(storms()), max(1, len(storms()) // 8))


@pytest.mark.parametrize("storm", SOME)
def test_a_reader_comes_to_what_the_arbiter_has(storm):
    arbiter, reader, light = State(), State(), State(RUNS)
    for number, fact in enumerate(judged(storms()[storm], arbiter)):
        reader.follow(fact)
        light.follow(fact)
        assert reader.jobs == arbiter.jobs
        assert light.jobs == {
            job.id: job for job in arbiter.jobs.values() if job.runs or job.stage is Stage.DONE
        }
        assert digests(light).items() <= digests(arbiter).items()
        if number % 20 == 0:
            assert contents(reader) | {"fleet_events": 0} == contents(arbiter) | {"fleet_events": 0}


@pytest.mark.parametrize("storm", SOME)
def test_a_checkpoint_holds_the_whole_state(storm):
    state = State()
    for number, _ in enumerate(judged(storms()[storm], state)):
        if number % 15 == 0:
            jobs = [RECORD.validate_json(RECORD.dump_json(job)) for job in state.jobs.values()]
            restore_tables(restored := State(), save_tables(state), jobs[::-1])
            assert contents(restored) == contents(state)
            assert list(restored.jobs) == list(state.jobs)


@pytest.mark.parametrize("storm", SOME)
def test_a_copy_judges_as_its_original_would_and_leaves_it_alone(storm):
    log, original = storms()[storm], State()
    expected, half = list(judged(log)), len(log) // 2
    earlier = list(judged(log[:half], original))
    before = contents(original)
    assert earlier + list(judged(log[half:], copy_of(original, QUEUE))) == expected
    assert contents(original) == before


def test_no_change_to_a_rule_or_a_constant_alters_what_was_recorded(monkeypatch):
    def lives(facts_by_storm):
        found = []
        for facts in facts_by_storm:
            state = State()
            for fact in facts:
                job = state.jobs.get(fact.job)
                state.follow(fact)
                found += [job] if fact.kind == Ended.kind else []
        return found

    recorded = [list(judged(storms()[storm])) for storm in SOME]
    before = lives(recorded)
    assert {job.outcome for job in before} >= {"succeeded", "failed", "cancelled"}
    assert any(job.not_before_ms for job in before)

    for name, value in {"MAX_LOST_RUNS": 1, "FIRST_BACK_OFF_MS": 7, "_PROMPT_ANSWER_MS": 0}.items():
        monkeypatch.setattr(lifecycle, name, value)
    monkeypatch.setattr(lifecycle, "fate_of", lambda *_: lifecycle.Fate(None))
    monkeypatch.setattr(lifecycle, "is_legal", lambda *_: False)
    monkeypatch.setattr(NodeState, "can_take", lambda *_: False)
    assert lives(recorded) == before


@pytest.mark.parametrize("seed", range(5))
def test_the_arbiter_and_the_fit_test_agree_on_what_is_free(seed):
    draw, ledger, answers = Random(seed), Log(node("a", 4, cpu=8), node("b", 2, cpu=4)).state.ledger, set()
    ledger.configure([], ledger.levels)
    for _ in range(300):
        job, asked = f"j{draw.randrange(6)}", claim(cpu=draw.randrange(4))
        slots = [
            Slot(node=draw.choice("aabc"), devices=tuple(draw.choices(range(5), k=draw.randrange(3))))
            for _ in range(draw.randint(1, 2))
        ]
        answers.add(is_free := v1_room.are_free(ledger, job, asked, slots))
        assert is_free == ledger.are_free(job, asked, slots)
        if is_free:
            ledger.hold(job, asked, slots)
        elif draw.random() < 0.2:
            ledger.release(job)
    assert answers == {True, False}


def test_ended_jobs_are_forgotten_but_for_those_that_a_live_job_awaits(monkeypatch):
    monkeypatch.setattr(recent, "REMEMBERED_JOBS", 5)
    monkeypatch.setattr(recent, "_FORGOTTEN_AT_ONCE", 2)
    log = Log(node())
    log.queue("first")
    log.queue("waits", after=("first",))
    for job in ("first", *(f"j{number}" for number in range(50))):
        if job != "first":
            log.queue(job)
        assert log.write(CancelRequested(job=job))
        assert log.write(Ended(job=job, outcome="cancelled"))
        assert len(log.state.ended.outcomes) <= 8
    assert [log.state.outcome(job) for job in ("first", "j0", "j49")] == ["cancelled", None, "cancelled"]


def test_a_service_without_the_queue_holds_no_job_until_it_runs():
    log, light = Log(node()), State(RUNS)
    for number in range(20):
        log.queue(f"j{number}", resume="earlier" if number == 7 else None)
    log.start("j3")
    log.write(Exited(job="j3", run=1, ending="completed"))
    arbiter = State()
    for entry in log.entries:
        fact = arbiter.judge(entry)
        fact.event, fact.record = entry.encode().decode(), arbiter.record_for(fact)
        light.follow(fact)
    assert (light.jobs, light.resumes) == ({"j3": arbiter.jobs["j3"]}, {"j7": "earlier"})
