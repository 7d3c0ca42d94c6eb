import pytest

from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.pipeline import read_request, validate_request

FILE = """\
name: fit
team: vision
replicas: 2
env: {A: all, B: all}
resources: {cpu: 4, memory: 8Gi}
steps:
  Gather: {after: train, when: afterany, command: gather, replicas: 1}
  train: {inputs: {data: "job:prepare/shards"}, command: train, env: {B: own}, resources: {cpu: 2}}
  prepare: {command: prepare}
"""


def test_steps_inherit_what_they_do_not_give_and_come_in_order():
    steps = read_request(FILE.encode()).steps
    assert [(name, step.name, step.team, step.replicas, step.when) for name, step in steps.items()] == [
        ("prepare", "fit-prepare", "vision", 2, None),
        ("train", "fit-train", "vision", 2, "success"),
        ("gather", "fit-gather", "vision", 1, "any"),
    ]
    train = steps["train"]
    assert (train.env, train.resources.cpu_milli, train.resources.memory_bytes) == (
        {"A": "all", "B": "own"},
        2000,
        8 * 2**30,
    )


def test_a_pipeline_reads_the_same_as_a_request_and_as_windows_saves_it():
    pipeline = read_request(FILE.encode())
    assert validate_request(pipeline.to_request()) == pipeline
    assert read_request(FILE.replace("steps", "Steps").replace("\n", "\r\n").encode("utf-8-sig")) == pipeline


@pytest.mark.parametrize(
    ("steps", "line", "words"),
    [
        ("a: {after: b}\n  b: {after: a}", 3, "steps wait for each other"),
        ("prepare: {}\n  train: {after: prepar}", 4, "did you mean 'prepare'?"),
        ("a: {}\n  b: {timeot: 1h}", 4, "did you mean 'timeout'?"),
        ("a: {team: other}", 3, "all steps are for one team"),
        ("stage-1: {}", 3, "write 'stage_1'"),
        ("a: {}\n  A: {}", 2, "letter case"),
        ("a: {when: sometimes}", 3, "'success', 'failure' or 'any'"),
        ("\n  ".join(f"s{n}: {{sweep: {{x: {list(range(900))}}}}}" for n in range(5)), 2, "4,500 jobs"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_with_its_line(steps, line, words):
    with pytest.raises(BadFile) as refused:
        read_request(f"command: x\nsteps:\n  {steps}\n".encode())
    (problem,) = refused.value.problems
    assert words in problem.message
    assert problem.line == line


def test_a_step_needs_a_command_from_somewhere():
    with pytest.raises(BadFile, match=r"steps\.b.*command"):
        read_request(b"steps: {a: {command: x}, b: {after: a}}")
