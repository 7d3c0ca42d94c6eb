"""Why a job waits for machines, and why a machine is given back."""

from fabric_schemas.config.cloud import Capacity
from fabric_schemas.reasons.base import Reason
from fabric_schemas.units import format_duration, format_time
from fabric_schemas.unmet import Unmet

USD_MICRO = 1_000_000


def format_usd(usd_micro: int) -> str:
    return f"${usd_micro / USD_MICRO:,.2f}"


def describe_machines(machine_type: str, count: int, capacity: str = "", zone: str = "") -> str:
    """Such as `2 spot g5.4xlarge in us-east-1a`."""
    return " ".join(
        filter(None, (str(count), capacity.replace("_", "-"), machine_type, zone and f"in {zone}"))
    )


class _ProvisionerReason(Reason):
    layer = "provisioner"


class _Limit(_ProvisionerReason):
    type: str
    """The cheapest that would do."""
    machines: int = 1
    kept_for: str | None = None
    """An older job for which what is left of the limit is kept."""

    @property
    def _needs(self) -> str:
        return f"needs {describe_machines(self.type, self.machines)}"

    @property
    def _rest(self) -> str:
        return f", and the rest is kept for the older job {self.kept_for}" if self.kept_for else ""


class PoolAtMaximum(_Limit):
    code = "pool_at_maximum"
    pool: str
    used: int
    limit: int
    frees_first: str | None = None
    """The running job whose timeout comes first."""
    frees_by_ms: int | None = None

    @property
    def message(self) -> str:
        text = f"{self._needs}; pool {self.pool} is at {self.used} of its maximum of {self.limit} machines"
        if self.used + self.machines <= self.limit and not self.kept_for:
            text += ", and jobs ahead of it need the rest"
        if self.frees_first and self.frees_by_ms is not None:
            return f"{text}{self._rest}; {self.frees_first} frees room first, by {_clock(self.frees_by_ms)}"
        return text + self._rest


class SpendAtLimit(_Limit):
    code = "spend_limit"
    needed_usd_micro: int
    used_usd_micro: int
    limit_usd_micro: int

    @property
    def message(self) -> str:
        return (
            f"{self._needs}, {format_usd(self.needed_usd_micro)} an hour; "
            f"{format_usd(self.used_usd_micro)} of the operator's limit of "
            f"{format_usd(self.limit_usd_micro)} an hour is being spent{self._rest}"
        )


class AccountAtQuota(_Limit):
    code = "account_quota"
    quota: str
    unit: str
    needed: int
    used: int
    limit: int

    @property
    def message(self) -> str:
        return (
            f"{self._needs}, {self.needed} {self.unit}; {self.used} of the account's {self.limit} are in use "
            f"(quota {self.quota}){self._rest}"
        )


class ReservationInUse(_Limit):
    code = "reservation_in_use"
    reservation: str
    used: int
    limit: int

    @property
    def message(self) -> str:
        return (
            f"{self._needs}; {self.used} of the {self.limit} machines of reservation {self.reservation} "
            f"are in use{self._rest}"
        )


class ReservationNotOpen(_ProvisionerReason):
    code = "reservation_not_open"
    reservation: str
    starts_ms: int

    @property
    def message(self) -> str:
        return f"only reservation {self.reservation} can hold it, and that opens at {_clock(self.starts_ms)}"


class _AboutMachines(_ProvisionerReason):
    type: str
    capacity: Capacity
    zone: str = ""
    needed: int = 1
    ready: int = 0

    @property
    def _machines(self) -> str:
        return describe_machines(self.type, self.needed, self.capacity, self.zone)

    @property
    def _kind(self) -> str:
        return self._machines.partition(" ")[2]

    @property
    def _count(self) -> str:
        return f" ({self.ready} of {self.needed} ready)" if self.needed > 1 else ""


class StockOut(_AboutMachines):
    code = "stock_out"
    retry_ms: int
    retry_every_ms: int
    detail: str = ""
    """In the provider's own words."""

    @property
    def message(self) -> str:
        said = f" ({self.detail})" if self.detail else ""
        return (
            f"the cloud is sold out of {self._kind}{self._count}{said}; "
            f"the next try is at {_clock(self.retry_ms)}, then every {format_duration(self.retry_every_ms)}"
        )


class ProviderRefused(_AboutMachines):
    code = "provider_refused"
    detail: str
    retry_ms: int

    @property
    def message(self) -> str:
        return (
            f"the cloud refused {self._machines} ({self.detail}); the next try is at {_clock(self.retry_ms)}"
        )


