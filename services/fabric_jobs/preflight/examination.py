"""The order of one job's checks. All are made, side by side, so that a rejection lists every problem."""

import asyncio

from fabric_jobs.preflight import dependencies, drafting, readings, sizes
from fabric_jobs.preflight.case import Case, Findings, Request, Tools
from fabric_jobs.preflight.command_advice import advice_on
from fabric_jobs.preflight.feasibility import unknown_team
from fabric_jobs.preflight.hardware import Hardware
from fabric_jobs.preflight.lookups import Asker
from fabric_jobs.preflight.references import References
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import validate_job
from fabric_schemas.images import ImageReference
from fabric_schemas.job_ids import input_names
from fabric_schemas.problems import Problem
from fabric_schemas.reasons.preflight import CheckUnavailable
from fabric_schemas.units import format_time
from fabric_schemas.versions import awaiting_upgrade
from fabric_schemas.webhooks import objection_to


async def examine(tools: Tools, request: Request, asker: Asker) -> Findings:
    try:
        file = validate_job(request.file)
    except BadFile as error:
        return Findings([Problem(code=problem.code, message=str(problem)) for problem in error.problems])
    case = Case(tools, request, file, asker)
    if case.state.config_entry is None:
        cause = "the gateway has not applied one yet"
        return Findings(unavailable=[CheckUnavailable(subject="the operator's file", cause=cause)])
    if problem := _misaddressed(case):
        return Findings([problem])
    findings, hardware = case.findings, Hardware(case)
    await _look_outside(case)
    _check_deadline(case)
    _check_webhook(case)
    hardware.judge()
    if file.keep_entrypoint:
        _keep_entrypoint(case)
    findings.notes += advice_on(case.spec)
    _check_rules(case)
    findings.problems += sizes.too_large(case.spec, case.state.ledger, tools.service.bus.client.max_payload)
    # Without all of its parts the spec would fail the dry run for reasons that are already known.
    if case.is_sound:
        await hardware.rehearse()
    if case.is_sound:
        findings.spec = case.spec
        findings.notes += (*hardware.notes(), *readings.notes_on(case.spec.claim))
    return findings


def _misaddressed(case: Case) -> Problem | None:
    if case.file.sweep:
        return Problem(code="bad_value", message="a sweep is checked and submitted as its separate jobs")
    return unknown_team(case.config, case.team)


async def _look_outside(case: Case) -> None:
    file, findings, references = case.file, case.findings, References(case)
    earlier = await dependencies.find(case, case.request.rerun_of) if case.request.rerun_of else None
    if original := earlier and earlier.spec:
        case.amend(image=original.image)
    checks = [
        references.check_input(name, at) for name, at in file.inputs.items() if not drafting.earlier_job(at)
    ]
    checks += [dependencies.follow(case, job, name) for job, name in input_names(case.spec.after).items()]
    if file.resume:
        checks.append(dependencies.check_checkpoint(case, file.resume))
    if file.source:
        checks.append(references.fix_source(file.source, original.source if original else None))
    if case.spec.image:
        checks.append(references.fix_image(ImageReference.parse(case.spec.image)))
    await (asyncio.gather(references.check_outputs(), *checks) if checks else references.check_outputs())
    findings.problems.sort(key=lambda problem: problem.message)
    findings.notes.sort()
    findings.unavailable.sort(key=lambda reason: reason.subject)


def _check_deadline(case: Case) -> None:
    deadline_ms = case.spec.deadline_ms
    if deadline_ms is not None and deadline_ms <= case.tools.service.now_ms():
        case.refuse(
            "deadline_passed",
            f"its deadline, {format_time(deadline_ms)}, has passed: move it, or leave it out",
        )


def _check_webhook(case: Case) -> None:
    notify = case.spec.notify
    if notify and (why := objection_to(notify.url, case.config.allowed.webhooks, case.team)):
        case.refuse("not_allowed", f"notify: {why}")


def _check_rules(case: Case) -> None:
    rules = case.state.rules_version
    if rules < NEWEST_RULES and (why := awaiting_upgrade(rules, case.spec)):
        case.refuse("upgrade_unfinished", why)


def _keep_entrypoint(case: Case) -> None:
    builds = case.image.variants if case.image else ()
    entrypoints = {build.entrypoint for build in builds if case.spec.claim.arch in (None, build.arch)}
    if len(entrypoints) == 1:
        case.amend(entrypoint=entrypoints.pop())
    elif entrypoints or not case.spec.image:
        fix = "its image has one for each architecture: set runtime.arch" if builds else "it has no `image`"
        case.refuse("bad_image", f"`keep_entrypoint` is set, and {fix}")
