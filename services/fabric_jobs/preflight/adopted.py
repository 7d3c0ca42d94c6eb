"""The checks of a Kubernetes workload. Its pods are its owner's, so nothing is fixed or filled in."""

from collections.abc import Iterator

from fabric_jobs.preflight import allowed, drafting, sizes
from fabric_jobs.preflight.case import Findings, Request, Tools
from fabric_jobs.preflight.feasibility import Verdict, unknown_team
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.roles import judge_roles
from fabric_schemas.config import Config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import JobFile, validate_job
from fabric_schemas.images import ImageReference
from fabric_schemas.problems import Problem
from fabric_schemas.reasons.preflight import CheckUnavailable
from fabric_schemas.spec import NO_TIMEOUT_MS, JobSpec
from fabric_schemas.workload import ACTOR, REQUEST_KEY, Adoption

_TOPOLOGY_OPTIONS = ("within", "prefer")


def examine_workload(tools: Tools, request: Request) -> Findings:
    adoption, team = Adoption.model_validate(request.file[REQUEST_KEY]), request.team
    config = tools.service.state.config
    if problem := unknown_team(config, team):
        return Findings([problem])
    problems = [Problem(code="cannot_be_queued", message=text) for text in adoption.objections]
    problems += _forbidden_images(config, team, adoption)
    if problems:
        return Findings(problems)
    try:
        spec = _draft(request, adoption, _as_job_file(adoption), config)
    except BadFile as error:
        return Findings([Problem(code=each.code, message=f"fabric.dev/{each}") for each in error.problems])
    if adoption.pools and not spec.pools:
        message = f"of the pools, only {', '.join(adoption.pools)} give GPUs in the way that its pods ask"
        return Findings([Problem(code="no_pool_fits", message=message)])

    def judge_part(part: JobSpec) -> Verdict:
        needs = Requirements.of(team, part, config)._replace(submitter=ACTOR)
        return tools.fleet.complete(needs, (), tools.service.now_ms()).verdict

    spec, problems, unknown, pools = judge_roles(spec, tools.service.state, tools.fleet, judge_part)
    problems += sizes.too_large(spec, tools.service.state.ledger, tools.service.bus.client.max_payload)
    if problems:
        return Findings(problems)
    if unknown:
        return Findings(unavailable=[CheckUnavailable(subject="the fleet", cause=unknown)])
    note = f"It is {adoption.workload}, and has no publishing phase: Fabric keeps no outputs or logs of it."
    return Findings(notes=[note], spec=spec, pools=pools[spec.claim])


def _forbidden_images(config: Config, team: str, adoption: Adoption) -> Iterator[Problem]:
    for image in adoption.images if config.allowed.registries is not None else ():
        try:
            allowed.check_image(config.allowed, team, ImageReference.parse(image))
        except (allowed.NotAllowed, ValueError) as error:
            yield Problem(code="not_allowed", message=f"image {image}: {error}")


def _as_job_file(adoption: Adoption) -> JobFile:
    options: dict[str, object] = dict(adoption.options)
    if "pools" in options:
        options["pools"] = adoption.options["pools"].replace(",", " ").split()
    levels = {key: options.pop(key) for key in _TOPOLOGY_OPTIONS if key in options}
    return validate_job(
        options
        | {
            "command": [adoption.workload.kind],
            "replicas": sum(role.replicas for role in adoption.roles),
            "topology": levels | {"one_per_node": adoption.one_per_node},
        }
    )


def _draft(request: Request, adoption: Adoption, file: JobFile, config: Config) -> JobSpec:
    spec = drafting.draft(request.job, request.team, file, config, "")
    # Only a timeout that somebody chose may end work that was written without one.
    by_operator = config.teams[request.team].defaults.timeout_ms or config.defaults.timeout_ms
    timeout_ms = file.timeout_ms or (None if adoption.endless else by_operator) or NO_TIMEOUT_MS
    pools = spec.pools
    if adoption.pools:
        pools = tuple(pool for pool in adoption.pools if not pools or pool in pools)
    return spec.with_roles(adoption.roles).model_copy(
        update={
            "workload": adoption.workload,
            "command": (),
            "image": None,
            "outputs": "",
            "pools": pools,
            "timeout_ms": timeout_ms,
            "retries": 0,  # its controller retries by its own rules
        }
    )
