"""The job file. A file, an HTTP body and a request over NATS all pass through the same model."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationError, model_validator

from fabric_schemas.files import fields
from fabric_schemas.files.commands import Command, Setup
from fabric_schemas.files.documents import MAX_DEPTH, MAX_FILE_BYTES, Document, Numeral, load_yaml
from fabric_schemas.files.fields import Count, Line, Section, Text, Word, listed
from fabric_schemas.files.resources import Positive, Resources, Runtime, Topology
from fabric_schemas.files.validation import validate
from fabric_schemas.labels import LabelMap
from fabric_schemas.model import Since, empty_mapping
from fabric_schemas.pod import PodRequest
from fabric_schemas.spec import Condition
from fabric_schemas.units import KIB, MIB, Duration, Timestamp, format_bytes
from fabric_schemas.webhooks import Notify

MAX_REPLICAS = 4096
MAX_RETRIES = 100
MAX_SWEEP_JOBS = 1000
MAX_EARLIER_JOBS = 4096
MAX_STRING_BYTES = 128 * KIB - 1
"""Linux starts no process with a longer argument, or NAME=value."""
MAX_STRINGS_BYTES = 1920 * KIB
"""Nor one with 2Mi of them together, some of which are Fabric's and the image's."""
ROOM_FOR_EVENTS_BYTES = 16 * KIB
MAX_JOB_BYTES = MIB - ROOM_FOR_EVENTS_BYTES
"""As JSON. A message holds 1Mi, unless NATS is set otherwise."""
EARLIER_JOB = "job:"
"""An input that starts with this is the outputs of the job whose id follows."""
_TOO_LARGE_FIX = "put its data in a file of the source, or in an input"

# What users of Slurm, Kubernetes, Docker and SkyPilot write, folded, and the key that means it here.
HINTS = {
    **dict.fromkeys(("cmd", "run", "script", "entrypoint", "args"), "command"),
    **dict.fromkeys(("gpus", "gres", "accelerators", "nvidia.com/gpu"), "resources.gpu"),
    **dict.fromkeys(("cpus", "cores", "cpuspertask"), "resources.cpu"),
    **dict.fromkeys(("mem", "ram"), "resources.memory"),
    **dict.fromkeys(("disk", "storage", "ephemeralstorage"), "resources.scratch"),
    **dict.fromkeys(("time", "walltime", "timelimit"), "timeout"),
    **dict.fromkeys(("nodes", "numnodes", "parallelism"), "replicas"),
    **dict.fromkeys(("partition", "queue"), "pools"),
    **dict.fromkeys(("dependency", "dependson", "needs"), "after"),
    **dict.fromkeys(("nodeselector", "constraint"), "node_labels"),
    "tags": "labels",
    **dict.fromkeys(("webhook", "webhooks", "notifications", "mailtype"), "notify"),
    **dict.fromkeys(("account", "namespace"), "team"),
    **dict.fromkeys(("workingdir", "workingdirectory", "cwd", "chdir"), "workdir"),
    **dict.fromkeys(("install", "requirements", "pip", "beforescript"), "setup"),
    "environment": "env",
    "parameters": "params",
    "array": "sweep",
    **dict.fromkeys(("concurrency", "maxconcurrency", "throttle"), "max_parallel"),
}
# Slurm's and GitLab's words for `when`.
_CONDITIONS = {
    **dict.fromkeys(("afterok", "on_success", "succeeded"), "success"),
    **dict.fromkeys(("afternotok", "on_failure", "failed"), "failure"),
    **dict.fromkeys(("afterany", "always"), "any"),
}


def param_variable(name: str) -> str:
    """The variable in which a run sees a parameter."""
    return "FABRIC_PARAM_" + re.sub(r"[.-]", "_", name).upper()


def param_text(value: JsonValue) -> str:
    """What that variable holds."""
    return value if isinstance(value, str) else json.dumps(value)


def _numbers_within(value: Any, depth: int = 0) -> Any:
    """A lone parameter reaches the run as it was written. A list or mapping goes as JSON, with numbers."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {key: _numbers_within(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers_within(item, depth + 1) for item in value]
    return float(value) if depth and isinstance(value, Numeral) else value


