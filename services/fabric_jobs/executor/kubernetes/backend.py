"""The Kubernetes back end: each replica of a run is a pod."""

import asyncio
from collections import defaultdict

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.kubernetes.adoption.adopter import Adopter
from fabric_jobs.executor.kubernetes.checkup import check_teams
from fabric_jobs.executor.kubernetes.containers import Site
from fabric_jobs.executor.kubernetes.dry_run import dry_run
from fabric_jobs.executor.kubernetes.inside import PodInside
from fabric_jobs.executor.kubernetes.inventory import keep_nodes_true
from fabric_jobs.executor.kubernetes.logs import PodLogs
from fabric_jobs.executor.kubernetes.manifests import Manifests
from fabric_jobs.executor.kubernetes.names import FINALIZER, INSTALLATION_LABEL, RunId, identify
from fabric_jobs.executor.kubernetes.run import PodRun
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.executor.kubernetes.telemetry import Telemetry
from fabric_jobs.executor.settings import ExecutorSettings
from fabric_jobs.kube import KubeClient, KubeError, Object, key_of
from fabric_jobs.kube.objects import PODS, Key, is_deleted
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.storage import is_remote
from fabric_schemas.findings import Checkup, CheckupQuestion, failed
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion, LogAnswer, LogQuestion
from fabric_schemas.records import Stage

SWEEP_RETRY_S = 2.0


