"""From a request to `job.submitted`. HTTP and NATS both come this way."""

import secrets
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from statistics import fmean
from typing import Any, NamedTuple

from pydantic_core import to_json

from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.earlier_jobs import with_whole_ids
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.groups import overall_phase
from fabric_jobs.gateway.limits import MAX_SWEEP_BYTES, too_large
from fabric_jobs.gateway.view import View
from fabric_jobs.state import State
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas import tracing
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import Submission
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.files.commands import SHEBANG
from fabric_schemas.files.job import MAX_JOB_BYTES, ROOM_FOR_EVENTS_BYTES, JobFile
from fabric_schemas.files.pipeline import Pipeline
from fabric_schemas.files.sweeps import combinations
from fabric_schemas.job_ids import IdParts
from fabric_schemas.records import Phase
from fabric_schemas.versions import awaiting_upgrade

# 70 bits, in Crockford's alphabet, which has no letter that looks like a digit.
_ID_SHIFTS = range(75, 5, -5)
_CROCKFORD = "0123456789abcdefghjkmnpqrstvwxyz"
_INTERPRETERS = ("python", "python3", "sh", "bash", "torchrun")


class Draft(NamedTuple):
    """A request that is ready for the log."""

    id: str
    team: str
    jobs: list[str]
    missing: list[Submitted]
    """Those of its jobs that no earlier copy of the request has written."""
    earlier: dict[str, Found]
    """The others, by id."""

    def receipt(self, view: View, *, created: bool) -> Submission:
        members = tuple(job for job in self.jobs if job != self.id)
        found = (self.earlier.get(job) or view.in_memory(job) for job in self.jobs)
        phase = overall_phase([job.phase if job else Phase.SUBMITTED for job in found])
        return Submission(id=self.id, phase=phase, team=self.team, created=created, jobs=members)


def new_id(team: str, key: str | None) -> str:
    """The same key in the same team gives the same id, by which a resend is known."""
    return _id_from(f"{team}\0{key or secrets.token_hex(16)}".encode(errors="surrogatepass"))


@lru_cache(maxsize=1)  # the intake asks twice for each request
def _id_from(name: bytes) -> str:
    bits = int.from_bytes(blake2b(name, digest_size=10).digest())
    return "".join([_CROCKFORD[bits >> shift & 31] for shift in _ID_SHIFTS])


def team_for(state: State, caller: Caller, named: str | None) -> str:
    """The team that a request is for, if the caller may submit to it."""
    teams = list(state.config.teams) if caller.is_operator else caller.submits_to
    team = named or (teams[0] if len(teams) == 1 else "default")
    if not named and teams and team not in teams:
        raise Refusal(
            422, "team_required", f"Say which team the job is for, with `team:`: {', '.join(teams)}."
        )
    require_change(caller, team, "submit")
    return team


def require_rules(state: State, job: JobFile) -> None:
    """Some fields go from the request straight into the job's record, where an older release drops them."""
    if state.rules_version < NEWEST_RULES and (why := awaiting_upgrade(state.rules_version, job)):
        raise Refusal(409, "upgrade_unfinished", f"{why}.")


async def draft(
    gateway: Gateway,
    request: JobFile | Pipeline,
    caller: Caller,
    *,
    key: str | None,
    traceparent: str | None = None,
    rerun_of: str | None = None,
    by_tenant: bool = False,
) -> Draft:
    """`by_tenant` keeps an operator who reruns a tenant's job from lending it more rights."""
    team = team_for(gateway.state, caller, request.team)
    request_id, events, jobs_of = new_id(team, key), list[Submitted](), dict[str, list[str]]()
    for step, job in steps_of(request):
        require_rules(gateway.state, job)
        requests = requests_for(gateway, await with_whole_ids(gateway, job, caller, jobs_of), team)
        own_id = f"{request_id}-{step}" if step else request_id
        jobs_of[step] = ids = [f"{own_id}-{n}" for n in range(len(requests))] if job.sweep else [own_id]
        events += (
            Submitted(
                job=job_id,
                team=team,
                name=job.name or _name_from(job.command),
                request=each,
                group=own_id if job.sweep else None,
                group_size=len(ids) if job.sweep else 0,
                by_tenant=by_tenant or not caller.is_operator,
                rerun_of=rerun_of,
                caller_traceparent=traceparent if tracing.parse_traceparent(traceparent) else None,
            )
            for job_id, each in zip(ids, requests, strict=True)
        )
        if step and sum(len(to_json(each.request)) for each in events) > MAX_SWEEP_BYTES:
            raise too_large(MAX_SWEEP_BYTES)
    whole = Draft(request_id, team, [event.job for event in events], events, {})
    if key:
        await gateway.catch_up_if_stale()
        if whole.jobs != [request_id]:
            await gateway.catch_up()
        whole = await less_what_was_sent(gateway, whole)
    return charged(gateway, whole)


