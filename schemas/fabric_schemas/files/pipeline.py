"""Several named steps in one file. The keys beside `steps` hold for each step that does not give its own."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from fabric_schemas.files import fields
from fabric_schemas.files.commands import Command
from fabric_schemas.files.documents import Document, load_yaml
from fabric_schemas.files.errors import BadFile, closest
from fabric_schemas.files.job import HINTS, JobFile, earlier_jobs_in, job_in, validate_job
from fabric_schemas.files.validation import validate
from fabric_schemas.job_ids import IdParts

MAX_STEPS = 64
MAX_PIPELINE_JOBS = 4000
_NEVER_MERGED = ("source", "sweep", "shell")

_Part = TypeVar("_Part", bound=BaseModel)


def _fits_in_an_id(step: str) -> str:
    if IdParts.of(f"x-{step}").step != step:
        better = step.replace("-", "_") if "-" in step else f"step_{step}"
        raise ValueError(f"'{step}' would read as a sweep's job or a repair: write '{better}'")
    return step


def _distinct(steps: Any) -> Any:
    if isinstance(steps, dict) and len({str(name).lower() for name in steps}) < len(steps):
        raise ValueError("two steps have the same name but for its letter case: rename one")
    return steps


_StepName = Annotated[
    fields.Word,
    fields.matching(
        r"[a-z][a-z0-9_-]{0,29}",
        "a step's name (a letter, then up to 29 letters, digits, '_' and '-')",
        str.lower,
    ),
    AfterValidator(_fits_in_an_id),
]


class Step(JobFile):
    """A job or a sweep. Its `after` and `job:` inputs may name other steps."""

    command: Command = ()


class PipelineFile(Step):
    """Steps that are submitted, followed and repaired as one."""

    steps: Annotated[
        dict[_StepName, Step], BeforeValidator(_distinct), Field(min_length=1, max_length=MAX_STEPS)
    ]


class Pipeline(NamedTuple):
    steps: dict[str, JobFile]
    """Each is whole, and comes later than those that it names."""

    @property
    def team(self) -> str | None:
        return next(iter(self.steps.values())).team

    def to_request(self) -> dict[str, Any]:
        steps = {name: step.to_request() for name, step in self.steps.items()}
        return {"steps": steps} | ({"team": self.team} if self.team else {})

    def anchored(self, folder: Path) -> "Pipeline":
        return Pipeline({name: step.anchored(folder) for name, step in self.steps.items()})


def read_request(data: bytes, filename: str | None = None) -> JobFile | Pipeline:
    """Read a job file that may have `steps`, or raise BadFile."""
    return _request_in(load_yaml(data, filename))


def validate_request(request: object) -> JobFile | Pipeline:
    return _request_in(Document(request))


def _request_in(document: Document) -> JobFile | Pipeline:
    keys = document.value if isinstance(document.value, dict) else {}
    if "steps" not in map(str.lower, map(str, keys)):
        return job_in(document)
    file = validate(PipelineFile, document, HINTS)
    steps = {name: _whole(document, file, name) for name in file.steps}
    if (count := sum(step.sweep_size for step in steps.values())) > MAX_PIPELINE_JOBS:
        _refuse(document, (), f"they make {count:,} jobs, and the limit is {MAX_PIPELINE_JOBS:,}")
    order = TopologicalSorter(
        {name: [each for each in step.earlier if each in steps] for name, step in steps.items()}
    )
    try:
        return Pipeline({name: steps[name] for name in order.static_order()})
    except CycleError as error:
        circle = " after ".join(reversed(error.args[1]))
        _refuse(document, (error.args[1][0],), f"steps wait for each other, so none could start: {circle}")


def _whole(document: Document, file: PipelineFile, name: str) -> JobFile:
    step = file.steps[name]
    if step.team not in (None, file.team):
        _refuse(document, (name, "team"), "all steps are for one team: name it beside `steps`")
    request = _merged(file, step).model_copy(update={"steps": {}}).to_request()
    del request["steps"]
    if "when" not in request and any(each in file.steps for each in earlier_jobs_in(request)):
        request["when"] = "success"  # so that a repair can come before the later steps give up
    request["name"] = step.name or (f"{file.name}-{name}" if file.name else name)
    try:
        job = validate_job(request)
    except BadFile as error:
        problem = error.problems[0]
        _refuse(document, (name,), f"{problem.path}: {problem.message}" if problem.path else problem.message)
    for each in job.earlier:
        if each not in file.steps and (meant := closest(each, file.steps)):
            _refuse(document, (name, "after"), f"there is no step '{each}'; did you mean '{meant}'?")
    return job


def _merged(common: _Part, own: BaseModel) -> _Part:
    """Sections such as `env` and `resources` are merged key by key."""
    changes = {name: getattr(own, name) for name in own.model_fields_set}
    for name, value in changes.items() if isinstance(own, Step) else ():
        shared = None if name in _NEVER_MERGED else getattr(common, name)
        if isinstance(shared, dict):
            changes[name] = shared | value
        elif isinstance(shared, BaseModel):
            changes[name] = _merged(shared, value)
    return common.model_copy(update=changes)


def _refuse(document: Document, path: tuple[str, ...], message: str) -> NoReturn:
    raise BadFile([document.problem("bad_value", ("steps", *path), message)]) from None
