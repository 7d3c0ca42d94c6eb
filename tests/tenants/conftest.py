import threading
from contextlib import ExitStack

import pytest
import yaml

from fabric_jobs.client import Client
from fabric_schemas.api.access import token_digest
from tests.support.outage import FlakyS3
from tests.support.system import System
from tests.support.waiting import wait_until

MACHINE = {"cpu": 256, "memory": "1Ti", "gpu": {"model": "A100", "count": 8, "memory": "80Gi"}}
CONFIG = {
    "pools": [{"name": "a100", "nodes": 1, "machine": MACHINE}],
    "teams": {"vision": {"limit": {"gpu": 4}}, "speech": {}, "capped": {"max_queued": 3}},
}


class Site(System):
    """Each team has a submitter, whose client is `site.of[team]`. `hang` makes a bucket stop answering."""

    def __init__(self, folder, s3_server, proxy):
        tokens = [
            {"name": team, "digest": token_digest(f"token-of-{team}"), "role": "submitter", "teams": [team]}
            for team in CONFIG["teams"]
        ]
        (folder / "access.yaml").write_text(yaml.safe_dump({"tokens": tokens}))
        env = {"*": proxy.environment, "gateway": {"FABRIC_ACCESS_FILE": folder / "access.yaml"}}
        super().__init__(folder, CONFIG, env=env)
        self.s3, self.proxy, self.answers = s3_server, proxy, threading.Event()

    def bucket(self):
        return f"s3://{self.s3.bucket()}"

    def hang(self, bucket, when=lambda method, path: True):
        def fault(method, path):
            if path.startswith(bucket.removeprefix("s3:/")) and when(method, path):
                self.answers.wait()

        self.answers.clear()
        self.proxy.fault = fault

    def run_as(self, team, command="true", **fields):
        return self.until(self.of[team].submit({"command": command, **fields}).id)


@pytest.fixture(scope="package")
def live(tmp_path_factory, s3_server):
    with ExitStack() as stack:
        proxy = stack.enter_context(FlakyS3(s3_server))
        site = stack.enter_context(Site(tmp_path_factory.mktemp("tenants"), s3_server, proxy))
        site.of = {
            team: stack.enter_context(Client(site.url, f"token-of-{team}")) for team in CONFIG["teams"]
        }
        yield site


@pytest.fixture
def site(live):
    """No test may leave a job behind, or cost a service its life."""
    yield live
    live.answers.set()
    for job in list(live.client.all_jobs(phase="live")):
        live.client.cancel(job.id)
    wait_until(lambda: not live.client.jobs(phase="live").items, "every job to end")
    assert [name for name, (each,) in live.instances.items() if not each.alive()] == []
    assert [name for name, (each,) in live.instances.items() if "job_fault" in each.log()] == []
