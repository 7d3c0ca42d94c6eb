"""Each NATS credential against a real server: what it may do, and what it is refused."""

import asyncio
import contextlib
import json

import nats
import pytest

from fabric_jobs.operations.nats_config import SERVICES
from tests.support.servers import Nats
from tests.support.system import fabctl
from tests.support.waiting import round_trip

TEAMS = ("vision", "speech")


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    (folder / "fabric.yaml").write_text("teams: {vision: {}, speech: {}}")
    fabctl("nats-config", "--config", folder / "fabric.yaml", "--out", folder)
    return folder


@pytest.fixture(scope="module")
def server(credentials):
    with Nats(credentials, "include authorization.conf") as server:
        yield server


class User:
    """A connection that remembers what the server refused."""

    def __init__(self):
        self.refusals = []

    async def note(self, error):
        self.refusals.append(str(error))

    async def may(self, action, subject):
        before = len(self.refusals)
        await getattr(self.connection, action)(subject)
        await round_trip(self.connection)
        return not any("permissions violation" in refusal for refusal in self.refusals[before:])

    async def allowed(self, action, subjects):
        return [subject for subject in subjects if await self.may(action, subject)]


@pytest.fixture
async def log_in(server, credentials):
    async with contextlib.AsyncExitStack() as stack:

        async def log_in(name):
            user = User()
            password = (credentials / name).read_text().strip()
            user.connection = await nats.connect(
                server.url, user=name, password=password, inbox_prefix=f"_INBOX.{name}", error_cb=user.note
            )
            stack.push_async_callback(user.connection.close)
            return user

        operator = await log_in("operator")
        await operator.connection.jetstream().add_stream(name="FABRIC", subjects=["fabric.events.>"])
        await operator.connection.jetstream().purge_stream("FABRIC")
        yield log_in


@pytest.mark.parametrize("service", SERVICES)
async def test_a_service_writes_only_its_own_events(log_in, service):
    user = await log_in(service)
    for prefix in ("fabric.events.vision.job1", "fabric.events._.fleet", "fabric.set_aside"):
        assert await user.allowed("publish", [f"{prefix}.{name}" for name in SERVICES]) == [
            f"{prefix}.{service}"
        ]
    assert not await user.may("publish", "fabric.requests.vision")


@pytest.mark.parametrize("service", SERVICES)
async def test_a_service_hears_only_what_is_meant_for_it(log_in, service):
    user = await log_in(service)
    for pattern in ("fabric.ask.{}.leader", "_INBOX.{}.reply"):
        heard = await user.allowed("subscribe", [pattern.format(name) for name in (*SERVICES, "team-vision")])
        assert heard == [pattern.format(service)]
    assert await user.may("subscribe", "fabric.requests.*") == (service == "gateway")


@pytest.mark.parametrize("name", [*SERVICES, "team-vision"])
async def test_only_the_gateway_has_the_executor_enter_a_run(log_in, name):
    asks = [f"fabric.ask.executor.{verb}_stream" for verb in ("open", "read", "write", "close")]
    assert await (await log_in(name)).allowed("publish", asks) == (asks if name == "gateway" else [])


@pytest.mark.parametrize("name", [*SERVICES, "team-vision"])
async def test_only_the_publisher_trims_the_log_and_nobody_else_changes_it(log_in, name):
    user = await log_in(name)
    calls = [f"$JS.API.STREAM.{call}.FABRIC" for call in ("PURGE", "MSG.DELETE", "UPDATE", "DELETE")]
    assert await user.allowed("publish", calls) == (calls[:1] if name == "publisher" else [])


@pytest.mark.parametrize(("team", "other"), [TEAMS, TEAMS[::-1]])
async def test_a_team_submits_and_listens_only_for_itself(log_in, team, other):
    user = await log_in(f"team-{team}")
    writes = [
        f"fabric.requests.{team}",
        f"fabric.requests.{other}",
        f"fabric.events.{team}.job1.gateway",
        "fabric.ask.executor.logs",
        "$JS.API.STREAM.MSG.GET.FABRIC",
        "$JS.API.CONSUMER.CREATE.FABRIC",
        f"$JS.API.CONSUMER.CREATE.FABRIC.mine.fabric.events.{other}.>",
    ]
    assert await user.allowed("publish", writes) == writes[:1]
    reads = [
        f"fabric.events.{team}.>",
        f"fabric.events.{other}.>",
        "fabric.events.>",
        "fabric.events._.fleet.gateway",
        "fabric.requests.*",
        "_INBOX.>",
    ]
    assert await user.allowed("subscribe", reads) == reads[:1]


async def test_a_team_replays_its_own_events_and_no_others(log_in):
    gateway, vision = await log_in("gateway"), await log_in("team-vision")
    for team in ("speech", "vision"):
        await gateway.connection.request(f"fabric.events.{team}.job1.gateway", team.encode(), timeout=30)

    stream = vision.connection.jetstream(timeout=30)
    replay = await stream.subscribe(
        "fabric.events.vision.>", stream="FABRIC", config=named("replay"), ordered_consumer=True
    )
    first = await replay.next_msg(timeout=30)
    assert (first.data, first.metadata.num_pending) == (b"vision", 0)

    mismatched = {"stream_name": "FABRIC", "config": {"name": "wide", "filter_subject": "fabric.events.>"}}
    call = "$JS.API.CONSUMER.CREATE.FABRIC.wide.fabric.events.vision.>"
    answer = await vision.connection.request(call, json.dumps(mismatched).encode(), timeout=30)
    assert "filter" in json.loads(answer.data)["error"]["description"].lower()


def named(name):
    return nats.js.api.ConsumerConfig(name=name)


async def test_the_operator_may_do_everything(log_in):
    operator = await log_in("operator")
    assert await operator.may("subscribe", ">")
    assert await operator.may("publish", "fabric.events.vision.job1.admission")


@pytest.mark.parametrize("login", [{}, {"user": "admission", "password": "wrong"}], ids=["none", "wrong"])
async def test_without_a_password_nobody_gets_in(server, login):
    with pytest.raises(nats.errors.Error, match="Authorization"):
        async with asyncio.timeout(30):
            await nats.connect(server.url, allow_reconnect=False, **login)


def test_a_second_run_keeps_the_passwords_and_follows_the_teams(tmp_path):
    config, out = tmp_path / "fabric.yaml", tmp_path / "out"
    config.write_text("teams: {vision: {}, speech: {}}")
    fabctl("nats-config", "--config", config, "--out", out)
    kept = (out / "team-vision").read_text().strip()

    config.write_text("teams: {vision: {}, robots: {}}")
    users = fabctl("nats-config", "--config", config, "--out", out, "--json").json()["passwords"]

    assert sorted(users) == sorted(["operator", *SERVICES, "team-vision", "team-robots"])
    written = (out / "authorization.conf").read_text()
    assert kept in written
    assert "speech" not in written
    assert {file.stat().st_mode & 0o077 for file in (out, *out.iterdir())} == {0}
