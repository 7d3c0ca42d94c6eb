import shutil

import pytest

from fabric_jobs.client import Client
from tests.support.system import System, fabctl
from tests.support.up import Up

CONFIG = {
    "pools": [
        {"name": "a100", "machine": {"cpu": 8, "memory": "32Gi", "disk": "100Gi", "gpu": {"model": "A100"}}}
    ]
}


def answers(client, jobs):
    return [client.timeline(job) for job in jobs], client.usage(by="job")


@pytest.fixture(scope="module")
def taken(tmp_path_factory):
    """A backup of a running deployment, in which a job with a source is still on hold."""
    folder = tmp_path_factory.mktemp("backup")
    (folder / "source").mkdir()
    (folder / "source/job.yaml").write_text("{command: [cat, hello], source: {path: .}, resources: {gpu: 1}}")
    (folder / "source/hello").write_text("from before the backup\n")
    with System(folder / "system", CONFIG) as system:
        jobs = [
            system.run({"command": [command], "resources": {"gpu": 1}}).id for command in ("true", "false")
        ]
        system.fabctl("cordon", "a100-1")
        held = system.fabctl("submit", folder / "source/job.yaml", "--json").json()["id"]
        system.until(held, "queued")
        system.client.hold(held)
        system.fabctl("uncordon", "a100-1")
        env = {"FABRIC_NATS_URL": system.nats_url(), "FABRIC_STORE": str(system.store)}
        fabctl("backup", folder / "copy", env=env)
        assert "already holds a backup" in fabctl("backup", folder / "copy", env=env, expect=2).stderr
        yield folder / "copy", [*jobs, held], answers(system.client, [*jobs, held])


@pytest.mark.slow
def test_a_backup_restored_into_an_empty_system_gives_the_same_answers(taken, tmp_path):
    backup, jobs, before = taken
    state = tmp_path / "state"
    restored = fabctl("restore", backup, "--state", state, "--json").json()
    assert fabctl("restore", backup, "--state", state, "--json").json() == restored

    with Up(tmp_path, state) as up, Client(state_dir=state) as client:
        assert answers(client, jobs) == before
        client.release(jobs[-1])
        assert client.wait(jobs[-1]).phase == "succeeded"
        assert up.fabctl("logs", jobs[-1]).stdout == "from before the backup\n"

    assert "events of its own" in fabctl("restore", backup, "--state", state, expect=2).stderr
    assert (
        fabctl("backup", tmp_path / "again", "--state", state, "--json").json()["events"] > restored["events"]
    )


@pytest.mark.parametrize(
    ("damaged", "complaint"),
    [("backup.json", "is damaged"), ("archive/*", "is damaged"), ("store/sources/*/*", "checksum mismatch")],
)
def test_a_damaged_backup_is_refused_before_any_event_is_written(taken, tmp_path, damaged, complaint):
    backup = shutil.copytree(taken[0], tmp_path / "copy")
    [file] = backup.glob(damaged)
    file.write_bytes(file.read_bytes()[:-20])

    assert complaint in fabctl("restore", backup, "--state", tmp_path / "state", expect=2).stderr
    for meta in (tmp_path / "state").glob("nats/jetstream/*/streams/FABRIC/msgs/*.blk"):
        assert meta.stat().st_size == 0


def test_what_is_not_a_backup_or_not_a_state_folder_is_named(tmp_path):
    assert "it is not a backup" in fabctl("restore", tmp_path, "--state", tmp_path / "new", expect=2).stderr
    assert "holds no log" in fabctl("backup", tmp_path / "copy", "--state", tmp_path, expect=2).stderr
    assert list(tmp_path.iterdir()) == []
