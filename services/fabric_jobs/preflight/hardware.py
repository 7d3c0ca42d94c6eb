"""Settles a job's claim and its pools: first against the fleet, and then by the executor's dry run."""

from fabric_jobs.preflight import drafting, node_share
from fabric_jobs.preflight.case import Case
from fabric_jobs.preflight.feasibility import Verdict
from fabric_jobs.preflight.outcomes import Unavailable
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.roles import judge_roles
from fabric_jobs.preflight.scratch import with_scratch
from fabric_jobs.runtime.service import Unanswered
from fabric_schemas.claim import Claim
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion
from fabric_schemas.spec import JobSpec

_TRUST_DRY_RUN_S = 2
_DRY_RUN_TIMEOUT_S = 30


class Hardware:
    def __init__(self, case: Case) -> None:
        self._case, self._findings = case, case.findings
        self._fleet, self._service = case.tools.fleet, case.tools.service
        self._shares: node_share.Shares = {}
        self._pools_by_claim: dict[Claim, tuple[str, ...]] = {}

    def judge(self) -> None:
        if self._case.file.roles:
            self._judge_roles()
        else:
            self._judge_replicas()

    async def rehearse(self) -> None:
        await (self._rehearse_roles() if self._case.file.roles else self._rehearse_replicas())

    def notes(self) -> list[str]:
        return [node_share.note_on(self._case.spec.claim, self._shares)] if self._shares else []

    def _needs_of(self, spec: JobSpec) -> Requirements:
        case = self._case
        return Requirements.of(case.team, spec, case.config, case.image)._replace(
            submitter=case.request.submitter
        )

    def _judge_replicas(self) -> None:
        case, findings = self._case, self._findings
        chosen = case.file.resources.scratch_bytes is not None
        case.spec, problem, note = with_scratch(case.spec, case.staged_bytes, chosen=chosen)
        unstated = drafting.unstated(case.file, case.config, case.team)
        verdict, self._shares = self._fleet.complete(
            self._needs_of(case.spec), unstated, self._service.now_ms()
        )
        findings.problems += filter(None, (problem, *verdict.problems))
        findings.notes += [note] if note else []
        if verdict.unknown:
            case.wait_for("the fleet", verdict.unknown)
        needs, findings.pools = verdict.needs, verdict.pools
        case.amend(claim=needs.claim, pools=needs.pools, priority=needs.priority, topology=needs.topology)

    def _judge_roles(self) -> None:
        """No role gets a share of its node by default, which would leave the others none."""
        case, findings, roles = self._case, self._findings, []
        for role in case.spec.roles:
            chosen = case.file.roles[role.name].resources.scratch_bytes is not None
            alone = case.spec.model_copy(update={"claim": role.claim})
            alone, problem, note = with_scratch(alone, case.staged_bytes, chosen=chosen)
            roles.append(role.model_copy(update={"claim": alone.claim}))
            findings.problems += [problem] if problem and problem not in findings.problems else []
            findings.notes += [note] if note and note not in findings.notes else []

        def judge_part(part: JobSpec) -> Verdict:
            return self._fleet.complete(self._needs_of(part), (), self._service.now_ms()).verdict

        judged = judge_roles(case.spec.with_roles(roles), case.state, self._fleet, judge_part)
        case.spec, self._pools_by_claim = judged.spec, judged.pools
        findings.problems += judged.problems
        findings.pools = judged.pools[judged.spec.claim]
        if judged.unknown:
            case.wait_for("the fleet", judged.unknown)

    async def _rehearse_replicas(self) -> None:
        """Only a dry run knows a namespace's quota and limit range, and a default gives way to those."""
        case, findings, pools = self._case, self._findings, self._findings.pools
        answer = await self._dry_run(case.spec, pools)
        while answer and any(problem.code == "kubernetes_refuses" for problem in answer.problems):
            if (smaller := node_share.halved(self._shares)) == self._shares:
                break
            self._shares = smaller
            case.amend(claim=node_share.with_shares(case.spec.claim, smaller))
            answer = await self._dry_run(case.spec, pools)
        if answer:
            findings.problems += answer.problems
            findings.notes += answer.notes
            findings.manifests = answer.manifests
            if answer.closed_pools:
                self._confine(tuple(pool for pool in pools if pool not in answer.closed_pools))

    async def _rehearse_roles(self) -> None:
        case, findings, closed = self._case, self._findings, set[str]()
        for part in reversed(case.spec.parts()):  # so that the manifests are the main role's
            if answer := await self._dry_run(part, self._pools_by_claim[part.claim]):
                findings.problems += [each for each in answer.problems if each not in findings.problems]
                findings.notes += [each for each in answer.notes if each not in findings.notes]
                findings.manifests = answer.manifests
                closed.update(answer.closed_pools)
        if closed:
            case.amend(pools=tuple(sorted(set().union(*self._pools_by_claim.values()) - closed)))
            self._judge_roles()

    def _confine(self, pools: tuple[str, ...]) -> None:
        """Judged again, since a gang may have needed the other pools too."""
        self._case.amend(pools=pools)
        verdict = self._fleet.judge(self._needs_of(self._case.spec), self._service.now_ms())
        self._findings.problems += verdict.problems
        self._findings.pools = verdict.pools

    async def _dry_run(self, spec: JobSpec, pools: tuple[str, ...]) -> DryRunAnswer | None:
        case, request = self._case, self._case.request

        async def lookup() -> DryRunAnswer:
            question = DryRunQuestion(
                job=request.job,
                team=case.team,
                spec=spec,
                pools=pools,
                can_confine=True,
                manifests=request.manifests,
            )
            try:
                answer = await self._service.ask(
                    "executor", "dry_run", question, DryRunAnswer, _DRY_RUN_TIMEOUT_S
                )
            except Unanswered as error:
                raise Unavailable(str(error)) from error
            if answer.unavailable and not answer.problems:
                raise Unavailable(answer.unavailable)
            return answer

        # The jobs of a sweep differ only in values that no back end judges.
        shape = spec.model_dump_json(
            exclude=None if request.manifests else {"outputs", "params", "deadline_ms"}
        )
        key = (hash(shape), pools, case.outputs_root)
        return await case.look_up(
            "dry_run", "the executor's dry run", lookup, key=key, trust_s=_TRUST_DRY_RUN_S
        )
