"""Proof that a frozen history holds what it is meant to. A job that went another way would test nothing."""

from fabric_jobs.runtime.archive import SEGMENT_EVENTS
from tests.compatibility.history_answers import jobs_by_name

_PHASES_AND_ENDINGS = {
    "writes": ("succeeded", ["completed"]),
    "reads": ("succeeded", ["completed"]),
    "fails": ("failed", ["failed", "failed"]),
    "after-a-failure": ("failed", []),
    "retried": ("succeeded", ["failed", "completed"]),
    "times-out": ("failed", ["failed"]),
    "impossible": ("rejected", []),
    "gang": ("succeeded", ["completed"]),
    "gang-fails": ("failed", ["failed"]),
    "slice": ("succeeded", ["completed"]),
    "unfenced-slice": ("succeeded", ["completed"]),
    "bought": ("succeeded", ["completed"]),
    "lost": ("succeeded", ["lost", "completed"]),
    "extended": ("cancelled", ["stopped"]),
    "updated": ("succeeded", ["completed"]),
    "resumes-a-failure": ("succeeded", ["completed"]),
    "cancelled": ("cancelled", ["stopped"]),
    "resumed": ("succeeded", ["stopped", "completed"]),
    "preempted": ("queued", ["stopped"]),
    "queued": ("queued", []),
    "held": ("queued", []),
}


def check_that_it_all_happened(answers, state):
    jobs = jobs_by_name(answers)
    endings = {name: (job["phase"], [run["ending"] for run in job["runs"]]) for name, job in jobs.items()}
    for name, expected in _PHASES_AND_ENDINGS.items():
        assert endings[name] == expected, (name, endings[name])
    _check_reasons(jobs, answers)
    _check_placements(jobs)
    _check_results(jobs, answers, state)
    _check_the_log(jobs, answers, state)


def _check_reasons(jobs, answers):
    def codes(name):
        return {interval["code"] for interval in answers[f"jobs/{jobs[name]['id']}/timeline"]}

    assert [run["exit_code"] for run in jobs["fails"]["runs"]] == [3, 3]
    assert jobs["times-out"]["code"] == "timeout"
    assert jobs["after-a-failure"]["code"] == "dependency_failed"
    assert jobs["held"]["code"] == "held"
    assert "preempted" in codes("resumed") & codes("preempted")
    assert "machine_booting" in codes("bought")
    sweeps = [answer["counts"] for path, answer in answers.items() if path.startswith("sweeps/")]
    assert sweeps == [{"succeeded": 3}]


def _check_placements(jobs):
    slots = {name: job["runs"][0]["slots"] for name, job in jobs.items() if job["runs"]}
    assert len({slot["node"] for slot in slots["gang"]}) == len(slots["gang-fails"]) == 2
    assert (slots["slice"][0]["device_milli"], slots["unfenced-slice"][0]["device_milli"]) == (250, 1000)
    assert slots["bought"][0]["node"].startswith("burst")


def _check_results(jobs, answers, state):
    def listed(name, part):
        return [file["path"] for file in answers[f"jobs/{jobs[name]['id']}/manifest"][part]]

    assert listed("writes", "files") == [
        "outputs/latest.txt",
        "outputs/metrics/loss.txt",
        "outputs/weights.txt",
    ]
    assert listed("writes", "skipped") == ["outputs/outside.txt"]
    assert listed("cancelled", "partial") == ["partial/run-1/part.txt"]
    assert listed("resumed", "files") == ["outputs/resumed.txt"]
    assert jobs["reads"]["spec"]["after"] == [jobs["writes"]["id"]]
    (checkpoint,) = state.glob(f"work/checkpoints/{jobs['preempted']['id']}.*/step.txt")
    assert checkpoint.read_text() == "saved by run 1\n"


def _check_the_log(jobs, answers, state):
    assert answers["config"]["config"]["pools"][0]["usd_per_hour"] == 20
    assert [jobs[name]["spec"]["timeout_ms"] for name in ("extended", "updated")] == [1_200_000, 1_800_000]
    assert {each.name for each in state.glob("store/state/*")} == {"gateway", "policy", "queue", "runs"}
    assert len(list(state.glob("store/archive/*.jsonl.gz"))) == 1
    events = answers[f"events?job={jobs['cancelled']['id']}"]["events"]
    assert int(events[0]["sequence"]) < SEGMENT_EVENTS < int(events[-1]["sequence"])
