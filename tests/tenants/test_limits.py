"""Legal jobs of extreme size, and requests past a limit."""

import gzip
import io
import json
import sys
import tarfile
import tracemalloc

import nats
import pytest
import redis
from pydantic import ValidationError

from fabric_jobs.client import RefusedError
from fabric_jobs.preflight.sizes import too_large
from fabric_jobs.storage.collect import collect
from fabric_jobs.storage.folder import MAX_PATH_DEPTH
from fabric_jobs.storage.sources import SourceError, inspect_archive, unpack
from fabric_schemas.events import Entry
from fabric_schemas.events.envelope import decode
from fabric_schemas.events.fitting import shortened
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.events.runs import Exited
from fabric_schemas.manifest import Receipt, Skipped
from fabric_schemas.reasons.executor import PreparationFailed
from fabric_schemas.units import MIB
from tests.support.builders import Log, node, spec
from tests.support.waiting import wait_until

EMOJI = "\N{GRINNING FACE}"


def refusal(site, team="vision", **job):
    with pytest.raises(RefusedError) as refused:
        site.of[team].submit({"command": "true", **job})
    return refused.value


def test_t1_timeouts_of_eleven_thousand_years_are_waited_behind_and_explained(site):
    def submit(gpu):
        job = {"command": "sleep 600", "resources": {"gpu": gpu}, "timeout": "99999999h"}
        return site.of["vision"].submit(job).id

    site.until(submit(3), "running")
    waiting, _ = submit(4), submit(1)
    wait_until(lambda: site.client.job(waiting).code == "team_at_limit")

    assert site.client.why(waiting).code == "team_at_limit"
    assert waiting in site.fabctl("list", "--phase", "queued").stdout
    assert site.run_as("speech").phase == "succeeded"


def test_t2_folders_nested_past_any_limit_are_named_and_removed(site):
    nest = (
        "import os\n"
        "for name in ('OUTPUT', 'SCRATCH', 'CHECKPOINT'):\n"
        "    os.chdir(os.environ[f'FABRIC_{name}_DIR']); open('top', 'w').close()\n"
        "    for _ in range(2500): os.mkdir('d'); os.chdir('d')\n"
        "    os.chmod('..', 0)\n"
    )
    job = site.run_as("vision", [sys.executable, "-c", nest])

    assert (job.phase, job.unpublished) == ("succeeded", 1)
    assert "too deep" in job.notes[-2] + job.notes[-1]
    assert [file.path for file in site.client.manifest(job.id).files] == ["outputs/top"]
    for kind in ("runs", "checkpoints"):
        wait_until(lambda kind=kind: not list(site.work.glob(f"{kind}/{job.id}.*")), "its folder to go")


def test_outputs_past_the_most_files_are_left_out_and_named(tmp_path):
    for number in range(5):
        (tmp_path / str(number)).touch()

    assert (len(collect(tmp_path, most=5).files), collect(tmp_path, most=5).skipped) == (5, ())
    cut = collect(tmp_path, most=4)
    assert (len(cut.files), cut.skipped) == (4, (Skipped(path=".", reason="too_many_files"),))


@pytest.mark.parametrize(
    "params",
    [
        pytest.param({"p": EMOJI * 261_960}, id="t3: one parameter"),
        pytest.param({f"p{n}": EMOJI * 32_700 for n in range(8)}, id="eight that each fit a process"),
    ],
)
def test_a_job_is_measured_in_bytes(site, params):
    assert refusal(site, params=params).status == 413


def test_the_largest_job_runs_and_one_whose_defaults_take_it_past_an_event_is_rejected(site):
    params = {f"p{n}": EMOJI * 32_230 for n in range(8)}
    assert site.run_as("vision", params=params).phase == "succeeded"

    crowded = spec(params=params, inputs={f"earlier-{n}": "/results" * 20 for n in range(256)})
    assert [each.code for each in too_large(crowded, Log().state.ledger, MIB)] == ["too_large"]


