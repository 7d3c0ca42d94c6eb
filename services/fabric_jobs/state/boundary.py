"""Keeps an unexpected error in the rules' work on one job from their work on the others."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class JobBoundary:
    """Rules do each job's part of a pass through `attempt`.

    After an error the shell discards the pass, suspends the job and builds the rules again, so their own
    indexes may be left half changed. The state may not: undo a trial in a `finally`.
    """

    def __init__(self) -> None:
        self.is_armed = False
        """Until a service's shell arms it, errors pass through, so that no test or simulation hides one."""
        self.errors: dict[str, Exception] = {}
        """By job, those that the shell has yet to report."""
        self.suspended: dict[str, int] = {}
        """By job, until when."""

    def attempt(
        self,
        job: str,
        work: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result | None:
        """The result, or None if the job is suspended or the work fails."""
        if job in self.suspended or job in self.errors:
            return None
        try:
            return work(*args, **kwargs)
        except Exception as error:
            if not self.is_armed:
                raise
            self.errors[job] = error
            return None
