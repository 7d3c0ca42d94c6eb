"""The harness really runs the source that it is given."""

import pytest

from tests.support.releases import THIS_RELEASE, changed_copy
from tests.support.system import System

MARKED = {"fabric_jobs/__init__.py": [('"""\n', '"""\nprint("a changed copy", flush=True)\n')]}


def test_an_instance_runs_a_changed_copy_and_comes_back(tmp_path):
    with System(tmp_path / "system", services=["preflight"]) as system:
        preflight = system.part("preflight")
        assert "a changed copy" not in preflight.log()
        assert preflight.use(changed_copy(tmp_path / "copy", MARKED)).log().count("a changed copy") == 1
        assert preflight.use(THIS_RELEASE).log().count("a changed copy") == 1


def test_a_change_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(AssertionError, match="does not contain 'no such text'"):
        changed_copy(tmp_path, {"services/fabric_jobs/__init__.py": [("no such text", "")]})
