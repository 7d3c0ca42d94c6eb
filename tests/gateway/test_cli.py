import csv
import io
import json
import re
import signal
import subprocess
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from fabric_jobs.local.ports import free_port
from tests.gateway.fleet import fill_vision, job, waiting
from tests.support.waiting import wait_until

SAME = ("id", "phase", "runs", "outputs")


def file_of(request):
    Path("job.yaml").write_text(yaml.safe_dump(request))
    return "job.yaml"


def test_a_job_goes_from_a_file_to_results_and_every_command_tells_of_it(fabctl):
    Path("hello.txt").write_text("héllo [bold]\n")
    file = file_of(job("cat hello.txt", gpu=1, name="=1+1", source={"path": "."}))
    assert fabctl("check", file, "--json").json().items() >= {"ok": True, "problems": []}.items()
    assert "It would start now" in fabctl("check", file).out

    done = fabctl("submit", file, "--wait", "--json").json()
    short = done["id"][:7].upper()
    assert done["phase"] == "succeeded"
    assert all(fabctl("status", short, "--json").json()[key] == done[key] for key in SAME)
    assert (Path(done["outputs"]) / "manifest.json").exists()
    assert all(fabctl("list", "--json").json()[0][key] == done[key] for key in SAME)
    assert "is a stand-in" in fabctl("status", short).out
    assert fabctl("logs", short).out == fabctl("logs", short, "-f").out == "héllo [bold]\n"
    assert re.search(r"1 +a100-\d, GPU \d", fabctl("status", short).out)
    assert re.search(r"=1\+1 +vision +1 +succeeded", fabctl("list").out)
    assert "its results are durable" in fabctl("wait", short).out

    timeline = fabctl("timeline", short, "--json").json()
    assert [timeline[0]["phase"], *(each["phase"] for each in timeline[-3:])] == [
        *("submitted", "running", "publishing", "succeeded")
    ]
    assert all(earlier["end"] == later["start"] for earlier, later in pairwise(timeline))
    assert "the application is running" in fabctl("timeline", short).out

    events = [json.loads(line) for line in fabctl("events", short, "-f").out.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("fabric.job.submitted.v1", "fabric.job.ended.v1")

    [run] = done["runs"]
    held_s = (datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["placed"])).total_seconds()
    rows = csv.DictReader(io.StringIO(fabctl("usage", "--by", "job", "--since", "1h", "--csv").out))
    [row] = [row for row in rows if row["job"] == done["id"]]
    assert (row["name"], float(row["gpu_seconds"])) == ("'=1+1", pytest.approx(held_s))
    assert float(row["cost"]) == pytest.approx(held_s / 4)
    by_team = fabctl("usage", "--since", run["placed"], "--json").json()
    assert {row["team"] for row in by_team} == {"vision", "speech", "metered"}
    assert "GPU-hours" in fabctl("usage", "--by", "month").out


def test_exit_codes(fabctl, monkeypatch):
    assert "exited with code 7" in fabctl("submit", file_of(job("exit 7;")), "--wait", expect=1).out

    assert "job.yaml:1: comand" in fabctl("submit", file_of({"comand": "true"}), expect=2).err
    assert "No such file" in fabctl("check", "missing.yaml", expect=2).err
    assert "No job's id starts with 'uuu'" in fabctl("why", "uuu", expect=2).err
    assert "Say which team" in fabctl("run", "true", expect=2).err

    impossible = file_of(job(gpu="H100"))
    assert fabctl("check", impossible, "--json", expect=3).json()["problems"][0].keys() == {"code", "message"}
    rejected = fabctl("submit", impossible, "--json", expect=3).json()
    assert "another GPU model" in fabctl("wait", rejected["id"], expect=3).out

    monkeypatch.setenv("FABRIC_URL", f"http://127.0.0.1:{free_port()}")
    assert "Cannot reach Fabric" in fabctl("list", expect=4).err


def test_check_records_nothing_and_a_key_makes_one_job(fabctl):
    before = fabctl("list", "--json").json()
    fabctl("check", file_of(job()))
    ids = [fabctl("submit", "job.yaml", "--key", "nächtlich 1", "--json").json()["id"] for _ in range(2)]
    assert [each["id"] for each in fabctl("list", "--json").json()] == [
        ids[0],
        *(old["id"] for old in before),
    ]
    assert ids[0] == ids[1]


def test_why_explains_a_wait_while_it_lasts_and_afterwards(system, fabctl):
    holder = fill_vision(system)
    first, second = waiting(system), waiting(system)
    told = fabctl("why", second).out
    assert re.match(r"queued for \S+\. Admission: team vision holds 2 of its limit of 2 GPUs", told)
    for part in ("Ahead of it: 1 job.", holder, "Likely start: ", "Nothing is metered while it waits."):
        assert part in told
    checked = fabctl("check", file_of(job(gpu=1))).out
    assert "It would wait: team vision holds 2" in checked
    assert "Likely start: " in checked
    assert "still queued" in fabctl("wait", first, "--timeout", "10ms", expect=1).err
    then = fabctl("why", first, "--json").json()

    fabctl("cancel", holder)
    assert "cancelled by operator" in fabctl("wait", holder, expect=1).out
    fabctl("wait", first)
    past = fabctl("why", first, "--at", then["at"], "--json").json()
    assert all(past[key] == then[key] for key in ("phase", "layer", "code", "message", "since"))
    assert (
        f"Capacity was held by {holder} (vision, 2 GPUs on a100-"
        in fabctl("why", first, "--at", then["at"]).out
    )
    assert "was submitted at" in fabctl("why", first, "--at", "2h", expect=2).err
    totals = fabctl("waits", "--team", "vision", "--since", then["since"], "--json").json()
    assert ("admission", then["code"], 2) in [(row["layer"], row["code"], row["jobs"]) for row in totals]
    assert then["code"] in fabctl("waits").out