def test_a_gang_is_rejected_if_no_event_could_list_its_places():
    gang = spec(replicas=4096, gpu=8)
    assert list(too_large(gang, Log(node("n" * 63)).state.ledger, MIB)) == []
    assert [each.code for each in too_large(gang, Log(node("n" * 253)).state.ledger, MIB)] == ["too_large"]


@pytest.mark.parametrize("detail", ["x" * 2_000_000, "name-\udcff"], ids=["long", "not UTF-8"])
def test_an_exit_can_be_written_whatever_its_reason_quotes(detail):
    reason = PreparationFailed.model_construct(detail=detail)
    event = shortened(Exited(job="j", run=1, ending="failed", exit_code=3, reason=reason), 10_000)

    payload = Entry(event, "executor", 0, "id").encode()
    read = decode(payload, 1).event
    assert len(payload) < 11_000
    assert (read.exit_code, read.reason.code, read.reason.detail[:5]) == (3, reason.code, detail[:5])


def tar_of(*names, **attributes):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.pax_headers = attributes
            tar.addfile(entry)
    return gzip.compress(packed.getvalue())


@pytest.mark.parametrize(
    ("archive", "said"),
    [
        pytest.param(lambda: tar_of("a/" * 16_000 + "f"), "over the limits", id="t4: 16,000 deep"),
        pytest.param(lambda: tar_of("a/" * 1000 + "f"), "over the limits", id="deep and short"),
        pytest.param(lambda: tar_of("a" * 20_000_000), "path and attributes take over", id="a name of 20 MB"),
        pytest.param(lambda: tar_of("f", **{f"k{n}": "" for n in range(999)}), "attributes", id="attributes"),
        pytest.param(lambda: tar_of("f", **{"GNU.sparse.map": "0,0"}), "not a plain file", id="sparse"),
        pytest.param(lambda: tar_of("f", path="a\0b"), "NUL", id="NUL"),
    ],
)
def test_a_path_past_the_limits_is_refused_in_little_memory(archive, said):
    file = io.BytesIO(archive())
    tracemalloc.start()
    try:
        with pytest.raises(SourceError, match=said):
            inspect_archive(file)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_many_deep_paths_are_refused_together_and_one_is_unpacked(tmp_path):
    deepest = "/d" * (MAX_PATH_DEPTH - 1)
    with pytest.raises(SourceError, match="paths take more than"):
        inspect_archive(io.BytesIO(tar_of(*(f"{number}{deepest}" for number in range(100)))))

    one = tar_of(f"0{deepest[:1000]}")
    unpack(io.BytesIO(one), tmp_path, inspect_archive(io.BytesIO(one)).digest)
    assert (tmp_path / f"0{deepest[:1000]}").is_file()


def test_t4_the_gateway_says_why(site):
    with pytest.raises(RefusedError, match="over the limits of 4,095 bytes and 900 levels"):
        site.of["vision"].upload_source(tar_of("a/" * 16_000 + "f"), team="vision")


SHAPES = [{}, {"sweep": {"n": [1, 2]}}, {"sweep": {"n": [1, 2, 3]}}]


@pytest.mark.parametrize("first", range(3))
def test_t7_a_key_makes_one_submission_whatever_comes_with_it_later(site, first):
    shapes = SHAPES[first:] + SHAPES[:first]
    made, *later = (
        site.of["speech"].submit({"command": "true", **each}, key=f"t7-{first}") for each in shapes
    )

    assert [(each.created, each.id, each.jobs) for each in later] == [(False, made.id, made.jobs)] * 2
    assert len([job for job in site.client.all_jobs() if job.id.startswith(made.id)]) == first + 1


