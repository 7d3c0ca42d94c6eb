"""A real JupyterLab in a job, used through `fabctl forward` as a browser does."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import closing

import httpx
import pytest
import websocket

from fabric_jobs.local.ports import free_port
from tests.support.jobs import started
from tests.support.processes import program

TOKEN = "the-notebooks-own-token"


def run_cell(channel, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while (message := json.loads(channel.recv()))["msg_type"] not in ("execute_result", "error"):
        pass
    return message["content"]


@pytest.mark.slow
def test_a_cell_runs_in_the_job(system):
    port = free_port()
    options = ["--no-browser", "--allow-root", f"--port={port}", f"--IdentityProvider.token={TOKEN}"]
    command = [os.path.realpath(program("jupyter-lab")), "--ip=127.0.0.1", *options]
    job = started(system, "is running at", command=command, resources={"memory": "2Gi"})

    forward = [sys.executable, "-m", "fabric_jobs.cli", "forward", job, str(port)]
    env = os.environ | {"FABRIC_STATE": str(system.folder)}
    with subprocess.Popen(forward, env=env, stdout=subprocess.PIPE, text=True) as forwarding:
        try:
            address = re.search(r"127.0.0.1:\d+", forwarding.stdout.readline())[0]
            assert address != f"127.0.0.1:{port}"  # which is Jupyter's own, since the job is on this machine
            headers = {"Authorization": f"token {TOKEN}"}
            with httpx.Client(
                base_url=f"http://{address}", headers=headers, trust_env=False, timeout=60
            ) as http:
                assert "JupyterLab" in http.get("/lab").text
                kernel = http.post("/api/kernels").raise_for_status().json()["id"]
            url = f"ws://{address}/api/kernels/{kernel}/channels"
            with closing(
                websocket.create_connection(url, 60, header=headers, http_no_proxy=["*"])
            ) as channel:
                result = run_cell(channel, "import os; os.environ['FABRIC_JOB_ID'], 6 * 7")
            assert result["data"]["text/plain"] == f"('{job}', 42)"

            system.client.cancel(job)
            assert forwarding.wait(90) == 0
        finally:
            forwarding.kill()