def test_hold_release_and_priority_decide_who_goes_next(system, fabctl, http):
    holder = fill_vision(system)
    first, second = waiting(system), waiting(system)
    assert fabctl("priority", second, "HIGH", "--json").json()["priority"] == "high"
    queue = http.get("/v1/queue", params={"team": "vision"}).json()
    assert ([row["id"] for row in queue["items"]], queue["total"]) == ([second, first], 2)
    assert "urgent" in fabctl("priority", second, "urgent", expect=2).err
    assert "Only a waiting job" in fabctl("hold", holder, expect=2).err

    assert "held by operator" in fabctl("hold", first).out
    fabctl("cancel", holder)
    fabctl("wait", second)
    assert fabctl("why", first, "--json").json()["code"] == "held"
    fabctl("release", first)
    fabctl("wait", first)
    assert "already ended" in fabctl("cancel", first).err


def test_a_team_is_found_in_any_letter_case(system, fabctl, http):
    fill_vision(system)
    queued = waiting(system)
    assert fabctl("list", "--team", "Vision", "--json").json()[0]["id"] == queued
    assert http.get("/v1/queue", params={"team": "VISION"}).json()["total"] == 1
    assert [row["team"] for row in http.get("/v1/usage", params={"team": "Vision"}).json()] == ["vision"]


def test_run_streams_the_output_and_a_later_job_reads_the_results(fabctl):
    write = 'echo "$WORD $FABRIC_PARAM_N" | tee "$FABRIC_OUTPUT_DIR/word"'
    printed = fabctl("run", "--team", "vision", "-e", "WORD=a=b", "--param", "n=3", "--", "sh", "-c", write)
    assert printed.out == "a=b 3\n"
    earlier = fabctl("list", "--json").json()[0]["id"][:8]
    read = 'cat "$FABRIC_INPUT_DIR/earlier/word"'
    assert fabctl("run", "--team", "vision", "--input", f"earlier=job:{earlier}", read).out == "a=b 3\n"


def test_a_job_waits_for_the_one_it_comes_after(system, fabctl):
    earlier = fill_vision(system)
    later = fabctl("run", "--team", "vision", "--after", earlier[:8], "-d", "--json", "true").json()["id"]
    wait_until(lambda: earlier in system.client.why(later).message, "the reason")
    fabctl("cancel", earlier)
    assert earlier in fabctl("wait", later, expect=1).out


def test_ctrl_c_cancels_the_job_of_run(system, tmp_path):
    command = [sys.executable, "-m", "fabric_jobs.cli", "run", "--team", "speech", "echo up; sleep 600"]
    env = {"FABRIC_STATE": str(system.folder)}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=env,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        assert running.stdout.readline() == b"up\n"
        running.send_signal(signal.SIGINT)
    assert (running.returncode, system.client.jobs().items[0].phase) == (1, "cancelled")


def test_a_rerun_uses_the_source_as_it_was(fabctl):
    Path("word").write_text("old")
    first = fabctl("submit", file_of(job("cat word", source=".")), "--wait", "--json").json()
    Path("word").write_text("new")
    again = fabctl("rerun", first["id"], "--wait", "--json").json()
    assert (again["rerun_of"], fabctl("logs", again["id"]).out) == (first["id"], "old")


def test_a_sweep_is_followed_and_cancelled_as_one(system, fabctl):
    request = job("exit $FABRIC_PARAM_CODE", sweep={"code": [0, 1], "seed": [1, 2]})
    done = fabctl("submit", file_of(request), "--wait", "--json", expect=1).json()
    assert done["counts"] == {"succeeded": 2, "failed": 2}
    assert f"{done['id']}-3" in fabctl("status", done["id"][:8]).out
    assert fabctl("status", f"{done['id'][:8]}-3", "--json").json()["spec"]["params"] == {
        "code": 1,
        "seed": 2,
    }

    fill_vision(system)
    sweep = fabctl("submit", file_of(job(gpu=1, sweep={"seed": [1, 2, 3]})), "--json").json()["id"]
    wait_until(lambda: system.client.sweep(sweep).counts == {"queued": 3}, "preflight")
    fabctl("hold", sweep)
    assert [each["code"] for each in fabctl("list", "--sweep", sweep, "--json").json()] == ["held"] * 3
    assert "3 cancelled" in fabctl("cancel", sweep).out


def test_ids_are_completed(system, fabctl, monkeypatch):
    known = system.submit(job())
    monkeypatch.setenv("_FABCTL_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"fabctl why {known[:6]}")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert fabctl().out.split() == [known]


def test_help_imports_nothing_heavy():
    script = "import sys, fabric_jobs.cli.main as cli; cli.build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"pydantic", "httpx", "rich", "numpy", "yaml", "nats"} & set(loaded.split())
