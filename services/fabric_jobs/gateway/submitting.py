"""From a request to `job.submitted`. HTTP and NATS both come this way."""

import math
import secrets
from functools import lru_cache
from hashlib import blake2b
from statistics import fmean
from typing import Any, NamedTuple

from pydantic_core import to_json

from fabric_jobs.gateway.access import require_change, require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.limits import MAX_SWEEP_BYTES, too_large
from fabric_jobs.gateway.view import View
from fabric_jobs.state import State
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas import tracing
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import Submission
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.files.commands import SHEBANG
from fabric_schemas.files.job import EARLIER_JOB, MAX_JOB_BYTES, ROOM_FOR_EVENTS_BYTES, JobFile
from fabric_schemas.files.sweeps import combinations
from fabric_schemas.records import Phase
from fabric_schemas.versions import awaiting_upgrade

# 70 bits, in Crockford's alphabet, which has no letter that looks like a digit.
_ID_SHIFTS = range(75, 5, -5)
_CROCKFORD = "0123456789abcdefghjkmnpqrstvwxyz"
_PRECEDENCE = (*(phase for phase in Phase if phase is not Phase.SUCCEEDED), Phase.SUCCEEDED)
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


def overall_phase(phases: list[Phase]) -> Phase:
    """A sweep has the phase of its least advanced job, and in the end the worst outcome."""
    return min(phases, key=_PRECEDENCE.index)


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


def names_earlier_jobs(job: JobFile) -> bool:
    return bool(job.after or job.resume) or any(
        place.startswith(EARLIER_JOB) for place in job.inputs.values()
    )


async def with_whole_ids(gateway: Gateway, job: JobFile, caller: Caller) -> JobFile:
    """The job with the earlier jobs that it names spelt out. To wait for a sweep is to wait for its jobs."""
    if not names_earlier_jobs(job):
        return job
    await gateway.catch_up()
    after: list[str] = []
    for start in job.after:
        # Preflight rejects an id that is unknown, along with whatever else is wrong.
        found = await gateway.view.resolve(start) or start
        after += [member.id for member in await gateway.view.members(found)] or [found]
    inputs = dict(job.inputs)
    for name, place in job.inputs.items():
        start, slash, rest = place.removeprefix(EARLIER_JOB).partition("/")
        if place.startswith(EARLIER_JOB):
            earlier = await gateway.job(start)
            require_read(caller, earlier.team, "results")
            inputs[name] = f"{EARLIER_JOB}{earlier.id}{slash}{rest}"
    resume = job.resume and (await gateway.view.resolve(job.resume) or job.resume)
    return job.model_copy(update={"after": tuple(dict.fromkeys(after)), "inputs": inputs, "resume": resume})


async def draft(
    gateway: Gateway,
    job: JobFile,
    caller: Caller,
    *,
    key: str | None,
    traceparent: str | None = None,
    rerun_of: str | None = None,
    by_tenant: bool = False,
) -> Draft:
    """`by_tenant` keeps an operator who reruns a tenant's job from lending it more rights."""
    team = team_for(gateway.state, caller, job.team)
    require_rules(gateway.state, job)
    request_id = new_id(team, key)
    requests = _requests(await with_whole_ids(gateway, job, caller), team, gateway.bus.client.max_payload)
    ids = [f"{request_id}-{number}" for number in range(len(requests))] if job.sweep else [request_id]
    earlier = {}
    if key:
        await gateway.catch_up_if_stale()
        if job.sweep:
            await gateway.catch_up()
        earlier = await gateway.view.locate([*ids, request_id if job.sweep else f"{request_id}-0"])
        if earlier and (other := await _unlike_request(gateway, request_id, team, ids)):
            return other
    missing = [
        Submitted(
            job=job_id,
            team=team,
            name=job.name or _name_from(job.command),
            request=request,
            group=request_id if job.sweep else None,
            group_size=len(ids) if job.sweep else 0,
            by_tenant=by_tenant or not caller.is_operator,
            rerun_of=rerun_of,
            caller_traceparent=traceparent if tracing.parse_traceparent(traceparent) else None,
        )
        for job_id, request in zip(ids, requests, strict=True)
        if job_id not in earlier
    ]
    if missing:
        gateway.spend(team, len(missing))
        gateway.caps.reserve(team, {event.job for event in missing})
    return Draft(request_id, team, ids, missing, earlier)


def _requests(job: JobFile, team: str, message_bytes: int) -> list[dict[str, Any]]:
    """One for each job of a sweep, all measured first, so that none fails once others are written."""
    common: dict[str, Any] = job.to_request() | {"team": team}
    sweep: dict[str, list[Any]] = common.pop("sweep", {})
    common_bytes, count = len(to_json(common)), math.prod(map(len, sweep.values()))
    sizes = [[len(to_json({name: value})) for value in values] for name, values in sweep.items()]
    if common_bytes + sum(map(max, sizes)) > (
        most_bytes := min(MAX_JOB_BYTES, message_bytes - ROOM_FOR_EVENTS_BYTES)
    ):
        raise too_large(most_bytes)
    if count * (common_bytes + sum(map(fmean, sizes))) > MAX_SWEEP_BYTES:
        raise too_large(MAX_SWEEP_BYTES)
    if not sweep:
        return [common]
    return [common | {"params": common.get("params", {}) | each} for each in combinations(sweep)]


async def _unlike_request(gateway: Gateway, request_id: str, team: str, ids: list[str]) -> Draft | None:
    """What the key was first sent with, if that made other jobs than these."""
    for first in await gateway.view.jobs([request_id, f"{request_id}-0"]):
        # 0.1.0 did not record a sweep's size.
        if first.id != ids[0] or first.group_size not in (0, len(ids)):
            members = await gateway.view.members(request_id) if first.group else [first]
            return Draft(request_id, team, [job.id for job in members], [], {job.id: job for job in members})
    return None


async def sent_before(gateway: Gateway, team: str, key: str) -> Submission | None:
    """What the key has made already."""
    await gateway.catch_up_if_stale()
    earlier = await _unlike_request(gateway, new_id(team, key), team, [""])
    return earlier.receipt(gateway.view, created=False) if earlier else None


async def submit(gateway: Gateway, request: Draft, caller: Caller) -> Submission:
    """Write a draft, and answer once this replica's state has it."""
    created = any(await gateway.record_all(request.missing, caller)) if request.missing else False
    if request.missing and not created:
        request = await _unlike_request(gateway, request.id, request.team, request.jobs) or request
    return request.receipt(gateway.view, created=created)


def _name_from(command: tuple[str, ...]) -> str:
    """The program or its script. Everybody sees a name, so it takes no other argument."""
    if command[0].startswith(SHEBANG):
        return "script"
    program, *arguments = (word.rpartition("/")[2] for word in command[:2])
    is_script = program in _INTERPRETERS and arguments and arguments[0].endswith((".py", ".sh"))
    return "".join(filter(str.isprintable, arguments[0] if is_script else program))[:60]
