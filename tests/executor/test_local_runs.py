"""Real processes under the local back end."""

import asyncio
import io
import json
from pathlib import Path

import psutil
import pytest

from fabric_jobs.storage import open_store, sources
from fabric_schemas.claim import Slot
from fabric_schemas.config.cloud import MachineType
from fabric_schemas.events.jobs import CancelRequested
from fabric_schemas.events.machines import MACHINE_LABEL, MachineRequested
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion, LogAnswer, LogQuestion
from fabric_schemas.reasons.executor import NodeLost
from fabric_schemas.records import Phase, Stage
from fabric_schemas.spec import FixedSource
from fabric_schemas.units import GIB, MIB
from tests.support.builders import node, spec
from tests.support.cloud import CATALOGUE
from tests.support.runs import CONFIG, manifest, printed, python, result, shell
from tests.support.waiting import eventually

PRINT_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")


def living(pids):
    return [pid for pid in map(int, pids.split()) if psutil.pid_exists(pid)]


async def test_a_run_has_its_source_inputs_and_parameters_and_leaves_only_results(bench, site, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.sh").write_text(
        'cat "$FABRIC_INPUT_DIR/data" > "$FABRIC_OUTPUT_DIR/model"\n'
        'echo "epochs $FABRIC_PARAM_EPOCHS"; echo warning >&2; touch "$FABRIC_CHECKPOINT_DIR/step"'
    )
    (tmp_path / "data").write_text("rows")
    archive, store = io.BytesIO(), open_store(site.folder / "store")
    digest = sources.pack_folder(tmp_path / "code", archive).digest
    store.write(sources.archive_name("vision", digest), archive.getvalue())

    job = await bench.run(
        ("sh", "train.sh"),
        source=FixedSource(digest=digest),
        inputs={"data": str(tmp_path / "data")},
        params={"epochs": 3},
    )

    phases = [interval.phase for interval in job.intervals]
    assert phases[-4:] == [Phase.PREPARING, Phase.RUNNING, Phase.PUBLISHING, Phase.SUCCEEDED]
    assert (result(job, "outputs/model"), printed(job)) == ("rows", "epochs 3\nwarning\n")
    assert [file.path for file in manifest(job).files] == ["outputs/model"]
    assert list(store.walk(f"jobs/{job.id}")) == []
    for folder in ("runs", "checkpoints"):
        await eventually(
            lambda f=folder: not list((site.work / f).glob(f"{job.id}*")), f"{folder} to be clear"
        )
    assert (tmp_path / "data").read_text() == "rows"


async def test_a_silent_run_still_has_a_manifest(bench, site):
    job = await bench.run(("true",), outputs="")
    assert job.publication.manifest == str(site.folder / "store/results" / job.id / "manifest.json")
    assert json.loads(Path(job.publication.manifest).read_text())["complete"] is True  # noqa: ASYNC240


async def test_a_run_inherits_no_credentials_and_nor_does_its_supervisor(bench):
    job = await bench.run(shell("env; tr '\\0' '\\n' < /proc/$PPID/environ; echo fds $(ls /proc/$$/fd)"))
    assert "HF_HOME=/models" in printed(job)
    assert [word for word in ("hush", "nats://", "FABRIC_STORE") if word in printed(job)] == []
    assert set(printed(job).rpartition("fds ")[2].split()) <= {"0", "1", "2", "3"}


async def test_k10a_a_slice_is_told_its_budget_and_is_limited_only_behind_a_fence(bench):
    async def seen(device, limit_bytes):
        slot = Slot(node=min(bench.state.ledger.nodes), devices=(device,), gpu_limit_bytes=limit_bytes)
        env = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
        job = await bench.run(
            PRINT_ENVIRONMENT, gpu=0.25, gpu_limit_bytes=limit_bytes, slots=(slot,), env=env
        )
        names = ("CUDA_VISIBLE_DEVICES", "FABRIC_GPU_MEMORY_BYTES", "NVIDIA_GPU_MEMORY_LIMIT")
        return list(map(json.loads(printed(job)).get, names))

    assert await seen(2, 0) == ["2", str(20 * GIB), None]
    assert await seen(3, 20 * GIB) == ["3", str(20 * GIB), "20480"]


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        (shell("exit 42"), 42, "the command exited with code 42"),
        (shell("kill -SEGV $$"), 139, "the command was ended by SIGSEGV"),
        (("no-such-program",), None, "no-such-program could not be started: no such file or directory"),
    ],
)
async def test_a_failure_says_how_the_command_ended(bench, command, exit_code, message):
    job = await bench.run(command)
    assert (job.phase, job.run.exit.exit_code, job.reason.message) == (Phase.FAILED, exit_code, message)
    assert not manifest(job).complete


