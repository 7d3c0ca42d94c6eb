"""Measure Fabric's speed and memory on this machine. docs/performance.md has the method."""

import argparse
import importlib
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

import psutil
import uvloop

from benchmarks.figures import Figure
from fabric_jobs.storage.folder import remove_tree

NAMES = (
    "idle",
    "requests",
    "lifecycles",
    "start",
    "side_by_side",
    "gang",
    "backlog",
    "unlike_jobs",
    "kueue",
    "simulating",
    "queue_memory",
    "publishing",
    "hung_bucket",
    "pods",
    "longevity",
    "takeover",
)


async def run(name: str, scale: float) -> list[Figure]:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    figures = []
    folder = Path(tempfile.mkdtemp(prefix="fabric-bench-"))
    try:
        async with aclosing(module.measure(folder, scale)) as measured:
            async for figure in measured:
                print(figure, flush=True)
                figures.append(figure)
    finally:
        remove(folder)
    return figures


def remove(folder: Path) -> None:
    """Every job has left a results folder, and on some disks removing one takes milliseconds."""
    with ThreadPoolExecutor(64) as pool:
        pool.map(remove_tree, [*folder.glob("fabric*/store/results/*/*")])
    remove_tree(folder)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="of each size, such as 0.05 for a quick try")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is called {min(unknown)}; choose from {', '.join(NAMES)}")
    if not options.scale > 0:
        parser.error("--scale must be above 0")

    # Each benchmark starts its own servers, and must reach no others.
    for name in list(os.environ):
        if (
            name.startswith(("FABRIC_", "AWS_", "KUBE", "OTEL_", "SLURM_", "SBATCH_"))
            and name != "FABRIC_TOOLS"
        ):
            del os.environ[name]
    # The figures are of the installed servers.
    os.environ["FABRIC_TEST_CONTAINERS"] = "never"
    memory_gib = psutil.virtual_memory().total / 2**30
    load = os.getloadavg()[0]
    print(f"{os.cpu_count()} cores, {memory_gib:.0f} GiB, load {load:.1f}, scale {options.scale:g}")
    figures = []
    for name in options.names or NAMES:
        figures += uvloop.run(run(name, options.scale))
        if options.json:
            options.json.write_text(json.dumps([figure.to_json() for figure in figures], indent=1))
    return 1 if options.scale >= 1 and any(figure.met is False for figure in figures) else 0


if __name__ == "__main__":
    sys.exit(main())
