"""Vendors, network cards and extended resources, from a job file to its claim and the arbiter's count."""

import pytest

from fabric_jobs.capacity.supply import Supply
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.readings import notes_on
from fabric_jobs.preflight.registry import ResolvedImage, Variant
from fabric_jobs.preflight.requirements import Requirements
from fabric_schemas.claim import Slot
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.jobs import Admitted
from fabric_schemas.files.config import read_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job, validate_job
from fabric_schemas.units import GIB
from tests.preflight.test_feasibility import fleet, pool, spec_of
from tests.support.builders import spec

CUDA_IMAGE, ROCM_IMAGE = {"CUDA_VERSION": "12.8.1"}, {"ROCM_PATH": "/opt/rocm"}
EFA = "vpc.amazonaws.com/efa"


def upgraded(*pools):
    log = fleet(*pools)
    assert log.write(UpgradeFinished(rules=2))
    return log


def complete(log, text, image_env=None):
    image = image_env and ResolvedImage("sha256:0", (Variant("amd64", image_env, 0),))
    needs = Requirements.of("default", spec_of(log, text), log.state.config, image)
    return Fleet(log.state).complete(needs, (), 0).verdict


def wired(name, nics):
    gpu = {"model": "H100", "count": 8, "per_pcie_root": 2}
    return pool(name, machine={"gpu": gpu, "nics": nics, "extended": {EFA: 32}})


@pytest.mark.parametrize(
    ("text", "image_env", "pools"),
    [
        pytest.param("resources: {gpu: 1}", None, ("h100",), id="NVIDIA, if nothing says"),
        pytest.param("resources: {gpu: 8}", None, ("mi300x",), id="another, if only that fits"),
        pytest.param("resources: {gpu: MI300X}", None, ("mi300x",), id="by model"),
        pytest.param("resources: {gpu: {vendor: AMD}}", None, ("mi300x",), id="by name"),
        pytest.param("resources: {gpu: 1}", ROCM_IMAGE, ("mi300x",), id="by image"),
        pytest.param("resources: {gpu: 8}", CUDA_IMAGE, (), id="never with a CUDA image"),
        pytest.param("resources: {gpu: {vendor: amd}}", CUDA_IMAGE, (), id="not even by name"),
        pytest.param("resources: {gpu: 8}\nruntime: {cuda: 12}", None, (), id="never with a CUDA version"),
        pytest.param("resources: {gpu: {vendor: amd}}\nruntime: {cuda: 12}", None, (), id="nor with both"),
        pytest.param("resources: {gpu: 4}\nreplicas: 6", None, (), id="never both in one gang"),
        pytest.param("resources: {cpu: 1}", CUDA_IMAGE, ("h100", "mi300x"), id="any, without a GPU"),
    ],
)
def test_a_job_gets_one_vendors_gpus(text, image_env, pools):
    verdict = complete(upgraded(pool("h100"), pool("mi300x", gpus=8)), text, image_env)
    assert (verdict.pools, bool(verdict.problems)) == (pools, not pools)


def test_a_cuda_image_keeps_to_nvidia_when_another_vendor_joins_later():
    assert (
        complete(upgraded(pool("h100")), "resources: {gpu: 1}", CUDA_IMAGE).needs.claim.gpu_vendor == "nvidia"
    )


@pytest.mark.parametrize(("nics", "gpus", "given"), [(8, 8, 8), (8, 2, 2), (4, 8, 4), (4, 4, 4), (1, 2, 1)])
def test_gpus_share_network_cards_only_where_there_are_too_few(nics, gpus, given):
    verdict = complete(upgraded(wired("p", nics)), f"resources: {{gpu: {{count: {gpus}, nic: pcie_root}}}}")
    claim = verdict.needs.claim
    assert (verdict.problems, claim.nic_count, bool(notes_on(claim))) == ((), given, given < gpus)


def test_until_the_upgrade_is_finished_a_replica_gets_one_card():
    assert (
        complete(fleet(wired("p", 8)), "resources: {gpu: {count: 2, nic: pcie_root}}").needs.claim.nic_count
        == 1
    )


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        (f"extended: {{{EFA}: 64}}", f"set {EFA} in resources.extended to 32 or less"),
        ("extended: {rdma/ib: 1}", "lacks 1 rdma/ib (it has 0)"),
        ("extended: {nvidia.com/gpu: 1}", "ask for them with resources.gpu"),
        ("extended: {nvidia.com/mig-1g.5gb: 1}", "ask for them with resources.gpu"),
        ("gpu: {count: 8, nic: pcie_root}, cpu: 99", "which lacks 99 cores (it has 16 cores). To run there"),
    ],
)
def test_a_rejection_names_what_is_lacking(resources, words):
    (problem,) = complete(upgraded(wired("p", 4)), f"resources: {{{resources}}}").problems
    assert words in problem.message


def test_extended_resources_read_back_as_they_were_written():
    job = read_job(b"command: x\nresources: {extended: {rdma/ib: '8', HugePages-2mi: 5 GiB, a.io/b: 0}}")
    assert validate_job(job.to_request()).resources.extended == {"hugepages-2Mi": 5 * GIB, "rdma/ib": 8}


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ("rdma/ib: 1", "put it under `extended`"),
        ("extended: {efa: 1}", "write it as the node does"),
        ("extended: {cpu: 1}", "write it as the node does"),
        ("extended: {rdma/ib: 0.5}", "write a whole number"),
        ("extended: {rdma/ib: -1}", "write a whole number"),
        ("extended: {hugepages-2Mi: 512}", "has no unit"),
        ("extended: {hugepages-1Gi: 1500Mi}", "a multiple of 1Gi"),
    ],
)
def test_a_bad_extended_resource_is_refused_with_the_fix(resources, words):
    with pytest.raises(BadFile, match=words):
        read_job(f"command: x\nresources: {{{resources}}}".encode())


def test_the_arbiter_gives_no_network_card_or_extended_resource_twice():
    log = upgraded(wired("p", 8))

    def admit(job, devices, nics, efa):
        log.queue(job, gpu=2, nic="pcie_root", nic_count=2, extended=((EFA, efa),))
        slot = Slot(node="p-1", devices=devices, nic=nics[0], more_nics=nics[1:])
        return log.write(Admitted(job=job, run=1, room=(slot,)))

    assert admit("first", (0, 1), (0, 1), 24)
    assert not admit("same-card", (2, 3), (1, 2), 8)
    assert not admit("too-much", (2, 3), (2, 3), 9)
    assert admit("second", (2, 3), (2, 3), 8)


def test_a_machine_is_bought_for_what_its_type_offers():
    catalogue = (
        "type,vcpu,memory_gib,gpu_model,gpus,gpu_memory_gib,usd_per_hour,extended\n"
        "g6.48xlarge,192,768,L4,8,22,13,\n"
        f"p5.48xlarge,192,2048,H100,8,80,55,{EFA}=32 hugepages-2Mi=10Gi\n"
    )
    text = b"pools: [{name: p, grow: {max: 4}}]\ncloud: {catalogue: types.csv}"
    supply = Supply(read_config(text, read_file=lambda _: catalogue.encode()))

    def bought(**fields):
        quote = supply.quote(spec(gpu=2, replicas=4, **fields), 0)
        return quote.offer.key.type, quote.machines

    assert bought() == ("g6.48xlarge", 1)
    assert bought(nvlink=True) == ("p5.48xlarge", 1)
    assert bought(extended=((EFA, 16),)) == ("p5.48xlarge", 2)