def _distinct_variables(params: dict[str, Any]) -> dict[str, Any]:
    _refuse_clashes(params)
    try:
        text = json.dumps(params, allow_nan=False)
    except ValueError:
        raise ValueError("holds a number that is not finite: put quotes around it") from None
    if re.search(r"(?<!\\)(\\\\)*\\u0000", text):
        raise ValueError("must not hold a NUL character")
    return params


def _refuse_clashes(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(param_variable(name), name)) != name:
            raise ValueError(f"'{first}' and '{name}' would both be {param_variable(name)}: rename one")


def _environment(value: Any) -> Any:
    """Compose's list of `NAME=value` reads as a mapping, and an empty value as empty text."""
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        pairs = dict(item.split("=", 1) for item in value)
        if len(pairs) < len(value):
            raise ValueError("a variable is given twice: keep one")
        return pairs
    if isinstance(value, dict):
        return {name: "" if text is None else text for name, text in value.items()}
    return value


def _not_reserved(name: str) -> str:
    if name.startswith("FABRIC_"):
        raise ValueError("names that start with FABRIC_ are set by Fabric: choose another, or use `params`")
    return name


def _earlier_job(location: str) -> str:
    if location.startswith(EARLIER_JOB):
        job, *steps = location.removeprefix(EARLIER_JOB).removesuffix("/").split("/")
        if not re.fullmatch("[a-z0-9_-]+", job) or any(step in ("", ".", "..") for step in steps):
            raise ValueError("expected job:ID, or job:ID/path for a part of that job's outputs")
    return location


def _condition(value: Any) -> Any:
    return _CONDITIONS.get(word := value.strip().lower(), word) if isinstance(value, str) else value


def _named_jobs(after: Iterable[str], inputs: Mapping[str, str]) -> list[str]:
    places = (place.removeprefix(EARLIER_JOB) for place in inputs.values() if place.startswith(EARLIER_JOB))
    return list(dict.fromkeys([*after, *(place.partition("/")[0] for place in places)]))


def earlier_jobs_in(request: Mapping[str, Any]) -> list[str]:
    """`JobFile.earlier`, for a request that the gateway has put in its full form."""
    return _named_jobs(request.get("after", ()), request.get("inputs", {}))


def _source_shorthand(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"git" if "://" in value or value.startswith("git@") else "path": value}


def _webhook_shorthand(value: Any) -> Any:
    return {"url": value} if isinstance(value, str) else value