def steps_of(request: JobFile | Pipeline) -> Iterable[tuple[str, JobFile]]:
    """A job file is one step, which has no name."""
    return request.steps.items() if isinstance(request, Pipeline) else (("", request),)


def charged(gateway: Gateway, request: Draft) -> Draft:
    """Counted against its team's rate and cap, or refused."""
    if request.missing:
        gateway.spend(request.team, len(request.missing))
        gateway.caps.reserve(request.team, {event.job for event in request.missing})
    return request


def requests_for(gateway: Gateway, job: JobFile, team: str) -> list[dict[str, Any]]:
    """One for each job of a sweep, all measured first, so that none fails once others are written."""
    common: dict[str, Any] = job.to_request() | {"team": team}
    sweep: dict[str, list[Any]] = common.pop("sweep", {})
    common_bytes, count = len(to_json(common)), job.sweep_size
    sizes = [[len(to_json({name: value})) for value in values] for name, values in sweep.items()]
    if common_bytes + sum(map(max, sizes)) > (
        most_bytes := min(MAX_JOB_BYTES, gateway.bus.client.max_payload - ROOM_FOR_EVENTS_BYTES)
    ):
        raise too_large(most_bytes)
    if count * (common_bytes + sum(map(fmean, sizes))) > MAX_SWEEP_BYTES:
        raise too_large(MAX_SWEEP_BYTES)
    if not sweep:
        return [common]
    return [common | {"params": common.get("params", {}) | each} for each in combinations(sweep)]


async def less_what_was_sent(gateway: Gateway, request: Draft) -> Draft:
    """A copy of a request completes it. If its key was first sent with other jobs, they are the answer."""
    request_id = IdParts.of(request.id).request
    earlier = {
        job.id: job for job in await gateway.view.of_request(request_id) if IdParts.of(job.id).attempt == 1
    }
    if not earlier:
        return request
    sizes = {event.job: event.group_size for event in request.missing}
    (first,) = await gateway.view.jobs([next(iter(earlier))])
    # 0.1.0 did not record a sweep's size.
    if earlier.keys() <= set(request.jobs) and first.group_size in (0, sizes.get(first.id, first.group_size)):
        return request._replace(
            missing=[each for each in request.missing if each.job not in earlier], earlier=earlier
        )
    return Draft(request_id, request.team, list(earlier), [], earlier)


async def sent_before(gateway: Gateway, team: str, key: str) -> Submission | None:
    """What the key has made already."""
    await gateway.catch_up_if_stale()
    earlier = await less_what_was_sent(gateway, Draft(new_id(team, key), team, [], [], {}))
    return earlier.receipt(gateway.view, created=False) if earlier.jobs else None


async def submit(gateway: Gateway, request: Draft, caller: Caller) -> Submission:
    """Write a draft, and answer once this replica's state has it."""
    created = any(await gateway.record_all(request.missing, caller)) if request.missing else False
    if request.missing and not created:
        request = await less_what_was_sent(gateway, request)
    return request.receipt(gateway.view, created=created)


def _name_from(command: tuple[str, ...]) -> str:
    """The program or its script. Everybody sees a name, so it takes no other argument."""
    if command[0].startswith(SHEBANG):
        return "script"
    program, *arguments = (word.rpartition("/")[2] for word in command[:2])
    is_script = program in _INTERPRETERS and arguments and arguments[0].endswith((".py", ".sh"))
    return "".join(filter(str.isprintable, arguments[0] if is_script else program))[:60]
