"""Run jobs on a replicated Fabric through faults, then check that nothing was lost or run twice."""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import obstore

from fabric_jobs.operations.nats_config import SERVICES
from tests.chaos import faults
from tests.chaos.verdict import verdict
from tests.chaos.workload import CONFIG, Submitter, orders
from tests.support.outage import FlakyS3
from tests.support.servers import S3
from tests.support.system import System
from tests.support.waiting import wait_until

WEIGHTS = {
    "kill-service": 6,
    "pause-service": 4,
    "swap-release": 4,
    "kill-arbiter": 3,
    "pause-arbiter": 2,
    "kill-nats": 2,
    "pause-nats": 2,
    "kill-redis": 1,
    "flush-redis": 1,
    "cut-storage": 2,
    "full-disk": 2,
    "full-log": 1,
}
BUCKET = "chaos"


def read_options():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=2, help="faults that may overlap")
    parser.add_argument("--longest", type=float, default=8, help="seconds that a fault may last")
    parser.add_argument("--kinds", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="of the jobs and the faults"
    )
    return parser.parse_args()


class Havoc:
    """Strikes several parts at once, but never one part twice, nor two of NATS's nodes."""

    def __init__(self, system, storage):
        self._system, self._storage = system, storage
        self._locks = {name: threading.Lock() for name in ("nats", "redis", "storage")}
        self._locks |= {part: threading.Lock() for parts in system.instances.values() for part in parts}
        self._hunting = threading.Lock()
        self._began = time.monotonic()
        self.crashes = []

    def strike(self, kind, seconds, seed):
        # One at a time, or the second would aim at the host that the first is taking away.
        with self._hunting if kind.endswith("-arbiter") else nullcontext():
            self._strike(kind, seconds, seed)

    def _strike(self, kind, seconds, seed):
        lock, target, fault = self._aim(kind, random.Random(seed))
        with self._locks[lock]:
            self.revive(lock)
            self._say(f"{kind} {target} for {seconds:.1f}s")
            with fault:
                time.sleep(seconds)
            self.revive(lock)
            if lock == "nats":
                for node in self._system.nats_nodes:
                    self._await_health(node)

    def _await_health(self, node):
        """NATS 2.10 at times never catches up with its meta leader. The manual's cure is a restart."""
        try:
            wait_until(node.ready, "a healthy NATS server", 45)
        except AssertionError:
            if node.alive():
                self._say(f"{node.folder.name} stays unhealthy, and is restarted")
                node.restart()

    def revive(self, lock):
        for part in {"nats": self._system.nats_nodes, "redis": [], "storage": []}.get(lock, [lock]):
            if not part.alive():
                self._say(f"{part.folder.name} had exited")
                self.crashes.append(f"{part.folder.name} exited by itself: see {part.log_file}")
                part.restart()

    def revive_all(self):
        for lock in self._locks:
            self.revive(lock)

    def _aim(self, kind, chance):
        system = self._system
        service = chance.choice(system.instances[chance.choice(SERVICES)])
        node = chance.choice(system.nats_nodes)
        if kind.endswith("-arbiter"):
            service = self._arbiter_host() or service
        return {
            "swap-release": (
                service,
                f"{service.folder.name} from {service.release.name}",
                faults.swapped(service),
            ),
            "kill-arbiter": (service, service.folder.name, faults.killed(service)),
            "pause-arbiter": (service, service.folder.name, faults.paused(service)),
            "kill-service": (service, service.folder.name, faults.killed(service)),
            "pause-service": (service, service.folder.name, faults.paused(service)),
            "full-disk": (service, service.folder.name, faults.disk_full(service)),
            "kill-nats": ("nats", node.folder.name, faults.killed(node, wait=False)),
            "pause-nats": ("nats", node.folder.name, faults.paused(node)),
            "full-log": ("nats", "FABRIC", faults.log_full(system)),
            "kill-redis": ("redis", "redis", faults.killed(system.redis)),
            "flush-redis": ("redis", "redis", faults.redis_flushed(system)),
            "cut-storage": ("storage", "s3", faults.storage_cut_off(self._storage)),
        }[kind]

    def _arbiter_host(self):
        """Another fault may have just taken it, or NATS."""
        with suppress(AssertionError):
            return wait_until(lambda: faults.arbiter_host(self._system), "an arbiter", 30)
        self._say("found no arbiter, so another process is struck")
        return None

    def _say(self, what):
        print(f"{time.strftime('%H:%M:%S')} {time.monotonic() - self._began:5.0f}s {what}", flush=True)


