"""What Fabric's own image does inside a job's pod: `prepare` before the application, `collect` beside it.

It speaks through its exit status and termination message.
"""

import fcntl
import json
import math
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from fabric_jobs.executor.cache import TRIM_EVERY_S, TRIMMING_SHARE, discard_unless_in_use, idle_items, trim
from fabric_jobs.executor.kubernetes.pod import layout
from fabric_jobs.executor.kubernetes.pod.checkpointing import LOOK_EVERY_S, ChangedError, Checkpointer
from fabric_jobs.executor.kubernetes.pod.layout import STORE_IS_DOWN, AgentOrder, Folders
from fabric_jobs.executor.process.home import IN_USE
from fabric_jobs.executor.process.order import Ending, is_success
from fabric_jobs.executor.process.sampling import MOST_SAMPLE_BYTES, USE_FILE
from fabric_jobs.storage import Missing, StorageError, Store, Unavailable, checkpoints, open_store, staging
from fabric_jobs.storage.checkpoints import Record, Snapshot
from fabric_jobs.storage.earlier_outputs import fetch_input
from fabric_jobs.storage.folder import Folder
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.preparation import unpack_source
from fabric_jobs.storage.sources import SourceError

LONGEST_PAUSE_S = 15.0
PREPARATION_PATIENCE_S = 300
"""How long a run may hold its compute while a store is down, before it goes back to the queue."""
LOOKING_SHARE = 0.05  # of a core: a checkpoint of a million files is looked at less often


def prepare(order: AgentOrder, folders: Folders) -> None:
    for folder in map(Path, folders):
        folder.mkdir(exist_ok=True)
    store, insist = open_store(order["store"]), partial(_insist, order, PREPARATION_PATIENCE_S)
    # Credentials that cannot write should cost a second now, and not the whole run later.
    insist(partial(store.write, f"{_replica(order).prefix}/writable", b""))
    if order["source"]:
        insist(partial(unpack_source, store, order["team"], order["source"], Path(folders.source)))
    fetch = partial(fetch_input, after=order["after"], may_have_failed=order.get("may_follow_failure", False))
    for name, location in order["inputs"].items():
        insist(partial(fetch, location, Path(folders.inputs, name)))
    insist(partial(_restore_checkpoint, store, order, Path(folders.checkpoint)))
    _trim_cache(order)


