"""One team's job, while another team's bucket hangs under 200 jobs."""

import asyncio
import threading
import time
from contextlib import ExitStack

from benchmarks.figures import Figure, percentile, scaled
from tests.support.outage import FlakyS3
from tests.support.servers import S3
from tests.support.system import System
from tests.support.waiting import wait_until

CONFIG = {
    "pools": [{"name": "cpu", "nodes": 1, "machine": {"cpu": 256, "memory": "1Ti"}}],
    "teams": {"stuck": {}, "other": {}},
}
WRITES = 'echo done > "$FABRIC_OUTPUT_DIR/result"'
REST_S = 0.2


async def measure(folder, scale):
    for figure in await asyncio.to_thread(_measure, folder, scaled(200, scale, 40), scaled(20, scale, 3)):
        yield figure


def _measure(folder, stuck_jobs, samples):
    with ExitStack() as stack:
        s3 = stack.enter_context(S3(folder / "s3"))
        proxy = stack.enter_context(FlakyS3(s3))
        system = stack.enter_context(System(folder / "fabric", CONFIG, env={"*": proxy.environment}))
        hung, healthy, answers = s3.bucket(), s3.bucket(), threading.Event()
        stack.callback(answers.set)

        def timings_ms():
            timings = []
            for _ in range(samples):
                time.sleep(REST_S)
                began = time.perf_counter()
                job = system.run({"command": WRITES, "team": "other", "outputs": f"s3://{healthy}"})
                timings.append((time.perf_counter() - began) * 1000)
                assert job.phase == "succeeded", job.message
            return timings

        def hang(_method, path):
            # Preflight's trial write passes, so that the jobs get as far as their results.
            if path.startswith(f"/{hung}/") and "write-check" not in path:
                answers.wait()

        def all_are(condition):
            return lambda: all(map(condition, system.client.all_jobs(sweep=sweep)))

        timings_ms()  # the first jobs load code and open connections
        usual, proxy.fault = timings_ms(), hang
        members = {"n": list(range(stuck_jobs))}
        sweep = system.submit(
            {"command": WRITES, "team": "stuck", "outputs": f"s3://{hung}", "sweep": members}
        )
        wait_until(all_are(lambda job: job.code == "awaiting_host"), "every job to name the bucket", 300)
        beside = timings_ms()
        began = time.perf_counter()
        system.client.cancel_sweep(sweep)
        wait_until(all_are(lambda job: job.phase == "cancelled"), "every job to be cancelled", 300)
        cancel_s = time.perf_counter() - began
    usual_ms, beside_ms = percentile(usual, 50), percentile(beside, 50)
    detail = f"medians of {samples}: {beside_ms:.0f} ms against {usual_ms:.0f}; "
    detail += f"slowest {max(beside):.0f} against {max(usual):.0f}"
    return [
        Figure(
            f"its time beside {stuck_jobs} stuck jobs",
            beside_ms / usual_ms,
            "x usual",
            under=2,
            detail=detail,
        ),
        Figure("cancelling all of those", cancel_s, "s"),
    ]
