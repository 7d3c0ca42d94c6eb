"""The numbers of the queue policy."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fabric_schemas.files.resources import Positive
from fabric_schemas.model import Model
from fabric_schemas.units import DAY_MS, HOUR_MS, MINUTE_MS, Duration

OrderName = Literal["learnt", "fifo", "fair_share", "by_timeout"]
BY_TIMEOUT_SETTINGS = ("handicap_ms", "gang_head_start_ms", "overdue_ms")
_BY_TIMEOUT_DEFAULTS = (12 * HOUR_MS, 5 * DAY_MS, 64 * HOUR_MS)


class PriorityClass(Model):
    rank: int = Field(0, ge=-1000, le=1000)
    """A higher rank goes first, and may preempt the preemptible runs of a lower one."""
    max_timeout_ms: Annotated[Duration, Positive] | None = Field(None, alias="max_timeout")
    """A job with a longer timeout is rejected."""


class IdleLimits(Model):
    """For a run whose GPUs are all measured idle."""

    warn_ms: Annotated[Duration, Positive] = Field(30 * MINUTE_MS, alias="warn_after")
    """The job gets a note."""
    stop_ms: Annotated[Duration, Positive] = Field(HOUR_MS, alias="stop_after")
    """The run is stopped, and the job fails."""

    @model_validator(mode="after")
    def _warns_first(self) -> Self:
        if self.warn_ms >= self.stop_ms:
            raise ValueError("a run is warned before it is stopped: make warn_after shorter than stop_after")
        return self


class LearntOrder(Model):
    """A job's turn is its arrival, moved by its expected run time, its size and its team's use."""

    short_ms: Annotated[Duration, Positive] = Field(6 * MINUTE_MS, alias="short")
    """A job that is expected to run no longer than this has no handicap."""
    long_ms: Annotated[Duration, Positive] = Field(2 * DAY_MS, alias="long")
    """One that is expected to run longer than this has no further handicap."""
    handicap_ms: Duration = Field(14 * HOUR_MS, alias="handicap")
    """How much later its turn comes for each doubling of its expected run time between the two."""
    head_start_ms: Duration = Field(5 * HOUR_MS, alias="head_start")
    """How much earlier for each doubling of its GPUs, since gathering room takes time."""
    gang_head_start_ms: Duration = Field(DAY_MS, alias="gang_head_start")
    """How much earlier still for a gang."""
    setback_ms: Duration = Field(18 * HOUR_MS, alias="setback")
    """How much later for a team that is over its fair share, and again for a submitter who is."""
    tolerance: float = Field(0.1, ge=0.001, le=1000)
    """The excess over a fair share at which the setback is whole."""
    flood: float = Field(2, ge=0, le=1_000_000)
    """A team floods if it is over its share and has this many times the fleet queued."""
    flood_age_ms: Duration = Field(DAY_MS, alias="flood_age")
    """The most age that counts for the jobs of a team that floods."""
    backfill_margin: float | None = Field(2, ge=1, le=1000)
    """A job may use reserved room if this many times its expected run time fits. Null for timeouts only."""
    guess_for_ms: Duration = Field(7 * DAY_MS, alias="guess_for")
    """Once a job has waited this long, only timeouts let another into its reserved room."""
    runs_remembered: int = Field(30, ge=1, le=10_000)
    """About how many of a kind's last runs its expected run time comes from."""


def _built_in_classes() -> dict[str, PriorityClass]:
    return {
        "high": PriorityClass(rank=1),
        "debug": PriorityClass.model_validate({"rank": 1, "max_timeout": "30m"}),
        "normal": PriorityClass(rank=0),
        "low": PriorityClass(rank=-1),
    }


class Policy(Model):
    classes: dict[str, PriorityClass] = Field(default_factory=_built_in_classes, min_length=1)
    """What a job may give as its `priority`. These replace the built-in high, debug, normal and low."""
    order: OrderName | None = None
    """Who goes first within a class. By default `learnt`, or `by_timeout` if one of its settings is given."""
    learnt: LearntOrder = LearntOrder()
    """The settings of the order `learnt`."""
    half_life_ms: Annotated[Duration, Positive] = Field(DAY_MS, alias="half_life")
    """Of the GPU time that fair share remembers."""
    look_ahead_ms: Duration = Field(3 * HOUR_MS, alias="look_ahead")
    """What a team holds counts at once, as if it had been held for this long."""
    handicap_ms: Duration = Field(12 * HOUR_MS, alias="handicap")
    """For `by_timeout`: how much later a job's turn comes for each doubling of its timeout beyond 15m."""
    gang_head_start_ms: Duration = Field(5 * DAY_MS, alias="gang_head_start")
    """For `by_timeout`: how much earlier a gang's turn comes."""
    overdue_ms: Annotated[Duration, Positive] = Field(64 * HOUR_MS, alias="overdue_after")
    """For `by_timeout`: a job that has waited this long leads its class."""
    starved_ms: Annotated[Duration, Positive] = Field(128 * HOUR_MS, alias="starved_after")
    """A job that has waited this long competes with the highest class that waits."""
    deadline_lead_ms: Duration = Field(30 * MINUTE_MS, alias="deadline_lead")
    """A job leads its class once it has no more slack than this before its deadline."""
    reservations: int = Field(2, ge=1, le=100)
    """How many blocked jobs of one class may reserve room in a pool at a time."""
    grace_ms: Duration = Field(30_000, alias="grace")
    """From TERM to KILL."""
    min_run_ms: Duration = Field(30_000, alias="min_run")
    """A run is not preempted before it has lasted this long."""
    max_preemptions: int = Field(5, ge=0, le=100)
    """After this many, a job is no longer preempted, and so no longer borrows."""
    rebalance_ms: Duration | None = Field(10 * MINUTE_MS, alias="rebalance_after")
    """After this wait, a team below its fair share may preempt teams above theirs. Null for never."""
    rebalance_longer_by: float = Field(4, ge=0, le=1000)
    """Fair share displaces only a run that has this many times the waiting job's timeout still to go."""
    rebalance_earned: float = Field(0.1, ge=0, le=1000)
    """Nor one that has yet to run for this part of the time that its own job waited."""
    restart_cost_ms: Duration = Field(MINUTE_MS, alias="restart_cost")
    """Counted for each victim on top of its lost work, so that fewer are better."""
    idle: IdleLimits | None = None
    """Without it, no run is stopped for idleness."""

    @property
    def order_in_force(self) -> OrderName:
        is_tuned = (self.handicap_ms, self.gang_head_start_ms, self.overdue_ms) != _BY_TIMEOUT_DEFAULTS
        return self.order or ("by_timeout" if is_tuned else "learnt")

    @property
    def first_by_age_ms(self) -> int:
        """The wait after which a job is first favoured for its age alone."""
        return self.overdue_ms if self.order_in_force == "by_timeout" else self.starved_ms

    def rank_of(self, priority: str) -> int:
        """A class that has left the operator's file counts as the middle one."""
        chosen = self.classes.get(priority)
        return chosen.rank if chosen else 0
