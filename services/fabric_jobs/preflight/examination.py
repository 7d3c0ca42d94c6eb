"""One job's checks. All are made, side by side, so that a rejection lists every problem."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fabric_jobs.preflight import allowed, drafting, node_share, readings, retention, sizes
from fabric_jobs.preflight.archives import Archived, Archives
from fabric_jobs.preflight.command_advice import advice_on
from fabric_jobs.preflight.earlier import ended_job
from fabric_jobs.preflight.feasibility import Verdict, unknown_team
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.git_urls import local_path
from fabric_jobs.preflight.logins.git import logged_in
from fabric_jobs.preflight.logins.teams import TeamLogins
from fabric_jobs.preflight.lookups import Asker, Lookups
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.preflight.places import Places
from fabric_jobs.preflight.registry import Registries, ResolvedImage
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.resuming import kept_checkpoint
from fabric_jobs.preflight.roles import judge_roles
from fabric_jobs.preflight.scratch import with_scratch
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_jobs.storage import inputs, is_remote, open_store
from fabric_jobs.storage.folder import file_errors
from fabric_jobs.storage.locations import real_location
from fabric_jobs.storage.ownership import Reader
from fabric_schemas.claim import Claim
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import JobFile, Source, validate_job
from fabric_schemas.images import ImageReference
from fabric_schemas.job_ids import input_names
from fabric_schemas.problems import Problem
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion
from fabric_schemas.reasons.preflight import CheckUnavailable
from fabric_schemas.records import Stage
from fabric_schemas.spec import FixedSource, JobSpec
from fabric_schemas.units import format_time
from fabric_schemas.versions import awaiting_upgrade
from fabric_schemas.webhooks import objection_to

T = TypeVar("T")

# Proving that a location is writable costs a write, and a dry run a round trip.
_TRUST_OUTPUTS_S = 30
_TRUST_DRY_RUN_S = 2
_DRY_RUN_TIMEOUT_S = 30
_EARLIER_JOB_POLL_S = 0.05


@dataclass(frozen=True)
class Tools:
    service: Service
    lookups: Lookups
    registries: Registries
    fleet: Fleet
    store: str
    private: tuple[Path, ...] = ()
    """The service's own folders and secrets."""
    logins: TeamLogins = field(default_factory=TeamLogins)


