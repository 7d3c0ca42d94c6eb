"""Any job and any operator's file that the schemas accept, through the real rules.

Values are drawn by the JSON Schemas, so a new key is covered without a change here.
"""

import copy
import os
import random
from contextlib import suppress

import pytest
from pydantic import ValidationError

from fabric_jobs.executor.inventory import Inventory
from fabric_jobs.gateway.present import job_view, timeline_view
from fabric_jobs.preflight import drafting
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.forecast import forecast
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.sizes import too_large
from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.state.facts import RECORD
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.api.access import Caller
from fabric_schemas.config import Config
from fabric_schemas.events.envelope import decode
from fabric_schemas.events.jobs import Rejected, Submitted
from fabric_schemas.files.config import validate_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import JobFile, validate_job
from fabric_schemas.files.sweeps import expand_sweep
from fabric_schemas.reasons import REASONS
from fabric_schemas.units import HOUR_MS, MIB, MINUTE_MS
from tests.support.simulation import Scenario

SEEDS = range(int(os.environ.get("EXTREME_SEEDS", "25")))
LARGEST = 2**53 - 1
NUMBERS = [0, 1, 2, 3, 8, 100, 0.001, 0.5, 4096, 10**6, 10**12, 1e308, LARGEST, 10**30]
BY_EXAMPLE = {
    "1h30m": ["0s", "1ms", "1s", "20m", "99999999h", f"{LARGEST}ms"],
    "32Gi": ["0", "1B", "1Gi", "79Gi", "7Pi", f"{LARGEST}B"],
    "2027-01-02T06:00:00Z": ["1970-01-01T00:00:00Z", "1970-01-01T00:30:00Z", "9998-12-31T23:59:59Z"],
}
WORDS = [
    "wild",
    "a100",
    "A100",
    "burst",
    "high",
    "low",
    "host",
    "zone",
    "1g.10gb",
    "12.4",
    "{}%s",
    "\N{BOMB}" * 200,
]
GPUS = {"model": "A100", "count": 8, "memory": "80Gi"}
FILE = {
    "pools": [
        {"name": "a100", "nodes": 2, "machine": {"cpu": 64, "memory": "512Gi", "gpu": GPUS}},
        {"name": "burst", "grow": {"types": ["large"], "max": 2}},
    ],
    "teams": {"wild": {"limit": {"gpu": 12}}, "other": {"guaranteed": {"gpu": 4}}},
    "cloud": {
        "catalogue": [{"name": "large", "cpu": 64, "memory": "512Gi", "gpu": GPUS, "usd_per_hour": 30}]
    },
}
PLAIN_POOL = {"name": "plain", "nodes": 1, "machine": {"cpu": 4, "memory": "8Gi"}}
PLAIN_JOB = {
    "command": "true",
    "timeout": "1m",
    "resources": {"cpu": 1, "memory": "1Gi"},
    "priority": "normal",
}
MOST_NODES = 64
"""A file may declare more, which only takes longer."""


class Drawing:
    """Changes a document at random, by its schema."""

    def __init__(self, model, chance):
        self.schema, self.chance = model.model_json_schema(), chance

    def accepted(self, document, validate, changes):
        for _ in range(changes):
            changed = self.changed(copy.deepcopy(document), self.schema)
            with suppress(BadFile):
                validate(changed)
                document = changed
        return document

    def changed(self, value, schema, depth=0):
        chance = self.chance
        if "$ref" in schema:
            return self.changed(value, self.schema["$defs"][schema["$ref"].rpartition("/")[2]], depth)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            alike = [each for each in choices if isinstance(value, dict) and "$ref" in each]
            return self.changed(value, chance.choice(alike or choices), depth)
        if "enum" in schema:
            return chance.choice(schema["enum"])
        if values := BY_EXAMPLE.get(schema.get("examples", [None])[0].__str__()):
            return chance.choice(values)
        kind = schema.get("type", "string")
        kind = "number" if "examples" in schema and isinstance(kind, list) else kind
        match chance.choice(kind) if isinstance(kind, list) else kind:
            case "object" if depth < 8:
                return self._changed_object(value if isinstance(value, dict) else {}, schema, depth + 1)
            case "array" if depth < 8:
                items = value if isinstance(value, list) and value else [None]
                index = chance.randrange(len(items))
                items[index] = self.changed(items[index], schema.get("items", {}), depth + 1)
                return items
            case "integer" | "number":
                return chance.choice(
                    NUMBERS + [schema[end] for end in ("minimum", "maximum") if end in schema]
                )
            case "boolean":
                return chance.random() < 0.5
            case "null":
                return None
        return chance.choice(WORDS)

    def _changed_object(self, value, schema, depth):
        if known := schema.get("properties"):
            # The keys that are there already lead to most of the rules.
            key = self.chance.choice([*known, *(key for key in value if key in known)] + [*value] * 2)
            keys = [key, *(each for each in schema.get("required", ()) if each not in value)]
            return value | {key: self.changed(value.get(key), known.get(key, {}), depth) for key in keys}
        key, each = self.chance.choice([*value] or WORDS), schema.get("additionalProperties")
        return value | {key: self.changed(value.get(key), each if isinstance(each, dict) else {}, depth)}


