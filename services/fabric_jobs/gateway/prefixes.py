"""Finding ids by their start, among more than can be scanned."""

from collections import defaultdict
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_BUCKET_CHARACTERS = 2


def request_id(job: str) -> str:
    """The id of the job's sweep, whose jobs are `<sweep>-<number>`, or else its own."""
    return job.partition("-")[0]


class PrefixMap(Generic[_Value]):
    """Ids are hashes, so their first characters spread them evenly."""

    def __init__(self) -> None:
        self._buckets: dict[str, dict[str, _Value]] = defaultdict(dict)

    def put(self, job: str, value: _Value) -> None:
        self._buckets[job[:_BUCKET_CHARACTERS]][job] = value

    def get(self, job: str) -> _Value | None:
        bucket = self._buckets.get(job[:_BUCKET_CHARACTERS])
        return bucket.get(job) if bucket else None

    def pop(self, job: str) -> _Value:
        return self._buckets[job[:_BUCKET_CHARACTERS]].pop(job)

    def starting_with(self, start: str) -> list[_Value]:
        if len(start) >= _BUCKET_CHARACTERS:
            buckets = [self._buckets.get(start[:_BUCKET_CHARACTERS], {})]
        else:
            buckets = [bucket for name, bucket in self._buckets.items() if name.startswith(start)]
        return [value for bucket in buckets for job, value in bucket.items() if job.startswith(start)]
