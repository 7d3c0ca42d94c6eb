"""Why a run waits to start, and why it ended badly."""

import signal

from fabric_schemas.reasons.base import Reason
from fabric_schemas.units import format_bytes, format_duration


class _ReplicaReason(Reason):
    layer = "executor"
    replica: int | None = None
    """Which one, in a gang."""

    @property
    def _subject(self) -> str:
        return "the command" if self.replica is None else f"replica {self.replica}"


class NonZeroExit(_ReplicaReason):
    code = "exit_code"
    nodes_can_cause = True
    exit_code: int

    @property
    def what_happened(self) -> str:
        return f"exited with code {self.exit_code}"

    @property
    def message(self) -> str:
        return f"{self._subject} {self.what_happened}"


class Signalled(_ReplicaReason):
    code = "signalled"
    nodes_can_cause = True
    signal: int

    @property
    def what_happened(self) -> str:
        names = {known.value: known.name for known in signal.Signals}
        return f"was ended by {names.get(self.signal, f'signal {self.signal}')}"

    @property
    def message(self) -> str:
        return f"{self._subject} {self.what_happened}"


class OutOfMemory(_ReplicaReason):
    code = "out_of_memory"
    limit_bytes: int
    used_bytes: int | None = None

    @property
    def message(self) -> str:
        used = f"{format_bytes(self.used_bytes)}, " if self.used_bytes else ""
        limit = format_bytes(self.limit_bytes)
        return f"{self._subject} used {used}more than its {limit} of memory; raise `resources.memory`"


class OutOfScratch(_ReplicaReason):
    code = "out_of_scratch"
    limit_bytes: int
    used_bytes: int | None = None

    @property
    def message(self) -> str:
        used = f"{format_bytes(self.used_bytes)}, " if self.used_bytes else ""
        limit = format_bytes(self.limit_bytes)
        return f"{self._subject} used {used}more than its {limit} of disk; raise `resources.scratch`"


class TimedOut(Reason):
    code = "timeout"
    layer = "executor"
    timeout_ms: int

    @property
    def what_happened(self) -> str:
        return f"reached its timeout of {format_duration(self.timeout_ms)}"

    @property
    def message(self) -> str:
        return f"it {self.what_happened}"


class CommandNotStarted(Reason):
    code = "command_not_started"
    layer = "executor"
    program: str
    detail: str

    @property
    def message(self) -> str:
        return f"{self.program} could not be started: {self.detail}"


class PreparationDelayed(Reason):
    code = "preparation_delayed"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return f"its source or inputs cannot be fetched yet ({self.detail}); trying again"


class PreparationFailed(Reason):
    code = "preparation_failed"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return f"its source or inputs could not be fetched: {self.detail}"


class SettingUp(Reason):
    code = "setting_up"
    layer = "executor"

    @property
    def message(self) -> str:
        return "its `setup` is running, and the command starts when that has ended"


class SetupFailed(Reason):
    code = "setup_failed"
    layer = "executor"
    nodes_can_cause = True
    replica: int | None = None
    detail: str
    """How it ended, such as `exited with code 1`."""

    @property
    def message(self) -> str:
        whose = "its `setup`" if self.replica is None else f"the `setup` of replica {self.replica}"
        return f"{whose} {self.detail}, so the command did not start"


class NodeLost(Reason):
    code = "node_lost"
    layer = "executor"
    node: str

    @property
    def message(self) -> str:
        return f"node {self.node} was lost"


class Stuck(Reason):
    code = "stuck"
    layer = "executor"
    nodes_can_cause = True
    silent_ms: int

    @property
    def message(self) -> str:
        return f"it gave no output and no heartbeat for {format_duration(self.silent_ms)}, its `stuck_after`"


class FolderDeleted(Reason):
    code = "folder_deleted"
    layer = "executor"

    @property
    def message(self) -> str:
        return "the run's folder was deleted while it ran, and its log and outputs with it"


class RunLost(Reason):
    code = "run_lost"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return f"the run was lost: {self.detail}"
