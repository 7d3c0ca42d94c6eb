"""A back end that reports each phase and starts no process, for measuring everything else."""

from contextlib import suppress
from dataclasses import replace

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.inventory import Inventory
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.findings import Checkup, CheckupQuestion
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion, LogAnswer, LogQuestion
from fabric_schemas.records import Phase


class InstantBackend:
    """Every run completes at once and leaves no files. `sleep SECONDS` holds its compute for that long."""

    inside = None

    def __init__(self, service: Service) -> None:
        self._service = service

    async def serve(self) -> None:
        await drive(self._service, lambda _: Inventory(this_machine=None))

    async def execute(self, assignment: Assignment) -> Exit:
        for phase in (Phase.PULLING, Phase.PREPARING, Phase.RUNNING):
            assignment.report(phase)
        if seconds := _seconds_of_sleep(assignment.spec.command):
            await wait_for(assignment.stop, seconds)
        if assignment.stop.is_set():
            return Exit("stopped", left_nothing=True)
        return Exit("completed", exit_code=0, left_nothing=True)

    async def abort(self, assignment: Assignment, how: Exit) -> Exit:
        return replace(how, left_nothing=True)

    async def forget(self, assignment: Assignment) -> None:
        return None

    async def dry_run(self, question: DryRunQuestion) -> DryRunAnswer:
        return DryRunAnswer(notes=("The executor's back end is `instant`, so the command will not be run.",))

    async def check_up(self, _: CheckupQuestion) -> Checkup:
        return Checkup()

    async def read_log(self, question: LogQuestion) -> LogAnswer:
        return LogAnswer()


def _seconds_of_sleep(command: tuple[str, ...]) -> float:
    match command:
        case ("sleep", seconds):
            with suppress(ValueError):
                return float(seconds)
    return 0
