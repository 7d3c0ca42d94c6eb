import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_jobs.capacity.search import find_room
from fabric_jobs.preflight.drafting import draft
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.forecast import forecast
from fabric_jobs.preflight.rechecks import Rechecks
from fabric_jobs.preflight.registry import ResolvedImage, Variant
from fabric_jobs.preflight.requirements import Requirements
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import Exited
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job
from fabric_schemas.units import parse_kubernetes_quantity
from tests.support.builders import Log, node


def pool(name, nodes=2, gpus=4, model=None, gpu_memory="80Gi", machine=(), **fields):
    gpu = {"model": model or name.upper(), "count": gpus, "memory": gpu_memory} if gpus else None
    shape = {"cpu": 16, "memory": "64Gi", "disk": "500Gi", "gpu": gpu} | dict(machine)
    return {"name": name, "nodes": nodes, "machine": shape, **fields}


def fleet(*pools, **config):
    log = Log(config={"pools": pools, **config})
    for each in log.state.config.pools:
        for declared in each.declared_nodes():
            log.write(NodeReported(node=declared))
    return log


def spec_of(log, text):
    return draft("job", "default", read_job(f"command: 'true'\n{text}".encode()), log.state.config, "/store")


def judge(log, text, *builds):
    image = ResolvedImage("sha256:0", builds) if builds else None
    return Fleet(log.state).judge(Requirements.of("default", spec_of(log, text), log.state.config, image), 0)


def rejection(log, text, *builds):
    return "\n".join(problem.message for problem in judge(log, text, *builds).problems)


def build(arch="amd64", requires=""):
    return Variant(arch, {"NVIDIA_REQUIRE_CUDA": requires}, 0)


def test_k9a_gpu_memory_is_compared_with_what_the_device_reports():
    log = fleet(pool("l40s", gpu_memory="46068Mi"))
    assert judge(log, "resources: {gpu: {memory: 46G}}").pools == ("l40s",)
    assert rejection(log, "resources: {gpu: {memory: 46Gi}}") == (
        "no pool could ever hold this job. The closest is l40s, which lacks 47104Mi of GPU memory "
        "(it has 46068Mi). To run there, set resources.gpu.memory to 46068Mi or less "
        "(a near miss: a GPU reports a little less than its nominal size)"
    )


def test_k9b_a_fractional_size_counts_as_kubernetes_counts_it_and_all_of_it_comes_back():
    log = Log(node(memory="2Gi"), config={})
    claim = spec_of(log, "resources: {memory: 1.2Gi}").claim
    assert claim.memory_bytes == parse_kubernetes_quantity("1288490188800m") == 1_288_490_189

    log.queue("a", claim=claim)
    log.start("a")
    assert log.state.ledger.nodes["n1"].free_memory_bytes == 2**31 - 1_288_490_189
    log.write(Exited(job="a", run=1, ending="completed"))
    assert log.state.ledger.nodes["n1"].free_memory_bytes == 2**31

    with pytest.raises(BadFile, match="write 512Mi"):
        spec_of(log, "resources: {memory: 512m}")


