import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from fabric_schemas.api.access import token_digest
from tests.support.servers import program
from tests.support.system import System
from tests.support.web import DESKTOP, PHONE, job, operators_file

expect.set_options(timeout=30_000)

TRAIN = 'echo "epoch 1: loss 0.42"; echo "<b>bold</b>"; sleep 2; echo w > $FABRIC_OUTPUT_DIR/model.bin'
PEOPLE = {"ada": ("submitter", "vision"), "bob": ("viewer", "speech"), "eve": ("viewer", "speech")}
"""Each one's token is their name."""


@pytest.fixture(scope="package")
def busy(tmp_path_factory):
    """A system with a job in each state. A test may look at these, and changes only jobs of its own."""
    folder = tmp_path_factory.mktemp("system")

    def admit(*names):
        tokens = [
            {"name": name, "role": PEOPLE[name][0], "teams": PEOPLE[name][1], "digest": token_digest(name)}
            for name in names
        ]
        (folder / "access.yaml").write_text(yaml.safe_dump({"tokens": tokens}))

    admit(*PEOPLE)
    env = {"gateway": {"FABRIC_ACCESS_FILE": folder / "access.yaml"}}
    with System(folder, operators_file(), env=env) as system:
        jobs = SimpleNamespace(system=system, admit=admit)
        jobs.done = system.run(job("tokenise", "vision", 2, TRAIN, "A100")).id
        jobs.running = system.submit(job("resnet-50", "vision", 4, model="A100", timeout="38m"))
        system.until(jobs.running, "running")
        system.until(system.submit(job("whisper-tune", "speech", 2, model="A100")), "running")
        jobs.limited = system.submit(job("vit-large", "vision", 2, model="A100"))
        jobs.blocked = system.submit(job("conformer", "speech", 4, model="A100"))
        jobs.booting = system.submit(job("embeddings", "default", model="L4"))
        system.until(jobs.booting, "provisioning")
        yield jobs


@pytest.fixture
def submit(busy):
    """Submits a job or a sweep that is cancelled after the test, and may wait for one of its phases."""
    made = []

    def submit(request, *phases):
        made.append(busy.system.client.submit(request))
        if phases:
            busy.system.until(made[-1].id, *phases)
        return made[-1].id

    yield submit
    for each in made:
        (busy.system.client.cancel_sweep if each.jobs else busy.system.client.cancel)(each.id)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--no-proxy-server"])


@pytest.fixture(scope="package")
def window(browser):
    """Shared, since a window takes Chromium much longer to open than a tab."""
    window = browser.new_context(viewport=DESKTOP, has_touch=True)
    window.new_page()
    return window


@pytest.fixture
def tab(browser, window, busy, request):
    """Opens a page with a token. With SCREENSHOTS naming a folder, a test leaves a picture of it there."""
    pages, errors = [], []

    def tab(token=None, *, url=busy.system.url, has_own_clock=False):
        page = browser.new_page(viewport=DESKTOP) if has_own_clock else window.new_page()
        pages.append(page)
        if has_own_clock:
            page.clock.install()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("dialog", errors.append)
        page.on("request", lambda asked: re.match(f"(blob:)?{url}/", asked.url) or errors.append(asked.url))
        if token:
            page.goto(f"{url}/web/icon.svg")
            page.evaluate("token => sessionStorage.setItem('fabric-token', token)", token)
            page.goto(url)
            expect(page.get_by_role("heading", name="Queue", exact=True)).to_be_visible()
        return page

    yield tab
    for page in pages:
        if folder := os.environ.get("SCREENSHOTS"):
            name = re.sub(r"\W+", "_", request.node.name)
            page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
        page.unroute_all(behavior="ignoreErrors")
        page.close()
    assert errors == []


@pytest.fixture
def page(tab, busy):
    """The operator's."""
    return tab(busy.system.token)


@pytest.fixture
def phone(page):
    page.set_viewport_size(PHONE)
    return page
