"""Sees one run of a workload through: lets it go, steers its pods to their slots, and takes it back."""

import asyncio
import math
from collections.abc import Callable, Iterator
from typing import cast

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.kubernetes import verdicts
from fabric_jobs.executor.kubernetes.adoption import claims, marks
from fabric_jobs.executor.kubernetes.adoption.catalogue import Catalogue
from fabric_jobs.executor.kubernetes.adoption.intake import Intake
from fabric_jobs.executor.kubernetes.adoption.steering import slot_name, steering
from fabric_jobs.executor.kubernetes.adoption.workloads import Key, Workload, key_on
from fabric_jobs.executor.kubernetes.run import NO_GRACE_S
from fabric_jobs.executor.kubernetes.status import PodStatus, clipped
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError, KubeUnreachableError, Object, key_of
from fabric_jobs.kube.objects import PODS, is_deleted, is_over, time_ms
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.reasons import Reason, kubernetes
from fabric_schemas.reasons.executor import NodeLost, TimedOut
from fabric_schemas.records import Phase
from fabric_schemas.spec import WorkloadRef

TICK_S = 1.0
"""How late a deadline may be noticed."""
_INDEX = "batch.kubernetes.io/job-completion-index"


class WorkloadRun:
    """Level-triggered. A slot outlives its pods: whichever the controller makes next takes a free one."""

    def __init__(
        self,
        service: Service,
        client: KubeClient,
        survey: Survey,
        catalogue: Callable[[], Catalogue],
        assignment: Assignment,
    ) -> None:
        self.changed = asyncio.Event()
        self.verdict: Exit | None = None
        self._service, self._client, self._survey, self._catalogue = service, client, survey, catalogue
        self._intake = Intake(service, client)
        self._assignment = assignment
        self._ref = cast(WorkloadRef, assignment.spec.workload)
        self._key = cast(Key, Key.parse(self._ref.key))
        self._roles = [role for role in assignment.spec.roles for _ in range(role.replicas)]
        self._nodes = [slot.node for slot in assignment.run.slots]
        self._replicas = {slot_name(assignment.job, n): n for n in range(len(self._nodes))}
        self._just_steered: dict[str, Object] = {}
        """By uid, until the watch shows the same."""
        self._since_ms: dict[str, int] = {}
        """When each thing that has a deadline was first seen."""
        self._refusal: Reason | None = None

    async def see_through(self) -> Exit:
        relay = asyncio.create_task(self._assignment.stop.wait())
        relay.add_done_callback(lambda _: self.changed.set())
        try:
            while True:
                self.changed.clear()
                try:
                    if blindness := self._catalogue().blindness(self._ref.kind):
                        self._since_ms.clear()  # no deadline passes unseen
                        if self._assignment.run.started_ms is None:
                            self._assignment.waiting(kubernetes.ClusterUnreachable(detail=clipped(blindness)))
                    else:
                        workload = self._workload()
                        self.verdict = self.verdict or self._verdict(workload)
                        if self.verdict is None:
                            await self._start(workload)
                        elif await self._stop(workload):
                            return self.verdict
                except (KubeError, Unanswered) as error:
                    # Usually a race with its controller, which the next pass settles.
                    self._service.log.info("workload_step_failed", workload=self._ref.entry, error=str(error))
                await wait_for(self.changed, TICK_S)
        finally:
            relay.cancel()

    def _workload(self) -> Workload | None:
        found = self._catalogue().workload(self._ref.entry)
        return found if found and key_on(found) == self._key else None

    def _seated(self) -> Iterator[tuple[int, Object]]:
        """The pods that were given a slot of this run, ended or not."""
        for pod in self._catalogue().pods_of(self._ref.entry):
            if marks.is_gated(pod):
                pod = self._just_steered.get(pod["metadata"]["uid"], pod)
            else:
                self._just_steered.pop(pod["metadata"]["uid"], None)
            replica = self._replicas.get(marks.annotations_of(pod).get(marks.SLOT_ANNOTATION, ""))
            if replica is not None and not marks.is_gated(pod):
                yield replica, pod

    def _live(self) -> list[tuple[int, Object]]:
        return [(replica, pod) for replica, pod in self._seated() if not is_over(pod)]

    def _verdict(self, workload: Workload | None) -> Exit | None:
        if workload and (outcome := workload.outcome):
            self._report()
            if outcome.succeeded:
                return Exit("completed", exit_code=0)
            return Exit(
                "failed", kubernetes.WorkloadFailed(kind=self._ref.kind, detail=clipped(outcome.detail))
            )
        if self._assignment.stop.is_set():
            return Exit("stopped")
        started_ms, timeout_ms = self._assignment.run.started_ms, self._assignment.spec.timeout_ms
        if started_ms and self._service.now_ms() > started_ms + timeout_ms:
            return Exit("failed", TimedOut(timeout_ms=timeout_ms))
        if node := next(filter(self._is_lost, self._nodes), None):
            return verdicts.lost(NodeLost(node=node), node)
        return next(self._lateness(), None)

    def _lateness(self) -> Iterator[Exit]:
        deadlines = self._service.state.config.kubernetes.deadlines
        if self._refusal and self._has_lasted("refusal", deadlines.schedule_ms):
            yield verdicts.lost(self._refusal)
        seated = list(self._seated())
        if not seated and not self._assignment.run.started_ms and self._has_lasted("none", deadlines.pull_ms):
            yield verdicts.lost(kubernetes.AwaitingPods(kind=self._ref.kind))
        for replica, pod in self._live():
            node, uid = self._nodes[replica], pod["metadata"]["uid"]
            obstacle = PodStatus(pod, node).obstacle if pod["status"].get("phase") == "Pending" else None
            if not pod["spec"].get("nodeName"):
                if self._has_lasted(f"unbound {uid}", deadlines.schedule_ms):
                    late = kubernetes.StartTimedOut(
                        node=node, step="schedule", deadline_ms=deadlines.schedule_ms
                    )
                    yield verdicts.lost(obstacle or late, node)
            elif obstacle and self._has_lasted(f"unstarted {uid}", deadlines.pull_ms):
                yield Exit("failed", obstacle)

    def _has_lasted(self, what: str, allowed_ms: int) -> bool:
        now_ms = self._service.now_ms()
        return now_ms - self._since_ms.setdefault(what, now_ms) > allowed_ms

    def _is_lost(self, node: str) -> bool:
        since_ms = self._survey.silent_since_ms(node)
        allowed_ms = self._service.state.config.kubernetes.deadlines.silent_node_ms
        is_silent = since_ms is not None and self._service.now_ms() > since_ms + allowed_ms
        return is_silent or node not in self._service.state.ledger.nodes

    async def _start(self, workload: Workload | None) -> None:
        if workload is None:  # its finalizer was removed by hand
            await self._intake.cancel(self._key)
            return
        try:
            if not any(map(is_deleted, workload.items)):
                await self._intake.set_suspended(workload, False)
                await self._steer(workload)
            self._refusal = None
            self._since_ms.pop("refusal", None)
        except KubeUnreachableError:
            raise
        except KubeError as error:
            self._refusal = kubernetes.PodRefused(detail=clipped(str(error)))
        self._report()

    async def _steer(self, workload: Workload) -> None:
        config = self._service.state.config.kubernetes
        free = sorted(set(range(len(self._nodes))) - {replica for replica, _ in self._live()})
        waiting = [
            pod
            for pod in workload.pods
            if marks.is_gated(pod)
            and not is_deleted(pod)
            and pod["metadata"]["uid"] not in self._just_steered
        ]
        for pod in waiting if free else ():
            asked, role = claims.claim_of(pod["spec"], config.vendors), workload.role_of(pod)
            suitable = [
                n
                for n in free
                if self._roles[n].name == role and asked.gpu_count <= self._roles[n].claim.gpu_count
            ]
            if not suitable or self._assignment.stop.is_set():
                continue
            # Slots are in the order of the topology, so neighbouring ranks become neighbours.
            index = marks.annotations_of(pod).get(_INDEX)
            replica = next((n for n in suitable if str(n) == index), suitable[0])
            if (node := self._assignment.nodes[replica]) is None:
                continue
            free.remove(replica)
            slot = slot_name(self._assignment.job, replica)
            changes = steering(pod, node, slot, config, self._survey.installation)
            await self._service.confirm_lease()
            namespace, name = key_of(pod)
            if steered := await self._client.patch(PODS, name, namespace, changes=changes):
                self._just_steered[pod["metadata"]["uid"]] = steered

    def _report(self) -> None:
        pods = [(self._nodes[replica], pod) for replica, pod in self._seated()]
        pending = [PodStatus(pod, node) for node, pod in pods if pod["status"].get("phase") == "Pending"]
        if any(pod["spec"].get("nodeName") for _, pod in pods):
            self._assignment.report(Phase.PULLING)
        # An init container may wait for another role's pod, so one that runs is a start.
        if len(pending) < len(pods) and not any(each.obstacle for each in pending):
            self._assignment.report(Phase.RUNNING)
        elif self._assignment.run.started_ms is None:
            unmade = None if pods else kubernetes.AwaitingPods(kind=self._ref.kind)
            obstacles = (self._refusal, *(each.obstacle for each in pending), unmade)
            if obstacle := next(filter(None, obstacles), None):
                self._assignment.waiting(obstacle)

    async def _stop(self, workload: Workload | None) -> bool:
        """Whether nothing of the run holds compute any more."""
        release_ms = self._service.state.config.kubernetes.deadlines.release_ms
        is_controlled = bool(workload and workload.is_suspendable and not is_deleted(workload.items[0]))
        # A pod that its own controller deletes is not counted as a failure.
        if workload and is_controlled and await self._intake.hold(workload):
            return False
        # The job that it is preempted for was promised the room within the policy's grace period.
        grace_s, is_holding = max(NO_GRACE_S, math.ceil(self._assignment.grace_ms / 1000)), False
        for replica, pod in self._live():
            if not is_deleted(pod):
                is_holding = True
                if not is_controlled or self._has_lasted("stopping", release_ms):
                    await self._delete(pod, min(grace_s, pod["spec"]["terminationGracePeriodSeconds"]))
            elif not self._is_lost(self._nodes[replica]):
                # This brings the deadline below forward. A kubelet that has begun keeps to the longer period,
                # and a pod that outlasts the run then counts as one that Fabric did not admit.
                if pod["metadata"].get("deletionGracePeriodSeconds", 0) > grace_s:
                    await self._delete(pod, grace_s)
                grace_ends_ms = time_ms(pod["metadata"]["deletionTimestamp"])
                is_holding |= self._service.now_ms() < grace_ends_ms + release_ms
        return not is_holding

    async def _delete(self, pod: Object, grace_s: int) -> None:
        await self._service.confirm_lease()
        namespace, name = key_of(pod)
        await self._client.delete(PODS, name, namespace, grace_s=max(grace_s, NO_GRACE_S))
