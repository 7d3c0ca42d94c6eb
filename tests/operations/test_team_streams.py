"""Stock clients follow a team's facts with that team's credentials, on a live system."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import nats
import pytest
from nats.js.errors import NotFoundError

from fabric_jobs.local.programs import tools_folder
from tests.support.processes import program
from tests.support.system import System
from tests.support.waiting import eventually

REQUEST = b'{"specversion": "1.0", "type": "fabric.stream.requested.v1", "source": "/ci", "id": "1"}'


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("streams"), {"teams": {"vision": {}, "speech": {}}}) as system:
        system.jobs = {
            team: system.run({"team": team, "command": "true"}).id for team in ("speech", "vision")
        }
        yield system


async def log_in(system, user, **options):
    return await nats.connect(system.nats_url(user), inbox_prefix=f"_INBOX.{user}", **options)


async def open_stream(connection, team):
    return json.loads((await connection.request(f"fabric.requests.{team}", REQUEST, timeout=30)).data)


async def pull_to_the_end(subscription):
    facts = []
    while not facts or facts[-1]["type"] != "fabric.job.ended.v1":
        (message,) = await subscription.fetch(1, timeout=30)
        await message.ack_sync(timeout=30)
        facts.append(json.loads(message.data))
    return facts


async def test_o4_nats_py_creates_pulls_acknowledges_and_deletes(system):
    async with await log_in(system, "team-vision") as connection:
        answer = await open_stream(connection, "vision")
        assert answer == {"stream": "FABRIC_TEAM_vision", "subjects": "fabric.facts.vision.>"}
        assert await open_stream(connection, "vision") == answer
        streams, name = connection.jetstream(timeout=30), answer["stream"]
        subscription = await streams.pull_subscribe(answer["subjects"], "from-python", stream=name)

        past = await pull_to_the_end(subscription)
        later = await asyncio.to_thread(system.run, {"team": "vision", "command": "true"})
        news = await pull_to_the_end(subscription)

        assert past[0]["type"] == "fabric.job.submitted.v1"
        assert {fact["subject"] for fact in past} == {system.jobs["vision"]}
        assert {fact["subject"] for fact in news} == {later.id}
        assert (await subscription.consumer_info()).num_ack_pending == 0
        assert await streams.delete_consumer(name, "from-python")
        with pytest.raises(NotFoundError):
            await streams.consumer_info(name, "from-python")


async def test_o4_so_does_npms_client(system):
    async with await log_in(system, "team-speech") as connection:
        name = (await open_stream(connection, "speech"))["stream"]
    password = (system.credentials / "team-speech").read_text().strip()
    command = [program("node"), Path(__file__).with_name("consume.mjs"), system.nats.url, "team-speech"]
    env = os.environ | {"NODE_PATH": str(tools_folder() / "npm/node_modules")}

    output = await asyncio.to_thread(subprocess.check_output, [*command, password, name], env=env, timeout=60)

    done, own = json.loads(output), f"fabric.facts.speech.{system.jobs['speech']}"
    assert done["pulled"] == done["replayed"][0] == f"{own}.job.submitted"
    assert all(subject.startswith(own) for subject in done["replayed"])
    assert (done["acknowledged"], done["deleted"]) == (True, True)


async def test_o4_a_team_touches_no_other_teams_consumer_and_changes_no_stream(system):
    refused = []

    async def note(error):
        refused.append(str(error))

    calls = [
        *(
            f"$JS.API.CONSUMER.{call}.FABRIC_TEAM_speech.x"
            for call in ("CREATE", "INFO", "MSG.NEXT", "DELETE")
        ),
        *(f"$JS.API.CONSUMER.{call}.FABRIC_FACTS.x" for call in ("INFO", "MSG.NEXT", "DELETE")),
        *(f"$JS.API.STREAM.{call}.FABRIC_TEAM_vision" for call in ("CREATE", "UPDATE", "DELETE")),
        "$JS.API.STREAM.INFO.FABRIC_TEAM_speech",
        "$JS.ACK.FABRIC_TEAM_speech.x.1.1.1.1.0",
    ]
    async with await log_in(system, "team-vision", error_cb=note) as connection:
        for call in calls:
            await connection.publish(call)
        await eventually(lambda: len(refused) >= len(calls), "the refusals")
    assert [line.split('"')[1] for line in refused] == [call.lower() for call in calls]


async def test_a_team_that_does_not_exist_gets_no_stream(system):
    async with await log_in(system, "operator") as connection:
        assert (await open_stream(connection, "visoin"))["code"] == "unknown_team"