async def test_an_input_that_has_gone_fails_the_run_before_it_starts(bench, tmp_path):
    job = await bench.run(("true",), inputs={"data": str(tmp_path / "gone")})
    assert (job.reason.code, job.run.started_ms) == ("preparation_failed", None)
    assert str(tmp_path / "gone") in job.reason.message


async def test_at_its_timeout_a_run_gets_term_and_fails_even_if_it_exits_0(bench):
    job = await bench.run(shell("trap 'echo term; exit 0' TERM; sleep 600 & wait"), timeout="1s")
    assert (job.phase, job.reason.code, printed(job)) == (Phase.FAILED, "timeout", "term\n")


async def test_a_run_that_ignores_term_is_killed_when_its_grace_is_over(bench, tmp_path):
    await bench.configure(policy={"grace": "1s"})
    job = await bench.start(shell(f"trap '' TERM; touch {tmp_path}/deaf; sleep 600"))
    await eventually((tmp_path / "deaf").exists)
    await bench.write(CancelRequested(job=job.id))
    await bench.ended(job)
    await bench.configure()
    assert (job.phase, job.run.exit.exit_code) == (Phase.CANCELLED, 137)
    assert job.run.ended_ms - job.run.stop_requested_ms >= 1000


async def test_a_node_that_leaves_the_file_goes_once_its_run_has_ended(bench):
    fleet = bench.state.ledger.nodes
    job = await bench.start(("sleep", "600"), slots=(Slot(node="a100-2"),))
    await bench.configure(pools=[CONFIG["pools"][0] | {"nodes": 1}])
    await eventually(lambda: not fleet["a100-2"].ready)
    assert (job.stage, job.run.stop) == (Stage.PLACED, None)

    await bench.write(CancelRequested(job=job.id))
    await eventually(lambda: "a100-2" not in fleet)
    await bench.configure()
    await eventually(lambda: "a100-2" in fleet)


async def test_a_run_on_a_node_that_vanishes_is_ended_and_queued_again(bench):
    kind = MachineType.model_validate(CATALOGUE[0])
    order = MachineRequested(machine="m1", pool="a100", type=kind, capacity="on_demand", usd_micro_per_hour=1)
    await bench.write(order)
    extra = node("bought-1", labels={MACHINE_LABEL: "m1"}, stand_in=True)
    await bench.write(NodeReported(node=extra), "provisioner")
    job = await bench.start(("sleep", "600"), slots=(Slot(node="bought-1"),))
    await eventually(lambda: job.phase is Phase.RUNNING)
    await bench.write(NodeRemoved(name="bought-1"), "provisioner")
    await eventually(lambda: job.stage is Stage.QUEUED)
    assert (job.run.exit.ending, job.run.exit.reason) == ("lost", NodeLost(node="bought-1"))


async def test_memory_is_counted_over_all_of_a_runs_processes(bench):
    hungry = python("import os, time; os.fork(); os.fork(); held = b'x' * (40 << 20); time.sleep(600)")
    sharing = python("import os, time; held = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(1)")
    over, within = await asyncio.gather(bench.run(hungry, memory="128Mi"), bench.run(sharing, memory="128Mi"))
    assert (over.reason.code, within.phase) == ("out_of_memory", Phase.SUCCEEDED)
    assert over.reason.used_bytes > over.reason.limit_bytes == 128 * MIB


async def test_a_run_that_outgrows_its_scratch_is_stopped(bench):
    job = await bench.run(shell('head -c 3000000 /dev/zero > "$TMPDIR/big"; sleep 600'), scratch="2Mi")
    assert (job.phase, job.reason.code) == (Phase.FAILED, "out_of_scratch")


async def test_no_process_outlives_its_run_even_in_a_session_of_its_own(bench):
    job = await bench.run(shell("sleep 600 & echo $!; (setsid sleep 600 & echo $!)"))
    assert job.phase is Phase.SUCCEEDED
    assert len(printed(job).split()) == 2
    assert living(printed(job)) == []