def test_a_rejection_names_the_closest_pool_and_all_that_must_change():
    log = fleet(pool("cpu", gpus=0), pool("l4", gpus=1), pool("a100"))
    assert rejection(log, "resources: {gpu: 'a100:8', scratch: 600Gi}") == (
        "no pool could ever hold this job. The closest is a100, which lacks 8 GPUs (it has 4 GPUs) and "
        "lacks 600Gi of scratch (it has 500Gi). To run there, set resources.gpu to 4 or less and "
        "set resources.scratch to 500Gi or less. "
        "Pool l4 has another GPU model (it has L4), lacks 8 GPUs (it has 1 GPU) and "
        "lacks 600Gi of scratch (it has 500Gi). "
        "Pool cpu lacks 8 GPUs (it has 0 GPUs) and lacks 600Gi of scratch (it has 500Gi)"
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("resources: {cpu: 16.5}", "set resources.cpu to 16 or less"),
        ("resources: {memory: 65Gi}", "set resources.memory to 64Gi or less"),
        ("resources: {gpu: H100}", "add A100 to resources.gpu.models"),
        ("resources: {gpu: {slice: 100Gi}}", "set resources.gpu.slice to 80Gi or less"),
        ("resources: {gpu: {count: 2, nvlink: true}}", "drop resources.gpu.nvlink"),
        ("runtime: {arch: arm64}", "set runtime.arch to amd64"),
        ("runtime: {cuda: 12.10}", "set runtime.cuda to 12.4 or less"),
        ("runtime: {driver: 580}", "set runtime.driver to 550.54 or less"),
        ("node_labels: {net: fast}", "lacks the label net=fast"),
        (
            "replicas: 5\nresources: {gpu: 4}",
            "holds at most 4 of the 5 replicas. To run there, set replicas to 4",
        ),
        (
            "replicas: 3\nresources: {gpu: 4}\ntopology: {within: Rack}",
            "at most 2 of the 3 replicas in one rack",
        ),
        (
            "replicas: 5\ntopology: {one_per_node: true}",
            "4 of the 5 replicas (one on each node). To run there, set replicas to 4 or fewer, or drop topo",
        ),
        ("replicas: 3\ntopology: {one_per_node: true, within: rack}", "2 of the 3 replicas in one rack"),
        (
            "replicas: 2\ntopology: {one_per_node: true, within: Host}",
            "drop `within: host` or `one_per_node`",
        ),
        ("replicas: 2\ntopology: {within: zone}", "has no node in any zone"),
        ("topology: {prefer: rak}", "there is no level 'rak'; did you mean 'rack'?"),
        ("pools: [h200]", "there is no pool 'h200'; the pools are a100"),
        ("inputs: {data: s3://corpus/eu/v3}", "is in us, and s3://corpus/eu is in eu"),
    ],
)
def test_each_hard_requirement_is_checked(text, said):
    only = pool("a100", 4, machine={"cuda": "12.4", "driver": "550.54"}, topology={"rack": 2}, region="us")
    log = fleet(only, data_regions={"s3://corpus": "us", "s3://corpus/eu": "eu"})
    assert said in rejection(log, text)


def test_the_teams_limit_and_class_are_listed_beside_the_hardware():
    log = fleet(pool("a100"), teams={"default": {"limit": {"gpu": 2}}})
    assert len(judge(log, "resources: {gpu: 3, cpu: 99}\npriority: debug\ntimeout: 1h").problems) == 3


def test_names_are_spelt_as_the_operator_spells_them():
    needs = judge(fleet(pool("a100")), "pools: A100\npriority: HIGH\ntopology: {prefer: Rack}").needs
    assert (needs.pools, needs.priority, needs.topology.prefer) == (("a100",), "high", "rack")


def test_a_node_that_is_busy_down_or_faulty_rejects_nothing():
    whole = node(gpus=2)
    log = Log(whole, config={})
    log.queue("holder", gpu=1)
    log.start("holder", devices=(0,))
    faulty = (whole.gpus[0], whole.gpus[1].model_copy(update={"healthy": False}))
    log.write(NodeReported(node=whole.model_copy(update={"gpus": faulty}), ready=False))
    assert judge(log, "resources: {gpu: 2}").pools == ("a100",)


def test_with_no_node_reported_there_is_no_verdict():
    for config in ({}, {"pools": [{"name": "cluster"}]}):
        verdict = judge(Log(config=config), "")
        assert (verdict.problems, verdict.unknown) == ((), "the executor has reported no nodes for it yet")


def test_real_nodes_outrank_what_the_file_declares():
    log = Log(node(gpus=4, gpu_memory="79Gi"), config={"pools": [pool("a100", 1)]})
    assert "(it has 80896Mi)" in rejection(log, "resources: {gpu: {memory: 80Gi}}")


def test_a_gang_may_span_pools():
    assert judge(fleet(pool("a"), pool("b")), "replicas: 4\nresources: {gpu: 4}").pools == ("a", "b")


def test_a_growing_pool_is_judged_by_what_it_could_buy():
    machine = {"name": "g6", "cpu": 8, "memory": "32Gi", "gpu": {"model": "L4"}, "usd_per_hour": 1.5}
    log = fleet({"name": "burst", "grow": {"max": 2}}, cloud={"catalogue": [machine]})
    assert judge(log, "resources: {gpu: 1}\nreplicas: 2").pools == ("burst",)
    assert "more than the 2 machines" in rejection(log, "resources: {gpu: 1}\nreplicas: 3")
    assert "set resources.memory to" in rejection(log, "resources: {memory: 32Gi}")
    (quote,) = forecast(log.state, spec_of(log, "timeout: 2h"), ("burst",), 0)
    assert "at most $3.00" in quote