class KubernetesBackend:
    def __init__(self, service: Service, settings: ExecutorSettings) -> None:
        if not settings.helper_image:
            raise StartError(
                "Set FABRIC_HELPER_IMAGE to this release's helper image: it stages each pod's files."
            )
        if not is_remote(settings.store_location):
            raise StartError(f"Pods cannot reach {settings.store_location}. Set FABRIC_STORE to a bucket.")
        try:
            self._client = KubeClient.connect(settings.kubeconfig)
        except KubeError as error:
            raise StartError(f"{error}. Set FABRIC_KUBECONFIG, or run the executor in a pod.") from None
        self._service = service
        self._helper_image, self._store = settings.helper_image, settings.store_location
        self._survey = Survey(self._client, self._pod_changed, self._node_changed)
        self._telemetry = Telemetry(service, self._survey)
        self._adopter = Adopter(service, self._client, self._survey)
        self._logs = PodLogs(self._client)
        self.inside = PodInside(self._client, self._store, self._pod_in_hand)
        self._runs: dict[RunId, PodRun] = {}
        self._pods: defaultdict[RunId, dict[int, Object]] = defaultdict(dict)
        self._unclaimed: dict[Key, Object] = {}
        """Pods of ours that no run in hand accounts for."""
        self._has_unclaimed = asyncio.Event()

    async def serve(self) -> None:
        state = self._service.state
        try:
            configured = asyncio.Event()
            with self._service.observing(lambda _: configured.set() if state.config_entry else None):
                if state.config_entry is None:
                    await configured.wait()
            async with asyncio.TaskGroup() as chores:
                chores.create_task(self._survey.run(state.config.kubernetes.installation))
                await self._survey.synced.wait()
                chores.create_task(keep_nodes_true(self._service, self._survey))
                chores.create_task(self._keep_sweeping())
                chores.create_task(self._adopter.serve())
                chores.create_task(self._telemetry.run())
        finally:
            self._logs.close()
            await self._client.close()

    async def execute(self, assignment: Assignment) -> Exit:
        await self._survey.synced.wait()
        if workload := assignment.spec.workload:
            return await self._adopter.execute(assignment, workload.entry)
        manifests = Manifests(assignment, self._site())
        run = self._runs[manifests.run] = PodRun(
            self._service, self._client, self._survey, assignment, manifests
        )
        for replica, pod in self._pods.get(manifests.run, {}).items():
            if replica < assignment.spec.size:
                run.observe(replica, pod)
        with self._telemetry.watching(assignment, manifests):
            return await run.see_through()

    async def abort(self, assignment: Assignment, how: Exit) -> Exit:
        """In their grace period the pods stage what they have. `forget` sees to any that stay."""
        await self._service.confirm_lease()
        for pod in list(self._pods.get(RunId(assignment.job.id, assignment.run.number), {}).values()):
            namespace, name = key_of(pod)
            await self._client.delete(PODS, name, namespace)
        return how

    async def forget(self, assignment: Assignment) -> None:
        run = RunId(assignment.job.id, assignment.run.number)
        self._runs.pop(run, None)
        for pod in self._pods.get(run, {}).values():
            self._unclaimed[key_of(pod)] = pod
        self._has_unclaimed.set()

    async def dry_run(self, question: DryRunQuestion) -> DryRunAnswer:
        if not self._survey.synced.is_set():
            return DryRunAnswer(
                unavailable=self._survey.blindness or "the executor is still listing the cluster"
            )
        return await dry_run(self._client, question, self._site(), self._service.state, self._survey)

    async def check_up(self, _: CheckupQuestion) -> Checkup:
        findings = await check_teams(self._client, self._service.state.config)
        if blindness := self._survey.blindness:
            findings.append(
                failed("pools", blindness, "Grant the cluster rules of the chart's executor-rbac.yaml.")
            )
        return Checkup(findings=tuple(findings), helper_image=self._helper_image)

    async def read_log(self, question: LogQuestion) -> LogAnswer:
        if (pod := self._pod_in_hand(RunId(question.job, question.run), question.replica)) is None:
            return LogAnswer()  # once the exit is in the log, the store has the whole of it
        if question.tail is not None:
            return await self._logs.find_tail(key_of(pod), question.tail)
        return await self._logs.read(key_of(pod), question.offset)

    def _pod_in_hand(self, run: RunId, replica: int) -> Object | None:
        return self._pods.get(run, {}).get(replica) if run in self._runs else None

    def _site(self) -> Site:
        return Site(self._service.state.config, self._survey.installation, self._helper_image, self._store)

    def _pod_changed(self, pod: Object, exists: bool) -> None:
        identity = identify(pod, self._survey.installation)
        self._unclaimed.pop(key_of(pod), None)
        if identity:
            run, replica = identity
            if exists:
                self._pods[run][replica] = pod
            elif self._pods[run].pop(replica) and not self._pods[run]:
                del self._pods[run]
            if run in self._runs and replica < self._runs[run].assignment.spec.size:
                self._runs[run].observe(replica, pod if exists else None)
                return
        if exists:
            self._unclaimed[key_of(pod)] = pod
            self._has_unclaimed.set()

    def _node_changed(self, name: str) -> None:
        known = self._service.state.ledger.nodes.get(name)
        for job_id in known.holders if known else ():
            job = self._service.state.jobs.get(job_id)
            if job and (run := self._runs.get(RunId(job_id, len(job.runs)))):
                run.changed.set()

    async def _keep_sweeping(self) -> None:
        while True:
            await self._has_unclaimed.wait()
            self._has_unclaimed.clear()
            pods, self._unclaimed = list(self._unclaimed.values()), {}
            # After taking them, so that the state knows of every run that they can belong to.
            await self._service.confirm_lease()
            if not all(await asyncio.gather(*map(self._sweep, pods))):
                await asyncio.sleep(SWEEP_RETRY_S)
                self._has_unclaimed.set()

    async def _sweep(self, pod: Object) -> bool:
        """Remove a pod unless its run is placed. It loses our label, so if it lingers it is outside use."""
        identity = identify(pod, self._survey.installation)
        if identity and self._is_placed(*identity):
            return True
        namespace, name = key_of(pod)
        disowned = {"$deleteFromPrimitiveList/finalizers": [FINALIZER], "labels": {INSTALLATION_LABEL: None}}
        try:
            # Somebody's copy of one of our pods, made to debug it, is theirs to delete.
            if identity and not is_deleted(pod):
                await self._client.delete(PODS, name, namespace)
            await self._client.patch(PODS, name, namespace, changes={"metadata": disowned}, strategic=True)
        except KubeError as error:
            self._service.log.warning("pod_not_removed", pod=f"{namespace}/{name}", error=str(error))
            self._unclaimed.setdefault((namespace, name), pod)
            return False
        return True

    def _is_placed(self, run: RunId, replica: int) -> bool:
        job = self._service.state.jobs.get(run.job)
        return bool(
            job and job.stage is Stage.PLACED and job.run.number == run.run and replica < job.spec.size
        )
