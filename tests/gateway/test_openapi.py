"""schemathesis calls every route of a gateway of its own, with requests made from the OpenAPI document."""

import os
import subprocess
import sys

from tests.gateway.fleet import CONFIG, job
from tests.support.system import System

SETTINGS = """
[parameters]
"path.job" = "{job}"
"path.sweep" = "{sweep}"
"query.wait" = 0

# These answer 503 while the service that they ask is down.
[[operations]]
include-path-regex = "^/v1/(checks|webhooks|jobs/.job./streams/.stream.)$"
checks.not_a_server_error.expected-statuses = ["4xx", 503]
"""


def test_schemathesis_finds_no_server_error(tmp_path):
    # Without preflight, nothing that a made-up job names is ever looked up or run.
    with System(tmp_path, CONFIG, services=["gateway"]) as system:
        sweep = system.submit(job(sweep={"n": [1, 2]}))
        (tmp_path / "schemathesis.toml").write_text(SETTINGS.format(job=f"{sweep}-0", sweep=sweep))
        done = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{system.url}/openapi.json"),
                *("--header", f"Authorization: Bearer {system.token}"),
                *("--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"),
                *("--phases", "fuzzing", "--seed", "1", "--suppress-health-check", "all"),
                *("--max-examples", os.environ.get("API_EXAMPLES", "5")),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"{done.stdout[-6000:]}{done.stderr}\n{system.complaints()}"