async def test_a_link_in_the_outputs_exposes_nothing_outside_them(bench, tmp_path):
    (tmp_path / "private").write_text("secret")
    job = await bench.run(
        shell(f'cd "$FABRIC_OUTPUT_DIR"; echo w > a; ln -s a b; ln -s {tmp_path}/private c')
    )
    assert [file.path for file in manifest(job).files] == ["outputs/a", "outputs/b"]
    assert [(item.path, item.reason) for item in manifest(job).skipped] == [
        ("outputs/c", "link_leaves_outputs")
    ]


async def test_a_live_log_can_be_read_and_a_cancel_keeps_it(bench):
    job = await bench.start(shell("echo one; echo two; sleep 600"))

    async def tail():
        question = LogQuestion(job=job.id, run=1, offset=4)
        return (await bench.service.ask("executor", "logs", question, LogAnswer)).data == b"two\n"

    await eventually(tail)
    await bench.write(CancelRequested(job=job.id))
    await bench.ended(job)
    assert (job.phase, printed(job)) == (Phase.CANCELLED, "one\ntwo\n")


async def test_k8b_a_run_that_checkpoints_and_exits_0_on_notice_is_interrupted(bench, tmp_path):
    script = f"""
        cd "$FABRIC_CHECKPOINT_DIR"
        if [ -e step ]; then cp step "$FABRIC_OUTPUT_DIR"; exit 0; fi
        trap 'echo half > step; exit 0' TERM
        sleep 600 & touch {tmp_path}/working; wait
    """
    job = await bench.start(shell(script), preemptible=True)
    await eventually((tmp_path / "working").exists)

    await bench.write(StopRequested(job=job.id, run=1, reason=NodeLost(node="spot-1")))
    await eventually(lambda: job.run.exit)
    assert (job.run.exit.ending, job.run.exit.exit_code, job.stage) == ("stopped", 0, Stage.QUEUED)

    await bench.place(job)
    await bench.ended(job)
    assert (job.phase, len(job.runs), result(job, "outputs/step")) == (Phase.SUCCEEDED, 2, "half\n")


async def test_k11b_a_retry_starts_with_empty_outputs_and_the_first_runs_are_partial(bench):
    script = """
        cd "$FABRIC_OUTPUT_DIR"
        if [ $FABRIC_RUN = 1 ]; then echo ha > model.bin; echo t > tmp.bin; kill -9 $$; fi
        [ -e model.bin ] || echo whole > model.bin
    """
    job = await bench.start(shell(script), retries=1)
    await bench.place(job)
    await bench.ended(job)

    assert [file.path for file in manifest(job).files] == ["outputs/model.bin"]
    assert result(job, "outputs/model.bin") == "whole\n"
    assert [file.path for file in manifest(job).partial] == [
        "partial/run-1/model.bin",
        "partial/run-1/tmp.bin",
    ]


async def test_a_gangs_replicas_meet_at_the_address_they_are_given(bench):
    program = """
        import os, socket, time
        address, rank = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), os.environ["RANK"]
        if rank == "0":
            server = socket.create_server(address)
            peers = range(1, int(os.environ["WORLD_SIZE"]))
            print(*sorted(server.accept()[0].recv(1).decode() for _ in peers))
        else:
            while (peer := socket.socket()).connect_ex(address):
                time.sleep(0.02)
            peer.send(rank.encode())
    """
    job = await bench.run(python(program), replicas=3)
    assert (job.phase, printed(job)) == (Phase.SUCCEEDED, "1 2\n")


async def test_a_gang_fails_as_one(bench, tmp_path):
    script = f"""
        if [ $FABRIC_REPLICA = 0 ]; then echo $$; touch {tmp_path}/up; exec sleep 600; fi
        until [ -e {tmp_path}/up ]; do sleep 0.02; done; exit 3
    """
    job = await bench.run(shell(script), replicas=2)
    assert (job.reason.message, job.bad_nodes) == ("replica 1 exited with code 3", (job.run.slots[1].node,))
    assert living(printed(job)) == []


async def test_a_dry_run_names_what_this_back_end_cannot_do(bench):
    async def problems(**fields):
        question = DryRunQuestion(job="j", team="vision", spec=spec(**fields))
        answer = await bench.service.ask("executor", "dry_run", question, DryRunAnswer)
        return [problem.code for problem in answer.problems]

    assert await problems(command=("python", "x.py")) == []
    assert await problems(command=("./train",), source=FixedSource(digest="sha256:0")) == []
    assert await problems(command=("pyhton",), secrets=("token",)) == [
        "command_not_found",
        "needs_kubernetes",
    ]
