"""One story on a live system, read back from a real Jaeger and from each service's metrics."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import Jaeger
from tests.support.system import System
from tests.support.waiting import wait_until

CALLER_TRACE, CALLER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CONFIG = {
    "pools": [
        {"name": "a100", "machine": {"cpu": 8, "memory": "32Gi", "disk": "100Gi", "gpu": {"model": "A100"}}}
    ],
    "teams": {"vision": {"limit": {"gpu": 1}}, "speech": {}},
    "policy": {"min_run": 0, "grace": "1s"},
}
RUNS_TWICE = ["sh", "-c", 'echo $TRACEPARENT; [ "$FABRIC_RUN" = 2 ] || exec sleep 600']


def job(team, command, **fields):
    return {"team": team, "command": command, "resources": {"gpu": 1}, "timeout": "1h", **fields}


def metrics(system):
    """The value of each sample, by name and then its labels' values in the order of their names."""
    texts = [httpx.get(system.part(name).metrics_url, trust_env=False).text for name in system.instances]
    families = [family for text in texts for family in text_string_to_metric_families(text)]
    samples = [sample for family in families for sample in family.samples]
    values = {
        (each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples
    }
    return values | {"names": {family.name for family in families}}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A job waits for its team's limit, runs, is preempted, and finishes."""
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as jaeger:
        env = {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": jaeger.zipkin_url, "FABRIC_JAEGER_URL": jaeger.url}
        with System(tmp_path_factory.mktemp("system"), CONFIG, env={"*": env}) as system:
            first = system.submit(job("vision", ["sleep", "600"]))
            system.until(first, "running")
            hero = system.submit(
                job("vision", RUNS_TWICE, preemptible=True, priority="low", name="hero"),
                traceparent=f"00-{CALLER_TRACE}-{CALLER_SPAN}-01",
            )
            told = SimpleNamespace(system=system, jaeger=jaeger, hero=hero)
            wait_until(lambda: waited_ms(told) >= 4000, "the wait so far")
            told.while_waiting = metrics(system)
            system.part("publisher").stop()
            system.client.cancel(first)
            system.until(hero, "running")
            system.part("publisher").start()
            told.winner = system.run(job("speech", ["false"], priority="high"))
            assert system.until(hero).phase == "succeeded"
            wait_until(lambda: named(told, CALLER_TRACE, "succeeded"), "the outcome")
            wait_until(lambda: named(told, CALLER_TRACE, "job"), "the root")
            wait_until(
                lambda: sum(span.name == "compute held" for span in spans(told, CALLER_TRACE)) == 2, "runs"
            )
            yield told


def spans(story, trace_id):
    """By id, so a span that a restart sent twice counts once."""
    found = httpx.get(f"{story.jaeger.url}/api/traces/{trace_id}", trust_env=False).json()["data"] or []
    by_id = {
        span["spanID"]: SimpleNamespace(
            id=span["spanID"],
            name=span["operationName"],
            service=trace["processes"][span["processID"]]["serviceName"],
            start_ms=span["startTime"] // 1000,
            length_ms=span["duration"] // 1000,
            parents=[reference["spanID"] for reference in span["references"]],
            tags={tag["key"]: tag["value"] for tag in span["tags"] if tag["key"] != "service.instance.id"},
        )
        for trace in found
        for span in trace["spans"]
    }
    return list(by_id.values())


def named(story, trace_id, name):
    return next((span for span in spans(story, trace_id) if span.name == name), None)


def ms(moment):
    return round(datetime.fromisoformat(moment).timestamp() * 1000)


def waited_ms(story):
    return sum(span.length_ms for span in spans(story, CALLER_TRACE) if span.name == "queued: team_at_limit")


def as_timeline(found):
    """With the pieces of each wait put together again."""
    lengths = Counter()
    for span in found:
        if "fabric.phase" in span.tags:
            before_ms = round(float(span.tags.get("fabric.waited_s", 0)) * 1000) - span.length_ms
            start_ms = span.start_ms - max(before_ms, 0)
            lengths[
                start_ms, span.id if span.length_ms == 0 else "", span.tags["fabric.phase"], span.service
            ] += span.length_ms
    return sorted((start, length, phase, service) for (start, _, phase, service), length in lengths.items())


def test_o1_the_root_lasts_as_long_as_the_job_so_a_search_by_duration_finds_it(story):
    timeline = story.system.fabctl("timeline", story.hero, "--json").json()
    start_ms, length_ms = ms(timeline[0]["start"]), ms(timeline[-1]["end"]) - ms(timeline[0]["start"])
    root = named(story, CALLER_TRACE, "job")
    assert (root.start_ms, root.length_ms) == (start_ms, length_ms)

    def longer_than(least_ms):
        query = {"service": "fabric-gateway", "operation": "job", "minDuration": f"{least_ms}ms"}
        found = httpx.get(f"{story.jaeger.url}/api/traces", params=query, trust_env=False).json()["data"]
        return [trace["traceID"] for trace in found]

    assert CALLER_TRACE in longer_than(length_ms - 1)
    assert CALLER_TRACE not in longer_than(length_ms + 1)


def test_o1_the_spans_agree_with_the_timeline_and_none_is_left_over(story):
    timeline = story.system.fabctl("timeline", story.hero, "--json").json()
    assert {"team_at_limit", "preempted"} <= {line["code"] for line in timeline}
    assert as_timeline(spans(story, CALLER_TRACE)) == sorted(
        (ms(line["start"]), ms(line["end"]) - ms(line["start"]), line["phase"], f"fabric-{line['layer']}")
        for line in timeline
    )


def test_it_is_one_trace_under_the_callers_span_with_every_service_on_its_path(story):
    found, root = spans(story, CALLER_TRACE), named(story, CALLER_TRACE, "job")
    assert root.parents == [CALLER_SPAN]
    assert {tuple(span.parents) for span in found if span.id != root.id} == {(root.id,)}
    path = ("gateway", "preflight", "admission", "placement", "executor", "publisher")
    assert {span.service for span in found} == {f"fabric-{name}" for name in path}
    assert named(story, CALLER_TRACE, "queued: team_at_limit").tags["fabric.reason.team"] == "vision"


def test_a_preemption_links_both_traces_and_a_failure_is_an_error(story):
    theirs = story.winner.trace_id
    assert named(story, CALLER_TRACE, "preempted").tags["fabric.other_trace"] == theirs
    assert named(story, theirs, "preempts").tags["fabric.other_trace"] == CALLER_TRACE
    assert wait_until(lambda: named(story, theirs, "failed: exit_code"), "the failure").tags["error"] is True
    assert not any("error" in span.tags for span in spans(story, CALLER_TRACE))


def test_o2_an_applications_failure_is_an_error_of_the_executor_alone(story):
    theirs = story.winner.trace_id
    wait_until(lambda: named(story, theirs, "run failed") and named(story, theirs, "compute held"), "the run")
    assert {span.service for span in spans(story, theirs) if "error" in span.tags} == {"fabric-executor"}


def test_a_run_is_told_its_trace(story):
    root = named(story, CALLER_TRACE, "job")
    assert "".join(story.system.client.logs(story.hero)) == f"00-{CALLER_TRACE}-{root.id}-01\n"


def test_a_job_is_found_by_id_team_and_reason(story):
    for tag in (f"fabric.job:{story.hero}", "fabric.team:vision", "fabric.reason:team_at_limit"):
        query = {"service": "fabric-admission", "tag": tag}
        found = httpx.get(f"{story.jaeger.url}/api/traces", params=query, trust_env=False).json()["data"]
        assert CALLER_TRACE in [trace["traceID"] for trace in found]
        assert story.winner.trace_id not in [trace["traceID"] for trace in found]


def test_metrics_show_the_wait_and_then_its_length(story):
    during, after = story.while_waiting, metrics(story.system)
    assert during["fabric_jobs_waiting", "admission", "team_at_limit"] == 1
    assert during["fabric_gpus", "a100", "held"] == during["fabric_team_gpus", "held", "vision"] == 1
    assert after["fabric_jobs_waiting", "admission", "team_at_limit"] == 0
    assert after["fabric_gpus", "a100", "free"] == after["fabric_preemptions_total",] == 1
    waited_s = waited_ms(story) / 1000
    assert after["fabric_wait_seconds_sum", "admission", "team_at_limit"] == waited_s
    assert [after["fabric_jobs_ended_total", each] for each in ("succeeded", "failed", "cancelled")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_alerts_and_the_dashboard_use_only_metrics_that_exist(story, file):
    text = yaml.safe_dump(
        yaml.safe_load((Path(__file__).parents[2] / "deploy/monitoring" / file).read_text())
    )
    used = {re.sub("_(total|bucket|sum|count)$", "", name) for name in re.findall(r"\bfabric_\w+", text)}
    assert len(used) > 10
    assert used <= metrics(story.system)["names"]


def test_a_lost_trace_is_rebuilt_from_the_log(story):
    before = {span.id: vars(span) for span in spans(story, CALLER_TRACE)}
    story.jaeger.restart()
    assert spans(story, CALLER_TRACE) == []

    link = story.system.fabctl("trace", story.hero, "--rebuild").stdout

    assert link == f"{story.jaeger.url}/trace/{CALLER_TRACE}\n"
    wait_until(lambda: len(spans(story, CALLER_TRACE)) == len(before), "the spans")
    assert {span.id: vars(span) for span in spans(story, CALLER_TRACE)} == before
