import asyncio
import threading
from pathlib import Path

import pytest

from fabric_jobs.preflight import service
from fabric_jobs.preflight.case import Findings
from fabric_jobs.preflight.service import Settings
from fabric_jobs.runtime.bus import Bus
from fabric_jobs.runtime.main import connected
from fabric_jobs.storage import open_store
from fabric_jobs.storage.preparation import unpack_source
from fabric_schemas.claim import Claim
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.jobs import CancelRequested, Ended, Submitted, Waiting
from fabric_schemas.files.config import validate_config
from fabric_schemas.problems import Problem, WhatIfAnswer, WhatIfQuestion
from fabric_schemas.questions import DryRunAnswer
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import GIB, HOUR_MS
from tests.preflight.rig import CONFIG, running_rig
from tests.support.oci import push_image
from tests.support.outage import flaky_s3  # noqa: F401
from tests.support.waiting import eventually


@pytest.fixture
async def rig(nats_server, tmp_path):
    async with running_rig(Settings(nats_url=nats_server.url, state=tmp_path / "state")) as rig:
        yield rig


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "version").write_text("1")
    return folder


def codes(problems):
    return sorted(problem.code for problem in problems)


def version_in(rig, job, folder):
    unpack_source(open_store(rig.settings.store_location), job.team, job.spec.source.digest, folder)
    return (folder / "version").read_text()


async def cancel_and_end(rig, job):
    await rig.gateway.record(CancelRequested(job=job.id))
    async with connected("publisher", rig.settings) as publisher:
        assert await publisher.record(Ended(job=job.id, outcome="cancelled")) == [True]
    await eventually(lambda: job.id not in rig.state.jobs)


async def test_the_teams_defaults_and_then_the_fleets_fill_what_a_job_leaves_out(rig):
    teams = {"vision": {"defaults": {"cpu": 4}}}
    await rig.configure(teams=teams, defaults={"cpu": 2, "memory": "8Gi", "timeout": "2h"})
    job = await rig.accepted(params={"b": 1, "a": "x"}, resources={"gpu": 1})
    assert job.spec == JobSpec(
        command=("true",),
        params={"a": "x", "b": 1},
        claim=Claim(cpu_milli=4000, memory_bytes=8 * GIB, gpu_milli=1000),
        timeout_ms=2 * HOUR_MS,
        outputs=f"{rig.settings.store_location}/results/vision/{job.id}",
    )
    assert [question.pools for question in rig.dry_runs] == [("a100",)]


async def test_a_rejection_lists_every_problem(rig, tmp_path):
    (tmp_path / "file").write_text("")
    problems = await rig.rejected(
        source={"path": str(tmp_path / "nothing")},
        inputs={"data": str(tmp_path / "absent")},
        outputs=str(tmp_path / "file" / "results"),
        resources={"gpu": 8},
        after=["nobody"],
    )
    assert codes(problems) == ["bad_dependency", "bad_input", "bad_outputs", "bad_source", "no_pool_fits"]
    assert rig.dry_runs == []


async def test_a_request_that_is_no_job_file_or_has_no_team_is_rejected(rig):
    assert codes(await rig.rejected(resources={"memory": 32})) == ["bad_value"]
    (problem,) = await rig.rejected(team="visoin")
    assert problem.message == "there is no team 'visoin'; did you mean 'vision'?"


async def test_the_executors_dry_run_has_the_last_word(rig):
    refusal = Problem(code="quota", message="exceeded quota: gpus")
    rig.dry_run_answer = DryRunAnswer(problems=(refusal,))
    assert await rig.rejected() == (refusal,)


async def test_a_check_records_and_stores_nothing(rig, project):
    before = rig.state.sequence
    answer = await rig.check(source={"path": str(project)})
    assert (answer.problems, answer.unavailable) == ((), None)
    assert codes((await rig.check(resources={"cpu": 17})).problems) == ["no_pool_fits"]
    assert [entry async for entry in rig.gateway.read(after=before)] == []
    assert not (Path(rig.settings.store_location) / "sources").exists()
    assert (await rig.accepted(source={"path": str(project)})).spec.source == answer.spec.source


async def test_a_folder_is_fixed_as_it_was_at_submission(rig, project, tmp_path):
    first = await rig.accepted(source={"path": str(project)})
    (project / "version").write_text("2")
    second = await rig.accepted(source={"path": str(project)})
    assert [version_in(rig, job, tmp_path / job.id) for job in (first, second)] == ["1", "2"]


async def test_another_teams_archive_cannot_be_named(rig, project):
    digest = (await rig.accepted(source={"path": str(project)})).spec.source.digest
    assert codes(await rig.rejected(team="speech", source={"archive": digest})) == ["bad_source"]


