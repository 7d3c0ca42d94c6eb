"""What the chart grants, and refuses, when a team adopts workloads."""

import pytest
import yaml

from tests.deploy.test_chart import CHART, helm, pod_of, render
from tests.support.kube_workloads import POLICY_API


def adopting(adopt, **kubernetes):
    teams = {"vision": {}, "speech": {}}
    return {"config": {"teams": teams, "kubernetes": {"teams": {"vision": {"adopt": adopt}}, **kubernetes}}}


def test_the_executor_alone_may_change_workloads_and_only_where_a_team_adopts():
    done = helm("template", "fabric", CHART, "--api-versions", POLICY_API, values=adopting("all"))
    objects = [item for item in yaml.safe_load_all(done.stdout) if item]
    ours = [item for item in objects if item["metadata"]["name"].endswith(":workloads")]

    rights = {
        item["metadata"].get("namespace"): {verb for rule in item["rules"] for verb in rule["verbs"]}
        for item in ours
        if "rules" in item
    }
    assert rights == {None: {"list", "watch"}, "fabric-vision": {"patch"}}
    without = render(adopting("none"))
    account = pod_of(without, "executor")["serviceAccountName"]
    assert [each["name"] for item in ours for each in item.get("subjects", ())] == [account, account]
    assert not [name for kind, name in without if name.endswith(":workloads") or "Admission" in kind]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (adopting("all"), "needs MutatingAdmissionPolicy"),
        (adopting("all", namespaces={"vision": "default"}), "would hold Fabric's own pods"),
    ],
)
def test_it_refuses_to_manage_a_namespace_that_it_could_not_or_must_not_hold(values, cause):
    assert cause in helm("template", "fabric", CHART, values=values).stderr
