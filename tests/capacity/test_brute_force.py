"""The fit test and the search against an oracle that tries every slot and shares no logic with them."""

import random
from collections import Counter
from itertools import combinations

import pytest

from fabric_jobs.capacity.fit import fit, replicas_that_fit, unmet
from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.search import find_room
from fabric_jobs.capacity.tally import why_no_room
from fabric_jobs.placement.packing import Packer
from fabric_schemas.claim import Claim, Slot, Topology
from fabric_schemas.config.pools import DEFAULT_LEVELS, Pool
from fabric_schemas.node import Device, Nic, Node, OutsideUse
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import GIB

# An A100 of 80GB, from NVIDIA's MIG user guide: memory slices and the places where they may start.
PROFILES = {
    "1g.10gb": (1, range(7)),
    "1g.20gb": (2, (0, 2, 4, 6)),
    "2g.20gb": (2, (0, 2, 4)),
    "3g.40gb": (4, (0, 4)),
    "4g.40gb": (4, (0,)),
    "7g.80gb": (8, (0,)),
}
SLICE_SIZES = (*range(200, 1000, 150), 1000)
SPREAD = [Topology(one_per_node=True, **level) for level in ({}, {"within": "rack"}, {"prefer": "rack"})]
POOLS = [Pool(name=name, slices={"min": 0.2, "step": 0.15}) for name in "ab"]


def random_device(rng, mig):
    model, gib = ("A100", 80) if mig else rng.choice([("A100", 80), ("A100", 80), ("A100", 40), ("L4", 24)])
    return Device(
        model=model,
        memory_bytes=gib * GIB,
        mig=mig,
        pcie_root=rng.choice(["r0", "r0", "r1", None]),
        numa=rng.choice([0, 0, 1]),
        nvlink_island=rng.choice(["i0", "i0", "i1", None]),
        healthy=rng.random() > 0.1,
    )


def random_fleet(rng):
    ledger = Ledger()
    ledger.configure(POOLS, DEFAULT_LEVELS)
    for index in range(rng.randint(1, 5)):
        migs = rng.choice([0, 0, 0.4])
        node = Node(
            name=f"n{index}",
            pool=rng.choice("ab"),
            cpu_milli=rng.choice([4000, 16000]),
            memory_bytes=rng.choice([16, 64]) * GIB,
            scratch_bytes=rng.choice([0, 100, 100]) * GIB,
            gpus=tuple(random_device(rng, rng.random() < migs) for _ in range(rng.randint(0, 6))),
            nics=tuple(
                Nic(name=f"nic{nic}", pcie_root=rng.choice(["r0", "r1", None]), numa=rng.choice([0, 1]))
                for nic in range(rng.randint(0, 5))
            ),
            extended=rng.choice([{}, {"rdma/ib": 2}, {"rdma/ib": 4}]),
            labels=rng.choice([{}, {"rack": "x"}, {"rack": "x"}, {"rack": "y"}]),
            taints=rng.choice([(), (), (), ("team=vision",)]),
        )
        outside = rng.choice(
            [None, None, OutsideUse(cpu_milli=1000, devices=(1,), nics=(0,), extended={"rdma/ib": 1})]
        )
        ledger.report(node, rng.random() > 0.1, outside)
        ledger.set_fenced(node.name, rng.random() > 0.3)
    return ledger


