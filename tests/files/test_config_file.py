from pathlib import Path

import pytest
import yaml

from fabric_schemas.config import Config
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.envelope import Entry, decode
from fabric_schemas.files.config import read_config, validate_config
from fabric_schemas.files.errors import BadFile

SAMPLE = (Path(__file__).parent / "fabric.yaml").read_text()
EIGHT_GPUS = "pools: [{name: a, nodes: 2, machine: {cpu: 16, memory: 64Gi, gpu: {model: A100, count: 4}}}]\n"
CATALOGUE = b"type,vcpu,memory_gib,gpu_model,gpus,gpu_memory_gib,usd_per_hour\ng6.large,16,64,L4,2,22,1.32\n"


def read(text):
    return read_config(text.encode(), "fabric.yaml", {"types.csv": CATALOGUE}.__getitem__)


def refusal(text):
    with pytest.raises(BadFile) as caught:
        read(text)
    return str(caught.value)


def test_an_empty_file_is_the_default():
    assert read("# nothing yet\n") == Config()


def test_a_file_survives_the_journey_as_json():
    config = read(SAMPLE)
    assert config.pools[0].machine.cuda == "12.10"
    assert validate_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(("\ufeff" + SAMPLE.replace("\n", "\r\n")).encode(), id="BOM and CRLF"),
        pytest.param(SAMPLE.encode("utf-16"), id="UTF-16"),
        pytest.param(
            SAMPLE.replace("class_limits", "classLimits").replace("pools:", "Pools:").encode(), id="keys"
        ),
        pytest.param(SAMPLE.replace("512Gi", "512 GiB").replace("90s", "00:01:30").encode(), id="units"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert read_config(data) == read(SAMPLE)


def test_a_team_needs_only_a_name():
    assert list(read("teams:\n  vision:\n  speech: {}\n").teams) == ["vision", "speech"]


def test_a_misspelt_key_is_found_however_deep():
    assert refusal("teams:\n  vision:\n    garanteed: {gpu: 2}\n") == (
        "fabric.yaml:3: teams.vision.garanteed: unknown key; did you mean 'guaranteed'?"
    )


def test_k13b_guarantees_beyond_a_fixed_fleet_are_refused():
    teams = "teams: {a: {guaranteed: {gpu: %d}}, b: {guaranteed: {gpu: 3}}, c: {guaranteed: {gpu: 3}}}"
    assert refusal(EIGHT_GPUS + teams % 6) == (
        "fabric.yaml:2: teams: the guarantees add up to 12 GPUs, and the fleet has 8 GPUs: "
        "lower them, or add nodes"
    )
    assert len(read(EIGHT_GPUS + teams % 2).teams) == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("teams: {a: {guaranteed: {cpu: 33}}}", "add up to 33 cores, and the fleet has 32 cores"),
        ("teams: {a: {guaranteed: {memory: 1Ti}}}", "1Ti of memory, and the fleet has 128Gi of memory"),
        ("teams: {a: {guaranteed: {models: {h100: 1}}}}", "1 H100 GPUs, and the fleet has 0 H100 GPUs"),
        ("teams: {a: {guaranteed: {models: {a100: 5}}}, b: {guaranteed: {gpu: 4}}}", "add up to 9 GPUs"),
        ("departments: {d: {guaranteed: {gpu: 6}}}\nteams: {a: {guaranteed: {gpu: 3}}}", "add up to 9 GPUs"),
        (
            "departments: {d: {limit: {gpu: 2}}}\nteams: {a: {department: d, guaranteed: {gpu: 3}}}",
            "departments.d.limit.gpu: its teams are guaranteed 3 GPUs",
        ),
        ("teams: {a: {department: d}}", "there is no department 'd'; the file has none"),
        ("teams: {a: {class_limits: {hihg: {gpu: 1}}}}", "no priority class 'hihg'; did you mean 'high'?"),
        ("policy: {classes: {batch: {rank: 0}}}", "add that class, or set defaults.priority"),
        ("teams: {a.b: {}}", "a team's name is up to 63 lower-case letters"),
        ("kubernetes: {pools: {b: {gpus: dra}}}", "there is no pool 'b'"),
    ],
)
def test_parts_that_disagree_are_refused(text, said):
    assert said in refusal(EIGHT_GPUS + text)


def test_a_departments_guarantee_and_its_teams_count_once():
    text = "departments: {d: {guaranteed: {gpu: 8}}}\nteams: {a: {department: d, guaranteed: {gpu: 8}}}"
    assert read(EIGHT_GPUS + text).departments["d"].guaranteed.gpu_milli == 8000


def test_a_growing_pool_counts_at_its_maximum():
    text = "cloud: {catalogue: types.csv}\npools: [{name: b, grow: {types: [%s], max: 3}}]\n"
    assert read(text % "g6.*" + "teams: {a: {guaranteed: {gpu: 6}}}").cloud.catalogue[0].name == "g6.large"
    assert "the fleet has 6 GPUs when fully grown" in refusal(
        text % "g6.*" + "teams: {a: {guaranteed: {gpu: 7}}}"
    )
    assert "no machine type 'g6.larg'; did you mean 'g6.large'?" in refusal(text % "g6.larg")


def test_nodes_that_report_themselves_bound_no_guarantee():
    assert read("pools: [{name: cluster}]\nteams: {a: {guaranteed: {gpu: 900}}}").pools[0].machine is None


def test_a_file_sent_as_json_cannot_have_the_gateway_read_a_path():
    with pytest.raises(BadFile, match="a catalogue cannot be read from here"):
        validate_config(yaml.safe_load("cloud: {catalogue: types.csv}"))


@pytest.mark.parametrize("line", ["rebalance_after: null", "rebalance_after: ~", "RebalanceAfter: Null"])
def test_j21_null_means_never_in_the_file_the_request_and_the_log(line):
    config = read(f"policy:\n  {line}\n  grace:\n")
    assert (config.policy.rebalance_ms, config.policy.grace_ms) == (None, Config().policy.grace_ms)
    assert validate_config(config.model_dump(mode="json", exclude_defaults=True)) == config
    assert decode(Entry(ConfigApplied(config=config), "gateway", 0, "e1").encode(), 1).event.config == config
