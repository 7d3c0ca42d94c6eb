"""Keep a state folder with a rich past, and its release's answers about it.

python -m tests.compatibility.freeze_history PATH/TO/THAT/RELEASES/bin/fabctl
"""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.compatibility.frozen import FREQUENT_CHECKPOINTS, RELEASES, folder_to_freeze, pack, up_to_freeze
from tests.compatibility.history_answers import ask, questions
from tests.compatibility.history_checks import check_that_it_all_happened
from tests.compatibility.history_story import live_through_it
from tests.compatibility.plain_api import PlainApi

_FLEET = Path(__file__).with_name("history_fleet.yaml")
_STAND_IN_DRIVER = Path(__file__).parents[1] / "support/libcuda.c"


def _enforcing_driver(folder):
    """The variables under which a node passes its probe, and so shares its GPU."""
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", _STAND_IN_DRIVER], check=True)
    (folder / "behaviour").write_text("enforce")
    return {
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN_CUDA": str(folder / "behaviour"),
        "FABRIC_PASS_ENV": "STAND_IN_CUDA",
    }


def main(fabctl):
    release = RELEASES / subprocess.check_output([fabctl, "--version"], text=True).split()[-1]
    assert not (release / "history.tar.gz").exists(), (
        f"{release.name} has its history: it is never made again"
    )
    with folder_to_freeze() as folder, tempfile.TemporaryDirectory() as scratch:
        config = shutil.copy(_FLEET, folder / "fabric.yaml")
        env = _enforcing_driver(Path(scratch)) | {"FABRIC_ARCHIVE_AFTER": "1s"} | FREQUENT_CHECKPOINTS
        with up_to_freeze(fabctl, Path(scratch), config, env) as up, PlainApi(up.state) as api:
            live_through_it(up, api)
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            answers = ask(api, questions(api, now))
        check_that_it_all_happened(answers, up.state)
        release.mkdir(exist_ok=True)
        pack(release / "history.tar.gz", [config], up.state)
    (release / "history-answers.json.gz").write_bytes(gzip.compress(json.dumps(answers, indent=1).encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