async def test_a_rerun_keeps_the_commit_and_digest_though_branch_and_tag_have_moved(
    rig, repository, registry_server, tmp_path
):
    commit, digest = repository.commit("1"), push_image(registry_server, "rerun:v1")
    request = {"source": {"git": repository.url, "ref": "main"}, "image": f"{registry_server.host}/rerun:v1"}
    original = await rig.accepted(**request)
    assert (original.spec.source.commit, original.spec.image) == (
        commit,
        f"{registry_server.host}/rerun@{digest}",
    )
    await cancel_and_end(rig, original)

    repository.commit("2")
    push_image(registry_server, "rerun:v1", layer=b"newer")
    rerun, fresh = await rig.accepted(rerun_of=original.id, **request), await rig.accepted(**request)
    assert (rerun.spec.source, rerun.spec.image) == (original.spec.source, original.spec.image)
    assert fresh.spec.image != original.spec.image
    assert [version_in(rig, job, tmp_path / job.id) for job in (rerun, fresh)] == ["1", "2"]


async def test_an_images_architecture_is_checked_against_the_pools(rig, registry_server):
    push_image(registry_server, "arm:v1", ["linux/arm64"])
    (problem,) = await rig.rejected(image=f"{registry_server.host}/arm:v1")
    assert "the image is built for arm64" in problem.message
    assert codes(await rig.rejected(image=f"{registry_server.host}/arm:v2")) == ["bad_image"]


async def test_an_earlier_jobs_outputs_become_inputs(rig):
    first = await rig.submit()
    whole = await rig.accepted(after=[first.id])
    part = await rig.accepted(inputs={"model": f"job:{first.id}/model.bin"})
    assert whole.spec.inputs == {first.id: f"{first.spec.outputs}/outputs/"}
    assert part.spec.inputs == {"model": f"{first.spec.outputs}/outputs/model.bin"}
    assert part.spec.after == (first.id,)


async def test_a_job_cannot_come_after_itself_a_strangers_job_or_one_that_did_not_succeed(rig):
    assert codes(await rig.rejected(after=["j1"])) == ["bad_dependency"]
    theirs, ours = await rig.accepted(team="speech"), await rig.accepted()
    assert codes(await rig.rejected(after=[theirs.id])) == ["bad_dependency"]
    await cancel_and_end(rig, ours)
    (problem,) = await rig.rejected(after=[ours.id])
    assert "has ended as cancelled" in problem.message


async def test_a_job_may_name_only_what_the_operator_allows(rig, project, tmp_path):
    (tmp_path / "data" / "vision").mkdir(parents=True)
    (tmp_path / "data" / "vision" / "link").symlink_to(project)
    allowed = {"paths": [f"{tmp_path}/data/{{team}}"], "registries": [], "git_hosts": [], "buckets": []}
    await rig.configure(allowed=allowed)
    await rig.accepted(inputs={"own": f"{tmp_path}/data/vision"})
    # Nothing listens on port 1, so a look that was made would be a wait and not a rejection.
    problems = await rig.rejected(
        image="127.0.0.1:1/train",
        source={"git": "http://127.0.0.1:1/train.git"},
        inputs={"linked": f"{tmp_path}/data/vision/link", "store": f"{rig.settings.store_location}/sources"},
        outputs=f"{tmp_path}/data/speech",
    )
    assert codes(problems) == ["not_allowed"] * 5


async def test_a_job_waits_while_the_store_is_down_and_says_so_once(rig, flaky_s3):  # noqa: F811
    open_store(flaky_s3.bucket).write("corpus/a", b"text")
    flaky_s3.fault = lambda method, path: 503
    job = await rig.submit(inputs={"data": f"{flaky_s3.bucket}/corpus/"})
    await eventually(lambda: job.reason and job.reason.code == "check_unavailable")
    assert (job.phase, job.reason.subject) == ("submitted", f"input data ({flaky_s3.bucket}/corpus/)")

    flaky_s3.heal()
    assert (await rig.decided(job)).accepted
    said = [entry.event.reason.code async for entry in rig.gateway.read() if isinstance(entry.event, Waiting)]
    assert said.count("check_unavailable") == 1


async def test_one_slow_check_holds_up_no_other_job(rig, flaky_s3):  # noqa: F811
    open_store(flaky_s3.bucket).write("slow", b"text")
    gate = threading.Event()
    flaky_s3.fault = lambda method, path: gate.wait(60) and None
    try:
        slow = await rig.submit(inputs={"data": f"{flaky_s3.bucket}/slow"})
        await rig.accepted()
        assert slow.phase == "submitted"
        await eventually(lambda: slow.reason and slow.reason.code == "checking")
    finally:
        gate.set()
    assert (await rig.decided(slow)).accepted


async def test_inputs_in_a_bucket_must_fit_the_scratch(rig, flaky_s3):  # noqa: F811
    open_store(flaky_s3.bucket).write("big", bytes(4096))
    inputs = {"data": f"{flaky_s3.bucket}/big"}
    (problem,) = await rig.rejected(inputs=inputs, resources={"scratch": "1Ki"})
    assert problem.message.startswith(
        "4Ki is copied to the node before the run starts, most of it input data"
    )
    await rig.configure(defaults={"scratch": "1Ki"})
    assert (await rig.accepted(inputs=inputs)).spec.claim.scratch_bytes == 2 * GIB


