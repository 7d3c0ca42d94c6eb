"""A service's own log lines."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import asyncio
import structlog
from fabric_jobs.runtime.telemetry import configure_logging

configure_logging("admission", "info")
async def greet():
    structlog.get_logger().info("hello", job="a")
asyncio.run(greet())
try:
    1 / 0
except ZeroDivisionError:
    structlog.get_logger().exception("oops")
print("went on")
"""


def run(stderr):
    return subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=stderr, check=True)


def test_each_line_is_json_with_its_service_level_and_time():
    hello, oops = map(json.loads, run(subprocess.PIPE).stderr.splitlines())
    assert hello.pop("time").endswith("Z")
    assert hello == {"service": "admission", "event": "hello", "job": "a", "level": "info"}
    assert (oops["level"], "ZeroDivisionError" in oops["exception"]) == ("error", True)


def test_a_line_that_cannot_be_written_stops_nothing():
    with Path(__file__).open("rb") as unwritable:
        assert run(unwritable).stdout == b"went on\n"
