from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.node_state import NodeState
from fabric_schemas.claim import Topology
from fabric_schemas.events.machines import MachineReleasing, MachineRequested
from fabric_schemas.events.runs import Placed
from tests.support.builders import spec
from tests.support.cloud import Burst
from tests.support.simulation import ms

jobs = st.fixed_dictionaries(
    {
        "gpu": st.sampled_from([0, 0.5, 1, 1, 2, 4, 8]),
        "cpu": st.sampled_from([1, 3, 6, 20]),
        "memory": st.sampled_from(["1Gi", "14Gi", "60Gi"]),
        "scratch": st.sampled_from([0, "100Gi"]),
        "replicas": st.sampled_from([1, 1, 1, 2, 3]),
        "topology": st.sampled_from([None, Topology(one_per_node=True)]),
        "preemptible": st.booleans(),
        "timeout": st.sampled_from(["5m", "40m", "3h"]),
    }
)
shortages = st.fixed_dictionaries(
    {
        "types": st.sampled_from(["g.small", "g.*", "*"]),
        "zones": st.sampled_from(["a", "*"]),
        "stock": st.integers(0, 2),
        "until": st.sampled_from(["10m", "3h"]),
    }
)


@given(
    workload=st.lists(st.tuples(st.integers(0, 120), jobs), min_size=1, max_size=12),
    least=st.integers(0, 1),
    most=st.integers(1, 6),
    usd=st.sampled_from([4, 25, 70]),
    vcpus=st.sampled_from([16, 64, 400]),
    capacity=st.sampled_from([["on_demand"], ["spot", "on_demand"], ["reserved", "flex_start", "on_demand"]]),
    short=st.lists(shortages, max_size=2),
    restart_minute=st.integers(0, 120),
)
def test_purchases_fit_stay_inside_every_limit_and_are_given_back(
    workload, least, most, usd, vcpus, capacity, short, restart_minute
):
    s = Burst(
        {"min": least, "max": most, "capacity": capacity, "zones": ["a", "b"], "lease": "4h"},
        max_usd_per_hour=usd,
        quotas=[{"name": "G", "families": "g", "vcpus": vcpus}],
        reservations=[{"name": "paid", "type": "g.quad", "zone": "a", "count": 1}],
        simulated={"shortages": short, "spot_life": "6h"},
    )

    def check(entry):
        event = entry.event
        if isinstance(event, MachineRequested):
            orders = [machine.order for machine in s.live.values()]
            unreserved = [order for order in orders if order.capacity != "reserved"]
            assert len(orders) <= most
            assert len(orders) - len(unreserved) <= 1
            assert sum(order.usd_micro_per_hour for order in unreserved) <= usd * 10**6
            assert sum(order.type.vcpus for order in unreserved if order.type.name[0] == "g") <= vcpus
            empty = NodeState(s.state.machines.supply.expected["burst", event.type.name])
            assert all(fit(s.jobs[job].spec.claim, empty) for job in event.jobs)
            assert event.jobs or sum(not each.is_leaving for each in s.live.values()) <= least
        elif isinstance(event, MachineReleasing):
            assert event.reason.code != "machine_faulty"
            assert not s.state.ledger.holders_of(event.machine)
        elif isinstance(event, Placed) and event.job in wanted:
            job = s.jobs[event.job].spec
            assert not job.topology or len({slot.node for slot in event.slots}) == job.replicas
            for machine in (s.live[slot.node] for slot in event.slots):
                assert job.preemptible or machine.order.capacity != "spot"
                assert machine.ends_ms is None or s.now_ms + job.timeout_ms <= machine.ends_ms

    s.observers.append(check)
    wanted = {
        f"j{index}": arrival
        for index, arrival in enumerate(workload)
        if s.state.machines.supply.could_hold(spec(**arrival[1]), 0)
    }
    for name, (minute, fields) in wanted.items():
        s.submit(name, at=minute * ms("1m"), checkpoint="1m", **fields)
    s.until(restart_minute * ms("1m"))
    s.restart("provisioner")
    s.until("4d")

    assert Counter(s.jobs[name].outcome for name in wanted) == Counter(succeeded=len(wanted))
    assert sum(not machine.is_leaving for machine in s.live.values()) == least
