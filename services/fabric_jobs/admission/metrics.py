"""Prometheus metrics of the queue: who waits for what, and for how long. No label names a job."""

from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fabric_jobs.state import State
from fabric_jobs.state.intervals import IntervalWatch, code_of, is_wait, layer_of, was_closed
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events import Entry
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.reasons.admission import GPU
from fabric_schemas.records import Interval, Stage

WAIT_SECONDS = Histogram(
    "fabric_wait_seconds",
    "The length of each wait that has ended.",
    ["layer", "reason"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600),
)
ENDED = Counter("fabric_jobs_ended", "Jobs that have ended.", ["outcome"])
PREEMPTIONS = Counter("fabric_preemptions", "Runs that were stopped for another job.")
_wait_seconds, _ended = cache(WAIT_SECONDS.labels), cache(ENDED.labels)


class QueueMetrics(Collector):
    """Counted as the log goes by, so that a scrape costs the same however long the queue is."""

    def __init__(self, state: State, now_ms: Callable[[], int]) -> None:
        self._state, self._now_ms = state, now_ms
        self._watch = IntervalWatch(state)
        self._waiting: dict[tuple[str, str], dict[str, int]] = {}
        """By layer and reason, when each job's wait began, oldest first."""
        for job in sorted(state.jobs.values(), key=lambda job: job.since_ms):
            self._begin(job.id, job.intervals[-1])

    def observe(self, entry: Entry) -> None:
        if isinstance(entry.event, StopRequested) and entry.event.displaced_by:
            PREEMPTIONS.inc()
        if not (change := self._watch.change(entry)):
            return
        job, before = change
        interval, is_over = job.intervals[-1], was_closed(job, before)
        if before and is_wait(before) and (is_over or _labels(before) != _labels(interval)):
            del self._waiting[_labels(before)][job.id]
            if is_over:
                _wait_seconds(*_labels(before)).observe((interval.start_ms - before.start_ms) / 1000)
        self._begin(job.id, interval)
        if interval.phase.is_final:
            _ended(interval.phase.value).inc()

    def _begin(self, job: str, interval: Interval) -> None:
        if is_wait(interval):
            self._waiting.setdefault(_labels(interval), {})[job] = interval.start_ms

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels, now_ms = ["layer", "reason"], self._now_ms()
        waiting = GaugeMetricFamily("fabric_jobs_waiting", "Jobs that wait now.", labels=labels)
        oldest = GaugeMetricFamily("fabric_oldest_wait_seconds", "The longest wait under way.", labels=labels)
        for values, since_ms in self._waiting.items():
            waiting.add_metric(values, len(since_ms))
            oldest.add_metric(values, max(0, now_ms - next(iter(since_ms.values()), now_ms)) / 1000)
        yield from (waiting, oldest, self._teams())
        placed = len(self._state.in_stage[Stage.PLACED])
        yield GaugeMetricFamily("fabric_jobs_placed", "Jobs that hold compute.", placed)

    def _teams(self) -> GaugeMetricFamily:
        description = "The GPUs that each team holds, is guaranteed, and is limited to."
        gpus = GaugeMetricFamily("fabric_team_gpus", description, labels=["team", "kind"])
        for name, team in self._state.config.teams.items():
            amounts = {
                "held": self._state.usage.of(name).held.get(GPU, 0),
                "guaranteed": team.guaranteed.gpu_milli,
                "limit": team.limit.gpu_milli,
            }
            for kind, milli in amounts.items():
                if milli is not None:
                    gpus.add_metric([name, kind], milli / WHOLE_GPU)
        return gpus


def _labels(interval: Interval) -> tuple[str, str]:
    return layer_of(interval), code_of(interval)
