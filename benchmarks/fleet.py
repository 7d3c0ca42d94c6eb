"""The fleet and the jobs that the benchmarks share."""

import random
from collections.abc import Iterator
from pathlib import Path

from tests.support.releases import THIS_RELEASE, Release
from tests.support.system import System

NODES = 1250
GPUS_PER_NODE = 8
TEAMS = [f"team{number:02}" for number in range(30)]
MACHINE = {
    "cpu": 96,
    "memory": "1Ti",
    "disk": "4Ti",
    "gpu": {"model": "H100", "count": GPUS_PER_NODE, "memory": "80Gi"},
}
TOPOLOGY = {"rack": 5, "block": 125, "zone": 625}
FOREVER = ["sleep", "1000000"]


def system(folder: Path, backend: str = "instant", release: Release = THIS_RELEASE) -> System:
    """10,000 GPUs and 30 teams, each guaranteed a part of them."""
    config = {
        "pools": [{"name": "h100", "nodes": NODES, "machine": MACHINE, "topology": TOPOLOGY}],
        "teams": {team: {"guaranteed": {"gpu": 200}} for team in TEAMS},
    }
    env = {"executor": {"FABRIC_BACKEND": backend}}
    return System(folder, config, env=env, release=release, users_by=release)


def job(gpus: int, command=("true",), timeout="1h", **fields) -> dict:
    resources = {"gpu": gpus, "cpu": 8 * gpus, "memory": f"{64 * gpus}Gi"}
    return {"command": list(command), "resources": resources, "timeout": timeout, **fields}


def mixed_jobs(count: int, command=("true",), seed: int = 1) -> Iterator[dict]:
    """Mostly small, from every team, with a spread of timeouts. No two are the same."""
    draw = random.Random(seed)
    for number in range(count):
        [gpus] = draw.choices((1, 2, 4, 8), weights=(70, 10, 10, 10))
        timeout = draw.choice(("30m", "1h", "2h", "4h", "12h", "24h"))
        yield job(
            gpus, command, timeout, team=draw.choice(TEAMS), name=f"train-{number}", params={"seed": number}
        )
