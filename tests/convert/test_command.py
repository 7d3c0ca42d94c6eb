import json

import pytest

from fabric_jobs.cli.foreign import look_at_program
from fabric_jobs.cli.main import main
from fabric_jobs.client.files import load_job

SCRIPT = "#!/bin/sh\n#SBATCH --mem=64G --mail-type=END\ntrue\n"
FOREIGN = {
    "an sbatch script": SCRIPT,
    "a Kubernetes manifest": "apiVersion: batch/v1\nkind: Job\n---\napiVersion: v1\nkind: Service\n",
    "a SkyPilot task": "resources: {accelerators: A100}\nrun: python train.py\n",
}


@pytest.fixture
def fabctl(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FABRIC_STATE", str(tmp_path / "no-fabric"))
    monkeypatch.delenv("FABRIC_URL", raising=False)
    (tmp_path / "train.sh").write_text(SCRIPT)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_new_file_finds_its_source_from_another_folder_and_overwrites_nothing(fabctl, tmp_path):
    (tmp_path / "jobs").mkdir()
    code, out, err = fabctl("convert", "train.sh", "-o", "jobs/train.yaml")
    assert (code, out) == (0, "")
    assert "line 2: --mail-type=END" in err
    assert "# - line 2: --mail-type=END" in (tmp_path / "jobs/train.yaml").read_text()
    job = load_job(tmp_path / "jobs/train.yaml")
    assert (job.name, job.source.path, job.resources.memory_bytes) == ("train", str(tmp_path), 64 << 30)

    code, _, err = fabctl("convert", "train.sh", "-o", "train.sh")
    assert (code, (tmp_path / "train.sh").read_text()) == (2, SCRIPT)
    assert "train.sh exists" in err


def test_json_has_the_file_and_the_notes(fabctl):
    answer = json.loads(fabctl("convert", "train.sh", "--json")[1])
    assert answer["content"]["resources"] == {"cpu": 1, "memory": "64Gi"}
    assert [(note["line"], note["subject"]) for note in answer["not_carried"]] == [(2, "--mail-type=END")]


@pytest.mark.parametrize("command", ["submit", "check", "run"])
@pytest.mark.parametrize("kind", FOREIGN)
def test_another_systems_file_is_pointed_to_convert(fabctl, tmp_path, command, kind):
    (tmp_path / "theirs").write_text(FOREIGN[kind])
    code, _, err = fabctl(command, "theirs")
    assert code == 2
    assert kind in err
    assert "`fabctl convert theirs`" in err


def test_a_batch_script_that_can_run_is_only_remarked_on(fabctl, tmp_path, capsys):
    look_at_program(("bash", "train.sh"))
    (tmp_path / "train.sh").chmod(0o755)
    look_at_program(("./train.sh",))
    look_at_program(("cat", "train.sh"))
    assert capsys.readouterr().err.count("`fabctl convert train.sh`") == 2
