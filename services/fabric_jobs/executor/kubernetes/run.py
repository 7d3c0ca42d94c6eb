"""Sees one run through: creates or adopts its pods, reports what they do, and waits until they are gone."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.kubernetes import verdicts
from fabric_jobs.executor.kubernetes.manifests import Manifests, owned_by
from fabric_jobs.executor.kubernetes.names import GATE_ANNOTATION, TIMEOUT_ANNOTATION
from fabric_jobs.executor.kubernetes.status import PodStatus, Step, clipped
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError, KubeUnreachableError, Object, key_of
from fabric_jobs.kube.objects import PODS, time_ms
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.reasons import Reason, kubernetes
from fabric_schemas.reasons.executor import NodeLost, SettingUp, SetupFailed, TimedOut
from fabric_schemas.records import Phase
from fabric_schemas.units import format_time

RETRY_MS = 1000
NO_GRACE_S = 1
"""Zero would remove the pod before its containers are known to be gone."""
NOTICEABLE_MS = 5000
"""The cluster's times are whole seconds by other clocks, so a shorter gap means nothing."""

_PHASES = {Step.PULL: Phase.PULLING, Step.PREPARE: Phase.PREPARING, Step.RUN: Phase.RUNNING}


class PodRun:
    """Level-triggered: each pass looks at the pods as they are, so adopting a run is no special case."""

    def __init__(
        self,
        service: Service,
        client: KubeClient,
        survey: Survey,
        assignment: Assignment,
        manifests: Manifests,
    ) -> None:
        self.assignment = assignment
        self.changed = asyncio.Event()
        self._service = service
        self._client = client
        self._survey = survey
        self._manifests = manifests
        self._nodes = [slot.node for slot in assignment.run.slots]
        self._pods: dict[int, PodStatus] = {}
        self._vanished: set[int] = set()
        self._deleted: set[int] = set()
        self._opened: set[int] = set()
        self._may_have_started = False
        # A pod that the log has seen bound is never made again: its command may have run.
        self._all_created = assignment.job.phase in _PHASES.values()
        self._created: set[int] = set()
        self._refusal: tuple[Reason, int] | None = None
        self._wake_ms: int | None = None

    def observe(self, replica: int, pod: Object | None) -> None:
        if pod is None:
            self._vanished.add(replica)
        else:
            self._pods[replica] = PodStatus(pod, self._nodes[replica])
            if replica in self._vanished:  # a creation that timed out has landed after all
                self._vanished.remove(replica)
                self._deleted.discard(replica)
        self.changed.set()

    async def see_through(self) -> Exit:
        if self._all_created:
            self._vanished |= set(range(len(self._nodes))) - self._pods.keys()
        relay = asyncio.create_task(self.assignment.stop.wait())
        relay.add_done_callback(lambda _: self.changed.set())
        extending = asyncio.create_task(self._wake_when_extended())
        try:
            while (verdict := self._verdict()) is None:
                await self._pass(self._start)
            while any(self._holding()):
                await self._pass(lambda: self._stop(verdict))
        finally:
            relay.cancel()
            extending.cancel()
        self._report()
        return self._final(verdict)

    async def _wake_when_extended(self) -> None:
        while await self.assignment.extended.wait():
            self.assignment.extended.clear()
            self.changed.set()

    async def _pass(self, act: Callable[[], Awaitable[None]]) -> None:
        """Report, act, and sleep until something changes or the next deadline that was looked at."""
        self.changed.clear()
        self._report()
        try:
            await act()
        except KubeError as error:
            self._service.log.warning(
                "kubernetes_request_failed", job=self.assignment.job.id, error=str(error)
            )
            await asyncio.sleep(RETRY_MS / 1000)
            return
        wake_ms, self._wake_ms = self._wake_ms, None
        await wait_for(self.changed, None if wake_ms is None else (wake_ms - self._service.now_ms()) / 1000)

    def _is_past(self, deadline_ms: int) -> bool:
        """No deadline passes while the cluster cannot be seen. One that has not passed sets the alarm."""
        now_ms = self._service.now_ms()
        if deadline_ms <= now_ms and not self._survey.blindness:
            return True
        wake_ms = deadline_ms if deadline_ms > now_ms else now_ms + RETRY_MS
        self._wake_ms = min(wake_ms, self._wake_ms or wake_ms)
        return False

    def _report(self) -> None:
        pods = list(self._pods.values())
        if len(pods) < len(self._nodes):
            return
        slowest = min(pod.step for pod in pods)
        for step, phase in _PHASES.items():
            if slowest >= step:
                self.assignment.report(phase, at_ms=self._if_old(max(pod.began_ms(step) for pod in pods)))
        live = [pod for pod in pods if not pod.is_over]
        if obstacle := next((pod.obstacle for pod in live if pod.obstacle), None):
            self.assignment.waiting(obstacle)
        elif (
            slowest is Step.SET_UP and self.assignment.spec.setup and not any(pod.is_deleted for pod in pods)
        ):
            self.assignment.waiting(SettingUp())
        elif slowest < Step.START and any(pod.step is Step.AT_GATE and not pod.is_deleted for pod in live):
            self.assignment.waiting(kubernetes.WaitingForReplicas(replicas=len(pods)))
        elif slowest is Step.UPLOAD and live and self._is_past(live[0].began_ms(slowest) + NOTICEABLE_MS):
            self.assignment.waiting(kubernetes.SavingOutputs(node=live[0].node))

    def _if_old(self, at_ms: int | None) -> int | None:
        return at_ms if at_ms and self._service.now_ms() - at_ms > NOTICEABLE_MS else None

    def _verdict(self) -> Exit | None:
        if earlier := next(filter(None, (verdicts.annotated(pod.pod) for pod in self._pods.values())), None):
            return earlier
        if self._has_completed():
            return Exit("completed", exit_code=0)
        if self.assignment.stop.is_set():
            return Exit("stopped")
        # The operator may have taken back what preflight allowed.
        if not (self._pods or self._all_created) and (objection := next(self._manifests.objections(), None)):
            return Exit("failed", kubernetes.PodNotAllowed(detail=clipped(objection)))
        deadlines = self._manifests.config.deadlines
        if self._refusal and self._is_past(self._refusal[1] + deadlines.schedule_ms):
            return verdicts.lost(self._refusal[0])
        return next(filter(None, map(self._trouble, range(len(self._nodes)))), None)

    def _has_completed(self) -> bool:
        pods = self._pods.values()
        return len(pods) == len(self._nodes) and all(map(verdicts.has_succeeded, pods))

    def _trouble(self, replica: int) -> Exit | None:
        pod, node, spec = self._pods.get(replica), self._nodes[replica], self.assignment.spec
        if pod and verdicts.has_succeeded(pod):
            return None
        # A node that is lost has its pods evicted sooner or later, which is not the news.
        if self._is_lost(node) or (pod and pod.disruption and self._survey.silent_since_ms(node)):
            return verdicts.lost(NodeLost(node=node), node)
        if pod and (trouble := verdicts.trouble(pod, spec, replica)):
            return trouble
        if replica in self._vanished:
            return verdicts.lost(kubernetes.PodDeleted(node=node, pod=self._manifests.pod_name(replica)))
        return self._lateness(pod) if pod else None

    def _lateness(self, pod: PodStatus) -> Exit | None:
        spec, deadlines = self.assignment.spec, self._manifests.config.deadlines
        allowed_ms = verdicts.allowed_ms(pod.step, deadlines)
        if allowed_ms is not None and self._is_past(pod.began_ms(pod.step) + allowed_ms):
            others_got_further = any(other.step > pod.step for other in self._pods.values())
            return verdicts.overdue(pod, spec, allowed_ms, others_got_further=others_got_further)
        # The pod times itself, but the application can kill that timer.
        allowed_ms = spec.timeout_ms + self.assignment.grace_ms + deadlines.release_ms
        if pod.step in (Step.SET_UP, Step.RUN) and self._is_past(pod.began_ms(pod.step) + allowed_ms):
            late = TimedOut(timeout_ms=spec.timeout_ms)
            return Exit("failed", late if pod.step is Step.RUN else SetupFailed(detail=late.what_happened))
        return None

    def _is_lost(self, node: str) -> bool:
        since_ms = self._survey.silent_since_ms(node)
        silent = since_ms is not None and self._is_past(
            since_ms + self._manifests.config.deadlines.silent_node_ms
        )
        return silent or node not in self._service.state.ledger.nodes

    async def _start(self) -> None:
        if not self._all_created:
            await self._create()
        pods = self._pods.values()
        if len(pods) == len(self._nodes) and all(pod.step >= Step.AT_GATE for pod in pods):
            shut = [n for n, pod in self._pods.items() if not pod.gate_is_open and n not in self._opened]
            if shut:
                await self._service.confirm_lease()
                await self._open_gates(shut)
        if self.assignment.run.extended_ms:
            await self._tell_timeout(str(self.assignment.spec.timeout_ms))

    async def _tell_timeout(self, timeout_ms: str) -> None:
        untold = [
            replica
            for replica, pod in self._pods.items()
            if not pod.is_over and pod.pod["metadata"]["annotations"].get(TIMEOUT_ANNOTATION) != timeout_ms
        ]
        if untold:
            await self._service.confirm_lease()
            await asyncio.gather(*(self._annotate(each, {TIMEOUT_ANNOTATION: timeout_ms}) for each in untold))

    async def _open_gates(self, replicas: list[int]) -> None:
        if not self.assignment.stop.is_set():
            opened = {GATE_ANNOTATION: format_time(self._service.now_ms())}
            self._may_have_started = True
            await asyncio.gather(*(self._annotate(replica, opened) for replica in replicas))
            self._opened.update(replicas)

    async def _create(self) -> None:
        await self._service.confirm_lease()
        try:
            for replica in range(len(self._nodes)):
                if replica not in self._created and not self.assignment.stop.is_set():
                    await self._create_replica(replica)
                    self._created.add(replica)
        except KubeUnreachableError as error:
            self.assignment.waiting(kubernetes.ClusterUnreachable(detail=clipped(str(error))))
            raise
        except KubeError as error:
            reason = kubernetes.PodRefused(detail=clipped(str(error)))
            self._refusal = reason, self._refusal[1] if self._refusal else self._service.now_ms()
            self.assignment.waiting(reason)
            raise
        self._all_created, self._refusal = True, None

    async def _create_replica(self, replica: int) -> None:
        if replica not in self._pods:
            try:
                pod = await self._client.create(PODS, self._manifests.pod(replica))
            except KubeError as error:
                if error.reason == "AlreadyExists":
                    raise KubeUnreachableError(error.status, "the watch has yet to show its pod") from error
                raise
            if replica not in self._pods:  # or the watch was quicker, and knows more
                self.observe(replica, pod)
        for resource, item in self._manifests.companions(replica):
            await self._client.ensure(resource, owned_by(item, self._pods[replica].pod))

    def _holding(self) -> Iterator[bool]:
        return (self._holds(replica) for replica in range(len(self._nodes)))

    def _holds(self, replica: int) -> bool:
        """Whether a replica may still hold compute. Even one never seen may have been created."""
        pod = self._pods.get(replica)
        if replica in self._vanished or (pod and pod.is_over) or self._is_lost(self._nodes[replica]):
            return False
        if pod and pod.is_deleted:
            grace_ends_ms = time_ms(pod.pod["metadata"]["deletionTimestamp"])
            return not self._is_past(grace_ends_ms + self._manifests.config.deadlines.release_ms)
        return True

    async def _stop(self, verdict: Exit) -> None:
        holding = [n for n, holds in enumerate(self._holding()) if holds and n not in self._deleted]
        if not holding:
            return
        await self._service.confirm_lease()
        if verdict.reason:
            annotation = verdicts.as_annotation(verdict, self._manifests.run)
            await asyncio.gather(*(self._annotate(n, annotation) for n in holding if n in self._pods))
        await asyncio.gather(*map(self._delete, holding))

    async def _delete(self, replica: int) -> None:
        pod = self._pods.get(replica)
        namespace, name = (
            key_of(pod.pod) if pod else (self._manifests.namespace, self._manifests.pod_name(replica))
        )
        # The pod's own grace period allows for an upload, and one that has not started has nothing to upload.
        grace_s = None if pod and self._has_work_to_save(pod) else NO_GRACE_S
        try:
            exists = await self._client.delete(PODS, name, namespace, grace_s=grace_s) is not None
        except KubeError as error:
            if pod or isinstance(error, KubeUnreachableError):
                raise
            exists = False  # where we may not delete, we could not create
        self._deleted.add(replica)
        if not exists:
            self.observe(replica, None)

    def _has_work_to_save(self, pod: PodStatus) -> bool:
        may_run = self._may_have_started or pod.gate_is_open or bool(self.assignment.spec.setup)
        return may_run and pod.step >= Step.START

    async def _annotate(self, replica: int, annotations: dict[str, str]) -> None:
        namespace, name = key_of(self._pods[replica].pod)
        await self._client.patch(PODS, name, namespace, changes={"metadata": {"annotations": annotations}})

    def _final(self, verdict: Exit) -> Exit:
        pods = list(self._pods.values())
        if self._has_completed():
            verdict = Exit("completed", exit_code=0)  # it had finished before anything reached it
        elif verdict.ending == "stopped" and 0 in self._pods:
            verdict = replace(verdict, exit_code=verdicts.exit_code_of(self._pods[0]))
        times = [pod.finished_ms if pod.is_over else None for pod in pods]
        ended_by_itself = times and None not in times and not any(pod.is_deleted for pod in pods)
        return replace(verdict, at_ms=self._if_old(max(filter(None, times))) if ended_by_itself else None)
