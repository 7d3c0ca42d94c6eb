"""A command in a container, through `pods/exec`. Each WebSocket message starts with its channel's number."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import aiohttp

from fabric_jobs.kube.client import KubeClient
from fabric_jobs.kube.objects import PODS, Key

# Version 5 only adds a way to end the input, and every runtime has version 4.
_PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT = b"\0", b"\1"
_PING_EVERY_S = 20
"""A load balancer before the API server drops a quiet connection."""


class Session:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket, self._buffer = socket, bytearray()

    async def write(self, content: bytes) -> None:
        await self._socket.send_bytes(_STDIN + content)

    async def read(self, size: int) -> bytes:
        """That much of its output, or less if it has ended."""
        while len(self._buffer) < size:
            if (message := await self._socket.receive()).type is not aiohttp.WSMsgType.BINARY:
                break
            if message.data[:1] == _STDOUT:
                self._buffer += message.data[1:]
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content

    async def keep_alive(self) -> None:
        with suppress(OSError, aiohttp.ClientError):
            while True:
                await asyncio.sleep(_PING_EVERY_S)
                await self._socket.ping()


@asynccontextmanager
async def executing(
    client: KubeClient, pod: Key, container: str, command: Sequence[str]
) -> AsyncIterator[Session]:
    """Raises OSError. Leaving the block ends the command's input."""
    namespace, name = pod
    query = [("container", container), ("stdin", "true"), ("stdout", "true")]
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
        try:
            socket = await http.ws_connect(
                params=query + [("command", word) for word in command],
                protocols=[_PROTOCOL],
                **client.websocket_options(PODS.path(namespace, f"{name}/exec")),
            )
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 403:
                raise OSError(
                    f"the executor may not use pods/exec in {namespace}; upgrade the chart"
                ) from None
            raise OSError(f"Kubernetes answered {error.status}: its container may not be running") from None
        except aiohttp.ClientError as error:
            raise OSError(f"Kubernetes does not answer ({error})") from None
        session = Session(socket)
        pinging = asyncio.create_task(session.keep_alive())
        try:
            yield session
        finally:
            pinging.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await socket.close()
