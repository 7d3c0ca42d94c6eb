"""The arbiter forgets old jobs, so only a gateway that has seen them may take their keys."""

import pytest

from fabric_jobs.gateway import core
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.settings import GatewaySettings
from fabric_jobs.runtime.main import connected
from fabric_schemas.events.jobs import Submitted


async def test_a_gateway_that_is_far_behind_takes_no_key(nats_server, tmp_path, monkeypatch):
    for name, value in {"REMEMBERED_JOBS": 5, "_FOLD_PATIENCE_S": 0.1, "_STALE_AFTER_S": 0}.items():
        monkeypatch.setattr(core, name, value)
    monkeypatch.setattr("fabric_jobs.runtime.lease.Lease.is_current", property(lambda _: is_current))
    (tmp_path / "token").write_text("x" * 32)
    settings = GatewaySettings(nats_url=nats_server.url, state=tmp_path, token_file=tmp_path / "token")
    is_current = True
    async with connected("gateway", settings) as service:
        gateway = core.Gateway(service, settings, redis=None)
        await service.record(Submitted(job="first", team="vision"))
        is_current = False
        await gateway.catch_up_if_stale()

        service.follower.reader.pause()
        sequences = await service.append(*(Submitted(job=f"j{n}", team="vision") for n in range(10)))
        with pytest.raises(Refusal, match="too far behind"):
            await gateway.catch_up_if_stale()
        service.follower.reader.resume()
        await service.folded(sequences[-1])
        await gateway.catch_up_if_stale()