def _restore_checkpoint(store: Store, order: AgentOrder, folder: Path) -> None:
    job, earlier_runs = order["job"], order["run"] - 1
    if earlier_runs:
        checkpoints.supersede(store, job, earlier_runs)
    snapshot = checkpoints.latest(store, job, earlier_runs, order["replicas"])
    if snapshot is None and order["resume"]:
        if (kept := checkpoints.read_kept(store, order["resume"])) is None:
            raise Missing(f"the checkpoint of job {order['resume']}", "the store no longer has it")
        snapshot = kept.snapshot
    if snapshot or order["replicas"] > 1:
        start = Record(snapshots=(snapshot or Snapshot(),), as_of_ms=time.time_ns() // 1_000_000)
        checkpoints.restore(store, start.snapshots[0], folder)
        checkpoints.write_record(store, _replica(order), start)


def _trim_cache(order: AgentOrder) -> None:
    """The lock's time says when that is next worth its cost, to this pod or any other."""
    folder, began = Path(order["cache"]), time.time()
    with suppress(OSError):  # a run goes on without a cache that is broken
        if (folder / IN_USE).stat().st_mtime <= began:
            if idle_ms := order.get("cache_idle_ms"):
                discard_unless_in_use(folder, idle_items(folder, idle_ms))
            trim(folder, order["cache_bytes"])
            os.utime(folder / IN_USE, (began, began + (time.time() - began) / TRIMMING_SHARE))


def _keep_trimming(order: AgentOrder) -> None:
    while True:
        time.sleep(TRIM_EVERY_S)
        _trim_cache(order)


def collect(order: AgentOrder, folders: Folders) -> None:
    """A sidecar, which the kubelet signals only once the application has ended, however it ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    own, store, replica = Path(folders.own), open_store(order["store"]), _replica(order)
    neighbours = [Path(folder) for folder in folders if folder != folders.own]

    @cache
    def checkpointer() -> Checkpointer:
        return Checkpointer(
            store, replica, Path(folders.checkpoint), neighbours, in_gang=order["replicas"] > 1
        )

    (own / layout.COLLECTING).touch()
    threading.Thread(target=_keep_trimming, args=(order,), daemon=True).start()
    writer_at_end = _watch(checkpointer, own)
    if not (own / layout.LOG).exists():
        return  # the application never started
    ending, insist = _ending(own), partial(_insist, order, math.inf)  # the pod's grace period is the deadline
    outputs, log = Path(folders.outputs), own / layout.LOG
    # First, because the next run needs it most and a node under notice may not last.
    if not (is_success(ending) and order["replicas"] == 1):
        with _excused(log):
            insist(lambda: checkpointer().finish(ending, _cut_short(own), was_writing=writer_at_end))
    everywhere = [*neighbours, Path(order["cache"])]
    insist(partial(staging.stage, store, replica, outputs=outputs, log=log, neighbours=everywhere))
    with suppress(StorageError):  # a run of a moment has none
        store.write(replica.samples, Folder(own).read_within(USE_FILE, MOST_SAMPLE_BYTES))


@contextmanager
def _excused(log: Path) -> Iterator[None]:
    """The outputs matter more than the last checkpoint. The job's log says that it is missing."""
    try:
        yield
    except (StorageError, OSError, ChangedError) as error:
        with suppress(OSError), log.open("a") as file:
            print(f"fabric: the last checkpoint could not be saved: {error}", file=file)


def _watch(checkpointer: Callable[[], Checkpointer], own: Path) -> bool:
    """Save checkpoints until TERM. Says whether one was being written when the application ended."""
    pause_s, is_writing = LOOK_EVERY_S, False
    while signal.sigtimedwait({signal.SIGTERM}, pause_s) is None:
        if _is_running(own):
            began = time.thread_time()
            try:
                checkpointer().look()
                # For one look more, which may have fallen between the writer's end and the launcher's.
                is_writing = time.monotonic() - checkpointer().writer_seen_at < 1.5 * LOOK_EVERY_S
            except (StorageError, OSError) as error:
                print(f"the checkpoint was not saved, and will be tried again: {error}", file=sys.stderr)
            pause_s = min(max(LOOK_EVERY_S, (time.thread_time() - began) / LOOKING_SHARE), LONGEST_PAUSE_S)
    return is_writing


def _is_running(own: Path) -> bool:
    with suppress(FileNotFoundError), (own / layout.ALIVE).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _ending(own: Path) -> Ending:
    with suppress(OSError, ValueError):
        ending: Ending = json.loads((own / layout.ENDING).read_bytes())
        return ending
    return {"cause": "memory"}  # the kernel ends the launcher along with the job


def _cut_short(own: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        return list(map(Path, json.loads((own / layout.CUT_SHORT).read_bytes())))
    return []


def _replica(order: AgentOrder) -> Replica:
    return Replica(order["job"], order["run"], order["replica"])


def _insist(order: AgentOrder, patience_s: float, step: Callable[[], object]) -> None:
    """Retry while a store is down. The last error is the container's message, should it be killed."""
    pause_s, waited_s = 0.5, 0.0
    while True:
        try:
            step()
        except Unavailable as error:
            if waited_s > patience_s:
                raise
            _say(order, error)
            time.sleep(pause_s)
            pause_s, waited_s = min(pause_s * 2, LONGEST_PAUSE_S), waited_s + pause_s
        else:
            Path(order["message"]).write_text("")
            return


def _say(order: AgentOrder, error: Exception) -> None:
    print(error, file=sys.stderr, flush=True)
    Path(order["message"]).write_text(str(error), errors="replace")


def main(step: str, *order_json: str) -> int:
    order: AgentOrder = json.loads("".join(order_json))
    try:
        {"prepare": prepare, "collect": collect}[step](order, Folders.under(order["root"]))
    except (StorageError, SourceError, OSError) as error:
        _say(order, error)
        return STORE_IS_DOWN if isinstance(error, Unavailable) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
