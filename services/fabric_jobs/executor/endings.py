"""From a supervisor's ending to why the job failed."""

from fabric_jobs.executor.process.order import Ending
from fabric_schemas.files.commands import SHEBANG
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons import executor as reasons
from fabric_schemas.spec import JobSpec


def failure_of(ending: Ending, spec: JobSpec, replica: int | None) -> Reason:
    """`replica` is the one at fault, in a gang."""
    status, used_bytes, in_setup = (
        ending.get("status", 0),
        ending.get("used_bytes"),
        ending.get("stage") == "setup",
    )
    reason: reasons.TimedOut | reasons.Signalled | reasons.NonZeroExit
    match ending["cause"]:
        case "memory":
            return reasons.OutOfMemory(
                limit_bytes=spec.claim.memory_bytes, used_bytes=used_bytes, replica=replica
            )
        case "scratch":
            return reasons.OutOfScratch(
                limit_bytes=spec.claim.scratch_bytes, used_bytes=used_bytes, replica=replica
            )
        case "not_started":
            program = program_of(spec.setup if in_setup else spec.entrypoint or spec.command)
            return reasons.CommandNotStarted(program=program, detail=ending.get("detail", ""))
        case "stuck":
            return reasons.Stuck(silent_ms=spec.stuck_after_ms or 0)
        case "timeout":
            reason = reasons.TimedOut(timeout_ms=ending.get("timeout_ms", spec.timeout_ms))
        case _ if status < 0:
            reason = reasons.Signalled(signal=-status, replica=replica)
        case _:
            reason = reasons.NonZeroExit(exit_code=status, replica=replica)
    return reasons.SetupFailed(replica=replica, detail=reason.what_happened) if in_setup else reason


def program_of(words: tuple[str, ...]) -> str:
    """The first word, or the interpreter of a script."""
    return words[0].removeprefix(SHEBANG).split()[0] if words[0].startswith(SHEBANG) else words[0]
