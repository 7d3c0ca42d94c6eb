"""Keeps one workload and its job in step: submits it, holds it, shows why it waits, and cancels it."""

import textwrap

from fabric_jobs.executor.kubernetes.adoption import marks, reading
from fabric_jobs.executor.kubernetes.adoption.workloads import Key, Workload, digest, identity_of, key_on
from fabric_jobs.executor.kubernetes.names import JOB_ANNOTATION
from fabric_jobs.kube import KubeClient, Object, key_of
from fabric_jobs.kube.objects import is_deleted
from fabric_jobs.runtime.service import Service
from fabric_schemas.api.jobs import Why
from fabric_schemas.reasons.lifecycle import CancelledBy
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import format_time
from fabric_schemas.workload import ACTOR, Adoption, WorkloadAnswer, WorkloadQuestion

_WIDTH = 100
"""`kubectl describe` cuts an annotation's long lines."""
_UNREADABLE = (LookupError, AttributeError, TypeError, ValueError)
"""A custom resource's schema may require less than its controller does."""


class Intake:
    """Level-triggered. Every write names the version that it read, so a stale view changes nothing."""

    def __init__(self, service: Service, client: KubeClient) -> None:
        self._service = service
        self._client = client

    async def reconcile(self, entry: str, workload: Workload, *, is_ending: bool) -> bool:
        """Take one step, and say whether it has a live job. `is_ending` says that a run is being stopped."""
        key = key_on(workload)
        if key and marks.is_kept(workload.items[0]):
            return await self._follow(entry, workload, key, is_ending)
        if any(map(marks.is_kept, workload.items)):
            await self._mark(workload, {}, keep=False)  # copied from another's manifest
        elif key and not self._is_replaced(workload, key, waits=True):
            await self.hold(workload)  # its job has ended, and it stays stopped
        elif (key or workload.is_held) and not (workload.outcome or _is_going(workload)):
            await self._enrol(workload, key)
        return False

    async def cancel(self, key: Key) -> WorkloadAnswer:
        return await self._ask(key, cancel=True)

    async def set_suspended(self, workload: Workload, suspend: bool) -> bool:
        """Whether that changed it."""
        if changes := workload.suspension(suspend):
            await self._patch(workload, workload.items[0], changes)
        return changes is not None

    async def _enrol(self, workload: Workload, earlier: Key | None) -> None:
        team, teams = reading.claimed_team(workload, self._service.state.config), self._teams_beside(workload)
        if team is None or not teams:
            return
        try:
            if team not in teams:
                obstacle = f"its {marks.TEAM_LABEL} is {team}, and this namespace is for {', '.join(teams)}"
            elif not (obstacle := workload.lacks() or ""):
                key = self._key_for(workload, team, earlier.number + 1 if earlier else 1)
                await self._mark(workload, {marks.KEY_ANNOTATION: str(key)}, keep=True)
                return
        except _UNREADABLE as error:
            obstacle = f"its spec cannot be read: {error!r}"
        await self._mark(workload, _not_queued(obstacle), keep=False)

    async def _follow(self, entry: str, workload: Workload, key: Key, is_ending: bool) -> bool:
        job = self._placed_job(workload, key)
        if job is None and await self.hold(workload):
            return True
        if workload.outcome or is_ending:
            is_unwanted = job is None  # or else its run says how it ended
        else:
            is_unwanted = _is_going(workload) or self._is_replaced(workload, key, waits=job is None)
        answer = await self._ask(key, cancel=is_unwanted)
        # The workload's owner can write the key too, so the team that it names is not taken on trust.
        if answer.why is None and not is_unwanted and key.team in self._teams_beside(workload):
            answer = await self._ask(key, reading.adoption_of(workload, entry, key, self._service.state))
        why = answer.why
        is_live = not why.phase.is_final if why else answer.refusal is not None
        if not is_live and (why is None or why.reason == CancelledBy(by=ACTOR)):
            key = key._replace(shape="withdrawn")  # nobody chose to stop it, so it may be queued again
        shown = _describing(why) if why else _not_queued(answer.refusal or "it was withdrawn")
        await self._mark(workload, shown | {marks.KEY_ANNOTATION: str(key)}, keep=is_live)
        return is_live

    async def hold(self, workload: Workload) -> bool:
        """Suspend it unless it has ended. If somebody resumes it, its new pods are gated all the same."""
        return not workload.outcome and await self.set_suspended(workload, True)

    def _teams_beside(self, workload: Workload) -> list[str]:
        namespace = workload.items[0]["metadata"]["namespace"]
        return reading.adopting_teams(self._service.state.config).get(namespace, [])

    def _key_for(self, workload: Workload, team: str, number: int) -> Key:
        shape = workload.shape(self._service.state.config.kubernetes.vendors)
        options = reading.options_of(workload), reading.objections_to_annotations(workload)
        return Key(identity_of(workload), team, shape, digest(options), number)

    def _is_replaced(self, workload: Workload, key: Key, *, waits: bool) -> bool:
        """Other pods need another job at once. Other options stop no run."""
        try:
            team = reading.claimed_team(workload, self._service.state.config) or key.team
            now = self._key_for(workload, team, key.number)
        except _UNREADABLE:
            return True
        return now != key if waits else now.shape != key.shape

    def _placed_job(self, workload: Workload, key: Key) -> Job | None:
        placed = self._service.state.in_stage[Stage.PLACED]
        shown = placed.get(marks.annotations_of(workload.items[0]).get(JOB_ANNOTATION, ""))
        for job in (shown,) if shown and _is_of(shown, key) else placed.values():
            if _is_of(job, key):
                return job
        return None

    async def _ask(self, key: Key, submit: Adoption | None = None, *, cancel: bool = False) -> WorkloadAnswer:
        if submit or cancel:
            await self._service.confirm_lease()
        question = WorkloadQuestion(team=key.team, key=str(key), submit=submit, cancel=cancel)
        return await self._service.ask("gateway", "workload", question, WorkloadAnswer)

    async def _mark(self, workload: Workload, annotations: dict[str, str | None], *, keep: bool) -> None:
        # A group is known by its first pod, which is therefore the first to be kept and the last let go.
        for item in workload.items if keep else reversed(workload.items):
            present = marks.annotations_of(item)
            if marks.is_kept(item) != keep or any(present.get(k) != v for k, v in annotations.items()):
                others = [name for name in item["metadata"].get("finalizers", ()) if name != marks.FINALIZER]
                may_keep = keep and (marks.is_kept(item) or not is_deleted(item))
                metadata = {"annotations": annotations, "finalizers": others + [marks.FINALIZER] * may_keep}
                await self._patch(workload, item, {"metadata": metadata})

    async def _patch(self, workload: Workload, item: Object, changes: Object) -> None:
        await self._service.confirm_lease()
        namespace, name = key_of(item)
        metadata = changes.get("metadata", {}) | {"resourceVersion": item["metadata"]["resourceVersion"]}
        await self._client.patch(workload.resource, name, namespace, changes=changes | {"metadata": metadata})


def _is_of(job: Job, key: Key) -> bool:
    return job.spec.workload is not None and job.spec.workload.key == str(key)


def _is_going(workload: Workload) -> bool:
    return any(map(is_deleted, workload.items))


def _describing(why: Why) -> dict[str, str | None]:
    start = why.no_estimate and f"unknown: {why.no_estimate}"
    if estimate := why.estimate:
        low, likely, high = (_minute(each) for each in (estimate.low, estimate.likely, estimate.high))
        start = f"{likely} (between {low} and {high})"
    return _shown(why.id, why.phase, why.message, start)


def _not_queued(obstacle: str) -> dict[str, str | None]:
    return _shown(None, "not queued", obstacle, None)


def _shown(job: str | None, phase: str, why: str, start: str | None) -> dict[str, str | None]:
    return {
        JOB_ANNOTATION: job,
        "fabric.dev/phase": phase,
        "fabric.dev/why": textwrap.fill(why, _WIDTH, break_on_hyphens=False),
        "fabric.dev/likely-start": textwrap.fill(start, _WIDTH) if start else None,
    }


def _minute(moment_ms: int) -> str:
    """An estimate moves all the time, and each change is a write."""
    return format_time(moment_ms - moment_ms % 60_000)
