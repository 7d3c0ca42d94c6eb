"""T5: services read and write for a tenant only what is the tenant's."""

import json
import shutil
from pathlib import Path

import httpx
import nats
import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.preflight.allowed import NotAllowed, check_not_this_machine
from fabric_jobs.preflight.places import Places
from fabric_jobs.storage import checkpoints, open_store
from fabric_jobs.storage.layout import Replica
from fabric_schemas.files.config import validate_config
from fabric_schemas.manifest import File
from tests.support.waiting import wait_until
from tests.tenants.conftest import CONFIG

SECRET = 'echo secret | tee "$FABRIC_OUTPUT_DIR/model"'


def problems(site, team, **fields):
    """By the route itself: the client would upload a source folder."""
    headers = {"Authorization": f"Bearer token-of-{team}"}
    answer = httpx.post(
        f"{site.url}/v1/jobs", json={"command": "true", **fields}, headers=headers, trust_env=False
    )
    return [(each.code, each.message) for each in site.until(answer.json()["id"]).problems]


def ways_to_name(place):
    return [
        {"source": {"path": str(place)}},
        {"source": {"git": f"file://{place}"}},
        {"inputs": {"data": str(place)}},
        {"inputs": {"data": f"file://{place}"}},
        {"outputs": str(place)},
    ]


@pytest.fixture
def configure(site):
    yield lambda **changes: site.client.apply_config(validate_config(CONFIG | changes))
    site.client.apply_config(validate_config(CONFIG))


def test_a_tenant_names_no_path_but_its_own_results(site):
    theirs = Path(site.run_as("speech", SECRET).outputs)
    own = Path(site.run_as("vision", SECRET).outputs)
    (own / "link").symlink_to(theirs)
    escapes = [own / "link", f"{own}/../../speech"]
    for place in (site.folder / "nats", site.credentials / "preflight", site.folder, theirs, *escapes):
        for fields in ways_to_name(place):
            assert [code for code, _ in problems(site, "vision", **fields)] == ["not_allowed"], fields

    assert (
        problems(site, "vision", source={"git": f"file://{own}/%2e%2e/%2e%2e/speech"})[0][0] == "not_allowed"
    )
    assert not site.of["vision"].check({"command": "true", "inputs": {"a": str(site.folder / "nats")}}).ok
    assert problems(site, "vision", inputs={"data": str(own / "outputs")}) == []


async def test_nor_does_one_that_submits_over_nats(site):
    client = await nats.connect(site.nats_url("team-vision"), inbox_prefix="_INBOX.team-vision")
    event = {"specversion": "1.0", "type": "fabric.job.requested.v1", "source": "operator", "id": "t5"}
    event["data"] = {"command": "true", "source": {"path": str(site.folder / "nats")}}
    answer = json.loads((await client.request("fabric.requests.vision", json.dumps(event).encode(), 30)).data)
    await client.close()

    assert site.until(answer["id"]).problems[0].code == "not_allowed"
    assert site.until(site.client.rerun(answer["id"]).id).phase == "rejected", (
        "an operator lends it no rights"
    )


def test_an_operator_names_any_path(site, tmp_path):
    job = {
        "command": "true",
        "team": "vision",
        "inputs": {"a": str(tmp_path)},
        "outputs": str(tmp_path / "out"),
    }
    assert site.run(job).phase == "succeeded"


def test_a_listed_path_is_open_except_for_fabrics_own_files_and_other_teams_results(
    site, configure, tmp_path
):
    configure(allowed={"paths": ["/"]})
    theirs = site.run_as("speech", SECRET, outputs=str(tmp_path / "common")).outputs

    assert problems(site, "vision", outputs=str(tmp_path / "common")) == []
    assert problems(site, "speech", inputs={"a": f"{theirs}/outputs"}) == []
    assert "Fabric's own" in problems(site, "vision", inputs={"a": str(site.credentials)})[0][1]
    for fields in (
        {"inputs": {"a": f"{theirs}/outputs/model"}},
        {"inputs": {"a": str(tmp_path / "common")}},
        {"source": {"path": str(tmp_path)}},
        {"outputs": f"{theirs}/outputs"},
    ):
        assert "results of team speech" in problems(site, "vision", **fields)[0][1], fields


def test_a_link_in_place_of_a_results_folder_leads_no_service_on(site, configure, tmp_path):
    configure(allowed={"paths": [str(tmp_path)]})
    theirs, vision = site.run_as("speech", SECRET).outputs, site.of["vision"]
    done = site.run_as("vision", outputs=str(tmp_path))
    shutil.rmtree(done.outputs)
    Path(done.outputs).symlink_to(theirs)
    for read in (vision.manifest, lambda job: list(vision.logs(job))):
        with pytest.raises(RefusedError, match="reached through a link"):
            read(done.id)

    writer = vision.submit(
        {"command": f'ln -s {theirs} "{tmp_path}/$FABRIC_JOB_ID"', "outputs": str(tmp_path)}
    ).id
    wait_until(lambda: "reached through a link" in site.client.why(writer).message)
    assert json.loads(Path(theirs, "manifest.json").read_text())["team"] == "speech"