@dataclass(frozen=True)
class Request:
    job: str
    team: str
    file: dict[str, Any]
    sequence: int | None = None
    """Of its submission. A job that is only being checked has none, and nothing is stored for it."""
    rerun_of: str | None = None
    by_tenant: bool = False
    manifests: bool = False
    submitter: str | None = None


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    unavailable: list[CheckUnavailable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spec: JobSpec | None = None
    """Set only when every check has passed."""
    pools: tuple[str, ...] = ()
    """Those that could hold it."""
    manifests: dict[str, tuple[dict[str, Any], ...]] = field(default_factory=dict)


class _Earlier(NamedTuple):
    spec: JobSpec | None
    outcome: Outcome | None


async def examine(tools: Tools, request: Request, asker: Asker) -> Findings:
    try:
        file = validate_job(request.file)
    except BadFile as error:
        return Findings([Problem(code=problem.code, message=str(problem)) for problem in error.problems])
    return await _Examination(tools, request, file, asker).run()


class _Examination:
    def __init__(self, tools: Tools, request: Request, file: JobFile, asker: Asker) -> None:
        self._tools = tools
        self._request = request
        self._file = file
        self._asker = asker
        self._team = request.team
        self._state = tools.service.state
        self._config = self._state.config
        self._config_revision = self._state.config_entry and self._state.config_entry.sequence
        self._store = tools.store
        self._places = Places(self._config, self._team, request.by_tenant, tools.store, tools.private)
        self._findings = Findings()
        self._spec = drafting.draft(request.job, request.team, file, self._config, self._store)
        self._image: ResolvedImage | None = None
        self._staged_bytes: dict[str, int] = {}
        self._shares: node_share.Shares = {}
        self._pools_by_claim: dict[Claim, tuple[str, ...]] = {}

    async def run(self) -> Findings:
        findings, file = self._findings, self._file
        if self._state.config_entry is None:
            cause = "the gateway has not applied one yet"
            return Findings(unavailable=[CheckUnavailable(subject="the operator's file", cause=cause)])
        if problem := self._misaddressed():
            return Findings([problem])
        earlier = await self._earlier(self._request.rerun_of) if self._request.rerun_of else None
        if original := earlier and earlier.spec:
            self._amend(image=original.image)
        checks = [
            self._check_input(name, at) for name, at in file.inputs.items() if not drafting.earlier_job(at)
        ]
        checks += [self._follow(job, name) for job, name in input_names(self._spec.after).items()]
        if file.resume:
            checks.append(self._check_checkpoint(file.resume))
        if file.source:
            checks.append(self._fix_source(file.source, original.source if original else None))
        if self._spec.image:
            checks.append(self._fix_image(ImageReference.parse(self._spec.image)))
        await (asyncio.gather(self._check_outputs(), *checks) if checks else self._check_outputs())
        findings.problems.sort(key=lambda problem: problem.message)
        findings.notes.sort()
        findings.unavailable.sort(key=lambda reason: reason.subject)

        self._check_deadline()
        self._check_webhook()
        if file.roles:
            self._check_roles()
        else:
            self._check_hardware()
        if file.keep_entrypoint:
            self._keep_entrypoint()
        findings.notes += advice_on(self._spec)
        self._check_rules()
        findings.problems += sizes.too_large(
            self._spec, self._state.ledger, self._tools.service.bus.client.max_payload
        )
        # Without all of its parts the spec would fail the dry run for reasons that are already known.
        if not findings.problems and not findings.unavailable:
            await (self._rehearse_roles() if file.roles else self._rehearse(findings.pools))
        if not findings.problems and not findings.unavailable:
            findings.spec = self._spec
            findings.notes += [node_share.note_on(self._spec.claim, self._shares)] if self._shares else []
            findings.notes += readings.notes_on(self._spec.claim)
        return findings

    def _misaddressed(self) -> Problem | None:
        if self._file.sweep:
            return Problem(code="bad_value", message="a sweep is checked and submitted as its separate jobs")
        return unknown_team(self._config, self._team)

    def _check_deadline(self) -> None:
        deadline_ms = self._spec.deadline_ms
        if deadline_ms is not None and deadline_ms <= self._tools.service.now_ms():
            message = f"its deadline, {format_time(deadline_ms)}, has passed: move it, or leave it out"
            self._findings.problems.append(Problem(code="deadline_passed", message=message))

    def _check_webhook(self) -> None:
        notify = self._spec.notify
        if notify and (why := objection_to(notify.url, self._config.allowed.webhooks, self._team)):
            self._findings.problems.append(Problem(code="not_allowed", message=f"notify: {why}"))

    def _check_rules(self) -> None:
        rules = self._state.rules_version
        if rules < NEWEST_RULES and (why := awaiting_upgrade(rules, self._spec)):
            self._findings.problems.append(Problem(code="upgrade_unfinished", message=why))

    def _check_hardware(self) -> None:
        chosen = self._file.resources.scratch_bytes is not None
        self._spec, problem, note = with_scratch(self._spec, self._staged_bytes, chosen=chosen)
        needs = Requirements.of(self._team, self._spec, self._config, self._image)
        needs = needs._replace(submitter=self._request.submitter)
        unstated = drafting.unstated(self._file, self._config, self._team)
        verdict, self._shares = self._tools.fleet.complete(needs, unstated, self._tools.service.now_ms())
        self._findings.problems += filter(None, (problem, *verdict.problems))
        self._findings.notes += [note] if note else []
        if verdict.unknown:
            self._findings.unavailable.append(CheckUnavailable(subject="the fleet", cause=verdict.unknown))
        needs, self._findings.pools = verdict.needs, verdict.pools
        self._amend(claim=needs.claim, pools=needs.pools, priority=needs.priority, topology=needs.topology)

    def _check_roles(self) -> None:
        """No role gets a share of its node by default, which would leave the others none."""
        findings, roles = self._findings, []
        for role in self._spec.roles:
            chosen = self._file.roles[role.name].resources.scratch_bytes is not None
            alone = self._spec.model_copy(update={"claim": role.claim})
            alone, problem, note = with_scratch(alone, self._staged_bytes, chosen=chosen)
            roles.append(role.model_copy(update={"claim": alone.claim}))
            findings.problems += [problem] if problem and problem not in findings.problems else []
            findings.notes += [note] if note and note not in findings.notes else []

        def judge_part(part: JobSpec) -> Verdict:
            needs = Requirements.of(self._team, part, self._config, self._image)
            return self._tools.fleet.complete(needs, (), self._tools.service.now_ms()).verdict

        judged = judge_roles(self._spec.with_roles(roles), self._state, self._tools.fleet, judge_part)
        self._spec, self._pools_by_claim = judged.spec, judged.pools
        findings.problems += judged.problems
        findings.pools = judged.pools[judged.spec.claim]
        if judged.unknown:
            findings.unavailable.append(CheckUnavailable(subject="the fleet", cause=judged.unknown))

    async def _fix_source(self, source: Source, original: FixedSource | None) -> None:
        lookups, keep = self._tools.lookups, self._request.sequence is not None
        archives = Archives(lookups, open_store(self._store), self._team, keep=keep)
        known = original or (FixedSource(digest=source.archive) if source.archive else None)
        # Results written inside the folder must not become the next job's source.
        exclude = tuple(Path(at) for at in (self._outputs_root, self._store) if not is_remote(at))

        async def permit(place: str) -> None:
            if source.git and ":" in place and not place.startswith(("/", "file://")):
                allowed.check_git(self._config.allowed, self._team, place)
                if self._request.by_tenant and self._config.allowed.git_hosts is None:
                    allowed.check_not_this_machine(place)
            else:
                path = local_path(place) if place.startswith("file://") else place
                await self._permitted(
                    path, lambda: self._places.check_repository(path) if source.git else None
                )

        async def lookup() -> Archived:
            if known:
                return await archives.uploaded(known)
            await permit(str(source.git or source.path))
            if source.git:
                ref, patience_s = source.ref or "HEAD", lookups.timeout_s / 2
                secret = await self._tools.logins.git_secret(self._config, self._team)
                with logged_in(secret, self._tools.service.settings.state):
                    return await archives.from_git(source.git, ref, permit=permit, patience_s=patience_s)
            return await archives.from_folder(str(source.path), exclude, self._places.reader)

        subject = f"source {known.digest if known else source.git or source.path}"
        if found := await self._lookup("bad_source", subject, lookup, key=(source.ref, known, keep, exclude)):
            self._staged_bytes["the source"] = found.size_bytes
            self._findings.notes += (*source.omissions, *found.omissions)
            self._amend(source=found.source)

    async def _fix_image(self, image: ImageReference) -> None:
        async def lookup() -> ResolvedImage:
            allowed.check_image(self._config.allowed, self._team, image)
            async with self._tools.lookups.turn(self._team, image.registry):
                secrets = await self._tools.logins.pull_secrets(self._config, self._team)
                return await self._tools.registries.resolve(image, secrets)

        if found := await self._lookup("bad_image", f"image {self._spec.image}", lookup):
            self._image = found
            size_bytes = max(variant.size_bytes for variant in found.variants)
            self._amend(image=f"{image.name}@{found.digest}", image_bytes=size_bytes)

    def _keep_entrypoint(self) -> None:
        builds = self._image.variants if self._image else ()
        entrypoints = {build.entrypoint for build in builds if self._spec.claim.arch in (None, build.arch)}
        if len(entrypoints) == 1:
            self._amend(entrypoint=entrypoints.pop())
        elif entrypoints or not self._spec.image:
            fix = (
                "its image has one for each architecture: set runtime.arch" if builds else "it has no `image`"
            )
            message = f"`keep_entrypoint` is set, and {fix}"
            self._findings.problems.append(Problem(code="bad_image", message=message))

    async def _check_checkpoint(self, job: str) -> None:
        lookup = partial(kept_checkpoint, self._tools.service, self._team, job)
        await self._lookup("no_checkpoint", f"the checkpoint of job {job}", lookup)

    async def _check_input(self, name: str, location: str) -> None:
        # A path is linked into the run and not copied, so only its presence matters.
        call = partial(inputs.survey if is_remote(location) else _present, location, self._places.reader)
        lookup = partial(self._permitted, location, call)
        if found := await self._lookup("bad_input", f"input {name} ({location})", lookup):
            self._staged_bytes[f"input {name}"] = found.size_bytes
            self._findings.notes += (f"in input {name}, {note}" for note in found.notes)

    async def _check_outputs(self) -> None:
        root = self._outputs_root

        def write() -> str:
            open_store(root).check_writable()
            return real_location(root)

        async def lookup() -> str:
            if self._file.outputs:
                return await self._permitted(root, write, writes=True)
            try:
                return await self._tools.lookups.in_thread(self._team, root, write)
            except Refused as error:
                # The operator chose this place, so it is not the job that is wrong.
                raise Unavailable(str(error)) from error

        real = await self._lookup(
            "bad_outputs", f"outputs {root}", lookup, key=self._file.outputs, trust_s=_TRUST_OUTPUTS_S
        )
        if real and self._request.by_tenant:
            # What was checked is what is written to, wherever a link may lead later.
            self._amend(outputs=f"{real.rstrip('/')}/{self._request.job}")

    async def _follow(self, job: str, input_name: str) -> None:
        """Turn the outputs of a job that this one comes after into its inputs."""
        named = {
            name: found[1]
            for name, location in self._file.inputs.items()
            if (found := drafting.earlier_job(location)) and found[0] == job
        }
        earlier = await self._earlier(job, may_lack_spec=self._spec.may_follow_failure and not named)
        if earlier is None:
            return
        outcome, spec = earlier.outcome or self._state.outcome(job), earlier.spec
        if outcome not in (None, "succeeded") and not self._spec.may_follow_failure:
            message = f"job {job} has ended as {outcome}, so a job that comes after it can never start"
            self._findings.problems.append(Problem(code="bad_dependency", message=message))
        elif outcome not in (None, "succeeded") and not self._state.outcome(job):
            self._amend(when="any")  # the failure has come, and admission would not remember it
        if spec is None or spec.workload:
            if spec and named:
                message = f"job {job} is {spec.workload}, which has no outputs: name it in `after`"
                self._findings.problems.append(Problem(code="bad_dependency", message=message))
            return
        if outcome == "succeeded" and self._config.retention.results_ms is not None:
            check = partial(retention.check_results_kept, self._store, spec.outputs)
            lookup = partial(self._tools.lookups.in_thread, self._team, self._store, check)
            await self._lookup("bad_dependency", f"the results of job {job}", lookup)
        # An input that the job names itself keeps that name, so the earlier job's id stands in.
        is_taken = input_name.partition("/")[0] in self._file.inputs
        parts = named or {job if is_taken else input_name: ""}
        self._amend(
            inputs={name: f"{spec.outputs}/outputs/{part}" for name, part in parts.items()}
            | {name: location for name, location in self._spec.inputs.items() if name not in named}
        )

    async def _earlier(self, job: str, *, may_lack_spec: bool = False) -> _Earlier | None:
        async def lookup() -> _Earlier:
            # Only an earlier job will do, which also rules out a cycle.
            before = self._request.sequence or self._state.sequence + 1
            while (live := self._state.jobs.get(job)) and live.team == self._team and live.sequence < before:
                if live.accepted:
                    return _Earlier(live.accepted, None)
                if live.stage is not Stage.CHECKING:
                    break
                await asyncio.sleep(_EARLIER_JOB_POLL_S)
            ended = await ended_job(self._tools.service, self._team, job)
            if ended and (ended.spec or may_lack_spec):
                return _Earlier(ended.spec, ended.outcome)
            raise Refused(f"team {self._team} has no earlier job with this id that was accepted")

        return await self._lookup(
            "bad_dependency", f"job {job}", lookup, key=(self._request.job, may_lack_spec)
        )

    async def _rehearse(self, pools: tuple[str, ...]) -> None:
        """Only a dry run knows a namespace's quota and limit range, and a default gives way to those."""
        answer = await self._dry_run(self._spec, pools)
        while answer and any(problem.code == "kubernetes_refuses" for problem in answer.problems):
            if (smaller := node_share.halved(self._shares)) == self._shares:
                break
            self._shares = smaller
            self._amend(claim=node_share.with_shares(self._spec.claim, smaller))
            answer = await self._dry_run(self._spec, pools)
        if answer:
            self._findings.problems += answer.problems
            self._findings.notes += answer.notes
            self._findings.manifests = answer.manifests
            if answer.closed_pools:
                self._confine(tuple(pool for pool in pools if pool not in answer.closed_pools))

    async def _rehearse_roles(self) -> None:
        findings, closed = self._findings, set[str]()
        for part in reversed(self._spec.parts()):  # so that the manifests are the main role's
            if answer := await self._dry_run(part, self._pools_by_claim[part.claim]):
                findings.problems += [each for each in answer.problems if each not in findings.problems]
                findings.notes += [each for each in answer.notes if each not in findings.notes]
                findings.manifests = answer.manifests
                closed.update(answer.closed_pools)
        if closed:
            self._amend(pools=tuple(sorted(set().union(*self._pools_by_claim.values()) - closed)))
            self._check_roles()

    def _confine(self, pools: tuple[str, ...]) -> None:
        """Judged again, since a gang may have needed the other pools too."""
        self._amend(pools=pools)
        needs = Requirements.of(self._team, self._spec, self._config, self._image)
        verdict = self._tools.fleet.judge(needs, self._tools.service.now_ms())
        self._findings.problems += verdict.problems
        self._findings.pools = verdict.pools

    async def _dry_run(self, spec: JobSpec, pools: tuple[str, ...]) -> DryRunAnswer | None:
        async def lookup() -> DryRunAnswer:
            question = DryRunQuestion(
                job=self._request.job,
                team=self._team,
                spec=spec,
                pools=pools,
                can_confine=True,
                manifests=self._request.manifests,
            )
            try:
                answer = await self._tools.service.ask(
                    "executor", "dry_run", question, DryRunAnswer, _DRY_RUN_TIMEOUT_S
                )
            except Unanswered as error:
                raise Unavailable(str(error)) from error
            if answer.unavailable and not answer.problems:
                raise Unavailable(answer.unavailable)
            return answer

        # The jobs of a sweep differ only in values that no back end judges.
        shape = spec.model_dump_json(
            exclude=None if self._request.manifests else {"outputs", "params", "deadline_ms"}
        )
        key = (hash(shape), pools, self._outputs_root)
        return await self._lookup(
            "dry_run", "the executor's dry run", lookup, key=key, trust_s=_TRUST_DRY_RUN_S
        )

    async def _permitted(self, location: str, call: Callable[[], T], *, writes: bool = False) -> T:
        """Touch a location that the job names only once it is known to be allowed."""

        def guarded() -> T:
            self._places.check(location, writes=writes)
            retention.check_not_expiring(self._store, location)
            return call()

        return await self._tools.lookups.in_thread(self._team, location, guarded)

    async def _lookup(
        self,
        code: str,
        subject: str,
        lookup: Callable[[], Awaitable[T]],
        *,
        key: Hashable = (),
        trust_s: float = 0,
    ) -> T | None:
        """The answer, or None with the problem or the wait noted."""
        key = (self._team, self._request.by_tenant, self._config_revision, key)
        try:
            return await self._tools.lookups.shared(self._asker, subject, lookup, key=key, trust_s=trust_s)
        except Refused as error:
            code = "not_allowed" if isinstance(error, allowed.NotAllowed) else code
            self._findings.problems.append(Problem(code=code, message=f"{subject}: {error}"))
        except Unavailable as error:
            self._findings.unavailable.append(CheckUnavailable(subject=subject, cause=str(error)))
        return None

    @property
    def _outputs_root(self) -> str:
        return self._spec.outputs.rpartition("/")[0] or "/"

    def _amend(self, **fields: object) -> None:
        self._spec = self._spec.model_copy(update=fields)


def _present(path: str, reader: Reader | None) -> inputs.Survey:
    with file_errors(path):
        Path(path).stat()
    if reader:
        reader.check_subfolders(path)
    return inputs.Survey(size_bytes=0)
