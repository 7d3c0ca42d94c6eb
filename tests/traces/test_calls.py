"""A service's own calls, in the trace of the job that they were made for."""

import asyncio
from types import SimpleNamespace

import pytest

from fabric_jobs import calls
from fabric_jobs.kube.objects import NODES
from fabric_jobs.runtime.bulkheads import Bulkheads, Shares
from fabric_jobs.storage import Missing, open_store
from fabric_jobs.storage.parallel import transfer_each
from fabric_schemas import tracing
from tests.support.kube_nodes import node
from tests.support.kube_site import Site
from tests.support.waiting import wait_until
from tests.traces.collectors import GrpcCollector, attributes


def job(name):
    return SimpleNamespace(id=name, caller_traceparent=None)


@pytest.fixture
def heard():
    found = []
    with calls.listening(lambda job, call: found.append((job.id, call))):
        yield found


async def test_a_call_is_its_own_jobs_in_whatever_thread_it_is_made(heard, s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    store, bulkheads = open_store(f"s3://{s3_server.bucket()}"), Bulkheads(Shares(2, 2, 2))

    async def publish(name):
        keys = [f"{name}/{n}" for n in range(8)]
        with calls.on_behalf_of(job(name)):
            await bulkheads.run("t", "h", lambda: transfer_each(keys, len, lambda key: store.write(key, b"")))
            with pytest.raises(Missing):
                store.read(f"{name}/absent")

    await asyncio.gather(publish("a"), publish("b"))
    store.write("nobodys", b"")

    assert sorted(call.name for _, call in heard) == ["store read"] * 2 + ["store write"] * 16
    assert all(call.attributes["url.full"].split("/")[-2] == name for name, call in heard)
    assert not any(call.error for _, call in heard)


def test_a_flood_of_calls_is_cut_short_and_a_failure_after_it_is_not(heard):
    with calls.on_behalf_of(job("a")):
        for _ in range(10 * calls.MOST_CALLS):
            with calls.calling("fine", {}):
                pass
        with pytest.raises(OSError, match="reset"), calls.calling("broken", {}):
            raise OSError("reset")
    assert [call.error for _, call in heard] == [None] * calls.MOST_CALLS + ["reset"]


def test_over_grpc_the_registry_the_api_server_and_the_store_are_under_the_jobs_root(
    tmp_path, cluster, s3_server, registry_server, monkeypatch
):
    with GrpcCollector() as collector:
        for name, value in (collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "100"}).items():
            monkeypatch.setenv(name, value)
        config = {"pools": [{"name": "cpu"}]}
        site = Site(tmp_path, cluster, s3_server, registry_server, config=config, teams=("default",))
        wanted = {
            ("fabric-preflight", "registry HEAD"),
            ("fabric-executor", "kubernetes POST"),
            ("fabric-publisher", "store write"),
            ("fabric-gateway", "job"),
        }
        with site.installed() as system, system:
            site.add_nodes(node("traced", "cpu"))
            done = system.run({"command": ["true"]})
            wait_until(lambda: {(who, span.name) for who, span in collector.of(done.id)} >= wanted, "spans")
            site.admin("delete", NODES, "traced")

    found = [span for _, span in collector.of(done.id)]
    assert {span.trace_id.hex() for span in found} == {done.trace_id}
    assert {span.parent_span_id.hex() for span in found} == {"", tracing.span_id(done.id)}
    assert [span.name for span in found if span.status.code] == []
    assert any(attributes(span).get("url.path", "").endswith("/pods") for span in found)
