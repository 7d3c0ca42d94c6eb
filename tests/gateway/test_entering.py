"""Who may enter a job, and the bounds of a stream."""

from contextlib import ExitStack

import pytest

from fabric_jobs.client import Client, RefusedError, inside
from fabric_jobs.executor.streams import MOST_OF_A_JOB, WINDOW_BYTES
from fabric_schemas.api.inside import INPUT_BYTES, Input
from tests.gateway.fleet import job, token_of
from tests.support.jobs import started
from tests.support.waiting import wait_until

WRITE = """
echo kept > "$FABRIC_OUTPUT_DIR/result"; echo token > "$FABRIC_SCRATCH_DIR/login"
ln -s "$FABRIC_SCRATCH_DIR/login" "$FABRIC_OUTPUT_DIR/link"; echo ready; sleep 600
"""


@pytest.fixture
def running(system):
    return started(system, **job(WRITE))


def code_of(attempt):
    try:
        attempt()
    except RefusedError as error:
        return error.code
    return "done"


def test_what_each_role_may_do_inside(system, running):
    def outcomes(person):
        with Client(system.url, token_of(person)) as client:
            return [
                code_of(lambda: inside.execute(client, running, ["true"])),
                code_of(lambda: client.open_connection(running, 1)),
                code_of(lambda: client.use(running)),
                *(
                    code_of(lambda path=path: list(inside.read_file(client, running, path)))
                    for path in ("outputs/result", "scratch/login", "outputs/link")
                ),
            ]

    assert outcomes("vera") == ["done", "not_listening", "done", "done", "done", "done"]
    assert outcomes("auditor") == ["forbidden", "forbidden", "done", "done", "no_such_file", "no_such_file"]
    assert outcomes("sam") == ["forbidden"] * 6
    entered = [event for event in system.client.events(running) if "run.entered" in event["type"]]
    assert [event["actor"] for event in entered] == ["vera", "vera"]


def test_a_stream_is_its_openers_on_any_gateway_and_a_repeated_write_counts_once(system, second, running):
    opened = system.client.open_exec(running, ["cat"])
    with Client(system.url, token_of("vera")) as vera:
        assert code_of(lambda: vera.read_stream(opened, wait_s=0)) == "no_such_stream"

    for offset, data, end in ((0, b"ab", False), (0, b"ab", False), (1, b"bc", True)):
        second.write_stream(opened, Input(offset=offset, data=data, end=end))
    assert code_of(lambda: second.write_stream(opened, Input(offset=9, data=b"z"))) == "bad_position"
    with inside.Stream(second, opened) as stream:
        assert (b"".join(piece.data for piece in stream), stream.exit_code) == (b"abc", 0)


def test_input_that_is_not_read_is_held_back(system, running):
    opened, offset = system.client.open_exec(running, ["sleep", "600"]), 0
    for _ in range(8):
        given = Input(offset=offset, data=bytes(INPUT_BYTES))
        offset = system.client.write_stream(opened, given, wait_s=0).offset
    assert offset == WINDOW_BYTES
    system.client.close_stream(opened)


@pytest.mark.slow
def test_a_job_with_all_its_streams_open_keeps_nobody_out_of_another(system, running):
    other = started(system, **job("echo ready; sleep 600", team="speech"))
    with ExitStack() as stack:
        for _ in range(MOST_OF_A_JOB):
            stack.callback(system.client.close_stream, system.client.open_exec(running, ["yes"]))
        assert code_of(lambda: system.client.open_exec(running, ["true"])) == "too_many_streams"
        assert inside.execute(system.client, other, ["echo", "in"]).stdout == b"in\n"
    wait_until(lambda: code_of(lambda: inside.execute(system.client, running, ["true"])) == "done", "room")


def test_a_job_that_waits_cannot_be_entered_and_a_bad_port_is_named(system, running, fabctl):
    waiting = system.submit(job(after=[running]))
    assert f"fabctl why {waiting}" in fabctl("exec", waiting, "--", "true", expect=2).err
    assert "0 to 0" in fabctl("exec", running, "--replica", 1, "--", "true", expect=2).err
    for port in ("http", "0", "70000", "1:2:3", "80:"):
        assert "is not a port" in fabctl("forward", running, port, expect=2).err
