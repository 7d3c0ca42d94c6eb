"""The services' own code, from the lease to the rules, in a world whose every accident comes from a seed."""

import asyncio
import contextlib
import itertools
import logging
from functools import cache, partial
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import structlog

from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.executor.reconciler import Reconciler
from fabric_jobs.placement.rules import PlacementRules
from fabric_jobs.provisioner.clouds.simulated import SimulatedCloud
from fabric_jobs.provisioner.rules import ProvisionerRules
from fabric_jobs.publisher import service as publisher
from fabric_jobs.runtime import arbiter, election, follower, job_faults, lease, reader
from fabric_jobs.runtime.checkpoints import Loaded
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import first_of
from fabric_jobs.runtime.verdicts import Chain
from fabric_jobs.state import State, fold
from fabric_schemas.events.control import ConfigApplied
from tests.faults import releases, story
from tests.faults.invariants import Checker
from tests.faults.machines import Backend, Disk, Machines, MemoryStore
from tests.faults.network import Broker, Connection, Reader
from tests.faults.scheduler import Process, Scheduler
from tests.faults.stand_ins import Preflight, Users

LEASED = ("preflight", "admission", "placement", "provisioner", "executor", "publisher")
START_MS = 1_800_000_000_000
_QUIET = structlog.wrap_logger(
    None, wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL)
).bind()


class Instance(Service):
    def __init__(self, world, name):
        self.process = Process(world.scheduler, f"{name}-{next(world.numbers)}", world.deployed[name])
        self.skew_ms = 0
        self._scheduler = world.scheduler
        settings = SimpleNamespace(store_location="store", snapshot_every=10**9, nats_replicas=1)
        bus = Connection(world.broker, self.process)
        super().__init__(name, settings, bus, Loaded(State.of(name), Chain(), {}))
        self.lease.holder, self.log = self.process.name, _QUIET
        self.bus.on_write = self._on_write
        self.on_next_write = None

    def now_ms(self):
        return START_MS + round(self._scheduler.now_s * 1000) + self.skew_ms

    def _on_write(self):
        if self.on_next_write:
            self.process.countdown, self.on_next_write = self.on_next_write, None

    def _addressed(self, *arguments):
        messages = super()._addressed(*arguments)
        for message in messages:
            self.bus.contexts.setdefault(message.id, self.state.config)
        return messages


class _NoRelay:
    """No service reads the stream of facts. `tests/runtime` has it on a real server."""

    def __init__(self, *_):
        self.run = asyncio.Event().wait

    def note(self, *_):
        pass


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.scheduler = Scheduler(self.random)
        self.numbers = itertools.count(1)
        self.file = story.operators_file(self.random)
        config = story.config_of(self.file)
        self.disk = Disk()
        self.checker = Checker(self.disk)
        nodes = [node for pool in config.pools for node in pool.declared_nodes()]
        self.machines = self.checker.machines = Machines(
            self.scheduler, self.disk, nodes, self.checker.starting
        )
        self.broker = Broker(self.scheduler, self.checker.stored)
        self.users = Users(self.scheduler)
        self.users.ask(ConfigApplied(config=config))
        self.instances = []
        self.deployed = dict.fromkeys(("gateway", *LEASED), releases.THIS)

    @contextlib.contextmanager
    def running(self):
        clock = SimpleNamespace(monotonic=lambda: self.scheduler.now_s)
        with (
            patch.object(arbiter, "Reader", Reader),
            patch.object(election, "Relay", _NoRelay),
            patch.object(election, "time", clock),
            patch.object(election, "secrets", SimpleNamespace(token_hex=lambda _: f"t{next(self.numbers)}")),
            patch.object(election, "log", _QUIET),
            patch.object(arbiter, "log", _QUIET),
            patch.object(follower, "Reader", Reader),
            patch.object(follower, "log", _QUIET),
            patch.object(job_faults, "report", _raise),
            # Entries are never changed, so every reader may share one.
            patch.object(reader, "decode", cache(reader.decode)),
            patch.object(fold, "decode", cache(fold.decode)),
            patch.object(lease, "time", clock),
            patch.object(lease, "version", lambda _: "0"),
            patch.object(publisher, "open_store", partial(MemoryStore, self.disk)),
            patch.object(publisher, "open_results", lambda location, **_: MemoryStore(self.disk, location)),
        ):
            try:
                for name in ("gateway", *LEASED):
                    self.start(name)
                yield self
            finally:
                for instance in self.instances:
                    instance.process.kill()
                releases.act_as(releases.THIS)

    def start(self, name):
        instance = Instance(self, name)
        self.instances.append(instance)
        instance.process.create_task(self._serve(instance)).add_done_callback(
            partial(_must_not_end, instance)
        )
        return instance

    def crash(self, instance):
        instance.process.kill()
        self.instances.remove(instance)

    def deploy(self, name, release):
        self.deployed[name] = release
        for instance in [each for each in self.instances if each.name == name]:
            if instance.process.release != release:
                self.crash(instance)
                self.scheduler.after(self.random.uniform(0, 1), self.start, name)

    async def _serve(self, service):
        async with asyncio.TaskGroup() as group:
            group.create_task(service.keep_in_step())
            await first_of(self._live(service), service.follower.halted.wait())
            assert service.process.release < self.checker.state.rules_version, service.follower.stuck
            self.checker.seen["too old to go on"] += 1
            self.scheduler.after(self.random.uniform(0, 3), self.deploy, service.name, releases.NEXT)
            await asyncio.Event().wait()

    async def _live(self, service):
        await service.confirm_lease()
        if service.name == "gateway":
            await self.users.use(service)
        await service.lease.lead_whenever_free(partial(self._lead, service))

    async def _lead(self, service):
        if service.name == "executor":
            await Reconciler(service, Backend(service, self.machines, self.scheduler)).run()
        elif service.name == "publisher":
            await publisher.Publisher(service).run()
        else:
            kinds = {
                "preflight": [Preflight],
                "admission": [AdmissionRules],
                "placement": [PlacementRules],
                "provisioner": [ProvisionerRules, SimulatedCloud],
            }[service.name]
            async with asyncio.TaskGroup() as group:
                for kind in kinds:
                    group.create_task(drive(service, kind))


def _raise(_service, _job, error):
    """A service would carry on, and so hide the bug."""
    raise error


def _must_not_end(instance, task):
    if instance.process.is_alive:
        task.result()
        raise AssertionError(f"{instance.process.name} returned")
