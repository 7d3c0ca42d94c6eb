"""The memory of the publisher and the executor beside a full fleet, with no job queued and with 100,000."""

from benchmarks import fleet
from benchmarks.backlog import fill
from benchmarks.driver import driving
from benchmarks.figures import Figure, scaled
from benchmarks.meters import resident_bytes
from fabric_schemas.units import format_bytes


async def measure(folder, scale):
    jobs = scaled(100_000, scale, least=100)
    async with driving(fleet.system(folder / "fabric")) as driver:
        await fill(driver)
        before = resident_bytes(driver.system)
        await driver.submit(fleet.mixed_jobs(jobs, fleet.FOREVER))
        await driver.settled()
        after = resident_bytes(driver.system)
    for name in ("publisher", "executor"):
        growth = 100 * (after[name] / before[name] - 1)
        detail = f"from {format_bytes(before[name])} to {format_bytes(after[name])}"
        yield Figure(f"the {name}'s growth with {jobs:,} queued", growth, "%", under=10, detail=detail)
