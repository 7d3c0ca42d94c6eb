"""Waits and ends that come from a job's place in a sweep or a pipeline."""

from fabric_schemas.reasons.base import Reason


class SweepAtLimit(Reason):
    code = "max_parallel"
    layer = "admission"
    sweep: str
    max_parallel: int

    @property
    def awaited(self) -> str:
        return "earlier jobs of its sweep"

    @property
    def message(self) -> str:
        return f"sweep {self.sweep} runs {self.max_parallel} at a time, and others of it come first"


class NotNeeded(Reason):
    code = "not_needed"
    layer = "admission"

    @property
    def message(self) -> str:
        return "it was to run only after a failure, and all before it succeeded"
