"""A job as if its first run had been placed in a pool, for the dry run to make its objects."""

from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.offers import expected_node
from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.state import State
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.config import Config
from fabric_schemas.node import NVIDIA, Device, Node
from fabric_schemas.questions import DryRunQuestion
from fabric_schemas.records import Interval, Job, Phase, Run


def as_if_placed(question: DryRunQuestion, pool: str, state: State, survey: Survey) -> Assignment:
    node, slot = _example(state, survey, pool, question.spec.claim)
    replicas = question.spec.replicas
    job = Job(
        id=question.job,
        team=question.team,
        name="",
        sequence=0,
        submitted_ms=0,
        updated_ms=0,
        intervals=[Interval(Phase.ADMITTED, None, 0)],
        applied=[],
        request=None,
        accepted=question.spec,
        runs=(Run(1, (slot,) * replicas, metered_gpu_milli=0, guaranteed=False, placed_ms=0),),
    )
    return Assignment(job, (node,) * replicas, state.config.policy.grace_ms)


def _example(state: State, survey: Survey, pool: str, claim: Claim) -> tuple[Node, Slot]:
    """A node of the pool and a slot on it, made up if the pool has yet to buy one."""
    for shape, shelves in state.ledger.shelves.items():
        name = next((names[0] for names in shelves.values() if names), None)
        if name and shape.node.pool == pool and (slot := fit(claim, state.ledger.nodes[name].emptied())):
            return state.ledger.nodes[name].node, slot
    config = state.config.kubernetes
    node, slot = _made_up(state.config, pool, claim)
    drivers = {
        name for name, each in config.vendors.items() if each.dra and survey.has_dra_driver(each.dra.driver)
    }
    # With no DRA driver in the cluster there may be no API for claims either.
    by_dra = config.mechanism_of(pool) == "dra"
    gpus = tuple(
        gpu.model_copy(update={"uuid": f"GPU-{index}"}) if by_dra and gpu.vendor in drivers else gpu
        for index, gpu in enumerate(node.gpus)
    )
    return node.model_copy(update={"gpus": gpus}), slot


def _made_up(config: Config, name: str, claim: Claim) -> tuple[Node, Slot]:
    for pool in (each for each in config.pools if each.name == name):
        nodes = [pool.machine.as_node("any", name)] if pool.machine else []
        if growth := pool.grow:
            nodes = [
                expected_node(config, pool, growth, each)
                for each in config.cloud.catalogue
                if growth.lists(each)
            ]
        for node in nodes:
            if slot := fit(claim, NodeState(node)):
                return node, slot
    card = Device(model="any", vendor=claim.gpu_vendor or NVIDIA)
    node = Node(name="any", pool=name, cpu_milli=0, memory_bytes=0, gpus=(card,) * claim.gpu_count)
    return node, Slot(node=node.name, devices=tuple(range(claim.gpu_count)), mig_profile=claim.mig_profile)
