"""A fleet, its teams and their jobs, drawn from a seed."""

from fabric_schemas.claim import Topology
from fabric_schemas.config import Config
from tests.support.builders import spec

TEAMS = ("vision", "speech", "robots")
STACK = {
    "kubernetes": "1.34",
    "cri-o": "1.34",
    "gpu-operator": "26.7.0",
    "version-checks": "true",
}


def operators_file(random):
    machine = {"cpu": 16, "memory": "64Gi", "driver": "615", "stack": STACK if random.random() < 0.3 else {}}
    pools = [
        {
            "name": "a100",
            "nodes": random.randint(2, 3),
            "topology": {"rack": 2},
            "machine": machine | {"gpu": {"model": "A100", "count": random.choice([2, 4]), "memory": "80Gi"}},
        },
        {"name": "l4", "machine": machine | {"gpu": {"model": "L4", "count": 2, "memory": "24Gi"}}},
    ]
    growth = {
        "max": random.randint(1, 3),
        "idle": "4s",
        "capacity": random.choice([["on_demand"], ["spot", "on_demand"]]),
    }
    machine_type = {"name": "g.2", "cpu": 16, "memory": "64Gi", "usd_per_hour": 2, "spot_usd_per_hour": 1}
    cloud = {
        "catalogue": [machine_type | {"gpu": {"model": "L4", "count": 2, "memory": "24Gi"}}],
        "stock_out_memory": "5s",
        "simulated": {
            "boot": "3s",
            "spot_life": "20s",
            "notice": "2s",
            "shortages": [{"from": "2s", "until": "9s"}] if random.random() < 0.3 else [],
        },
    }
    return {
        "pools": pools + ([{"name": "burst", "grow": growth}] if random.random() < 0.5 else []),
        "cloud": cloud,
        "teams": teams(random),
        "policy": {"grace": "2s", "min_run": "1s"},
        "health": health(random),
    }


def health(random):
    check = {"command": ["0.5", "0"], "timeout": "5s", "before_large_gangs": random.random() < 0.3}
    return {
        "failures": 2,
        "probation": "3s",
        "check": random.choice([check, None]),
        "keep_gangs_for": "6s",
        "large_gang": 2,
        "spares": random.randint(0, 1),
    }


def teams(random):
    def team():
        limit = {"limit": {"gpu": random.choice([2, 4, 6])}} if random.random() < 0.6 else {}
        return {"guaranteed": {"gpu": random.choice([0, 0, 1, 2])}, "weight": random.randint(1, 3), **limit}

    return {name: team() for name in TEAMS}


def config_of(file):
    return Config.model_validate(file)


def job(random, name, earlier):
    """Its team and spec."""
    team, replicas = random.choice(TEAMS), random.choice([1, 1, 1, 2, 3])
    seconds, exit_code = round(random.uniform(0, 8), 2), int(random.random() < 0.1)
    own = [other for other, (its_team, _) in earlier.items() if its_team == team]
    return team, spec(
        command=(str(seconds), str(exit_code)),
        outputs=f"results/{name}",
        timeout=random.choice(["10s", "1m", "1h"]),
        gpu=random.choice([0, 0.25, 0.5, 1, 1, 2, 2]),
        cpu=random.choice([1, 1, 6]),
        models=random.choice([(), (), ("A100",), ("L4",)]),
        replicas=replicas,
        topology=Topology(prefer="rack") if replicas > 1 and random.random() < 0.5 else None,
        priority=random.choice(["low", "normal", "normal", "high"]),
        preemptible=random.random() < 0.5,
        retries=random.randint(0, 1),
        max_wait_ms=5000 if random.random() < 0.1 else None,
        after=(random.choice(own),) if own and random.random() < 0.1 else (),
    )
