"""Submitting with nothing but nats-py."""

import asyncio
import base64
import json
import secrets

import nats
import pytest

from fabric_schemas import subjects
from tests.support.waiting import eventually


def cloudevent(data=None, **attributes):
    event = {
        "specversion": "1.0",
        "type": "fabric.job.requested.v1",
        "source": "/ci",
        "id": secrets.token_hex(8),
    }
    return json.dumps(event | {"data": data or {"command": ["true"]}} | attributes).encode()


@pytest.fixture
async def bus(system):
    client = await nats.connect(system.nats_url())
    yield client
    await client.close()


async def ask(bus, payload, team="vision", **options):
    return json.loads((await bus.request(f"fabric.requests.{team}", payload, timeout=60, **options)).data)


async def test_a_request_is_answered_and_can_be_followed_to_its_end(bus):
    ended = await bus.subscribe("fabric.events.vision.*.publisher")
    request = cloudevent({"command": ["true"], "team": "speech"})
    answer = await ask(bus, request)
    assert (answer["team"], answer["phase"], answer["created"]) == ("vision", "submitted", True)
    event = {}
    while (event.get("type"), event.get("subject")) != ("fabric.job.ended.v1", answer["id"]):
        event = json.loads((await ended.next_msg(60)).data)
    assert event["data"]["outcome"] == "succeeded"
    assert (await ask(bus, request)).items() >= {"id": answer["id"], "created": False}.items()


async def test_in_a_burst_each_request_gets_its_own_answer_and_a_copy_makes_no_job(system, bus):
    requests = [
        cloudevent({"command": "true", "name": f"n{n}", "priority": "none"}, source=f"/{n % 3}")
        for n in range(30)
    ]
    answers = await asyncio.gather(*(ask(bus, each) for each in [*requests, b"{", *requests]))
    assert answers.pop(30)["status"] == 422
    assert [system.client.job(answer["id"]).name for answer in answers] == [f"n{n}" for n in range(30)] * 2
    assert len({answer["id"] for answer in answers}) == 30


async def test_binary_mode_and_a_dependency(system, bus):
    earlier = (await ask(bus, cloudevent()))["id"]
    headers = {
        "ce-specversion": "1.0",
        "ce-type": "fabric.job.requested.v1",
        "ce-source": "/ci",
        "ce-id": earlier,
    }
    later = await ask(bus, json.dumps({"command": "true", "after": earlier[:8]}).encode(), headers=headers)
    done = system.until(later["id"], "succeeded")
    assert (done.spec.after, done.submitter) == ((earlier,), "nats:/ci")


@pytest.mark.parametrize(
    ("payload", "told"),
    [
        (b"[]", "not a CloudEvent"),
        (cloudevent(type="other"), "fabric.job.requested.v1"),
        (cloudevent(id=""), "needs `id`"),
        (cloudevent({"comand": "true"}), "did you mean"),
    ],
    ids=["not an event", "type", "id", "job"],
)
async def test_a_bad_request_is_told_why(bus, payload, told):
    assert told in json.dumps(await ask(bus, payload))


async def test_a_bad_publish_is_set_aside_with_its_reason(bus):
    payload = cloudevent({"command": "true", "timeout": "soon"})
    await bus.publish("fabric.requests.vision", payload)

    async def kept():
        try:
            message = await bus.jetstream().get_last_msg(
                subjects.SET_ASIDE_STREAM, subjects.set_aside("gateway")
            )
        except nats.js.errors.NotFoundError:
            return None
        found = json.loads(message.data)
        return base64.b64decode(found["base64"]) == payload and found

    assert "timeout" in (await eventually(kept))["reason"]


def action(name, job, data=None, **attributes):
    event = json.loads(cloudevent(type=f"fabric.job.{name}.requested.v1", subject=job, **attributes))
    return json.dumps(event | {"data": data}).encode()


async def test_o5_each_action_on_a_job_can_be_sent_by_its_own_team_alone(system, bus):
    first = (await ask(bus, cloudevent({"command": "sleep 600"})))["id"]
    job = (await ask(bus, cloudevent({"command": "true", "after": first})))["id"]
    system.until(job, "queued")

    assert (await ask(bus, action("cancel", job), team="speech"))["status"] == 403
    assert (await ask(bus, action("hold", job[:8])))["code"] == "held"
    assert (await ask(bus, action("release", job)))["code"] != "held"
    assert (await ask(bus, action("priority", job, {"priority": "low"})))["priority"] == "low"
    assert (await ask(bus, action("update", job, {"timeout": "7m"})))["job"]["spec"]["timeout_ms"] == 420_000
    again = [await ask(bus, action("rerun", job, {"name": "anew"}, id="once")) for _ in range(2)]
    assert [(each["id"], each["created"]) for each in again] == [
        (again[0]["id"], True),
        (again[0]["id"], False),
    ]
    assert system.client.job(again[0]["id"]).name == "anew"
    assert (await ask(bus, action("cancel", job)))["phase"] == "cancelled"
    assert (await ask(bus, action("repair", job)))["jobs"] == [f"{job}-r2"]

    sweep = await ask(bus, cloudevent({"command": "true", "after": first, "sweep": {"x": [1, 2]}}))
    assert sorted((await ask(bus, action("cancel", sweep["id"])))["changed"]) == sweep["jobs"]


async def test_o5_a_request_that_was_told_its_fault_is_not_set_aside(bus):
    async def set_aside():
        return (await bus.jetstream().stream_info(subjects.SET_ASIDE_STREAM)).state.last_seq

    before = await set_aside()
    assert "needs `subject`" in (await ask(bus, action("cancel", "")))["detail"]
    assert (await ask(bus, cloudevent({"comand": "true"})))["status"] == 422
    await ask(bus, cloudevent())
    assert await set_aside() == before
