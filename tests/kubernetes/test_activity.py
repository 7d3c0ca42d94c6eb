"""GPU activity, from a stand-in for DCGM's exporter to the log and the idle rule."""

from http.server import BaseHTTPRequestHandler

import pytest

from fabric_jobs.executor.activity import Sample
from fabric_jobs.executor.kubernetes.telemetry import readings_in
from fabric_jobs.kube import Resource
from fabric_jobs.kube.objects import NODES, PODS
from fabric_schemas.accelerators import built_in_vendors
from fabric_schemas.units import MIB
from tests.support.http_server import HttpServer
from tests.support.kube_fleets import dcgm_page
from tests.support.kube_nodes import plugin_node
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DCGM = built_in_vendors()["nvidia"].exporter
BUSY = {"DEV_GPU_UTIL": 97, "DEV_FB_USED": 70000, "DEV_POWER_USAGE": 640.5, "DEV_SM_CLOCK": 1980}
RESTING = {"DEV_GPU_UTIL": 0, "DEV_FB_USED": 0, "DEV_POWER_USAGE": 71.25}


class Metrics(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def exporter(site):
    """Its pod is on a node of two cards, `metered`, and has loopback for its address."""
    with HttpServer(Metrics) as server:
        server.page = ""
        settings = {
            "sample_every": "50ms",
            "accelerators": {"nvidia": {"exporter": DCGM.model_dump() | {"port": server.server_port}}},
            "pools": site.config["kubernetes"]["pools"] | {"spare": {"gpus": "fractioning"}},
        }
        server.config = site.config | {"kubernetes": site.config["kubernetes"] | settings}
        site.client.apply_config(server.config)
        site.add_nodes(plugin_node("metered", "spare", 2))
        pod = daemon_pod(site)
        yield server
        site.admin("delete", PODS, pod, site.name, grace_s=0)
        site.admin("delete", NODES, "metered")
        site.configure()


def daemon_pod(site):
    """The site's control plane runs no DaemonSet controller, so this does its work."""
    labels = {"app": "nvidia-dcgm-exporter"}
    container = {
        "name": "exporter",
        "image": "none",
        "command": ["sleep", "600"],
        "terminationMessagePath": "/x",
    }
    metadata = {"generateName": "dcgm-", "namespace": site.name, "labels": labels}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    made = site.admin("create", Resource("apps/v1", "daemonsets"), {"metadata": metadata, "spec": spec})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet"} | {
        key: made["metadata"][key] for key in ("name", "uid")
    }
    pod = {
        "metadata": metadata | {"ownerReferences": [owner]},
        "spec": template["spec"] | {"nodeName": "metered"},
    }
    name = site.admin("create", PODS, pod)["metadata"]["name"]
    site.admin("patch", PODS, f"{name}/status", site.name, changes={"status": {"podIP": "127.0.0.1"}})
    return name


def page(first, second, **of_second):
    return dcgm_page(
        ({"gpu": "0", "UUID": "GPU-a"}, first), ({"gpu": "1", "UUID": "GPU-b"} | of_second, second)
    )


def start(site):
    job = site.system.submit({"command": "sleep 600", "resources": {"gpu": 1}, "pools": ["spare"]})
    site.system.until(job, "running")
    return job


def until_activities(site, job, *expected):
    def activities():
        events = site.client.events()
        return [
            e["data"]["activity"]
            for e in events
            if "activity_changed" in e["type"] and e["data"]["job"] == job
        ]

    wait_until(lambda: activities() == list(expected), f"the run to have been {expected}")


def test_a_card_is_given_and_measured_by_its_uuid_and_an_idle_run_is_stopped(site, exporter):
    exporter.page = page(BUSY, BUSY)
    wait_until(lambda: site.reported("metered")["node"]["gpus"][0]["uuid"] == "GPU-a")
    job = start(site)
    (pod,) = site.bound_for(job)
    assert pod["metadata"]["annotations"]["nvidia.com/container.application.gpus.devices"] == "GPU-a"

    exporter.page = page(dict.fromkeys(RESTING, 0), BUSY)
    until_activities(site, job, "blind")
    exporter.page = page(BUSY, RESTING)
    until_activities(site, job, "blind", "busy")
    assert site.client.use(job).gpu.latest == BUSY["DEV_GPU_UTIL"] / 100
    exporter.page = 'DCGM_FI_DEV_GPU_UTIL{gpu="0 torn'
    until_activities(site, job, "blind", "busy", "blind")
    exporter.page = page(RESTING, BUSY)
    site.client.apply_config(exporter.config | {"policy": {"idle": {"warn_after": "1s", "stop_after": "2s"}}})

    assert "idle" in site.system.until(job).message
    use = site.client.use(job)
    assert (use.gpu.latest, use.gpu.peak) == (0, BUSY["DEV_GPU_UTIL"] / 100)
    assert use.gpu_memory.peak == BUSY["DEV_FB_USED"] * MIB


def test_a_card_that_the_device_plugin_chose_is_found_by_its_pod(site, exporter):
    pools = {"pools": site.config["kubernetes"]["pools"]}
    site.client.apply_config(exporter.config | {"kubernetes": exporter.config["kubernetes"] | pools})
    exporter.page = page(BUSY, BUSY)
    job = start(site)
    until_activities(site, job, "blind")
    metadata = site.bound_for(job)[0]["metadata"]

    # The slot is on card 0.
    exporter.page = page(BUSY, RESTING, pod=metadata["name"], namespace=metadata["namespace"])

    until_activities(site, job, "blind", "idle")
    site.client.cancel(job)
    site.system.until(job)


def test_a_mig_instance_is_measured_by_its_graphics_engine():
    card = {"gpu": "0", "UUID": "GPU-a", "GPU_I_PROFILE": "1g.10gb", "namespace": "ns"}
    text = dcgm_page(
        (card | {"GPU_I_ID": "7", "pod": "one"}, {"PROF_GR_ENGINE_ACTIVE": 0.81, "DEV_FB_USED": 9}),
        (card | {"GPU_I_ID": "8", "pod": "two"}, {"PROF_GR_ENGINE_ACTIVE": "NaN", "DEV_POWER_USAGE": 90}),
    )
    assert {each.pod[1]: each.sample for each in readings_in(text, DCGM)} == {
        "one": Sample(81, 9 * MIB, 0),
        "two": None,
    }
