"""What preflight fills in from the fleet: a share of a node, and the cards that a model's name means."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_jobs.capacity.fit import replicas_that_fit
from fabric_jobs.preflight.drafting import draft, unstated
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.requirements import Requirements
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.files.job import read_job
from fabric_schemas.node import OutsideUse
from fabric_schemas.units import GIB, format_bytes
from tests.preflight.test_feasibility import fleet, pool
from tests.support.builders import Log, node
from tests.support.cloud import Burst
from tests.support.simulation import Scenario


def complete(log, resources, more="", known=None):
    file, config = read_job(f"command: a\nresources: {{{resources}}}\n{more}".encode()), log.state.config
    needs = Requirements.of("default", draft("job", "default", file, config, "/store"), config)
    return (known or Fleet(log.state)).complete(needs, unstated(file, config, "default"), 0).verdict


def gets(*arguments, **keywords):
    verdict = complete(*arguments, **keywords)
    assert verdict.problems == ()
    return verdict.needs.claim.cpu_milli / 1000, format_bytes(verdict.needs.claim.memory_bytes)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ("gpu: 8, cpu: 60", (60, "512Gi")),
        ("gpu: 2", (16, "128Gi")),
        ("gpu: 2, memory: 2Gi", (16, "2Gi")),
        ("gpu: 0.5", (4, "32Gi")),
        ("gpu: {slice: 20Gi}", (2, "16Gi")),
        ("gpu: 0.01", (1, "1Gi")),
        ("cpu: 16", (16, "128Gi")),
        ("cpu: 1", (1, "1Gi")),
        ("memory: 100Gi", (1, "100Gi")),
    ],
)
def test_j12_what_a_job_leaves_out_is_its_share_of_the_node(resources, expected):
    assert gets(Log(node(gpus=8), config={}), resources) == expected


def test_j12_a_mig_instance_gets_its_fraction():
    limit = team(limit={"gpu": 2, "memory": "128Gi"})
    log = fleet(pool("a", machine={"gpu": {"model": "A100", "memory": "80Gi", "mig": True}}), **limit)
    assert gets(log, "gpu: {mig: 3g.40gb}") == (8, "32Gi")


def team(**settings):
    return {"teams": {"default": settings}}


@pytest.mark.parametrize(
    ("config", "more", "expected"),
    [
        pytest.param({"defaults": {"memory": "4Gi"}}, "", (32, "4Gi"), id="the operator's default"),
        pytest.param(team(defaults={"cpu": 1}), "", (1, "256Gi"), id="the team's default"),
        pytest.param(
            team(limit={"cpu": 12, "memory": "100Gi"}), "replicas: 2", (6, "50Gi"), id="a gang's limit"
        ),
        pytest.param(team(limit={"gpu": 8, "memory": "100Gi"}), "", (32, "50Gi"), id="half of its GPUs"),
        pytest.param(team(class_limits={"high": {"cpu": 4}}), "priority: HIGH", (4, "256Gi"), id="a class"),
        pytest.param(team(guaranteed={"gpu": 4, "cpu": 8}), "", (8, "256Gi"), id="its guarantee"),
        pytest.param(
            team(department="d") | {"departments": {"d": {"limit": {"cpu": 3}}}},
            "",
            (3, "256Gi"),
            id="department",
        ),
        pytest.param(
            {"teams": {"default": {}, "other": {"guaranteed": {"cpu": 60}}}},
            "",
            (4, "256Gi"),
            id="promised away",
        ),
    ],
)
def test_j12_the_share_gives_way_to_the_operators_rules_and_the_job_starts(config, more, expected):
    scenario = Scenario(node(gpus=8), config=config)
    assert gets(scenario, "gpu: 4", more) == expected
    needs = complete(scenario, "gpu: 4", more).needs
    assert scenario.submit("job", claim=needs.claim, replicas=needs.replicas, priority=needs.priority).runs


def test_j12_only_nodes_that_could_hold_the_job_have_a_say():
    log = Log(node("big", 8), node("small", 4, model="L4", cpu=48, memory="64Gi"), config={})
    assert gets(log, "gpu: 1") == (8, "16Gi")
    assert gets(log, "gpu: A100") == gets(log, "gpu: 1", "pools: a100") == (8, "64Gi")


def test_j12_what_outside_pods_hold_is_not_shared_out():
    log = Log(node(gpus=8), config={})
    known = Fleet(log.state)
    assert gets(log, "gpu: 8", known=known) == (64, "512Gi")
    log.write(NodeReported(node=node(gpus=8), outside=OutsideUse(cpu_milli=200, memory_bytes=GIB)))
    assert gets(log, "gpu: 8", known=known) == (63, "511Gi")
    half = OutsideUse(cpu_milli=32_000, memory_bytes=256 * GIB, devices=(0, 1, 2, 3))
    log.write(NodeReported(node=node(gpus=8), outside=half))
    assert gets(log, "gpu: 1", known=known) == (8, "64Gi")


def test_j12_a_bought_machine_that_turns_out_a_little_smaller_still_holds_the_job():
    cloud = Burst({"types": ["g.quad"]})
    claim = complete(cloud, "gpu: 4").needs.claim
    assert claim.memory_bytes > 150 * GIB
    job = cloud.submit("job", claim=claim)
    cloud.until("1m")
    cloud.join("burst-1", cpu_milli=46_000, memory_bytes=168 * GIB)
    assert (job.run.nodes, cloud.bought()) == (("burst-1",), ["g.quad"])


@given(
    shapes=st.lists(
        st.tuples(st.integers(0, 8), st.integers(1, 99), st.integers(1, 999)), min_size=1, max_size=4
    ),
    resources=st.sampled_from(["gpu: 1", "gpu: 3", "gpu: 0.3", "gpu: 2, cpu: 7", "cpu: 5"]),
)
def test_j12_every_node_holds_as_many_such_jobs_as_with_the_built_in_defaults(shapes, resources):
    nodes = [node(f"n{at}", gpus, cpu=cpu, memory=f"{gib}Gi") for at, (gpus, cpu, gib) in enumerate(shapes)]
    shared, least = Log(*nodes, config={}), Log(*nodes, config={"defaults": {"cpu": 1, "memory": "1Gi"}})

    def counts(log):
        claim = complete(log, resources).needs.claim
        for each in nodes:
            log.state.ledger.set_fenced(each.name, True)
        return [replicas_that_fit(claim, each) for each in log.state.ledger.nodes.values()]

    assert counts(shared) == counts(least)


@pytest.mark.parametrize(
    ("gpu", "pools"),
    [
        ("A100-80GB:4", ("large", "named")),
        ("gpu:a100_80g:4", ("large", "named")),
        ("A100-80GB:0.25", ("large", "named")),
        ("A100-80GB|L4", ("large", "named", "l4")),
        ("A100-40GB", ("small", "large", "named")),
        ("L4-24GB", ("l4",)),
    ],
)
def test_j20_a_size_in_a_models_name_never_gives_a_smaller_card(gpu, pools):
    log = fleet(
        pool("small", model="A100", gpu_memory="40Gi"),
        pool("large", model="A100", gpu_memory="79Gi"),
        pool("unsaid", model="A100", gpu_memory=0),
        pool("named", model="NVIDIA A100-SXM4-80GB"),
        pool("l4", gpu_memory="23034Mi"),
    )
    verdict = complete(log, f"gpu: '{gpu}'")
    assert (verdict.pools, verdict.needs.claim.gpu_memory_bytes) == (pools, 0)


@pytest.mark.parametrize(
    ("gpu", "said"),
    [
        (
            "A100-80GB:2",
            "A100-80GB, and the fleet has A100 (40Gi), Tesla V100-SXM2 (16Gi); did you mean 'A100'?",
        ),
        ("v1000", "did you mean 'Tesla V100-SXM2'?"),
        (
            "mi300x|b300",
            "GPU model mi300x or b300, and the fleet has A100 (40Gi), Tesla V100-SXM2 (16Gi). The",
        ),
    ],
)
def test_j20_a_rejection_shows_the_models_asked_for_beside_the_fleets(gpu, said):
    log = fleet(pool("a100", gpu_memory="40Gi"), pool("old", model="Tesla V100-SXM2", gpu_memory="16Gi"))
    (problem,) = complete(log, f"gpu: '{gpu}'").problems
    assert said in problem.message
