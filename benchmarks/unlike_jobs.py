"""The rules' CPU with 100,000 jobs queued that each ask for other memory, against as many alike."""

import gc
import random
import time
from functools import partial
from statistics import median

from benchmarks.figures import Figure, scaled
from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.simulator.system import Simulation
from fabric_schemas.config import Config
from fabric_schemas.events.jobs import CancelRequested
from fabric_schemas.records import Stage
from fabric_schemas.units import DAY_MS, GIB, HOUR_MS
from tests.support.builders import node, spec
from tests.support.cloud import growing

NODES, SAMPLES = 250, 15
TEAMS = {f"team{number:02}": {} for number in range(30)}
FLEETS = {
    # What holds each node, and what waits.
    "a full fleet": ({"gpu": 8}, {"gpu": 1}),
    "a GPU stranded on each node": ({"gpu": 7, "memory": "500Gi"}, {"gpu": 1}),
    "CPU-only jobs": ({"cpu": 64}, {"cpu": 8}),
    "a growing pool at its maximum": ({"gpu": 8}, {"gpu": 1}),
}


async def measure(_, scale):
    queued = scaled(100_000, scale, least=500)
    for name in FLEETS:
        alike, unlike = (costs_ms(name, queued, spread_bytes) for spread_bytes in (1, 20 * GIB))
        for what in alike:
            detail = f"{unlike[what]:.1f} ms against {alike[what]:.1f} ms"
            yield Figure(f"{what}, {name}", unlike[what] / alike[what], "times", under=3, detail=detail)


def costs_ms(name, queued, spread_bytes):
    fleet, draw = backlog(name, queued, spread_bytes), random.Random(2)
    running = list(fleet.state.in_stage[Stage.PLACED])

    def end_a_run():
        fleet.write(CancelRequested(job=running.pop()))
        fleet.run_until(fleet.now_ms + 1000)

    def page():
        list(fleet.advisor.prospects(fleet.advisor.order(fleet.now_ms), fleet.now_ms))

    timings = {"a run's end": [], "why": [], "a page of the queue": []}
    for _ in range(SAMPLES):
        timings["a run's end"].append(cpu_ms(end_a_run))
        asked = draw.choice(list(fleet.state.in_stage[Stage.QUEUED].values()))
        timings["why"].append(cpu_ms(partial(fleet.advisor.explain, asked, fleet.now_ms)))
        timings["a page of the queue"].append(cpu_ms(page))
    return {what: median(each) for what, each in timings.items()}


def backlog(name, queued, spread_bytes):
    (holder, waiter), draw, grows = FLEETS[name], random.Random(1), "growing" in name
    fleet = Simulation(may_grow=grows)
    config = growing({"max": NODES, "types": ["p.octo"]}, teams=TEAMS) if grows else {"teams": TEAMS}
    fleet.open(
        Config.model_validate(config), [] if grows else (node(f"n{n:03}", gpus=8) for n in range(NODES))
    )
    for number in range(NODES):
        fleet.arrive(f"holder{number}", draw.choice(list(TEAMS)), spec("1d", **holder), Behaviour(DAY_MS))
    fleet.run_until(HOUR_MS)
    plain = spec("4h", **waiter)
    for number in range(queued):
        claim = plain.claim.model_copy(update={"memory_bytes": 30 * GIB + int(draw.random() * spread_bytes)})
        team = draw.choice(list(TEAMS))
        fleet.arrive(f"j{number}", team, plain.model_copy(update={"claim": claim}), Behaviour(HOUR_MS))
    fleet.settle()
    return fleet


def cpu_ms(work):
    """Without the collector, whose pauses follow from all that the process holds."""
    gc.disable()
    began = time.process_time()
    work()
    spent_ms = 1000 * (time.process_time() - began)
    gc.enable()
    return spent_ms
