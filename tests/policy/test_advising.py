"""Admission's answers to the gateway, from the indexes that it decides with."""

import asyncio
import contextlib
import random
import time

import pytest

from fabric_jobs.admission import advising
from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.advice.advisor import Advisor
from fabric_schemas.advice import QueueAnswer, QueueQuestion, WhyAnswer, WhyQuestion
from tests.support.builders import node
from tests.support.simulation import Scenario

TEAMS = {"vision": {"guaranteed": {"gpu": 4}}, "speech": {"limit": {"gpu": 6}}, "ads": {}}


def busy_day(seed, *, asked):
    """With preemptions, reservations and retries. If `asked`, all is explained before each decision."""

    class Asked(AdmissionRules):
        def decide(self, state, now_ms):
            advisor = Advisor(self.indexes)
            jobs = advisor.order(now_ms)
            alone = [(job, *advisor.explain(job, now_ms)) for job in jobs]
            together = list(advisor.prospects(jobs, now_ms))
            assert together == [(job, reason, outlook.estimate) for job, reason, outlook in alone]
            return super().decide(state, now_ms)

    with pytest.MonkeyPatch.context() as patch:
        if asked:
            patch.setattr("fabric_jobs.simulator.system.AdmissionRules", Asked)
        fleet = Scenario(node("a", gpus=4), node("b", gpus=4), config={"teams": TEAMS})
    draw = random.Random(seed)
    for number in range(24):
        fleet.submit(
            f"j{number}",
            draw.choice(list(TEAMS)),
            at=f"{4 * number + 1}m",
            gpu=draw.choice([1, 2, 4]),
            timeout=draw.choice(["20m", "1h"]),
            runtime="15m",
            preemptible=draw.random() < 0.5,
            exit_code=int(draw.random() < 0.3),
            retries=1,
        )
    fleet.until("12h")
    return [(entry.time_ms, entry.event) for entry in fleet.entries]


@pytest.mark.parametrize("seed", range(2))
def test_asking_changes_no_decision(seed):
    assert busy_day(seed, asked=True) == busy_day(seed, asked=False)


class Leader:
    """As much of a service as `Advising` uses, around a simulated fleet with a long queue."""

    def __init__(self, queued):
        self.fleet = Scenario(node(gpus=1))
        for number in range(queued + 1):
            self.fleet.submit(f"j{number}", gpu=1)
        self.state, self._answers = self.fleet.state, {}
        self.advisor = self.fleet.advisor

    def now_ms(self):
        return self.fleet.now_ms

    async def folded(self, sequence):
        while self.state.sequence < sequence:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    @contextlib.asynccontextmanager
    async def answering(self, name, _question, answer):
        self._answers[name] = answer
        yield

    async def why(self, job, ahead=0):
        question = WhyQuestion(sequence=self.state.sequence + ahead, job=job)
        return WhyAnswer.model_validate_json((await self._answers["why"](question)).model_dump_json())

    async def queue(self):
        answer = await self._answers["queue"](QueueQuestion(sequence=0))
        return QueueAnswer.model_validate_json(answer.model_dump_json())


@pytest.fixture
async def leader():
    service = Leader(queued=20)
    answering = advising.Advising(service)
    answering.advisor = service.advisor
    task = asyncio.create_task(answering.run())
    await asyncio.sleep(0)
    yield service
    task.cancel()


async def test_an_answer_waits_for_what_the_asker_has_read_but_not_for_long(leader, monkeypatch):
    asking = asyncio.create_task(leader.why("late", ahead=2))
    await asyncio.sleep(0.01)
    leader.fleet.submit("late", gpu=1)
    answer = await asking
    assert (answer.outlook.ahead, answer.sequence) == (20, leader.state.sequence)

    monkeypatch.setattr(advising, "_PATIENCE_S", 0.01)
    assert (await leader.why("late", ahead=1)).unavailable == "admission is behind with the log"


async def test_a_job_that_does_not_wait_gets_no_advice(leader):
    nothing = WhyAnswer(sequence=leader.state.sequence)
    assert [await leader.why("j0"), await leader.why("gone")] == [nothing, nothing]


@pytest.mark.parametrize("budget", ["_PAGE_S", "_PAGE_REASONS_BYTES"])
async def test_a_page_that_runs_over_keeps_every_job_in_its_place(leader, monkeypatch, budget):
    monkeypatch.setattr(advising, "_PAGE_S", 60)
    whole = await leader.queue()
    assert (len(whole.rows), whole.unexplained) == (20, 0)
    assert all(row.estimate for row in whole.rows)
    assert len(whole.reasons) <= 2

    monkeypatch.setattr(advising, budget, 0)
    cut = await leader.queue()
    assert [row.job for row in cut.rows] == [row.job for row in whole.rows]
    assert (cut.unexplained, cut.rows[0], cut.rows[1].estimate) == (19, whole.rows[0], None)


async def test_a_flood_of_questions_leaves_time_for_decisions(leader, monkeypatch):
    def slowly(job, now_ms):
        time.sleep(0.02)
        return explain(job, now_ms)

    explain = leader.advisor.explain
    monkeypatch.setattr(leader.advisor, "explain", slowly)
    monkeypatch.setattr(advising, "_BURST_S", 0)
    monkeypatch.setattr(advising, "_PATIENCE_S", 0.4)
    answers = await asyncio.gather(*(leader.why("j1") for _ in range(50)))

    assert 1 <= sum(answer.unavailable is None for answer in answers) <= 11
    assert answers[-1].unavailable == "admission has more questions than it has time for"
