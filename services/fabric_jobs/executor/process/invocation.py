"""The words, variables and folder with which a replica's setup or command starts."""

import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import NamedTuple

from fabric_jobs.executor.process import accelerate
from fabric_jobs.executor.process.order import Order, ReplicaOrder, Stage

VIRTUALENV_SCRIPT = Path(__file__).with_name("virtualenv.py")
SHELLS = frozenset({"sh", "ash", "bash", "busybox", "dash", "ksh", "mksh", "zsh"})


class Invocation(NamedTuple):
    words: list[str]
    env: dict[str, str]
    working_dir: str


def of_virtualenv(replica: ReplicaOrder) -> Invocation | None:
    """What gives a job with a setup its own Python environment, if it has a Python at all."""
    env = _environment(replica)
    python = shutil.which("python3", path=env.get("PATH"))
    if python is None:
        return None
    return Invocation([python, str(VIRTUALENV_SCRIPT), f"{replica['own']}/venv"], env, "/")


def of_stage(order: Order, replica: ReplicaOrder, stage: Stage) -> Invocation:
    env, own, words = _environment(replica), Path(replica["own"]), order[stage]
    if order["setup"] and (own / "venv/pyvenv.cfg").exists():
        env |= {"VIRTUAL_ENV": f"{own}/venv", "PATH": f"{own}/venv/bin:{env.get('PATH', os.defpath)}"}
    if words[0].startswith("#!"):
        if "python" in words[0].partition("\n")[0]:
            # As if the script lay in the source.
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [replica["working_dir"], env.get("PYTHONPATH")]))
        words = [*_script(words[0], own / stage), *words[1:]]
    elif order["expand"] and not _is_for_a_shell(words):
        words = [expanded(word, env) for word in words]
    if stage == "command":
        accelerate.configure(env, Path(replica["home"]), own)
        words = [*order["entrypoint"], *words]
    return Invocation(words, env, replica["working_dir"])


def expanded(text: str, env: Mapping[str, str]) -> str:
    """As in a shell, a variable that is not set is empty."""
    return Template(text).safe_substitute(defaultdict(str, env))


def _environment(replica: ReplicaOrder) -> dict[str, str]:
    env = dict(replica["env"])
    for name, text in replica["expanded_env"].items():
        env[name] = expanded(text, env)
    return env


def _is_for_a_shell(words: list[str]) -> bool:
    return Path(words[0]).name in SHELLS and any(re.fullmatch("-[a-z]*c", word) for word in words[1:-1])


def _script(text: str, file: Path) -> list[str]:
    """The interpreter is started by name, since the folder may be mounted noexec."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    return [*shlex.split(text.partition("\n")[0].removeprefix("#!")), str(file)]