def test_a_job_is_kept_to_the_region_of_its_data():
    log = fleet(pool("us", region="us"), pool("eu", region="eu"), data_regions={"s3://corpus": "eu"})
    assert judge(log, "inputs: {data: s3://corpus/v3}").needs.pools == ("eu",)
    assert judge(log, "inputs: {data: s3://corpus-2/v3}").needs.pools == ()


def test_a_job_is_kept_to_where_its_image_can_start():
    old, new = pool("old", machine={"cuda": "12.2"}), pool("new", machine={"cuda": "12.8"})
    assert judge(fleet(old, new), "resources: {gpu: 1}", build(requires="cuda>=12.4")).needs.pools == ("new",)
    assert "has CUDA 12.2, and the image requires cuda>=12.4" in rejection(
        fleet(old), "resources: {gpu: 1}", build(requires="cuda>=12.4")
    )
    assert rejection(fleet(old), "", build(requires="cuda>=12.4")) == ""
    assert judge(fleet(old), "", build()).needs.claim.arch == "amd64"
    assert judge(fleet(old), "", build(), build("arm64")).needs.claim.arch is None


def test_a_pool_with_mixed_drivers_gives_only_the_nodes_that_suit_the_image():
    log = Log(node("n1", 1, cuda="12.2"), node("n2", 1, cuda="12.8"), config={})
    assert judge(log, "resources: {gpu: 1}", build(requires="cuda>=12.4")).needs.claim.cuda == "12.8"


def test_k10a_check_says_whether_a_slice_is_enforced():
    log = fleet(pool("a100", 1))
    spec = spec_of(log, "resources: {gpu: 0.25}")
    (note,) = forecast(log.state, spec, ("a100",), 0)
    assert "its slice of 0.25 is not enforced" in note
    log.state.ledger.set_fenced("a100-1", True)
    (note,) = forecast(log.state, spec, ("a100",), 0)
    assert note.startswith("on nodes like a100-1, its slice is 0.25 of a GPU (20Gi), enforced by")


def test_check_describes_a_slice_that_takes_the_whole_card_as_its_run_will():
    log = fleet(pool("a100", 1, slices={"min": 0.5, "step": 0.5}))
    (note,) = forecast(log.state, spec_of(log, "resources: {gpu: 0.75}"), ("a100",), 0)
    assert note.endswith("rounded up from 0.75, which it has to itself")


@given(
    sizes=st.lists(st.tuples(st.integers(1, 4), st.sampled_from([0, 2, 8])), min_size=1, max_size=3),
    gpu=st.sampled_from([0, 1, 2, 8]),
    cpu=st.sampled_from([1, 6, 16, 17]),
    replicas=st.integers(1, 9),
    within=st.sampled_from(["null", "host", "rack"]),
    spread=st.booleans(),
)
def test_a_job_is_accepted_exactly_when_placement_would_find_room_on_the_idle_fleet(
    sizes, gpu, cpu, replicas, within, spread
):
    log = fleet(*(pool(f"p{at}", *size, topology={"rack": 2}) for at, size in enumerate(sizes)))
    text = f"resources: {{gpu: {gpu}, cpu: {cpu}}}\nreplicas: {replicas}\n"
    text += f"topology: {{within: {within}, one_per_node: {spread}}}"
    assert bool(judge(log, text).problems) == (find_room(log.state.ledger, spec_of(log, text)) is None)


def test_a_queued_job_is_told_once_when_its_only_node_is_gone_for_good():
    log = Log(node("n1", 8), node("n2", 2), node("n3", 2), config={})
    rules = Rechecks(Fleet(log.state))
    large, small = log.queue("large", gpu=8), log.queue("small", gpu=1)

    def after(event):
        log.write(event)
        return [note.job for note in rules.decide(log.state, 0) if log.write(note)]

    assert after(NodeReported(node=node("n1", 8), ready=False)) == []
    assert after(NodeRemoved(name="n1")) == ["large"]
    assert ("lacks 8 GPUs" in large.notes[0].message, small.notes) == (True, ())
    assert after(NodeRemoved(name="n2")) == []
    assert after(NodeReported(node=node("n1", 8))) == ["large"]
    assert large.notes[0].problems == ()
