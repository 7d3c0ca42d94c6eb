import pytest

from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import validate_job
from fabric_schemas.files.overrides import overridden


def with_gpu(gpu):
    return validate_job({"command": "x", "resources": {"gpu": gpu, "cpu": 4}})


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        pytest.param("A100:1", 2, "A100:2", id="a count keeps the models"),
        pytest.param("A100:4", "H100", "H100:4", id="a model keeps the count"),
        pytest.param("A100:4", {"H100": 2}, "H100:2", id="SkyPilot's form"),
        pytest.param("A100:4", {"models": None}, 4, id="any model"),
        pytest.param("A100:4", "0", 0, id="none drops the rest"),
        pytest.param(0, "H100", "H100", id="a model for a job that had no GPU"),
        pytest.param(
            "A100:4", {"slice": "8Gi"}, {"slice": "8Gi", "models": "A100"}, id="another kind of amount"
        ),
        pytest.param("A100:4", None, None, id="null"),
    ],
)
def test_a_change_of_gpus_keeps_what_it_does_not_name(old, change, new):
    assert overridden(with_gpu(old).to_request(), {"resources": {"gpu": change}}) == with_gpu(new)


def test_mappings_are_merged_and_a_parameter_is_replaced_whole():
    old = {"command": "x", "env": {"A": "1", "B": "2"}, "params": {"net": {"depth": 2}, "lr": 1}}
    new = overridden(old, {"env": {"A": None, "C": 3}, "params": {"net": {"width": 8}}})
    assert (new.env, new.params) == ({"B": "2", "C": "3"}, {"net": {"width": 8}, "lr": 1})


@pytest.mark.parametrize(
    "change", [{"resources": {"gpu": "a:b:c"}}, {"resources": 3}, {"command": None}, {"timout": 1}]
)
def test_a_bad_change_is_worded_as_in_a_file(change):
    with pytest.raises(BadFile):
        overridden(with_gpu(1).to_request(), change)
