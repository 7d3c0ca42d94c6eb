"""Counts the GPUs of pods that run in a team's namespace without Fabric's admission."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

from fabric_jobs.executor.kubernetes.adoption import marks
from fabric_jobs.executor.kubernetes.adoption.catalogue import Catalogue, entry_of
from fabric_jobs.executor.kubernetes.adoption.reading import adopting_teams
from fabric_jobs.executor.kubernetes.names import STEERED_LABEL
from fabric_jobs.executor.kubernetes.outside import pod_total
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError, Object, key_of
from fabric_jobs.kube.objects import PODS, is_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.records import Stage

NAMED_PODS = 3
SHORTEST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 10.0
"""A claim's devices may show later than its pod."""
_SLICES_OF_A_CARD = 7


class UnadmittedCount:
    def __init__(self, service: Service, client: KubeClient, survey: Survey, catalogue: Catalogue) -> None:
        self._service, self._client, self._survey, self._catalogue = service, client, survey, catalogue
        self._state = service.state

    async def keep_true(self, changed: asyncio.Event) -> None:
        while True:
            changed.clear()
            await self._service.confirm_lease()
            pods = list(filter(self._is_unadmitted, self._catalogue.all_pods))
            if news := self._news(pods):
                await self._service.record(*news)
            for pod in pods:
                # Without our label, the survey counts it on its node too.
                if marks.labels_of(pod).get(STEERED_LABEL) == self._survey.installation:
                    namespace, name = key_of(pod)
                    disowned = {"metadata": {"labels": {STEERED_LABEL: None}}}
                    with suppress(KubeError):
                        await self._client.patch(PODS, name, namespace, changes=disowned)
            await asyncio.sleep(SHORTEST_PAUSE_S)
            await wait_for(changed, LONGEST_PAUSE_S)

    def _is_unadmitted(self, pod: Object) -> bool:
        job = marks.annotations_of(pod).get(marks.SLOT_ANNOTATION, "").partition("/")[0]
        is_alive = bool(pod["spec"].get("nodeName")) and not is_over(pod)
        placed = self._state.in_stage[Stage.PLACED].get(job)
        workload = placed.spec.workload if placed else None
        return is_alive and not (workload and workload.entry == entry_of(pod))

    def _news(self, pods: list[Object]) -> list[UnadmittedUse]:
        by_namespace = adopting_teams(self._state.config)
        by_product: defaultdict[str, Counter[str]] = defaultdict(Counter)
        by_pod: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod in pods:
            namespace, name = key_of(pod)
            if (teams := by_namespace.get(namespace)) and (gpu_milli := self._gpu_milli(pod)):
                labelled = marks.labels_of(pod).get(marks.TEAM_LABEL, "")
                team = labelled if labelled in teams else teams[0]
                known = self._state.ledger.nodes.get(pod["spec"]["nodeName"])
                by_product[team][known.node.gpus[0].model if known and known.node.gpus else ""] += gpu_milli
                by_pod[team][name] = gpu_milli
        news = []
        for team in sorted({*by_product, *self._state.unadmitted}):
            largest = sorted(by_pod[team], key=lambda name: (-by_pod[team][name], name))[:NAMED_PODS]
            use = UnadmittedUse(team=team, gpu_milli=dict(by_product[team]), pods=tuple(largest))
            news += [use] if use != self._state.unadmitted.get(team) else []
        return news

    def _gpu_milli(self, pod: Object) -> int:
        vendors = self._state.config.kubernetes.vendors.values()
        counted = sum(
            count * _part_of_card_milli(resource)
            for resource, count in pod_total(pod["spec"]).items()
            if any(vendor.counts_gpus(resource) for vendor in vendors)
        )
        facts = self._survey.facts(pod["spec"]["nodeName"]) if pod["spec"].get("resourceClaims") else None
        drivers = {vendor.dra.driver for vendor in vendors if vendor.dra}
        own = (
            (each for each in facts.outside_claims if each["name"] == "/".join(key_of(pod))) if facts else ()
        )
        claimed = {device for claim in own for device in claim["devices"] if device[0] in drivers}
        return counted + len(claimed) * WHOLE_GPU


def _part_of_card_milli(resource: str) -> int:
    slices = resource.partition("/mig-")[2][:1]
    return int(slices) * WHOLE_GPU // _SLICES_OF_A_CARD if slices.isdecimal() else WHOLE_GPU
