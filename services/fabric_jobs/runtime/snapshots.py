"""Snapshots of the state, so that a restart reads only the end of the log.

A snapshot is a cache. It is used only by the code that wrote it and on the log that it was made from, and it
lives in the service's own folder, since unpickling trusts its input.
"""

import asyncio
import gc
import os
import pickle
import warnings
from functools import cache
from hashlib import blake2b
from pathlib import Path

import structlog

import fabric_jobs
import fabric_schemas
from fabric_jobs.runtime import history
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.state import State

_CHECK_EVERY_S = 2.0

log = structlog.get_logger()


@cache
def _code_fingerprint() -> str:
    folders = [Path(fabric_schemas.__file__).parent]
    folders += [Path(fabric_jobs.__file__).parent / name for name in ("state", "capacity", "policy")]
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return blake2b(b"".join(path.read_bytes() for path in sources)).hexdigest()


async def _log_fingerprint(bus: Bus, sequence: int) -> str | None:
    found = await history.fetch(bus, sequence)
    return blake2b(found.payload).hexdigest() if found else None


async def load(path: Path, bus: Bus) -> State | None:
    """The snapshot, if it can be trusted."""
    try:
        with path.open("rb") as file:
            code, sequence, fingerprint = pickle.load(file)
            if code == _code_fingerprint() and fingerprint == await _log_fingerprint(bus, sequence):
                # Nothing that is loaded is garbage, and looking for some would take most of the time.
                gc.disable()
                state: State = pickle.load(file)
                return state
    except FileNotFoundError:
        pass
    except LogUnavailable:
        raise
    except Exception as error:
        log.warning("snapshot_unreadable", path=str(path), error=repr(error))
    finally:
        gc.enable()
    return None


async def keep_saving(path: Path, bus: Bus, state: State, every: int) -> None:
    saved = state.sequence
    while True:
        await asyncio.sleep(_CHECK_EVERY_S)
        if state.sequence - saved >= every:
            saved = state.sequence
            try:
                await save(path, bus, state)
            except (OSError, LogUnavailable) as error:
                log.warning("snapshot_failed", error=str(error))


async def save(path: Path, bus: Bus, state: State) -> None:
    """Write from a forked child, which sees the state frozen while the service carries on."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    sequence, code = state.sequence, _code_fingerprint()
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        _write_in_child(draft, state, reading, (code, sequence))
    os.close(reading)
    try:
        with os.fdopen(writing, "w") as pipe:
            pipe.write(await _log_fingerprint(bus, sequence) or "")
    finally:
        _, status = await asyncio.to_thread(os.waitpid, child, 0)
    if status:
        draft.unlink(missing_ok=True)
        raise OSError(f"could not write {draft}")
    draft.replace(path)


def _write_in_child(draft: Path, state: State, pipe: int, header: tuple[str, int]) -> None:
    status = 1
    try:
        # The parent's sockets must close when the parent dies, or NATS would take it for alive.
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        gc.disable()
        os.nice(10)
        if fingerprint := os.read(pipe, 1024).decode():
            with draft.open("wb") as file:
                pickle.dump((*header, fingerprint), file)
                pickle.dump(state, file, pickle.HIGHEST_PROTOCOL)
            status = 0
    finally:
        os._exit(status)