def with_plain_team(file):
    """It has a pool to itself, since a file may rightly starve a team that has none."""
    file = copy.deepcopy(file)
    file["pools"] = [*file["pools"], PLAIN_POOL]
    file["teams"] = file["teams"] | {"plain": {"guaranteed": {"cpu": 1, "memory": "1Gi"}}}
    config = validate_config(file)
    if any(
        (pool.nodes or 0) > MOST_NODES or (pool.grow and pool.grow.min_machines > MOST_NODES)
        for pool in config.pools
    ):
        raise BadFile([])
    return config


class World(Scenario):
    """Preflight's own judgement lets jobs in, and every entry goes through its encoding."""

    def __init__(self, config):
        super().__init__()
        self.state.rules_version = NEWEST_RULES
        self.observers.append(self._encode)
        self.open(config, ())
        self.add_service("executor", lambda _: Inventory(this_machine=None))
        self.settle()
        self.fleet = Fleet(self.state)

    def _encode(self, entry):
        payload = entry.encode()
        assert len(payload) < MIB
        assert decode(payload, entry.sequence).event == entry.event

    def request(self, job, team, request, runtime_ms):
        file, config = expand_sweep(validate_job(request))[0], self.state.config
        spec = drafting.draft(job, team, file, config, "/store").model_copy(update={"after": ()})
        needs = Requirements.of(team, spec, config)
        verdict, _ = self.fleet.complete(needs, drafting.unstated(file, config, team), self.now_ms)
        fixed = {name: getattr(verdict.needs, name) for name in ("claim", "pools", "priority", "topology")}
        spec = spec.model_copy(update=fixed)
        if problems := (*verdict.problems, *too_large(spec, self.state.ledger, MIB)):
            self.write(Submitted(job=job, team=team))
            self.write(Rejected(job=job, problems=problems))
        else:
            list(forecast(self.state, spec, verdict.pools, self.now_ms))
            self.arrive(job, team, spec, Behaviour(runtime_ms))
        self.settle()

    def explain_all(self):
        advisor, operator = self.advisor, Caller(name="operator", is_operator=True)
        for job in self.jobs.values():
            options = {"jaeger_url": None, "with_spec": True, "has_last_event": False}
            shown = [
                job_view(job, operator, self.state.ledger, self.now_ms, **options),
                *timeline_view(job, operator),
            ]
            if job.phase in ("queued", "provisioning"):
                shown += filter(None, advisor.explain(job, self.now_ms))
            assert all(each.model_dump_json() and getattr(each, "message", True) for each in shown)
            assert RECORD.dump_json(job)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_raises_and_another_teams_plain_job_ends(seed):
    chance = random.Random(seed)
    file = Drawing(Config, chance).accepted(FILE, with_plain_team, chance.choice([0, 10, 60]))
    world, jobs = World(with_plain_team(file)), Drawing(JobFile, chance)
    for number in range(12):
        base = {
            "command": "true",
            "resources": {"gpu": chance.choice([1, 3, 4, 8])},
            "pools": ["a100", "burst"],
        }
        base |= {"timeout": chance.choice(BY_EXAMPLE["1h30m"][1:]), "preemptible": chance.random() < 0.5}
        request = jobs.accepted(base, validate_job, chance.choice([0, 3, 12]))
        world.request(f"job{number}", chance.choice(["wild", "other"]), request, chance.choice([1, HOUR_MS]))
        world.advance(chance.choice([0, 1000, 10 * MINUTE_MS]))
        world.explain_all()

    world.request("plain", "plain", PLAIN_JOB | {"pools": ["plain"]}, 1000)
    world.advance(14 * HOUR_MS)
    world.explain_all()
    assert world.jobs["plain"].phase.is_final


@pytest.mark.parametrize("code", REASONS)
def test_every_reason_has_words_for_any_numbers(code):
    chance, reason = random.Random(code), REASONS[code]
    drawing, numbers, worded = Drawing(reason, chance), {}, 0
    for _ in range(150):
        changed = drawing.changed(copy.deepcopy(numbers), drawing.schema) if reason.model_fields else {}
        with suppress(ValidationError):
            made, numbers = reason.model_validate(changed), changed
            worded += bool(made.to_json()["message"])
    assert worded