async def test_a_backlog_is_worked_off_after_a_restart_with_few_dry_runs(rig):
    await rig.stop()
    jobs = [await rig.submit(params={"seed": seed}) for seed in range(300)]
    await rig.start()
    assert all([(await rig.decided(job)).accepted for job in jobs])
    assert len(rig.dry_runs) < 30


async def test_a_queued_job_is_told_when_it_becomes_impossible_and_when_that_is_undone(rig):
    large, small = [await rig.accepted(resources={"gpu": gpus, "cpu": 1, "memory": "1Gi"}) for gpus in (4, 1)]
    lowered = {"teams": {"vision": {"limit": {"gpu": 2}}}}
    question = WhatIfQuestion(config=validate_config(CONFIG | lowered))
    foreseen = await rig.gateway.ask("preflight", "what_if", question, WhatIfAnswer, 60)
    assert ([each.job for each in foreseen.impossible], foreseen.count, large.notes) == ([large.id], 1, ())

    await rig.configure(**lowered)
    await eventually(lambda: large.notes)
    assert (large.phase, large.notes[0].problems, small.notes) == (
        "queued",
        foreseen.impossible[0].problems,
        (),
    )
    await rig.configure()
    await eventually(lambda: not large.notes[0].problems)


@pytest.mark.parametrize(
    ("job", "closed_pools"),
    [
        pytest.param({"roles": {"head": {}, "worker": {"resources": {"gpu": 4}}}}, (), id="with roles"),
        pytest.param({"resources": {"gpu": 4}}, ("spare",), id="kept out of a pool by its dry run"),
    ],
)
async def test_a_submitters_own_limit_counts_in_place_of_the_usual_one(rig, job, closed_pools):
    await rig.gateway.record(UpgradeFinished(rules=2))
    await rig.configure(
        pools=[*CONFIG["pools"], CONFIG["pools"][0] | {"name": "spare"}],
        teams={"vision": {"limit_per_submitter": {"gpu": 1}, "submitter_limits": {"ana": {"gpu": 4}}}},
    )
    rig.dry_run_answer = DryRunAnswer(closed_pools=closed_pools)

    async def is_refused():
        return codes((await rig.check(submitter="bo", **job)).problems) == ["over_submitter_limit"]

    await eventually(is_refused)
    answer = await rig.check(submitter="ana", **job)
    assert (answer.problems, answer.unavailable) == ((), None)


async def test_a_burst_is_examined_no_faster_than_the_log_takes_the_verdicts(rig, monkeypatch):
    examined, in_hand = [], []

    async def examine(tools, request, _asker):
        examined.append(request.job)
        in_hand.append(sum(tools.service.state.outcome(job) is None for job in examined))
        return Findings([Problem(code="bad_value", message="no")])

    async def append_slowly(bus, messages, append=Bus.append, **options):
        await asyncio.sleep(0.05)
        return await append(bus, messages, **options)

    monkeypatch.setattr(service, "examine", examine)
    monkeypatch.setattr(service, "_BATCH", 10)
    monkeypatch.setattr(service, "_BATCH_PATIENCE_S", 0.001)
    await rig.stop()
    await rig.gateway.record(*(Submitted(job=f"b{number}", team="vision") for number in range(100)))
    monkeypatch.setattr(Bus, "append", append_slowly)
    await rig.start()
    await eventually(lambda: rig.state.outcome("b99"), "the last verdict")
    assert max(in_hand) <= 20


async def test_j12_the_share_is_fixed_in_the_spec_with_one_note(rig):
    answer = await rig.check(resources={"gpu": 2})
    assert answer.notes == (
        "each replica gets 8 cores and 32Gi of memory by default, from its GPUs' share of a node; "
        "set resources.cpu and resources.memory to choose otherwise",
    )
    assert (await rig.accepted(resources={"gpu": 2})).spec.claim == answer.spec.claim
    assert (await rig.check(resources={"gpu": 2, "cpu": 1, "memory": "1Gi"})).notes == ()


async def test_j12_the_share_gives_way_to_a_namespaces_quota(rig):
    def judge(question):
        too_much = question.spec.claim.memory_bytes > 20 * GIB
        return DryRunAnswer(problems=(Problem(code="kubernetes_refuses", message="quota"),) * too_much)

    rig.judge_dry_run = judge
    job = await rig.accepted(resources={"gpu": 4, "cpu": 2})
    assert (job.spec.claim.cpu_milli, job.spec.claim.memory_bytes) == (2000, 16 * GIB)
    assert "16Gi" in job.notes[0].message
    assert (await rig.rejected(resources={"gpu": 4, "memory": "32Gi"}))[0].message == "quota"