def random_spec(rng):
    gpu = rng.choice(
        [
            {},
            {"gpu_milli": 1000},
            {"gpu_milli": rng.choice([2000, 3000])},
            {"gpu_milli": rng.choice([100, 300, 600, 990])},
            {"slice_bytes": rng.choice([5, 15, 30]) * GIB},
            {"mig_profile": rng.choice(list(PROFILES))},
        ]
    )
    if gpu:
        gpu |= {
            "gpu_models": rng.choice([(), (), ("A100",), ("L4", "T4")]),
            "gpu_memory_bytes": rng.choice([0, 0, 0, 32 * GIB]),
            "nic": rng.choice([None, None, "pcie_root", "numa"]),
            "nvlink": rng.random() < 0.3,
        }
        gpu["nic_count"] = rng.choice([1, 1, *[max(1, gpu.get("gpu_milli", 0) // 1000)] * 4])
    claim = Claim(
        extended=rng.choice([(), (), (), (), (("rdma/ib", 1),), (("rdma/ib", 2),)]),
        cpu_milli=rng.choice([500, 1000, 3000]),
        memory_bytes=rng.choice([1, 2, 12]) * GIB,
        scratch_bytes=rng.choice([0, 0, 30]) * GIB,
        tolerations=rng.choice([(), ("team",), ("team=vision",), ("team=speech",)]),
        node_labels=rng.choice([(), (), (), (("rack", "x"),)]),
        **gpu,
    )
    return JobSpec(
        command=("true",),
        timeout_ms=1,
        claim=claim,
        replicas=rng.choice([1, 1, 2, 3]),
        pools=rng.choice([(), (), ("a",)]),
        topology=rng.choice(
            [None, Topology(within="rack"), Topology(within="host"), Topology(prefer="rack"), *SPREAD]
        ),
    )


def memory_slices(slot):
    return set(range(slot.mig_position, slot.mig_position + PROFILES[slot.mig_profile][0]))


def ways_to_use(claim, state, index, held):
    """Every (milli, profile, position) with which the claim may use one card."""
    gpu, outside = state.node.gpus[index], state.outside or OutsideUse()
    here = [slot for _, slot in held if index in slot.devices]
    least_bytes, is_part = max(claim.gpu_memory_bytes, claim.slice_bytes), claim.gpu_milli < 1000
    if not gpu.healthy or index in outside.devices or gpu.model not in (claim.gpu_models or [gpu.model]):
        return []
    if gpu.mig:
        large = [
            name
            for name, (width, _) in PROFILES.items()
            if width * 10 * GIB >= least_bytes and width * 125 >= claim.gpu_milli and is_part
        ]
        names = [name for name in large if name == claim.mig_profile] if claim.mig_profile else large[:1]
        used = set().union(*map(memory_slices, here))
        return [
            (PROFILES[name][0] * 125, name, start)
            for name in names
            for start in PROFILES[name][1]
            if not used & set(range(start, start + PROFILES[name][0]))
        ]
    sizes = SLICE_SIZES if is_part and state.fenced else [1000]
    enough = [
        milli
        for milli in sizes
        if milli >= min(1000, claim.gpu_milli) and gpu.memory_bytes * milli >= least_bytes * 1000
    ]
    free = 1000 - sum(slot.device_milli for slot in here)
    return [(milli, None, None) for milli in enough[:1] if milli <= free and not claim.mig_profile]


def is_wired(claim, node, devices, nics):
    of_gpus = Counter(getattr(node.gpus[index], claim.nic) for index in devices)
    of_nics = Counter(getattr(node.nics[index], claim.nic) for index in nics * (len(devices) // len(nics)))
    return None not in of_gpus and of_gpus == of_nics


def every_slot(claim, state, held):
    node, outside = state.node, state.outside or OutsideUse()
    for size in ("cpu_milli", "memory_bytes", "scratch_bytes"):
        taken = getattr(outside, size) + sum(getattr(other, size) for other, _ in held)
        if taken + getattr(claim, size) > getattr(node, size):
            return
    for name, need in claim.extended:
        taken = outside.extended.get(name, 0) + sum(dict(other.extended).get(name, 0) for other, _ in held)
        if taken + need > node.extended.get(name, 0):
            return
    tolerated = not node.taints or {"team", "team=vision"} & set(claim.tolerations)
    if not state.ready or not tolerated or not set(claim.node_labels) <= set(node.labels.items()):
        return
    if not (claim.gpu_milli or claim.slice_bytes or claim.mig_profile):
        yield Slot(node=node.name)
        return
    busy_nics = {nic for _, slot in held for nic in slot.nics} | set(outside.nics)
    for devices in combinations(range(len(node.gpus)), max(1, claim.gpu_milli // 1000)):
        islands = {node.gpus[index].nvlink_island for index in devices}
        if claim.nvlink and (len(islands) > 1 or None in islands):
            continue
        free_nics = sorted(set(range(len(node.nics))) - busy_nics)
        wirings = [
            nics
            for nics in combinations(free_nics, claim.nic_count)
            if claim.nic and is_wired(claim, node, devices, nics)
        ]
        for milli, profile, start in set.intersection(
            *(set(ways_to_use(claim, state, i, held)) for i in devices)
        ):
            for nic, *more in wirings if claim.nic else [[None]]:
                yield Slot(
                    node=node.name,
                    devices=devices,
                    device_milli=milli,
                    mig_profile=profile,
                    mig_position=start,
                    nic=nic,
                    more_nics=more,
                )


def most_replicas(claim, state, held, most):
    best = 0
    for slot in every_slot(claim, state, held) if most else ():
        best = max(best, 1 + most_replicas(claim, state, [*held, (claim, slot)], most - 1))
        if best == most:
            break
    return best


def held_on(ledger, name):
    return [(claim, slot) for claim, slots in ledger.holdings.values() for slot in slots if slot.node == name]


def assert_valid(ledger, claim, slots):
    for rank, slot in enumerate(slots):
        held = held_on(ledger, slot.node) + [(claim, peer) for peer in slots[:rank] if peer.node == slot.node]
        assert slot.model_copy(update={"gpu_limit_bytes": 0}) in every_slot(
            claim, ledger.nodes[slot.node], held
        )


def domain(spec, state):
    within = spec.topology and spec.replicas > 1 and spec.topology.within
    return {"host": state.name, "rack": state.node.labels.get("rack")}.get(within, "anywhere")


def check_one_job(ledger, spec):
    claim, room, spread = spec.claim, Counter(), spec.topology in SPREAD
    for state in ledger.nodes.values():
        count = most_replicas(claim, state, held_on(ledger, state.name), spec.replicas)
        assert replicas_that_fit(claim, state, spec.replicas) == count
        assert (fit(claim, state) is not None) == (not unmet(claim, state)) == (count > 0)
        if state.node.pool in (spec.pools or "ab") and domain(spec, state):
            room[domain(spec, state)] += min(count, 1) if spread else count
    slots = find_room(ledger, spec)
    assert (slots is not None) == any(count >= spec.replicas for count in room.values())
    if slots is None:
        reason = why_no_room(ledger, spec)
        assert reason.fitting + sum(line.nodes for line in reason.tally) == len(ledger.nodes)
        assert reason.message
        if reason.code == "no_room":
            assert reason.replicas_that_fit == max(room.values(), default=0)
        return None
    assert len(slots) == spec.replicas
    assert not spread or len({slot.node for slot in slots}) == spec.replicas
    assert_valid(ledger, claim, slots)
    assert len({domain(spec, ledger.nodes[slot.node]) for slot in slots}) == 1
    assert {ledger.nodes[slot.node].node.pool for slot in slots} <= set(spec.pools or "ab")
    return slots


@pytest.mark.parametrize("seed", range(6))
def test_a_fit_is_found_whenever_one_exists_and_is_never_invalid(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(60):
        ledger = random_fleet(rng)
        empty = {name: state.signature for name, state in ledger.nodes.items()}
        packer = Packer([(claim, 0.1) for _ in range(8) if (claim := random_spec(rng).claim).gpu_count])
        for job in map(str, range(14)):
            spec = random_spec(rng)
            slots = check_one_job(ledger, spec)
            outcomes[bool(slots)] += 1
            if slots:
                assert ledger.are_free(job, spec.claim, slots)
                ledger.hold(job, spec.claim, slots)
            if slots and spec.replicas == 1:
                better = packer.improve(ledger, spec.claim, slots[0], bool, bool)
                ledger.release(job)
                assert_valid(ledger, spec.claim, [better])
                assert ledger.are_free(job, spec.claim, [better])
                ledger.hold(job, spec.claim, [better])
            if ledger.holdings and rng.random() < 0.2:
                ledger.release(rng.choice(list(ledger.holdings)))
        for job in list(ledger.holdings):
            ledger.release(job)
        assert {name: state.signature for name, state in ledger.nodes.items()} == empty
    assert min(outcomes[True], outcomes[False]) > 150
