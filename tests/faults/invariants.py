"""What must hold after every entry of the log and every start of a process, and what must hold at rest.

The checks keep books of their own, from the events and from the machines, and compare the fold with them.
"""

from collections import Counter

from msgspec.structs import replace

from fabric_jobs.gateway.accounts import account_of
from fabric_jobs.runtime.follower import read_entry
from fabric_jobs.runtime.verdicts import Chain
from fabric_jobs.state import State
from fabric_schemas import subjects
from fabric_schemas.events import JobEvent
from fabric_schemas.events.control import LeaseAcquired
from fabric_schemas.events.health import KeepEnded, NodeCleared, NodeQuarantined, RunBlamed
from fabric_schemas.events.jobs import Admitted, Ended, Submitted
from fabric_schemas.events.machines import MachineRequested
from fabric_schemas.events.nodes import NodeRemoved
from fabric_schemas.events.runs import Exited, Placed, StopRequested
from fabric_schemas.manifest import Manifest
from fabric_schemas.records import Stage


class ViolationError(AssertionError):
    pass


def require(holds, rule, *about):
    if not holds:
        raise ViolationError(f"{rule}: {', '.join(map(str, about))}")


class Checker:
    def __init__(self, disk):
        self.state = State()
        self.jobs = {}
        self.effective = []
        self.seen = Counter()
        self.machines = None
        self.chain = Chain()
        self._unrecorded = []
        self._disk = disk
        self._epochs = {}
        self._effective_ids = set()
        self._started = set()
        self._clocks = {}
        self._metered = Counter()
        self._meters = {}
        self._keeps = {}
        self._quarantines = {}

    def stored(self, stored, message, writers_config):
        if subjects.matches(subjects.ALL_VERDICTS, stored.subject):
            self._check_verdicts(stored)
            return
        entry = read_entry(stored)
        if not (fact := self.state.judge(entry)):
            self.seen["ignored"] += 1
            return
        self._unrecorded.append(fact)
        event = entry.event
        self.seen[event.kind] += 1
        self.effective.append(message)
        require(entry.id not in self._effective_ids, "a second copy changes nothing", entry)
        self._effective_ids.add(entry.id)
        require(entry.epoch >= self._epochs.get(entry.service, 0), "a deposed leader decides nothing", entry)
        if isinstance(event, LeaseAcquired):
            self._epochs[entry.service] = event.epoch
        elif isinstance(event, MachineRequested):
            self._check_pool_sizes(writers_config)
        elif isinstance(event, Submitted):
            require(event.job not in self.jobs, "a job is made once", event.job)
            self.jobs[event.job] = self.state.jobs[event.job]
        elif isinstance(event, NodeQuarantined):
            self._check_quarantine(event)
        elif isinstance(event, NodeCleared):
            self._quarantines.pop(event.name)
        elif isinstance(event, NodeRemoved):
            self._quarantines.pop(event.name, None)
        if isinstance(event, JobEvent):
            self._check_keeps(self.jobs[event.job], entry, fact)
            self._check_retries(self.jobs[event.job], event)
            self._check_job(self.jobs[event.job], entry, writers_config)

    def _check_verdicts(self, stored):
        term = self.chain.term
        if not (verdicts := self.chain.accept(stored)):
            self.seen["stale verdicts"] += 1
            return
        self.seen["takeover"] += self.chain.term != term
        due = [fact for fact in self._unrecorded if fact.sequence <= verdicts.through]
        places = [[fact.sequence for fact in facts] for facts in (verdicts.facts, due)]
        require(places[0] == places[1], "what took effect is recorded once and in order", *places)
        for recorded, fact in zip(verdicts.facts, due, strict=True):
            is_same = replace(recorded, event="", record=None) == fact
            require(is_same, "each verdict is by the rules in force", recorded, fact)
        del self._unrecorded[: len(due)]

    def _check_quarantine(self, event):
        """Every pool here is too small for evidence to take more than one node."""
        self._quarantines[event.name] = event
        nodes = self.state.ledger.nodes
        alike = [
            each.name
            for each in self._quarantines.values()
            if each.cause in ("suspicion", "failures") and each.team == event.team and each.name in nodes
            if nodes[each.name].node.pool == nodes[event.name].node.pool
        ]
        require(len(alike) <= 1, "evidence takes only a part of a pool", alike)
        teams = {each.team for each in event.evidence}
        is_one_sided = event.cause == "suspicion" and event.team is None and len(teams) < 2
        require(not is_one_sided, "no one team takes a node from others", event)

    def _check_keeps(self, job, entry, fact):
        event, now_ms = entry.event, max(self._clocks.get(job.id, 0), entry.time_ms)
        has_ended = isinstance(event, KeepEnded) or job.hold or job.slots or job.outcome
        if has_ended and job.id in self._keeps:
            since_ms, slots = self._keeps.pop(job.id)
            self._metered[job.id] += (now_ms - since_ms) * sum(slot.gpu_milli for slot in slots)
        if fact.kept:
            self.seen["kept gang"] += 1
            self._keeps[job.id] = now_ms, [slot for slot in job.run.slots if slot.node in fact.kept]
        if isinstance(event, Admitted) and not job.keeps and not job.id.startswith("check-"):
            kept = [slot for _, slots in self._keeps.values() for slot in slots if slot.device_milli == 1000]
            cards = {(slot.node, device) for slot in kept for device in slot.devices}
            taken = cards & {(slot.node, device) for slot in event.room for device in slot.devices}
            require(not taken, "what a gang keeps goes to no other job", job.id, taken)

    def _check_retries(self, job, event):
        if isinstance(event, RunBlamed) and event.node:
            self.seen["returned retry"] += 1
            require(event.node in job.runs[event.run - 1].nodes, "only a run's own node excuses it", event)
        elif isinstance(event, Placed):
            failed = [run for run in job.runs[:-1] if run.exit.ending == "failed" and not run.stop]
            spent = sum(not run.is_excused for run in failed)
            require(spent <= job.spec.retries, "a job spends no more than its retries", job.id)

    def _check_job(self, job, entry, writers_config):
        event = entry.event
        now_ms = self._clocks[job.id] = max(self._clocks.get(job.id, 0), entry.time_ms)
        starts = [interval.start_ms for interval in job.intervals]
        is_tiled = starts[0] == job.submitted_ms and starts == sorted(starts) and starts[-1] <= now_ms
        require(
            is_tiled and not any(each.phase.is_final for each in job.intervals[:-1]), "timelines tile", job
        )
        if isinstance(event, Admitted | Placed):
            holders = [
                *self.state.in_stage[Stage.HAS_ROOM].values(),
                *self.state.in_stage[Stage.PLACED].values(),
            ]
            self._check_devices([(each.spec.claim, each.slots) for each in holders], "no GPU is given twice")
            require(len(job.slots) in (0, job.spec.replicas), "no gang is partial", job.id)
            if isinstance(event, Admitted) and any(slot.devices for slot in event.room):
                self._check_limit(job.team, holders, writers_config)
        if isinstance(event, Placed):
            milli = event.metered_gpu_milli or sum(slot.gpu_milli for slot in event.slots)
            self._meters[job.id] = now_ms, milli
        elif isinstance(event, Exited):
            since_ms, milli = self._meters.pop(job.id)
            self._metered[job.id] += (now_ms - since_ms) * milli
            application = self.machines.applications.get((job.id, event.run))
            require(not application or application.exit, "compute is released only once it is free", job.id)
        elif isinstance(event, StopRequested) and event.displaced_by:
            self.seen["preemption"] += 1
            is_own = self.jobs[event.displaced_by].team == job.team
            require(
                job.spec.preemptible and (is_own or not job.run.guaranteed),
                "no guaranteed run is preempted",
                job,
            )
        elif isinstance(event, Ended):
            metered = sum(
                (held.end_ms - held.start_ms) * held.gpu_milli for held in account_of(job, 2**60).held
            )
            require(metered == self._metered[job.id], "the meter equals held time", job.id, metered)
        if job.phase == "succeeded":
            self._check_results(job)

    def _check_limit(self, team, holders, config):
        """By the file that admission had read: one that is applied meanwhile stops nothing by itself."""
        limit_milli = config.teams[team].limit.gpu_milli if team in config.teams else None
        held_milli = sum(slot.gpu_milli for job in holders if job.team == team for slot in job.slots)
        require(limit_milli is None or held_milli <= limit_milli, "no quota is given twice", team, held_milli)

    def _check_pool_sizes(self, config):
        counts = Counter(machine.order.pool for machine in self.state.machines.live.values())
        for pool in config.pools:
            require(
                not pool.grow or counts[pool.name] <= pool.grow.max_machines,
                "no pool passes its maximum",
                counts,
            )

    def _check_devices(self, holdings, rule):
        used = Counter()
        for claim, slots in holdings:
            for slot in slots:
                used[slot.node, "cpu"] += claim.cpu_milli / 16
                used.update({(slot.node, device): slot.device_milli for device in slot.devices})
        require(max(used.values(), default=0) <= 1000, rule, used)

    def _check_results(self, job):
        folder = job.spec.outputs or f"store/results/{job.id}"
        require(f"{folder}/manifest.json" in self._disk.files, "succeeded implies a manifest", job.id)
        files = Manifest.model_validate_json(self._disk.files[f"{folder}/manifest.json"]).files
        contents = [self._disk.files.get(f"{folder}/{file.path}") for file in files]
        require(
            contents == [f"run {job.run.number}".encode()], "the manifest lists the last run's files", job.id
        )

    def starting(self, application):
        require((application.job, application.run) not in self._started, "no run starts twice", application)
        self._started.add((application.job, application.run))
        running = [each for each in self.machines.applications.values() if each.exit is None]
        require(
            all(each.job != application.job for each in running), "a job runs once at a time", application
        )
        self._check_devices(
            [(each.claim, each.slots) for each in (*running, application)], "no GPU is used twice"
        )

    def at_rest(self, acknowledged, states):
        state = self.state
        require(
            acknowledged <= self.jobs.keys(), "no acknowledged job is lost", acknowledged - self.jobs.keys()
        )
        require(
            not state.jobs,
            "every job ends",
            *(f"{job.id} {job.phase} {job.reason!r}" for job in state.jobs.values()),
        )
        require(not state.machines.live, "every machine is given back", *state.machines.live.values())
        require(not (state.health.kept or state.health.spares), "no node is held for a gang that has ended")
        require(all(each.exit for each in self.machines.applications.values()), "no process is left")
        for name, other in {"the log": state, **states}.items():
            require(not other.jobs and not other.ledger.holdings, "every ledger returns to zero", name)
            require(
                not hasattr(other, "reservations") or not other.reservations.nodes,
                "no reservation is left",
                name,
            )
            for node in other.ledger.nodes.values():
                idle = node.emptied()
                is_idle = (node.free_gpu_milli, node.free_cpu_milli) == (
                    idle.free_gpu_milli,
                    idle.free_cpu_milli,
                )
                require(is_idle and not node.holders, "every ledger returns to zero", name, node.name)
