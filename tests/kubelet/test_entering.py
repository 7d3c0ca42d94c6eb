"""Entering a pod through the real API server, kubelet and containerd."""

import random

import httpx
import pytest

from fabric_jobs.client import Client, RefusedError, inside
from fabric_schemas.api.inside import Size
from tests.kubelet.guest_site import OUTSIDER_TOKEN, PATIENCE_S
from tests.support.waiting import wait_until

SERVE = """
cd "$FABRIC_OUTPUT_DIR"; echo served > page; httpd -p 127.0.0.1:8888; echo one; echo ready
until [ -e done ]; do sleep 1; done
"""


def test_exec_and_forward_reach_the_pod_of_ones_own_team_only(site):
    client, job = site.client, site.system.submit({"command": SERVE, "env": {"GREETING": "hello"}})
    site.until_printed(job, "ready")

    script = 'echo "$GREETING $(id -u) $(cat /sys/fs/cgroup/memory.max) $(cat)"; echo oops >&2; exit 7'
    done = site.system.fabctl("exec", job, "--", "sh", "-c", script, input="typed", expect=7)
    assert (done.stdout, done.stderr) == (f"hello 1000 {512 * 2**20} typed\n", "oops\n")
    data = random.Random(1).randbytes(2**20)
    assert inside.execute(client, job, ["cat"], stdin=data).stdout == data
    with inside.Stream(client, client.open_exec(job, size=Size(rows=30, columns=100))) as shell:
        shell.write(b"stty size; exit 5\n")
        assert (b"30 100" in b"".join(piece.data for piece in shell), shell.exit_code) == (True, 5)

    with inside.Stream(client, client.open_exec(job, ["sh", "-c", "echo $$; exec yes"])) as flood:
        pid = next(iter(flood)).data.split()[0].decode()
    wait_until(lambda: inside.execute(client, job, ["kill", "-0", pid]).returncode, "a hang-up", PATIENCE_S)

    with inside.forward(client, job, 8888) as port:
        assert httpx.get(f"http://127.0.0.1:{port}/page", trust_env=False, timeout=120).text == "served\n"
    assert b"".join(inside.read_file(client, job, "outputs/page")) == b"served\n"
    assert site.log(job, tail=1) == "ready\n"
    assert client.use(job).memory.peak > 0

    with Client(site.system.url, OUTSIDER_TOKEN) as outsider:
        for attempt in (lambda: outsider.open_exec(job, ["id"]), lambda: outsider.open_connection(job, 8888)):
            with pytest.raises(RefusedError, match="may not enter"):
                attempt()

    client.open_exec(job, ["sh", "-c", 'touch "$FABRIC_OUTPUT_DIR/done"; sleep 3600'])
    assert site.until(job).phase == "succeeded"
    assert client.use(job).memory.peak > 0
