import asyncio
from types import SimpleNamespace

import pytest

from fabric_jobs.executor.local.caches import Caches
from fabric_jobs.state import State


@pytest.mark.parametrize("turns", range(4))
async def test_trimming_stops_with_its_executor_even_as_a_run_ends(tmp_path, turns):
    caches = Caches(SimpleNamespace(state=State()), tmp_path)
    trimming = asyncio.create_task(caches.keep_trimming())
    await asyncio.sleep(0)
    caches.used_by("vision")
    for _ in range(turns):
        await asyncio.sleep(0)
    trimming.cancel()
    await asyncio.wait([trimming], timeout=5)
    assert trimming.cancelled()
