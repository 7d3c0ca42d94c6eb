import io
from pathlib import Path

import pytest
import yaml

from fabric_jobs.client import RefusedError
from fabric_jobs.gateway.impact import changes_between
from fabric_schemas.files.config import validate_config
from tests.gateway.fleet import CONFIG, fill_vision, job, waiting
from tests.support.waiting import wait_until


def with_teams(**teams):
    return CONFIG | {"teams": CONFIG["teams"] | teams}


def file_of(config):
    Path("fabric.yaml").write_text(yaml.safe_dump(config))
    return "fabric.yaml"


@pytest.fixture
def system(system):
    yield system
    system.client.apply_config(CONFIG)


def test_changes_are_named_by_their_place_in_the_file():
    after = with_teams(vision={"weight": 2}, audio={"limit": {"gpu": 1}}) | {
        "pools": [CONFIG["pools"][0] | {"nodes": 3}]
    }
    found = changes_between(validate_config(CONFIG), validate_config(after))
    assert {change.path: (change.before, change.after) for change in found} == {
        "pools.a100.nodes": (2, 3),
        "teams.vision.limit.gpu": ("2", None),
        "teams.vision.weight": (1, 2),
        "teams.audio": (None, {"limit": {"gpu": "1"}}),
    }


def test_the_diff_names_the_jobs_and_a_lower_limit_stops_none(system, fabctl):
    running, small = fill_vision(system), waiting(system)
    large = system.until(system.submit(job(gpu=2)), "queued").id

    def effects(limit):
        found = fabctl(
            "config", "diff", file_of(with_teams(vision={"limit": {"gpu": limit}})), "--json"
        ).json()
        assert not found["applied"]
        return {each["id"]: each["effect"] for each in found["affected"]}

    assert effects(3) == {small: "freed", large: "waits"}
    assert effects(1) == {running: "keeps_running", small: "waits", large: "impossible"}
    assert "No change" in fabctl("config", "diff", file_of(CONFIG)).out

    printed = fabctl("config", "apply", file_of(with_teams(vision={"limit": {"gpu": 1}}))).out
    assert all(part in printed for part in ("teams.vision.limit.gpu", "It affects 3 jobs.", "Applied."))
    wait_until(lambda: "cannot run unless" in fabctl("why", large).out, "the job to be told")
    assert "holds 2 of its limit of 1" in fabctl("why", small).out
    assert system.client.job(running).phase == "running"
    assert "by operator" in fabctl("config", "show").out


def test_k13b_a_file_that_promises_more_than_the_fleet_is_refused_and_changes_nothing(system, fabctl):
    fill_vision(system)
    sweep = system.submit(job(gpu=1, sweep={"n": list(range(500))}))
    wait_until(lambda: system.client.sweep(sweep).counts == {"queued": 500}, "preflight")
    before = system.client.config()
    promises = {"vision": 6, "speech": 3, "metered": 3}
    greedy = with_teams(**{team: {"guaranteed": {"gpu": gpus}} for team, gpus in promises.items()})

    for command in ("check", "diff", "apply"):
        told = fabctl("config", command, file_of(greedy), expect=2).err
        assert "12" in told
        assert "8" in told
    with pytest.raises(RefusedError, match="12"):
        system.client.apply_config(greedy)

    assert system.client.config() == before
    assert system.client.cancel_sweep(sweep).counts == {"cancelled": 500}


def test_of_two_operators_who_saw_one_revision_only_the_first_applies(system, second):
    revision = system.client.config().revision
    assert system.client.apply_config(with_teams(first={}), revision=revision).applied
    with pytest.raises(RefusedError, match="no longer in force"):
        second.apply_config(with_teams(second={}), revision=revision)
    assert "first" in second.config().config["teams"]


def test_a_restart_keeps_what_was_applied_and_the_other_gateway_serves_meanwhile(system, second):
    system.client.apply_config(with_teams(audio={}))
    before = second.config()
    system.part("gateway", 1).stop()
    assert system.run(job(team="audio")).phase == "succeeded"
    system.part("gateway", 1).start()
    assert second.config() == before


def test_a_diff_shows_that_guessing_is_turned_off_and_not_left_out(fabctl):
    file = file_of(CONFIG | {"policy": CONFIG.get("policy", {}) | {"learnt": {"backfill_margin": None}}})
    assert "null (never)" in fabctl("config", "diff", file).out


def test_j21_never_is_applied_shown_and_kept_over_a_restart(system, fabctl):
    file = file_of(CONFIG | {"policy": CONFIG.get("policy", {}) | {"rebalance_after": None}})
    assert "null (never)" in fabctl("config", "diff", file).out
    assert "Applied." in fabctl("config", "apply", file).out
    system.part("gateway", 1).stop()
    system.part("gateway", 1).start()
    assert "rebalance_after: null" in fabctl("config", "show").out
    assert "Fair share preempts nothing" in fabctl("policy").out
    assert "No change" in fabctl("config", "diff", file).out


@pytest.mark.parametrize("text", ["", "# pools: []\n\n", "\ufeff---\r\n"])
def test_j21_an_empty_file_is_not_applied_unasked(system, fabctl, text):
    Path("empty.yaml").write_text(text)
    before = system.client.config()
    assert "is empty" in fabctl("config", "check", "empty.yaml").out
    assert "is empty" in fabctl("config", "diff", "empty.yaml").err
    assert "add --yes" in fabctl("config", "apply", "empty.yaml", expect=2).err
    assert system.client.config() == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("typed", "options", "applied"), [("\n", [], False), ("y\n", [], True), ("", ["--yes"], True)]
)
def test_j21_an_empty_file_is_applied_once_it_is_said_to_be_meant(
    system, fabctl, monkeypatch, typed, options, applied
):
    Path("empty.yaml").touch()
    monkeypatch.setattr("sys.stdin", Terminal(typed))
    fabctl("config", "apply", "empty.yaml", *options, expect=0 if applied else 1)
    assert (system.client.config().config == {}) == applied


def test_a_submitter_with_a_limit_of_their_own_can_change_a_jobs_priority(system):
    own = {"limit_per_submitter": {"gpu": 0}, "submitter_limits": {"operator": {"gpu": 2}}}
    system.client.apply_config(with_teams(vision=CONFIG["teams"]["vision"] | own))
    fill_vision(system)
    assert system.client.set_priority(waiting(system), "high").priority == "high"
