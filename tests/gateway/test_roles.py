import pytest

from fabric_jobs.client import Client, RefusedError
from tests.gateway.fleet import CONFIG, job, token_of
from tests.support.waiting import wait_until

SECRET = "hunter2"
LOOK = {"why", "timeline", "usage"}
READ = {"spec", "logs", "events", "team events"}
CHANGE = {"submit", "check", "upload", "cancel", "release", "rerun", "cancel sweep"}
OPERATE = {"config", "diff", "apply", "gc", "dry gc", "finish upgrade"}


@pytest.fixture(scope="module")
def private(live, tmp_path_factory):
    """A sweep of team vision whose one job has a secret in its command, environment and failure."""
    sweep = live.submit(
        job(
            [f"./{SECRET}"],
            source=str(tmp_path_factory.mktemp("empty")),
            name="private",
            env={"KEY": SECRET},
            sweep={"n": [1]},
        )
    )
    return live.until(f"{sweep}-0", "failed")


def allowed(client, private):
    def spec():
        return client.job(private.id).spec is not None

    def upload():
        with pytest.raises(RefusedError) as refused:
            client.upload_source(b"", team="vision")
        return refused.value.code == "bad_source"

    attempts = {
        "why": lambda: client.why(private.id),
        "timeline": lambda: client.timeline(private.id),
        "usage": client.usage,
        "spec": spec,
        "logs": lambda: [*client.logs(private.id), "read"],
        "events": lambda: list(client.events(private.id)),
        "team events": lambda: list(client.events(team="vision")),
        "submit": lambda: client.submit(job()),
        "check": lambda: client.check(job()),
        "upload": upload,
        "cancel": lambda: client.cancel(private.id),
        "release": lambda: client.release(private.id),
        "rerun": lambda: client.rerun(private.id),
        "cancel sweep": lambda: client.cancel_sweep(private.sweep),
        "config": client.config,
        "diff": lambda: client.diff_config(CONFIG),
        "apply": lambda: client.apply_config(CONFIG),
        "finish upgrade": lambda: client.upgrade(finish=True),
        "gc": client.gc,
        "dry gc": lambda: client.gc(dry_run=True),
    }
    for name, attempt in attempts.items():
        try:
            if attempt():
                yield name
        except RefusedError as error:
            if error.status != 403:
                raise


@pytest.mark.parametrize(
    ("person", "may"),
    [
        pytest.param("olga", LOOK | READ | CHANGE | OPERATE, id="operator"),
        pytest.param("vera", LOOK | READ | CHANGE, id="submitter of the team"),
        pytest.param("auditor", LOOK | READ, id="viewer of the team"),
        pytest.param("sam", LOOK, id="submitter of another team"),
        pytest.param("guest", LOOK, id="viewer of no team"),
    ],
)
def test_what_each_role_may_do(system, private, person, may):
    with Client(system.url, token_of(person)) as client:
        assert set(allowed(client, private)) == may


def test_another_teams_secrets_show_nowhere(system, private, http):
    paths = [f"/v1/jobs/{private.id}{part}" for part in ("", "/why", "/why?at=0s", "/timeline")]
    paths += ["/v1/jobs?limit=1000", "/v1/events"]
    for person, sees in (("vera", True), ("sam", False)):
        http.headers["Authorization"] = f"Bearer {token_of(person)}"
        assert [SECRET in http.get(path).raise_for_status().text for path in paths[:-1]] == [sees] * 5
        with Client(system.url, token_of(person)) as client:
            events = str(list(client.events()))
        assert (SECRET in events, "config.applied" in events) == (sees, False)


def test_a_team_cannot_use_another_teams_results_or_a_class_that_it_lacks(system, private):
    with Client(system.url, token_of("sam")) as sam:
        with pytest.raises(RefusedError, match="results of team vision"):
            sam.submit({"command": "true", "inputs": {"theirs": f"job:{private.id}"}})
        assert sam.wait(sam.submit(job(team="speech", gpu=1, priority="high")).id).phase == "rejected"

        blocker = sam.submit({"command": "sleep 600"}).id
        later = sam.submit(job(team="speech", gpu=1, after=[blocker])).id
        wait_until(lambda: sam.job(later).phase == "queued", "preflight")
        with pytest.raises(RefusedError, match="high"):
            sam.set_priority(later, "high")
        with Client(system.url, token_of("vera")) as vera:
            for act in (vera.hold, lambda each: vera.set_priority(each, "low")):
                with pytest.raises(RefusedError, match="vera may not"):
                    act(later)
        assert (sam.job(later).priority, sam.cancel(later).message) == ("normal", "cancelled by sam")


@pytest.mark.parametrize("token", [None, "a-token-that-nobody-was-given"])
def test_every_route_but_health_needs_a_known_token(http, token):
    del http.headers["Authorization"]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    answered = {
        path
        for path, operations in http.get("/openapi.json").json()["paths"].items()
        for method in operations
        if http.request(method, path.replace("{", "").replace("}", ""), headers=headers).status_code != 401
    }
    assert answered == {"/healthz"}