async def test_t7_over_nats(site):
    client = await nats.connect(site.nats_url("team-speech"), inbox_prefix="_INBOX.team-speech")
    event = {"specversion": "1.0", "type": "fabric.job.requested.v1", "source": "test", "id": "t7"}
    answers = []
    for shape in (SHAPES[1], SHAPES[0], SHAPES[2]):
        request = json.dumps(event | {"data": {"command": "true", **shape}}).encode()
        answers.append(json.loads((await client.request("fabric.requests.speech", request, 30)).data))
    await client.close()

    assert [(each["created"], len(each["jobs"])) for each in answers] == [(True, 2), (False, 2), (False, 2)]


@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (3, 2, 0)])
def test_t7_the_arbiter_settles_a_race_between_gateways(sizes):
    log = Log()
    log.state.rules_version = 2
    for size in sizes:
        for job in [f"k-{number}" for number in range(size)] or ["k"]:
            log.write(Submitted(job=job, team="default", group="k" if size else None, group_size=size))
    assert len(log.state.jobs) == max(1, sizes[0])


def test_t8_a_sweep_is_measured_by_all_of_its_jobs(site):
    sweep = {"text": ["small", "x" * 100_000], "n": list(range(200))}
    assert refusal(site, sweep=sweep).status == 413
    assert not site.client.jobs(phase="live").items


@pytest.mark.parametrize(("up", "then"), [("../..", "sleep 600"), ("../..", "true"), ("..", "true")])
def test_t9_a_job_that_deletes_its_folder_fails_once(site, up, then):
    job = site.run_as("vision", f'rm -rf "$(realpath "$FABRIC_OUTPUT_DIR/{up}")"; {then}', retries=0)
    assert (job.phase, job.code, len(job.runs)) == ("failed", "folder_deleted", 1)


def test_a_pipe_in_place_of_a_log_or_a_link_in_place_of_a_checkpoint_holds_nobody_up(site):
    piped = site.of["vision"].submit({"command": "rm ../log; mkfifo ../log ../ready; sleep 600"}).id
    wait_until(lambda: list(site.work.glob(f"runs/{piped}.*/0/ready")))
    assert list(site.client.logs(piped)) == []

    linked = site.run_as(
        "speech", 'rmdir "$FABRIC_CHECKPOINT_DIR"; ln -s /no "$FABRIC_CHECKPOINT_DIR"; exit 1', retries=1
    )
    assert [run.ending for run in linked.runs] == ["failed", "failed"]


def test_a_list_of_files_that_a_job_made_up_is_refused_at_its_first_fault():
    with pytest.raises(ValidationError) as refused:
        Receipt.model_validate({"files": [{}] * 1000})
    assert refused.value.error_count() == 3


def test_t10_large_jobs_leave_the_gateways_memory_early_and_stay_nowhere_but_in_the_store(site):
    params = {f"p{n}": EMOJI * 30_000 for n in range(8)}
    sweep = site.of["speech"].submit({"command": "true", "params": params, "sweep": {"n": list(range(9))}})
    wait_until(lambda: list(site.store.glob("history/volumes/*/accounts.gz")), "a volume of few jobs")

    assert site.until(sweep.jobs[0]).spec.params["p0"] == params["p0"]
    with redis.Redis.from_url(site.redis.url) as cache:
        assert [key for key in cache.scan_iter() if cache.ttl(key) == -1] == []


def test_a_team_at_its_cap_is_refused_whole_until_a_job_starts_or_ends(site):
    client = site.of["capped"]
    running = site.until(client.submit({"command": "sleep 600"}).id, "running").id
    behind = {"command": "true", "after": running}
    first, _ = (client.submit(behind, key=key).id for key in "ab")

    refused = refusal(site, "capped", after=running, sweep={"n": [1, 2]})
    assert (refused.status, refused.code) == (429, "queue_full")
    assert "may have 3 jobs waiting (`max_queued`). It has 2, and this would add 2" in str(refused)
    client.submit(behind)
    assert refusal(site, "capped").code == "queue_full"
    assert not client.submit(behind, key="a").created
    assert site.run_as("speech").phase == "succeeded"

    client.cancel(first)
    assert site.run_as("capped").phase == "succeeded"
