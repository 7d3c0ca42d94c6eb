"""Connects to a port of the job's own. On a shared machine, the other ports are Fabric's and other teams'."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from fabric_jobs.executor.process.frames import RefusedError

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PATIENCE_S = 10
_PORTS_NAMED = 10


class _Listener(NamedTuple):
    port: int
    family: int
    address: str


def connect(pids: Iterable[int], port: int) -> socket.socket:
    """At the very address that the job has bound, since a stranger may have the same port at another."""
    found = _listeners(pids)
    for listener in sorted(each for each in found if each.port == port):
        with suppress(OSError):
            connection = socket.socket(listener.family)
            connection.settimeout(_PATIENCE_S)
            # As bytes, which need no codec: the toolkit of a pod has only UTF-8.
            connection.connect((_LOOPBACK_FOR.get(listener.address, listener.address).encode(), port))
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
    others = sorted({each.port for each in found} - {port})[:_PORTS_NAMED]
    hint = f" They listen on {', '.join(map(str, others))}." if others else ""
    raise RefusedError(
        "not_listening", f"None of the job's processes takes connections on port {port}.{hint}"
    )


def _listeners(pids: Iterable[int]) -> set[_Listener]:
    found: set[_Listener] = set()
    for pid in pids:
        with suppress(psutil.Error):
            found.update(
                _Listener(each.laddr.port, each.family, each.laddr.ip)
                for each in psutil.Process(pid).net_connections("tcp")
                if each.status == psutil.CONN_LISTEN
            )
    return found