def test_nor_does_one_inside_it(site, configure, tmp_path):
    configure(allowed={"paths": [str(tmp_path)]})
    theirs, own = site.run_as("speech", SECRET).outputs, f"{tmp_path}/$FABRIC_JOB_ID"
    command = f'mkdir {own}; ln -s {theirs}/outputs {own}/outputs; echo mine > "$FABRIC_OUTPUT_DIR/model"'
    writer = site.of["vision"].submit({"command": command, "outputs": str(tmp_path)}).id

    wait_until(lambda: "reached through a link" in site.client.why(writer).message)
    assert Path(theirs, "outputs/model").read_text() == "secret\n"


@pytest.mark.parametrize(
    "pointer",
    [
        'echo "gitdir: /elsewhere/.git" > .git',
        "git init -q; echo /elsewhere/.git/objects > .git/objects/info/alternates",
    ],
)
def test_a_repository_among_its_own_results_leads_git_to_no_other(site, pointer):
    own = site.run_as("vision", f'cd "$FABRIC_OUTPUT_DIR"; {pointer}').outputs
    assert (
        "borrows from another repository" in problems(site, "vision", source={"git": f"{own}/outputs"})[0][1]
    )


def test_results_in_the_store_can_be_shared_for_reading_and_a_partitions_name_is_no_trick():
    config = validate_config(CONFIG | {"allowed": {"shared_results": ["/store/results/speech", "/store"]}})
    places = Places(config, "vision", by_tenant=True, store="/store")
    places.check("/store/results/speech/job/outputs")
    places.check("s3://tables/day=2024%2F01")
    for place, writes in (("/store/results/speech", True), ("/store/archive", False)):
        with pytest.raises(NotAllowed):
            places.check(place, writes=writes)


def test_a_bucket_is_open_except_for_other_teams_results_unless_those_are_shared(site, configure):
    bucket = site.bucket()
    theirs = site.run_as("speech", SECRET, outputs=f"{bucket}/runs").outputs
    places = [f"{theirs}/outputs/model", f"{theirs}/logs", f"{bucket}/runs", bucket]
    for place in places:
        assert "results of team speech" in problems(site, "vision", inputs={"a": place})[0][1], place
    assert problems(site, "speech", inputs={"a": bucket}) == []

    configure(allowed={"shared_results": [f"{bucket}/runs"]})
    assert site.run_as("vision", inputs={"a": bucket}).phase == "succeeded"


def test_results_that_arrive_after_preflight_are_not_fetched(site, tmp_path):
    bucket = site.bucket()
    site.run_as("vision", SECRET, outputs=bucket)
    gate = site.of["vision"].submit({"command": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"}).id
    reader = site.of["vision"].submit({"command": "true", "after": gate, "inputs": {"a": bucket}}).id
    site.until(reader, "queued")
    site.run_as("speech", SECRET, outputs=bucket)
    (tmp_path / "go").touch()

    assert "results of team speech" in site.until(reader, "failed").message


@pytest.mark.parametrize(
    ("store", "place"),
    [
        ("s3://state/fabric", "s3://state/fabric/archive"),
        ("s3://state/fabric", "s3://state"),
        ("s3://state/fabric", "s3://anyone@state/fabric/archive"),
        ("s3://state/fabric", "s3://STATE/fabric/archive"),
        ("s3://state/fabric", "s3://state/x\\..\\fabric"),
        ("az://state/fabric", "abfss://state@account.dfs.core.windows.net/fabric/archive"),
        ("/store", "s3://results/speech/anything"),
        ("/store", "s3://results"),
    ],
)
def test_no_spelling_reaches_the_store_or_another_teams_default_folder(store, place):
    config = validate_config(CONFIG | {"defaults": {"outputs": "s3://results/{team}"}})
    with pytest.raises(NotAllowed):
        Places(config, "vision", by_tenant=True, store=store).check(place)


def test_ssh_to_the_services_own_machine_is_a_path_like_any_other():
    for url in (
        "git@localhost:/srv/x",
        "ssh://127.0.0.1:22/srv/x",
        "ssh://me@[::1]/srv/x",
        "ssh://2130706433/x",
        "ssh://[::ffff:127.0.0.1]/x",
    ):
        with pytest.raises(NotAllowed):
            check_not_this_machine(url)
    for url in ("git@github.com:acme/x", "ssh://localhost.example.com/x", "http://127.0.0.1:3000/x"):
        check_not_this_machine(url)


def test_a_checkpoints_record_cannot_have_the_publisher_copy_another_jobs_file(tmp_path):
    store, replica = open_store(tmp_path / "store"), Replica("mine", 1, 0)
    (tmp_path / "model").write_text("secret")
    files = [
        File(path=name, stored_as=key, **store.upload(key, tmp_path / "model")._asdict())
        for name, key in (("own", f"{replica.checkpoint_files}/own"), ("stolen", "results/speech/job/model"))
    ]
    checkpoints.write_record(
        store, replica, checkpoints.Record(snapshots=(checkpoints.Snapshot(files=files),))
    )

    kept = checkpoints.keep(store, "mine", runs=1, replicas=1, until_ms=1)
    assert [file.path for file in kept.snapshot.files] == ["own"]
