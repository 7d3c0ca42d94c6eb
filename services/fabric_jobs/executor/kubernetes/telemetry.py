"""GPU activity from each vendor's exporter, and from it too the ids of cards that a plugin only counts."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

from fabric_jobs.executor.activity import ActivityMeter, Sample
from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.kubernetes.cards import is_counted
from fabric_jobs.executor.kubernetes.manifests import Manifests
from fabric_jobs.executor.kubernetes.resource_claims import cards_of
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.runtime.service import Service
from fabric_schemas.accelerators import Exporter
from fabric_schemas.node import Node
from fabric_schemas.records import Phase
from fabric_schemas.units import MIB

_TIMEOUT_S = 5
_AT_ONCE = 64
_LARGEST_PAGE_BYTES = 4 * MIB


class Reading(NamedTuple):
    """Of one card or MIG instance."""

    number: str
    uuid: str | None
    pod: tuple[str, str]
    """The namespace and name of the pod that the kubelet gave it to."""
    sample: Sample | None


class Telemetry:
    def __init__(self, service: Service, survey: Survey) -> None:
        self._service = service
        self._survey = survey
        self._watched: dict[Assignment, tuple[Manifests, ActivityMeter]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    @contextmanager
    def watching(self, assignment: Assignment, manifests: Manifests) -> Iterator[None]:
        if assignment.spec.claim.gpu_count:
            self._watched[assignment] = manifests, ActivityMeter()
        try:
            yield
        finally:
            self._watched.pop(assignment, None)

    async def run(self) -> None:
        async with httpx.AsyncClient(trust_env=False) as http:
            while True:
                await self._sample(http)
                await asyncio.sleep(self._service.state.config.kubernetes.sample_every_ms / 1000)

    async def _sample(self, http: httpx.AsyncClient) -> None:
        running = [each for each in self._watched if each.job.phase is Phase.RUNNING]
        to_identify = list(self._fractioning_nodes())
        nodes = {node.name: node for node in to_identify}
        nodes |= {node.name: node for each in running for node in each.nodes if node}
        pages = await asyncio.gather(*(self._read(http, node) for node in nodes.values()))
        readings = dict(zip(nodes, pages, strict=True))
        for node in to_identify:
            ids = {each.number: each.uuid for each in readings[node.name] or ()}
            if all(in_order := [ids.get(str(index)) for index in range(len(node.gpus))]):
                self._survey.identify_gpus(node.name, tuple(map(str, in_order)))
        for assignment in filter(self._watched.__contains__, running):
            manifests, meter = self._watched[assignment]
            on_nodes = [readings[node.name] if node else None for node in assignment.nodes]
            # Where no exporter is installed there is no meter that could be broken.
            if any(page is not None for page in on_nodes) or assignment.run.activity != "busy":
                by_replica = [
                    _samples(assignment, manifests, n, page or []) for n, page in enumerate(on_nodes)
                ]
                for replica, cards in enumerate(by_replica):
                    assignment.sampled(replica, cards, self._service.now_ms())
                if activity := meter.add(list(chain.from_iterable(by_replica))):
                    assignment.measured(activity)

    def _fractioning_nodes(self) -> Iterator[Node]:
        """Nodes whose cards may be given by annotation, of which a device plugin tells only the number."""
        state = self._service.state
        for node in (each.node for each in state.ledger.nodes.values()):
            fractions = (
                "nri" in node.stack or state.config.kubernetes.mechanism_of(node.pool) == "fractioning"
            )
            if fractions and node.gpus and all(is_counted(gpu) and not gpu.mig for gpu in node.gpus):
                yield node

    async def _read(self, http: httpx.AsyncClient, node: Node) -> list[Reading] | None:
        """None if the node has no exporter, and nothing if that does not answer."""
        vendor = self._service.state.config.kubernetes.vendors.get(node.gpus[0].vendor) if node.gpus else None
        exporter = vendor.exporter if vendor else None
        if not exporter or not (daemons := self._survey.daemons(node.name, exporter.pod_labels)):
            return None
        for address in filter(None, (daemon["address"] for daemon in daemons)):
            try:
                url = httpx.URL(scheme="http", host=address, port=exporter.port, path="/metrics")
                async with self._turns, asyncio.timeout(_TIMEOUT_S):
                    return readings_in(await _page(http, url), exporter)
            except Exception as error:  # whatever an exporter sends, the runs must keep their executor
                self._service.log.warning(
                    "gpu_exporter_unread", node=node.name, address=address, error=repr(error)
                )
        return []


async def _page(http: httpx.AsyncClient, url: httpx.URL) -> str:
    page = bytearray()
    async with http.stream("GET", url) as response:
        async for chunk in response.raise_for_status().aiter_bytes():
            page += chunk
            if len(page) > _LARGEST_PAGE_BYTES:
                raise ValueError("its page is too large")
    return page.decode()


def readings_in(page: str, exporter: Exporter) -> list[Reading]:
    series = {
        **dict.fromkeys(exporter.busy_percent, ("busy", 1)),
        **dict.fromkeys(exporter.busy_ratio, ("busy", 100)),
        **dict.fromkeys(exporter.memory_mib, ("memory", MIB)),
        **dict.fromkeys(exporter.watts, ("watts", 1)),
    }
    # Most of a page is other series, and parsing is the cost.
    wanted = "\n".join(line for line in page.splitlines() if line.partition("{")[0] in series)
    values: defaultdict[Reading, Counter[str]] = defaultdict(Counter)
    for family in text_string_to_metric_families(wanted):
        for name, labels, value, *_ in (each for each in family.samples if math.isfinite(each.value)):
            pod = labels.get("namespace", ""), labels.get("pod", "")
            card = Reading(
                labels.get(exporter.index_label, ""), labels.get(exporter.id_label or ""), pod, None
            )
            kind, scale = series[name]
            values[card][kind] = max(values[card][kind], round(value * scale))
    return [
        card._replace(
            sample=Sample(found["busy"], found["memory"], found["watts"]) if "busy" in found else None
        )
        for card, found in values.items()
    ]


def _samples(
    assignment: Assignment, manifests: Manifests, replica: int, readings: list[Reading]
) -> list[Sample | None]:
    """A replica's samples, with None for each card that has none. A shared card is busy if anybody is."""
    slot, node = assignment.run.slots[replica], assignment.nodes[replica]
    pod = manifests.namespace, manifests.pod_name(replica)
    found = [each for each in readings if each.pod == pod]
    if node and len(slot.devices) == len(node.gpus):
        found = found or readings
    elif node and not found and not manifests.plugin_resources(replica):
        cards = cards_of(slot, node)
        by_index = {str(index) for index, card in zip(slot.devices, cards, strict=False) if not card.uuid}
        ids = {card.uuid for card in cards if card.uuid}
        found = [each for each in readings if each.uuid in ids or each.number in by_index]
    unseen = len(slot.devices) - len({each.number for each in found})
    return [each.sample for each in found] + [None] * unseen
