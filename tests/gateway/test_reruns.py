"""A rerun with changes."""

import pytest

from fabric_jobs.client import RefusedError
from tests.gateway.fleet import job


def test_a_rerun_changes_what_it_is_told_to_and_its_key_makes_one_job(system, fabctl):
    asked = {"env": {"A": "a", "B": "b"}, "params": {"lr": 1}, "labels": {"try": "1", "paper": "x"}}
    first = system.run(job("echo $A $B $FABRIC_PARAM_LR", gpu="A100:1", timeout="1h", **asked))
    options = (
        "--gpu",
        2,
        "--timeout",
        "5m",
        "-e",
        "B=new",
        "--param",
        "lr=0.10",
        "-l",
        "Try=2",
        "--key",
        "k2",
    )
    again = fabctl("rerun", first.id, *options, "--wait", "--json").json()

    assert "".join(system.client.logs(again["id"])) == "a new 0.10\n"
    assert (again["gpus"], again["labels"], again["rerun_of"]) == (2, {"paper": "x", "try": "2"}, first.id)
    assert (again["spec"]["timeout_ms"], again["spec"]["claim"]["gpu_models"]) == (300_000, ["A100"])

    # Without the key this is refused, since there is no checkpoint.
    repeated = system.client.rerun(first.id, key="k2", resume=True)
    assert (repeated.id, repeated.created) == (again["id"], False)
    for changes in ({"image": "busybox"}, {"Team": "speech"}, {"sweep": {"n": [1]}}, {"timeout": "soon"}):
        with pytest.raises(RefusedError) as refused:
            system.client.rerun(first.id, changes=changes)
        assert refused.value.code == "invalid"
