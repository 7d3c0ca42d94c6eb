import asyncio

import httpx
import pytest

from fabric_jobs.runtime.health import serve_health


@pytest.fixture
def obstacles():
    return []


@pytest.fixture
async def address(obstacles):
    async with await serve_health("127.0.0.1", 0, lambda: obstacles[0] if obstacles else None) as server:
        yield server.sockets[0].getsockname()


async def test_a_service_that_is_not_ready_says_why_and_is_still_alive(address, obstacles):
    async with httpx.AsyncClient(base_url="http://{}:{}".format(*address), trust_env=False) as client:
        assert (await client.get("/readyz?verbose")).status_code == 200
        obstacles.append("the log needs a newer release")
        refusal = await client.get("/readyz")
        assert (refusal.status_code, refusal.text) == (503, "the log needs a newer release\n")
        assert (await client.head("/healthz")).status_code == 200
        assert "python_info" in (await client.get("/metrics")).text
        assert (await client.get("/")).status_code == 404


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        pytest.param(b"GET /healthz HTTP/1.0\r\n\r\n", b"200", id="HTTP 1.0"),
        pytest.param(b"hello\r\n\r\n", b"400", id="not HTTP"),
        pytest.param(b"", b"", id="a TCP probe"),
    ],
)
async def test_other_clients(address, sent, status):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(sent)
    writer.write_eof()
    assert (await reader.read())[9:12] == status
    writer.close()
