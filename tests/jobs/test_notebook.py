"""The client, as a notebook uses it."""

import pytest

from fabric_jobs.client import AsyncClient, RefusedError

JOB = {"command": 'cp hello.txt "$FABRIC_OUTPUT_DIR"', "resources": {"cpu": 1, "memory": "512Mi"}}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "hello.txt").write_text("hello")
    return tmp_path


def test_a_dict_is_submitted_with_its_folder_and_its_results_are_read(system, folder, tmp_path_factory):
    job = system.client.wait(system.client.submit(JOB | {"source": folder}).id, timeout_s=60)
    assert system.client.read(job.id, "hello.txt") == b"hello"
    fetched = system.client.download(job.id, tmp_path_factory.mktemp("fetched"))
    assert (fetched / "outputs/hello.txt").read_text() == "hello"
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'hello\.txt'"):
        system.client.read(job.id, "helo.txt")


async def test_a_file_is_submitted_by_its_path_from_async_code(local, folder):
    (folder / "job.yaml").write_text(f"source: .\ncommand: {JOB['command']}\n")
    async with AsyncClient(state_dir=local.folder) as fabric:
        job = await fabric.wait((await fabric.submit(str(folder / "job.yaml"))).id, timeout_s=60)
        assert await fabric.read(job.id, "hello.txt") == b"hello"
        with pytest.raises(RefusedError, match="command"):
            await fabric.submit({"source": str(folder)})
