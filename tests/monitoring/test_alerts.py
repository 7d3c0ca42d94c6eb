import json
import re
import subprocess
from pathlib import Path

import yaml

from fabric_schemas.reasons.guide import guide
from tests.support.servers import program

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/monitoring/alerts.yaml"


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_is_valid_and_has_a_runbook_entry():
    promtool("check", "rules", ALERTS)
    alerts = {rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
    assert alerts == set(re.findall(r"^\| `(Fabric\w+)`", (ROOT / "docs/on-call.md").read_text(), re.M))


def test_the_operator_is_called_for_each_wait_that_is_the_operators_move():
    never_a_wait = {"possibility_changed", "machine_faulty", "start_timed_out", "outputs_not_saved"}
    with_alerts_of_their_own = {"service_down", "log_down"}
    rules = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
    called = re.search(r'reason=~"(.*?)"', rules["FabricJobsNeedAnOperator"]["expr"])[1].split("|")
    theirs = {code for code, entry in guide().items() if entry.move == "operator"}
    assert set(called) == theirs - never_a_wait - with_alerts_of_their_own


def test_each_of_the_dashboards_queries_is_valid(tmp_path):
    panels = json.loads((ALERTS.parent / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    rules = [
        {"record": f"q{n}", "expr": each.replace("$__rate_interval", "5m")} for n, each in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_a_service_is_down_only_when_no_replica_is_active(tmp_path):
    others = ("gateway", "preflight", "placement", "provisioner", "executor", "publisher")
    series = {f'component="{name}"': "1x20" for name in others}
    series |= {
        'component="admission",instance="a"': "1x3 0x16",
        'component="admission",instance="b"': "0x3 1x6 0x9",
    }
    down = {
        "exp_labels": {"component": "admission", "severity": "critical"},
        "exp_annotations": {"summary": "No instance of admission is active."},
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"fabric_active{{{key}}}", "values": each} for key, each in series.items()
        ],
        "alert_rule_test": [
            {"eval_time": time, "alertname": "FabricServiceDown", "exp_alerts": expected}
            for time, expected in (("9m", []), ("15m", [down]))
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    promtool("test", "rules", tmp_path / "test.yaml")
