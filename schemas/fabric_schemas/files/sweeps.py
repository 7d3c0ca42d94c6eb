"""One job file with a `sweep` as the jobs that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from pydantic import JsonValue

from fabric_schemas.files.job import JobFile


def expand_sweep(job: JobFile) -> list[JobFile]:
    """A job for each combination, the last parameter varying fastest. With no sweep, the job itself."""
    if not job.sweep:
        return [job]
    return [
        job.model_copy(update={"sweep": {}, "params": job.params | each}) for each in combinations(job.sweep)
    ]


def combinations(sweep: Mapping[str, Sequence[JsonValue]]) -> Iterator[dict[str, JsonValue]]:
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))
