"""From GPU telemetry to busy, idle or blind. The log hears of changes, never of samples."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fabric_jobs.executor.process.sampling import Track

Activity = Literal["busy", "idle", "blind"]

IDLE_BELOW_PERCENT = 2
SAMPLES_TO_BELIEVE = 6


class Sample(NamedTuple):
    busy_percent: int
    memory_used_bytes: int
    watts: int


class GpuUse:
    """Of one replica's cards."""

    def __init__(self) -> None:
        self.track = Track()
        self.worked: set[int] = set()
        self._then_ms: int | None = None

    def add(self, cards: Sequence[Sample], now_ms: int) -> None:
        self.worked.update(n for n, card in enumerate(cards) if card.busy_percent >= IDLE_BELOW_PERCENT)
        length_ms, self._then_ms = max(1, now_ms - (self._then_ms or now_ms)), now_ms
        load_milli = 10 * sum(min(max(card.busy_percent, 0), 100) for card in cards)
        self.track.add(now_ms, length_ms, load_milli, max(0, *(card.memory_used_bytes for card in cards)))


class ActivityMeter:
    """Follows the GPUs of one run. Work is believed at once, and its absence only when it lasts."""

    def __init__(self) -> None:
        self._seen: Activity = "busy"
        self._times = 0

    def add(self, samples: Sequence[Sample | None]) -> Activity | None:
        """Take one sample of each GPU, None where there is none, and say what is now known."""
        seen: Activity = "idle"
        if any(sample and sample.busy_percent >= IDLE_BELOW_PERCENT for sample in samples):
            seen = "busy"
        elif not all(sample and any(sample) for sample in samples):
            seen = "blind"  # even a resting card draws power, so all zeros is a broken meter
        self._seen, self._times = seen, self._times + 1 if seen == self._seen else 1
        return seen if seen == "busy" or self._times >= SAMPLES_TO_BELIEVE else None
