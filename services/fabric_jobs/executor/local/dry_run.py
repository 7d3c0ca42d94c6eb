"""What would keep a job from running as local processes."""

import shutil

from fabric_jobs.executor.endings import program_of
from fabric_jobs.executor.process.invocation import expanded
from fabric_schemas.problems import Problem
from fabric_schemas.questions import DryRunAnswer
from fabric_schemas.spec import JobSpec


def dry_run(spec: JobSpec, inherited: dict[str, str]) -> DryRunAnswer:
    problems = list(filter(None, [_missing_program(spec, inherited)]))
    for key, asked in (("secrets", spec.secrets), ("volumes", spec.volumes), ("pod", spec.pod)):
        if asked:
            message = f"`{key}` needs Kubernetes, and jobs here run as local processes. Remove it."
            problems.append(Problem(code="needs_kubernetes", message=message))
    notes = ("The image is recorded but not used: jobs here run as local processes.",) if spec.image else ()
    return DryRunAnswer(problems=tuple(problems), notes=notes)


def _missing_program(spec: JobSpec, inherited: dict[str, str]) -> Problem | None:
    # A setup may install the command's program.
    key, program = "setup" if spec.setup else "command", program_of(spec.setup or spec.command)
    path = spec.env.get("PATH", inherited["PATH"])
    if spec.expand and "$" in program + path.replace("$PATH", "").replace("${PATH}", ""):
        return None  # only the run can tell
    path = expanded(path, inherited) if spec.expand else path
    places = [program] if "/" in program else path.split(":")
    is_relative = any(not place.startswith(("/", "$")) for place in places)
    if ((spec.source or spec.workdir) and is_relative) or shutil.which(program, path=path):
        return None
    fix = (
        f"Install it, or write ./{program} if it is in the source"
        if spec.source
        else f"Install it, or correct `{key}`"
    )
    if "$" in program + path:
        fix = "A $ stands for itself here: add `expand: true` (or --expand) to have $NAME replaced"
    return Problem(
        code="command_not_found", message=f"The executor's machine has no program called {program}. {fix}."
    )