def _volume_shorthand(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class Source(Section):
    """The code. A run starts in a copy of it."""

    path: Line | None = None
    """A folder, without what git ignores and what .fabricignore lists."""
    git: fields.GitUrl | None = None
    ref: Word | None = None
    """A branch, tag or whole commit id. The default is the repository's default branch."""
    archive: fields.Digest | None = None
    """An archive that was uploaded earlier. `fabctl` turns `path` into this."""
    omissions: Annotated[tuple[Line, ...], Field(max_length=32)] = ()
    """What the archive lacks of its folder, for the job's notes. `fabctl` fills it in."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.git, self.archive)) != 1:
            raise ValueError("give either `path` or `git`")
        if self.ref and not self.git:
            raise ValueError("`ref` needs `git`")
        if self.path and "://" in self.path:
            raise ValueError("`path` is a folder: for a repository, write `git`")
        return self


class Volume(Section):
    path: Annotated[Line, fields.matching(r"(/(?!\.\.?(/|$))[^/:]+)+/?", "an absolute path such as /data")]
    read_only: bool = False


class Pod(PodRequest, extra="forbid"):
    """What the job adds to its pods. The operator must allow each part."""


class Webhook(Notify, extra="forbid"):
    """Where to be told of the job's starts, preemptions and end."""


class Role(Section):
    """Those replicas of a gang that need the same."""

    replicas: Count = Field(1, ge=1, le=MAX_REPLICAS)
    resources: Resources = Resources()
    node_labels: dict[Word, Word] = empty_mapping(max_length=64)
    """Beside the job's own."""


class Shell(Section):
    """The shell that a job was submitted from."""

    host: Word
    env: dict[fields.VariableName, Text] = empty_mapping(max_length=16)
    """The variables by which it finds programs and libraries, such as PATH and VIRTUAL_ENV."""


_Words = Annotated[tuple[Word, ...], BeforeValidator(listed), Field(max_length=64)]
_ExitCodes = Annotated[
    tuple[Annotated[Count, Field(ge=1, le=255)], ...], BeforeValidator(listed), Field(max_length=255)
]
_Value = Annotated[JsonValue, BeforeValidator(_numbers_within)]
_Values = Annotated[list[_Value], Field(min_length=1)]


class JobFile(Section):
    """A request to run a command. Only `command` is required."""

    name: Word | None = None
    team: fields.TeamName | None = None
    labels: Annotated[LabelMap, Since(2)] = empty_mapping()
    """To find it and total it by. Everybody sees them, as they see its name. For nodes, see `node_labels`."""
    source: Annotated[
        Source | None, BeforeValidator(_source_shorthand, json_schema_input_type=Source | str)
    ] = None
    image: fields.Image | None = None
    keep_entrypoint: bool = False
    """Give the command to the image's ENTRYPOINT as its arguments, as `docker run` does."""
    setup: Setup | None = None
    """Runs before the command, in each run and replica, such as `pip install -r requirements.txt`."""
    command: Command
    workdir: Line | None = None
    """Where the setup and the command start: a folder of the source, or an absolute path."""
    params: Annotated[dict[fields.ParamName, _Value], AfterValidator(_distinct_variables)] = empty_mapping()
    """Each reaches the run as FABRIC_PARAM_<NAME>."""
    sweep: Annotated[dict[fields.ParamName, _Values], AfterValidator(_distinct_variables)] = empty_mapping()
    """Values to try for each parameter. One job is made for each combination."""
    max_parallel: Annotated[Annotated[Count, Field(ge=1)] | None, Since(2)] = None
    """How many of the sweep's jobs may run at a time."""
    env: Annotated[
        dict[Annotated[fields.VariableName, AfterValidator(_not_reserved)], Text],
        BeforeValidator(_environment),
    ] = empty_mapping()
    expand: bool = False
    """Replace $NAME in `env`, and in a command that is a list, with the run's variable. $$ is a $."""
    shell: Shell | None = None
    """The client fills it in. A run on that same machine finds its programs as the shell does."""
    secrets: Annotated[tuple[fields.ObjectName, ...], BeforeValidator(listed), Field(max_length=64)] = ()
    """Secrets in the team's Kubernetes namespace. Their keys become variables."""
    volumes: dict[fields.ObjectName, Annotated[Volume, BeforeValidator(_volume_shorthand)]] = empty_mapping(
        max_length=64
    )
    """PersistentVolumeClaims in the team's Kubernetes namespace, and where to mount each."""
    pod: Pod | None = None

    resources: Resources = Resources()
    runtime: Runtime = Runtime()
    replicas: Count = Field(1, ge=1, le=MAX_REPLICAS)
    """More than 1 is a gang: all start, or none."""
    roles: dict[Word, Role] = empty_mapping(max_length=16)
    """In place of `replicas` and `resources`, for a gang whose replicas differ. Each sees its FABRIC_ROLE."""
    topology: Topology = Topology()
    pools: _Words = ()
    """Run only in these pools."""
    node_labels: dict[Word, Word] = empty_mapping(max_length=64)
    """Run only on nodes that have all of these labels."""
    tolerations: _Words = ()
    """The taints that do not keep this job off a node."""

    inputs: dict[fields.Identifier, Annotated[fields.Location, AfterValidator(_earlier_job)]] = empty_mapping(
        max_length=64
    )
    """A path, a bucket's URL or `job:ID`. Each appears under its name in FABRIC_INPUT_DIR."""
    outputs: fields.Location | None = None
    """Each job gets a folder here, named by its id."""
    after: Annotated[
        tuple[fields.JobId, ...], BeforeValidator(listed), Field(max_length=MAX_EARLIER_JOBS)
    ] = ()
    """Start only when these jobs, sweeps or pipelines have succeeded, or ended as `when` says."""
    when: Annotated[Condition | None, BeforeValidator(_condition), Since(2)] = None
    """Once all of `after` have ended: start if each succeeded, if one did not, or in any case."""
    resume: fields.JobId | None = None
    """Start from the checkpoint that was kept of this job."""

    timeout_ms: Annotated[Duration, Positive] | None = Field(None, alias="timeout")
    priority: Word | None = None
    deadline_ms: Timestamp | None = Field(None, alias="deadline")
    """Finish by this time."""
    max_wait_ms: Annotated[Duration, Positive] | None = Field(None, alias="max_wait")
    """Give up if not started within this time."""
    preemptible: bool | None = None
    retries: Annotated[Count, Field(ge=0, le=MAX_RETRIES)] | None = None
    always_retry_on: _ExitCodes = ()
    """Exit codes after which the job runs again without spending a retry."""
    never_retry_on: _ExitCodes = ()
    """Exit codes after which it fails, whatever retries it has left."""
    stuck_after_ms: Annotated[Duration, Positive] | None = Field(None, alias="stuck_after")
    """Restart the job if its first replica neither prints nor touches FABRIC_HEARTBEAT_FILE for this long."""
    checkpoint_interval_ms: Annotated[Duration, Positive] | None = Field(None, alias="checkpoint_interval")
    """How often the application saves its work, so that preemption knows what it would cost."""
    notify: Annotated[
        Webhook | None, BeforeValidator(_webhook_shorthand, json_schema_input_type=Webhook | str), Since(2)
    ] = None

    @property
    def size(self) -> int:
        """Its replicas, of every role."""
        return sum(role.replicas for role in self.roles.values()) or self.replicas

    @property
    def sweep_size(self) -> int:
        """How many jobs it makes."""
        return math.prod(map(len, self.sweep.values()))

    @property
    def earlier(self) -> list[str]:
        """The jobs that it comes after, by `after` or by an input."""
        return _named_jobs(self.after, self.inputs)

    def following(self, meant: Mapping[str, Sequence[str]]) -> Self:
        """With those names replaced by the jobs that each stands for. An input takes the first."""

        def renamed(place: str) -> str:
            name, slash, rest = place.removeprefix(EARLIER_JOB).partition("/")
            is_meant = place.startswith(EARLIER_JOB) and name in meant
            return f"{EARLIER_JOB}{meant[name][0]}{slash}{rest}" if is_meant else place

        after = dict.fromkeys(job for name in self.after for job in meant.get(name, (name,)))
        inputs = {name: renamed(place) for name, place in self.inputs.items()}
        return self.model_copy(update={"after": tuple(after), "inputs": inputs})

    @model_validator(mode="after")
    def _roles_alone(self) -> Self:
        if self.roles and (self.replicas > 1 or self.resources != Resources()):
            raise ValueError("with `roles`, give `replicas` and `resources` under each role")
        if self.size > MAX_REPLICAS:
            raise ValueError(f"`roles` has {self.size:,} replicas, and the limit is {MAX_REPLICAS:,}")
        return self

    @model_validator(mode="after")
    def _sweep_within_limits(self) -> Self:
        if self.sweep:
            _refuse_clashes([*self.params, *self.sweep])
            if (count := self.sweep_size) > MAX_SWEEP_JOBS:
                shown = f"{count:,}" if count < 10**12 else "too many"
                raise ValueError(f"`sweep` makes {shown} jobs, and the limit is {MAX_SWEEP_JOBS:,}")
        return self

    @model_validator(mode="after")
    def _exit_codes_agree(self) -> Self:
        if both := set(self.always_retry_on) & set(self.never_retry_on):
            raise ValueError(f"exit code {min(both)} is in `always_retry_on` and `never_retry_on`: keep one")
        return self

    @model_validator(mode="after")
    def _fits_in_a_process(self) -> Self:
        sizes = {
            f"parameter '{name}'": max(_bytes(f"{param_variable(name)}={param_text(v)}") for v in values)
            for name, values in ({name: [value] for name, value in self.params.items()} | self.sweep).items()
        }
        sizes |= {f"variable {name}": _bytes(f"{name}={value}") for name, value in self.env.items()}
        sizes |= {f"word {n} of `command`": _bytes(word) for n, word in enumerate(self.command, 1)}
        sizes |= {f"word {n} of `setup`": _bytes(word) for n, word in enumerate(self.setup or (), 1)}
        largest = max(sizes, key=sizes.__getitem__, default="")
        fix = "put it in a file of the source, or in an input"
        if sizes.get(largest, 0) > MAX_STRING_BYTES:
            size = f"{sizes[largest]:,} bytes, and a process can be given {MAX_STRING_BYTES:,} in one piece"
            raise ValueError(f"{largest} is {size}: {fix}")
        if sum(sizes.values()) > MAX_STRINGS_BYTES:
            limit = format_bytes(MAX_STRINGS_BYTES)
            raise ValueError(
                f"its variables and words are more than {limit}. The largest is {largest}: {fix}"
            )
        return self

    def to_request(self) -> dict[str, Any]:
        """Plain JSON in the form of a job file, which `validate_job` reads back as the same job."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def anchored(self, folder: Path) -> Self:
        """The job with its relative paths, and `~`, made absolute. Give the job file's own folder."""

        def absolute(location: str) -> str:
            if "://" in location or location.startswith(EARLIER_JOB):
                return location
            return os.path.normpath(folder.absolute() / os.path.expanduser(location))  # noqa: PTH111

        source = self.source
        if source and source.path:
            source = Source(path=absolute(source.path))
        elif source and source.git and ":" not in source.git:
            source = Source(git=absolute(source.git), ref=source.ref)
        inputs = {name: absolute(location) for name, location in self.inputs.items()}
        outputs = self.outputs and absolute(self.outputs)
        return self.model_copy(update={"source": source, "inputs": inputs, "outputs": outputs})


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def read_job(data: bytes, filename: str | None = None) -> JobFile:
    """Read a job file, or raise BadFile with the line of every problem."""
    return job_in(load_yaml(data, filename))


def validate_job(request: object) -> JobFile:
    """Check a job that came as JSON, or raise BadFile."""
    return job_in(Document(request))


def job_in(document: Document) -> JobFile:
    try:
        # Nearly every request is well formed, and then its keys need no second look.
        job = JobFile.model_validate(document.value)
    except ValidationError:
        # To mend the other problems of a job that is too large would be wasted work.
        _check_bytes(document, json.dumps(document.value, ensure_ascii=False, skipkeys=True, default=str))
        job = validate(JobFile, document, HINTS)
    try:
        text = job.model_dump_json(exclude_unset=True)
    except ValueError:
        document.refuse("bad_value", "a parameter holds a character that is not valid Unicode")
    if len(text) > MAX_FILE_BYTES:
        document.refuse(
            "too_large", f"larger than the limit of {MAX_FILE_BYTES:,} characters: {_TOO_LARGE_FIX}"
        )
    _check_bytes(document, text)
    return job


def _check_bytes(document: Document, text: str) -> None:
    if _bytes(text) > MAX_JOB_BYTES:
        document.refuse(
            "too_large", f"larger than the limit of {format_bytes(MAX_JOB_BYTES)}: {_TOO_LARGE_FIX}"
        )
