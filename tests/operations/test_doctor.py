"""The doctor on servers that are wrongly set up, and its judgement of what services say."""

import nats
import pytest

from fabric_jobs.operations.doctor import judgements
from fabric_jobs.operations.doctor.fences import judge_fences
from fabric_jobs.runtime.lease import LeaderStatus
from fabric_jobs.state.pool_health import judge_pools
from fabric_schemas.api.fleet import FenceView
from tests.support.builders import Log, node
from tests.support.servers import Nats, Redis
from tests.support.system import fabctl


def complaints(tmp_path, *options, **env):
    env = {"FABRIC_STATE": str(tmp_path)} | {f"FABRIC_{name}": str(value) for name, value in env.items()}
    report = fabctl("doctor", "--json", *options, env=env, expect=4).json()
    assert not report["ok"]
    assert all(check["fix"] for check in report["checks"] if check["status"] != "ok")
    return [f"{check['check']}: {check['message']}" for check in report["checks"] if check["status"] != "ok"]


async def test_it_names_all_that_is_wrong_with_careless_servers(tmp_path):
    small = ("--maxmemory", "100mb")
    with (
        Nats(tmp_path / "nats", "max_payload: 65536") as server,
        Redis(tmp_path / "redis", *small) as redis,
    ):
        async with await nats.connect(server.url) as connection:
            streams = connection.jetstream(timeout=30)
            await streams.add_stream(
                name="FABRIC", subjects=["fabric.events.>"], storage="memory", max_msgs=1
            )
            await streams.add_stream(name="FABRIC_SET_ASIDE", subjects=["fabric.set_aside.*"])
            await streams.publish("fabric.events._.fleet.gateway", b"{}")
            await streams.publish("fabric.set_aside.gateway", b"{}")

        found = "\n".join(complaints(tmp_path, NATS_URL=server.url, REDIS_URL=redis.url))

    for words in (
        "api: No Fabric is running",
        "refuses writes at 100Mi",
        "takes messages of only 64Ki",
        "permissions: NATS lets anyone in",
        "log: it is kept in memory",
        "log: its limits would drop old events",
        "log: it is at 100% of its limit",
        "set aside: 1 message(s)",
        "admission: no instance answers",
    ):
        assert words in found


def test_it_tries_each_users_password_and_bounds(tmp_path):
    fabctl("nats-config", "--out", tmp_path)
    users = tmp_path / "authorization.conf"
    users.write_text(users.read_text().replace('"fabric.events.*.*.placement"', '">"'))
    (tmp_path / "executor").write_text("stale")

    with Nats(tmp_path, "include authorization.conf") as server:
        login = {"NATS_URL": server.url, "NATS_PASSWORD_FILE": tmp_path / "operator"}
        found = complaints(tmp_path, "--credentials", tmp_path, **login)

    assert [line for line in found if line.startswith("permissions")] == [
        "permissions: placement may publish outside its own subjects",
        "permissions: NATS refuses the password of executor",
    ]


def test_servers_that_are_down_are_findings_too(tmp_path, nats_server, redis_server):
    nats_server.kill()
    redis_server.kill()
    found = complaints(tmp_path, NATS_URL=nats_server.url, REDIS_URL=redis_server.url)
    assert [line.partition(":")[0] for line in found] == ["api", "redis", "nats"]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        pytest.param({}, "ok", "1.0 with rules 1, on host", id="a slow answer is not skew"),
        pytest.param({"sequence": 10}, "warning", "it is 4,990 events behind the log", id="lag"),
        pytest.param({"time_ms": 16_500}, "warning", "its clock is 2.5s ahead of this machine's", id="fast"),
        pytest.param({"time_ms": 8000}, "warning", "its clock is 2.0s behind this machine's", id="slow"),
        pytest.param({"version": "1.1"}, "warning", "it is version 1.1, and fabctl is 1.0", id="version"),
    ],
)
def test_a_leaders_lag_clock_and_version(change, status, message):
    said = {"holder": "host", "epoch": 1, "version": "1.0", "sequence": 5000, "time_ms": 10_100} | change
    [finding] = judgements.judge_service(
        "admission", LeaderStatus(**said), last_sequence=5000, between_ms=(10_000, 14_000), version="1.0"
    )
    assert (finding.status, finding.message) == (status, message)


def test_only_real_nodes_without_a_working_fence_are_faults():
    def fence(node, status, stand_in=False):
        return FenceView.model_construct(node=node, status=status, stand_in=stand_in)

    sound = [fence("a", "verified"), fence("b", "sharing_off"), fence("c", "audit_failed", stand_in=True)]
    assert [finding.message for finding in judge_fences(sound)] == ["1 of 2 GPU nodes enforce slices"]

    [finding] = judge_fences([*sound, fence("d", "not_enforced")])
    assert finding.message == "1 node(s) let a probe pass its limit, so a slice there takes a whole GPU"
    assert "`fabctl fence d`" in finding.fix


@pytest.mark.parametrize(
    ("release", "servers", "status"),
    [((2, 9, 10), 1, "ok"), ((2, 9, 10), 3, "warning"), ((2, 11, 0), 3, "ok")],
)
def test_a_cluster_needs_a_newer_nats_than_one_server_does(release, servers, status):
    assert [finding.status for finding in judgements.judge_server(release, 2**20, servers)] == [status]


@pytest.mark.parametrize(
    ("nodes", "status", "message"),
    [
        pytest.param([node(gpus=8, pool="p")], "ok", "GPUs: p has 8", id="sound"),
        pytest.param([node(pool="p")], "ok", "GPUs: p has 0", id="a pool of CPUs"),
        pytest.param([], "failed", "pool p has no nodes", id="no node has its label"),
        pytest.param(
            [node(pool="p", labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})],
            "failed",
            "1 of 1 node(s) of pool p show no GPUs, such as n1",
            id="no driver",
        ),
        pytest.param(
            [node(gpus=8, pool="p"), node("n2", pool="p")],
            "warning",
            "1 of 2 node(s) of pool p show no GPUs, such as n2",
            id="one without",
        ),
        pytest.param(
            [node(gpus=1, gpu_memory=0, pool="p")],
            "warning",
            "1 of 1 node(s) of pool p have GPUs of unknown memory, such as n1",
            id="an unknown product",
        ),
    ],
)
def test_a_pool_is_judged_by_its_nodes_gpus(nodes, status, message):
    [finding] = judge_pools(Log(*nodes, config={"pools": [{"name": "p"}]}).state, 0)
    assert (finding.status, finding.message) == (status, message)
