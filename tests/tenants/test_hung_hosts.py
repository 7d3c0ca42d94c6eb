"""T6: a host that hangs keeps only its own jobs waiting, is named, and delays no cancel."""

import asyncio
import socket
import threading
from collections import Counter

from fabric_jobs.runtime.bulkheads import Bulkheads, Shares
from tests.support.waiting import eventually, wait_until

WRITES = 'echo done > "$FABRIC_OUTPUT_DIR/result"'


def all_say(site, sweep, words):
    def they_do():
        return all(words in job.message for job in site.client.all_jobs(sweep=sweep.id))

    wait_until(they_do, f"every job to say {words}")
    assert words in site.client.why(sweep.jobs[-1]).message


def cancel(site, sweep):
    site.client.cancel_sweep(sweep.id)
    return [site.until(job, "cancelled") for job in sweep.jobs]


def sweep_of(site, count, command=WRITES, **fields):
    return site.of["vision"].submit({"command": command, "sweep": {"n": list(range(count))}, **fields})


def test_while_results_are_published(site):
    hung, healthy = site.bucket(), site.bucket()
    site.hang(hung, lambda _, path: "write-check" not in path and not path.endswith("?delete"))
    running = sweep_of(site, 1, f"{WRITES}; sleep 600", outputs=hung)
    stuck = sweep_of(site, 40, outputs=hung)
    all_say(site, stuck, f"waiting for {hung}, to publish")

    assert site.run_as("speech", WRITES).phase == "succeeded"
    assert site.run_as("vision", WRITES, outputs=healthy).phase == "succeeded"
    for job in cancel(site, running) + cancel(site, stuck):
        assert job.code == "publication_given_up"
        assert (site.store / f"jobs/{job.id}/1/0/outputs/result").read_text() == "done\n"


def test_while_inputs_are_fetched(site):
    hung = site.bucket()
    data = f"{site.run_as('vision', WRITES, outputs=hung).outputs}/outputs/result"
    site.hang(hung, lambda method, path: method == "GET" and path.endswith("/result"))
    stuck = sweep_of(site, 40, inputs={"data": data})
    all_say(site, stuck, f"waiting for {hung}, to fetch input data")

    earlier = site.run_as("speech", WRITES).id
    assert site.run_as("speech", after=earlier).phase == "succeeded"
    cancel(site, stuck)


def test_while_jobs_are_checked(site):
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        host, hung = f"127.0.0.1:{silent.getsockname()[1]}", site.bucket()
        site.hang(hung)
        stuck = {
            host: [sweep_of(site, 1, source={"git": f"http://{host}/{n}.git"}) for n in range(6)]
            + [sweep_of(site, 1, image=f"{host}/image-{n}") for n in range(6)],
            hung: [sweep_of(site, 1, inputs={"data": f"{hung}/{n}"}) for n in range(6)],
        }
        for named, sweeps in stuck.items():
            for sweep in sweeps:
                all_say(site, sweep, named)

        assert site.run_as("speech", WRITES, outputs=site.bucket()).phase == "succeeded"
        for sweep in stuck[host] + stuck[hung]:
            cancel(site, sweep)


async def test_each_team_and_each_host_has_its_share_and_a_cancel_frees_no_running_thread():
    bulkheads, answers, running = Bulkheads(Shares(team_on_host=2, team=3, host=4)), threading.Event(), []

    def hang(team, host):
        return bulkheads.run(team, host, lambda: (running.append((team, host)), answers.wait()))

    calls = [(team, "x") for team in "abc" for _ in range(5)] + [("a", f"y{n}") for n in range(5)]
    tasks = [asyncio.create_task(hang(*call)) for call in calls]
    try:
        await eventually(lambda: len(running) == 5)
        assert await bulkheads.run("d", "z", lambda: "served") == "served"
        assert Counter(running) == {("a", "x"): 2, ("b", "x"): 2, ("a", "y0"): 1}

        tasks[0].cancel()
        assert await bulkheads.run("d", "z", lambda: len(running)) == 5
    finally:
        answers.set()
    await asyncio.wait(tasks)
    assert len(running) == len(calls)
