"""The preflight service on a real log, between a gateway and an executor that the test plays."""

import asyncio
import contextlib
import itertools

from fabric_jobs.preflight import service
from fabric_jobs.runtime.main import connected, serve
from fabric_jobs.runtime.questions import NobodyListens
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.files.config import validate_config
from fabric_schemas.findings import Checkup, CheckupQuestion
from fabric_schemas.problems import CheckAnswer, CheckQuestion
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion
from fabric_schemas.records import Stage
from tests.support.waiting import eventually

MACHINE = {
    "cpu": 16,
    "memory": "64Gi",
    "disk": "500Gi",
    "gpu": {"model": "A100", "count": 4, "memory": "80Gi"},
}
CONFIG = {"pools": [{"name": "a100", "nodes": 2, "machine": MACHINE}], "teams": {"vision": {}, "speech": {}}}


class Rig:
    def __init__(self, gateway, settings):
        self.gateway, self.settings, self.state = gateway, settings, gateway.state
        self.dry_runs, self.dry_run_answer = [], DryRunAnswer()
        self.judge_dry_run = lambda _: self.dry_run_answer
        self._ids = (f"j{number}" for number in itertools.count(1))
        self._task = None

    async def start(self):
        self._task = asyncio.create_task(serve("preflight", service.lead, self.settings))
        await eventually(self._answers)

    async def _answers(self):
        """It leads a moment before it listens."""
        with contextlib.suppress(NobodyListens):
            return await self.gateway.ask("preflight", "checkup", CheckupQuestion(), Checkup)

    async def stop(self):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def configure(self, **changes):
        await self.gateway.record(ConfigApplied(config=validate_config(CONFIG | changes)))

    async def submit(self, team="vision", rerun_of=None, **request):
        job = next(self._ids)
        request = {"command": ["true"]} | request
        await self.gateway.record(Submitted(job=job, team=team, request=request, rerun_of=rerun_of))
        return self.state.jobs[job]

    async def decided(self, job):
        await eventually(lambda: job.stage is not Stage.CHECKING, f"a decision on {job.id}")
        return job

    async def accepted(self, **request):
        job = await self.decided(await self.submit(**request))
        assert job.accepted, job.reason.message
        return job

    async def rejected(self, **request):
        job = await self.decided(await self.submit(**request))
        assert job.phase == "rejected"
        return job.reason.problems

    async def check(self, team="vision", submitter=None, **request):
        question = CheckQuestion(team=team, request={"command": ["true"]} | request, submitter=submitter)
        return await self.gateway.ask("preflight", "check", question, CheckAnswer, 60)

    async def answer_dry_run(self, question):
        self.dry_runs.append(question)
        return self.judge_dry_run(question)


@contextlib.asynccontextmanager
async def running_rig(settings):
    async with connected("gateway", settings) as gateway, connected("executor", settings) as executor:
        rig = Rig(gateway, settings)
        async with executor.answering("dry_run", DryRunQuestion, rig.answer_dry_run):
            await rig.configure()
            await rig.start()
            try:
                yield rig
            finally:
                await rig.stop()