class MachinesFailing(_AboutMachines):
    code = "machines_failing"
    failures: int
    detail: str
    retry_ms: int

    @property
    def message(self) -> str:
        return (
            f"{self.failures} machines of type {self.type} in a row have failed ({self.detail}), so "
            f"purchases back off; the next try is at {_clock(self.retry_ms)}"
        )


class _AfterUselessMachines(_ProvisionerReason):
    pool: str
    types: tuple[str, ...]
    """Of the useless machines."""
    machines: int
    fault: str
    """Of the last."""

    @property
    def _history(self) -> str:
        count, last = (f"{self.machines} machines", "the last: ") if self.machines > 1 else ("a machine", "")
        return f"pool {self.pool} bought {count} in vain ({', '.join(self.types)}; {last}{self.fault})"


class MachineOnTrial(_AfterUselessMachines):
    code = "machine_on_trial"

    @property
    def message(self) -> str:
        if not self.machines:
            return f"pool {self.pool} sees one machine of a new kind work before it buys more"
        return f"{self._history}, so it buys one at a time until one works"


class PurchasesStopped(_AfterUselessMachines):
    code = "purchases_stopped"

    @property
    def message(self) -> str:
        return (
            f"{self._history}, so it buys no more for this job; an operator must mend that, and then change "
            f"the pool's settings or run `fabctl capacity --resume {self.pool}`"
        )


class MachineMisfit(_ProvisionerReason):
    code = "machine_misfit"
    node: str
    type: str
    unmet: tuple[Unmet, ...]
    deadline_ms: int

    @property
    def message(self) -> str:
        lacks = " and ".join(each.message for each in self.unmet)
        return (
            f"node {self.node}, a {self.type}, has joined but {lacks}; "
            f"it has until {_clock(self.deadline_ms)} to come right"
        )


class MachinesRequested(_AboutMachines):
    code = "machine_requested"

    @property
    def message(self) -> str:
        return f"the cloud has been asked for {self._machines}{self._count}"


class QueuedAtProvider(_AboutMachines):
    code = "queued_at_provider"

    @property
    def message(self) -> str:
        return f"the cloud has queued {self._machines}{self._count}, and promises no start time"


class FallingBack(_AboutMachines):
    code = "falling_back"
    refused: str

    @property
    def message(self) -> str:
        return f"the cloud refused {self.refused}, and is asked for {self._machines} instead{self._count}"


class MachinesBooting(_AboutMachines):
    code = "machine_booting"
    failures: int = 0
    """Of machines of this type, in a row."""

    @property
    def message(self) -> str:
        failed = f"; {self.failures} before it failed to join" if self.failures else ""
        return f"waiting for {self._machines} to boot and join{self._count}{failed}"


class AwaitingGpus(_AboutMachines):
    code = "awaiting_gpus"
    node: str
    gpus: int
    deadline_ms: int

    @property
    def message(self) -> str:
        return (
            f"node {self.node} has joined, and has until {_clock(self.deadline_ms)} to be ready with its "
            f"GPUs ({self.gpus} expected){self._count}"
        )


class NoMachineFits(_ProvisionerReason):
    code = "no_machine_fits"
    objections: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        because = f": {'; '.join(self.objections)}" if self.objections else ""
        return f"no machine that may be bought can hold it{because}"


class MachineIdle(_ProvisionerReason):
    code = "machine_idle"
    idle_ms: int

    @property
    def message(self) -> str:
        return f"it was idle for {format_duration(self.idle_ms)}"


class MachineUnneeded(_ProvisionerReason):
    code = "machine_unneeded"
    detail: str

    @property
    def message(self) -> str:
        return self.detail


class MachineFaulty(_ProvisionerReason):
    code = "machine_faulty"
    fault: str
    """Such as `it never showed its GPUs`."""
    waited_ms: int

    @property
    def message(self) -> str:
        return f"{self.fault} in {format_duration(self.waited_ms)}"


class GangIncomplete(_ProvisionerReason):
    code = "gang_incomplete"
    job: str
    waited_ms: int
    retry_ms: int | None = None

    @property
    def message(self) -> str:
        retry = "" if self.retry_ms is None else f"; the next try is at {_clock(self.retry_ms)}"
        return f"the machines for {self.job} had not all come after {format_duration(self.waited_ms)}{retry}"


class MachineReclaimed(_ProvisionerReason):
    code = "interrupted"
    machine: str
    capacity: Capacity

    @property
    def message(self) -> str:
        capacity = self.capacity.replace("_", "-")
        return f"interrupted, since the cloud takes back the {capacity} machine {self.machine}"


def _clock(time_ms: int) -> str:
    return f"{format_time(time_ms)[:19]}Z"
