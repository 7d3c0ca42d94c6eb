import pytest

from fabric_jobs.preflight.command_advice import advice_on
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import validate_job
from tests.support.builders import spec

GOES_ON, PIPE, NO_PIPEFAIL, LITERAL = "goes on after", "before a |", "may refuse", "expand: true"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python prepare.py\npython train.py", [GOES_ON]),
        ("cd src; python train.py", [GOES_ON]),
        (["bash", "-lc", "make; make test"], [GOES_ON]),
        ("#!/usr/bin/env bash\nmake\nmake test | tee log", [GOES_ON, PIPE]),
        ("set -e\npython train.py | tee log", [PIPE]),
        ("set -eo pipefail\npython train.py | tee log", [NO_PIPEFAIL]),
        ("for seed in 1 2; do python train.py $seed; done", [GOES_ON]),
        ("python a.py &\npython b.py &\nwait", ["a bare `wait`"]),
        ("set -e\ncd src && make\nmake test", ["before an &&"]),
        pytest.param("cat <<E\n" + "\n" * 60_000 + "x; y", [], id="too long to read"),
        (["echo", "$FABRIC_PARAM_RATE"], [LITERAL]),
        ("#!/bin/bash\nset -euo pipefail\nmake\nmake test | tee log", []),
        ("#!/bin/sh -e\nmake\nmake test", []),
        ("export A=1\n# first; then\npython train.py \\\n  --rate $A", []),
        ("make &&\nmake test || true", []),
        ("python -c 'import a; a.run(1 | 2)'", []),
        ("python - <<EOF\nimport a\na.run()\nEOF", []),
        ("#!/usr/bin/python3\nimport a\na.run('$HOME')", []),
        (["python", "-c", "import a; a.run()"], []),
    ],
)
def test_j13_j14_a_command_that_hides_failures_or_names_a_variable_gets_a_note(command, expected):
    notes = list(advice_on(spec(command=validate_job({"command": command}).command)))
    assert len(notes) == len(expected), notes
    assert all(words in note for words, note in zip(expected, notes, strict=True))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"params": {"prompt": "x" * 200_000}}, "parameter 'prompt' is 200,020 bytes"),
        ({"params": {"words": ["é"] * 20_000}}, "parameter 'words'"),
        ({"sweep": {"prompt": ["short", "x" * 200_000]}}, "parameter 'prompt'"),
        ({"env": {"TEXT": "\N{ROCKET}" * 40_000}}, "variable TEXT"),
        ({"command": ["echo", "\N{ROCKET}" * 40_000]}, "word 2 of `command`"),
        ({"params": {f"p{n}": ["\N{ROCKET}" * 10_000] for n in range(20)}}, "its variables and words"),
    ],
)
def test_j19_what_no_process_could_be_given_is_refused_at_once(fields, named):
    with pytest.raises(BadFile, match="put it in a file") as refusal:
        validate_job({"command": "true"} | fields)
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("pip install 'a b'", ("sh", "-ec", "pip install 'a b'")),
        (["pip", "install", "."], ("pip", "install", ".")),
        (["python", "-c", "import a"], ("python", "-c", "import a")),
        (["make", "pip install ."], ("sh", "-ec", "make\n(exit $?)\npip install .")),
        ("#!/bin/bash\nmake all", ("#!/bin/bash\nmake all\n",)),
    ],
)
def test_a_setup_is_words_lines_or_a_script_and_reads_back_the_same(setup, words):
    job = validate_job({"command": "true", "setup": setup})
    assert job.setup == validate_job(job.to_request()).setup == words
