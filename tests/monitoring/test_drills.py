"""From an alert to its cause: each fault on a live system that a real Prometheus watches."""

import contextlib
import re
from pathlib import Path

import httpx
import nats
import pytest
import yaml

from fabric_jobs.client import RefusedError
from fabric_jobs.local.ports import LOOPBACK, free_port
from fabric_schemas import subjects
from tests.releases import changes
from tests.support.cloud import growing
from tests.support.releases import changed_copy
from tests.support.servers import S3, Server, answers
from tests.support.system import System
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ALERTS = Path(__file__).parents[2] / "deploy/monitoring/alerts.yaml"
THREE_NODES = {"pools": [{"name": "cpu", "nodes": 3, "machine": {"cpu": 4, "memory": "16Gi"}}]}


class Prometheus(Server):
    """It has the shipped rules, with their patience cut to seconds."""

    def __init__(self, folder, system):
        port = free_port()
        flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
        super().__init__(folder, ["prometheus", *flags, f"--web.listen-address={LOOPBACK}:{port}"], port)
        self.url = f"http://{LOOPBACK}:{port}"
        rules = re.sub(r"for: \w+", "for: 3s", ALERTS.read_text()).replace(") > 900", ") > 3")
        (folder / "alerts.yaml").write_text(rules)
        targets = [f"{LOOPBACK}:{system.part(name).health_port}" for name in system.instances]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [{"job_name": "fabric", "static_configs": [{"targets": targets}]}],
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))

    def ready(self):
        return answers(f"{self.url}/-/ready") and len(self._get("query", query="up == 1")["result"]) == 7

    def _get(self, path, **query):
        return httpx.get(f"{self.url}/api/v1/{path}", params=query, trust_env=False).json()["data"]

    def firing(self):
        alerts = (each for each in self._get("alerts")["alerts"] if each["state"] == "firing")
        return {each["labels"]["alertname"]: each["annotations"]["summary"] for each in alerts}

    def page(self, alert):
        return wait_until(lambda: self.firing().get(alert), alert, 120)


@contextlib.contextmanager
def watched(folder, config, **options):
    with System(folder / "fabric", config, **options) as system, Prometheus(folder / "p", system) as alerts:
        wait_until(lambda: not alerts._get("alerts")["alerts"], "a quiet start")
        yield system, alerts


def doctor(system):
    """By check, what is wrong and its fix."""
    checks = system.doctor()
    return {each["check"]: f"{each['message']} {each['fix']}" for each in checks if each["status"] != "ok"}


def why(system, job):
    return " ".join(system.fabctl("why", job).stdout.split())


def test_a_frozen_store(tmp_path):
    with S3(tmp_path / "s3") as s3:
        bucket, gate = s3.bucket(), tmp_path / "gate"
        env = {"*": s3.environment | {"FABRIC_STORE": f"s3://{bucket}/store"}}
        with watched(tmp_path, THREE_NODES, env=env) as (system, alerts):
            job = system.submit({"command": f"until [ -e {gate} ]; do sleep 0.1; done; echo done"})
            system.until(job, "running")
            s3.pause()
            gate.touch()

            assert "awaiting_host" in alerts.page("FabricJobsNeedAnOperator")
            assert f"s3://{bucket}/store gave no answer" in doctor(system)["store"]
            assert bucket in why(system, job)

            s3.resume()
            assert system.until(job).phase == "succeeded"


def test_a_dead_service(tmp_path):
    with watched(tmp_path, THREE_NODES) as (system, alerts):
        system.part("placement").kill()
        job = system.submit({"command": "true"})

        assert alerts.page("FabricServiceDown") == "No instance of placement is active."
        assert "Start fabric-placement" in doctor(system)["placement"]
        assert system.client.why(job).reason.code == "service_down"
        assert "placement" in why(system, job)


async def test_a_full_log(tmp_path):
    with watched(tmp_path, THREE_NODES) as (system, alerts):
        gate = tmp_path / "gate"
        job = system.submit({"command": f"until [ -e {gate} ]; do sleep 0.1; done"})
        system.until(job, "running")
        async with await nats.connect(system.nats_url()) as bus:
            stream = await bus.jetstream().stream_info(subjects.STREAM)
            await bus.jetstream().update_stream(stream.config, max_bytes=stream.state.bytes + 100)
        gate.touch()

        assert "full" in alerts.page("FabricLogUnavailable")
        assert "--max-bytes" in doctor(system)["log"]
        with pytest.raises(RefusedError, match="The log is full"):
            system.submit({"command": "true"})
        assert "the log is full" in why(system, job)


def test_a_bad_node(tmp_path):
    with watched(tmp_path, THREE_NODES) as (system, alerts):
        bad = wait_until(system.client.nodes)[0].name
        command = f'[ "$FABRIC_NODE" != {bad} ] && sleep 1'
        system.client.submit({"command": command, "retries": 1, "sweep": {"n": list(range(24))}})

        assert "Pool cpu has nodes in quarantine" in alerts.page("FabricNodeQuarantined")
        assert f"`fabctl nodes {bad}` has the evidence" in doctor(system)["nodes"]
        needs_it = system.submit({"command": "true", "replicas": 3, "resources": {"cpu": 4}})
        wait_until(lambda: "quarantine" in why(system, needs_it), "the reason")


def test_a_cloud_that_refuses(tmp_path):
    env = {"provisioner": {"FABRIC_KUBECONFIG": tmp_path / "absent"}}
    with watched(tmp_path, growing(provider="karpenter"), env=env) as (system, alerts):
        job = system.submit({"command": "true", "resources": {"gpu": 1}})

        assert "provider_refused" in alerts.page("FabricJobsNeedAnOperator")
        found = doctor(system)
        assert "no Kubernetes credentials" in found["cloud"]
        assert f"wait with provider_refused, and {job} the longest" in found["waits"]
        assert "no Kubernetes credentials" in why(system, job)


def test_an_upgrade_left_half_done(tmp_path):
    with watched(tmp_path, THREE_NODES) as (system, alerts):
        newer = changed_copy(tmp_path / "newer", changes.NEXT_RULES)
        for name in system.instances.keys() - {"executor"}:
            system.part(name).use(newer)

        assert "fabctl upgrade" in alerts.page("FabricUpgradeUnfinished")
        assert "version 3 is unknown to executor" in doctor(system)["rules"]
        assert system.run({"command": "true"}).phase == "succeeded"
