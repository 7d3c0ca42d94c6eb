"""What the tests of the web page share: their fleet, and ways to look at a page and to break its requests."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nats
import yaml

from fabric_schemas import subjects
from fabric_schemas.workload import WorkloadAnswer, WorkloadQuestion

HOSTILE = "<img src=x onerror=alert(1)>"
PHONE = {"width": 375, "height": 720}
DESKTOP = {"width": 1280, "height": 720}
IGNORES_TERM = "trap '' TERM; echo ready; sleep 600"


def in_days(days):
    return (datetime.now(UTC) + timedelta(days=days)).strftime("%Y-%m-%dT06:00:00Z")


def operators_file():
    """The example's, whose jobs no test disturbs, and a pool of H100s for the tests' own."""
    file = yaml.safe_load((Path(__file__).parents[2] / "examples/fabric.yaml").read_text())
    file["cloud"]["simulated"]["boot"] = "2h"
    gpus = {"model": "H100", "count": 8, "memory": "80Gi"}
    machine = {"cpu": 96, "memory": "1Ti", "disk": "4Ti", "gpu": gpus, "extended": {"rdma/ib": 8}}
    file["pools"].append({"name": "h100", "nodes": 3, "machine": machine})
    file["departments"] = {"research": {"limit": {"gpu": 20}}}
    file["teams"] |= {
        "robots": {"department": "research", "limit": {"models": {"H100": 4}}},
        "lab": {"class_limits": {"high": {"gpu": 0}}},
    }
    away = {"nodes": ["h100-3"], "starts": in_days(9), "ends": in_days(10)}
    file["maintenance"] = [away | {"note": "new drivers"}]
    file["reservations"] = [away | {"team": "speech", "starts": in_days(14), "ends": in_days(21)}]
    return file


def job(name, team="lab", gpus=1, command="sleep 600", model="H100", timeout="4h", **more):
    resources = {"gpu": {"count": gpus, "models": [model]}, "cpu": 2 * gpus, "memory": f"{8 * gpus}Gi"}
    return {"name": name, "team": team, "command": command, "resources": resources, "timeout": timeout} | more


def waiting(name, **more):
    """A job that waits for as long as the tests run, at its team's limit."""
    return job(name, "vision", model="A100", **more)


def adopt(system, team, adoption):
    """Submit a workload as an executor on Kubernetes does, and give its job's id."""

    async def ask():
        question = WorkloadQuestion(team=team, key=adoption.workload.key, submit=adoption)
        async with await nats.connect(system.nats_url("executor"), inbox_prefix="_INBOX.executor") as bus:
            subject = subjects.question("gateway", "workload")
            reply = await bus.request(subject, question.model_dump_json().encode(), timeout=30)
        return WorkloadAnswer.model_validate_json(reply.data).why.id

    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
        return pool.submit(asyncio.run, ask()).result()


def visit(page, path):
    page.evaluate("path => { location.hash = path }", f"#/{path}")
    return page.locator("main")


def press(page, *names):
    """Each button in turn, by keyboard."""
    for name in names:
        page.get_by_role("button", name=name, exact=True).press("Enter")


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def api(path):
    """Matches the requests for a route, whatever their query."""
    return re.compile(rf"/v1/{path}(\?.*)?$")


def refusal(detail="The log is not answering."):
    return lambda route: route.fulfill(status=503, json={"detail": detail})


def lose_the_answer(route):
    """The gateway gets the request, and the page hears nothing."""
    route.fetch()
    route.abort()


def off_screen(page):
    """The text of whatever lies beyond the right edge, but for what is meant to be scrolled to."""
    return page.evaluate("""() => [...document.querySelectorAll("body *")]
        .filter((each) => each.checkVisibility() && !each.closest(".grid table"))
        .filter((each) => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
        .map((each) => `${each.tagName} ${each.textContent.slice(0, 40)}`)""")