def plan_faults(options):
    """Each kind in turn by its weight, in a shuffled order, so that a short run meets them all too."""
    chance = random.Random(options.seed)
    rounds = range(max(WEIGHTS.values()))
    deck = [kind for turn in rounds for kind in options.kinds if turn < WEIGHTS[kind]]
    kinds = list(itertools.islice(itertools.cycle(deck), options.faults))
    chance.shuffle(kinds)
    return [(kind, chance.uniform(0.2, options.longest), chance.random()) for kind in kinds]


def bucket_reader(s3, prefix):
    bucket = obstore.store.S3Store(
        BUCKET,
        endpoint=s3.url,
        access_key_id=s3.access_key,
        secret_access_key=s3.secret_key,
        region=s3.region,
        client_options={"allow_http": True},
    )

    def read(*path):
        with suppress(FileNotFoundError):
            return bytes(obstore.get(bucket, "/".join((prefix, *path))).bytes())
        return None

    return read


def run(options, folder):
    planned = plan_faults(options)
    # Jobs arrive for about as long as the faults go on.
    duration_s = max(1, sum(seconds + 2 for _, seconds, _ in planned) / options.at_once)
    with S3(folder / "s3") as s3, FlakyS3(s3) as storage:
        url = f"s3://{s3.bucket(BUCKET)}"
        env = storage.environment | {
            "FABRIC_STORE": f"{url}/store",
            "FABRIC_SNAPSHOT_EVERY": 5000,
            "FABRIC_ARCHIVE_AFTER": "2m",
        }
        with (
            System(
                folder,
                CONFIG,
                env={"*": env, "gateway": {"FABRIC_NEWEST_RULES": False}},
                replicas=2,
                cluster=True,
            ) as system,
            Submitter(system, f"{url}/results") as submitter,
            ThreadPoolExecutor(options.at_once + 1) as threads,
        ):
            havoc, jobs = (
                Havoc(system, storage),
                itertools.islice(orders(options.seed, retried=0.03), options.jobs),
            )
            try:
                work = [threads.submit(submitter.submit_steadily, jobs, options.jobs / duration_s)]
                work += [threads.submit(havoc.strike, *fault) for fault in planned]
                for each in reversed(work):
                    each.result()
            finally:
                submitter.stopping.set()
                threads.shutdown(cancel_futures=True)
            havoc.revive_all()
            results, archive = bucket_reader(s3, "results"), bucket_reader(s3, "store/archive")
            found = verdict(system, submitter, results, patience_s=120, read_archive=archive)
    counts = ", ".join(
        f"{count} {kind}" for kind, count in Counter(kind for kind, *_ in planned).most_common()
    )
    print(f"{len(submitter.acknowledged)} jobs through {len(planned)} faults: {counts}")
    return havoc.crashes + found


def main():
    options, folder = read_options(), Path(tempfile.mkdtemp(prefix="fabric-chaos-"))
    print(f"seed {options.seed}, in {folder}", flush=True)
    if found := run(options, folder):
        print(*found[:100], sep="\n")
        sys.exit(f"{len(found)} violation(s). The logs are in {folder}.")
    shutil.rmtree(folder)
    print("Nothing was lost, run twice or held twice.")


main()
