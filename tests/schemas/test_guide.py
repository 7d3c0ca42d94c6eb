import re
from pathlib import Path

import pytest
from typer.main import get_command

from fabric_jobs.cli.main import build_app
from fabric_schemas.reasons import REASONS
from fabric_schemas.reasons.guide import entry_for, guide


def test_every_reason_has_an_entry_and_no_other_code_has():
    assert guide().keys() == REASONS.keys()


def test_each_command_and_option_that_the_guide_names_exists():
    commands = get_command(build_app()).commands
    text = " ".join(sentence for entry in guide().values() for sentence in entry.sentences)
    named = re.findall(r"`fabctl (\w+)(?: (-[-\w]+))?", text)
    assert len(named) > 10
    for command, option in named:
        assert option in ("", *(each for parameter in commands[command].params for each in parameter.opts))


def test_operators_are_woken_only_for_what_is_their_move():
    alerts = (Path(__file__).parents[2] / "deploy/monitoring/alerts.yaml").read_text()
    codes = re.search(r'fabric_oldest_wait_seconds\{reason=~"(.*?)"', alerts)[1].split("|")
    assert {guide()[code].move for code in codes} == {"operator"}


def test_a_code_is_found_however_it_is_typed_and_a_slip_gets_a_hint():
    assert entry_for(" No-Room").code == "no_room"
    with pytest.raises(ValueError, match="Did you mean 'stock_out'"):
        entry_for("stockout")
