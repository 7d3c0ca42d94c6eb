"""The supervisor of the `application` container. It runs on the Python of `toolkit`, inside the job's image.

The pod's grace period also has to cover the upload, so the application's is enforced here.
"""

import fcntl
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from fabric_jobs.executor.kubernetes.pod import layout, locked_memory
from fabric_jobs.executor.kubernetes.pod.layout import TO_EXPAND, Folders, LaunchOrder
from fabric_jobs.executor.process.order import Ending, Order, exit_code, is_success
from fabric_jobs.executor.process.supervisor import Supervisor

_LOOK_EVERY_S = 0.1


class _PodSupervisor(Supervisor):
    on_term = {"cause": "stopped"}
    echo_to = 1
    source_folder = "source"
    spare_shell = [f"{sys.prefix}/bin/busybox", "sh"]

    def __init__(self, order: Order, own: Path, gate: Path) -> None:
        super().__init__(order, str(own / layout.DOOR))
        self._own, self._gate = own, gate
        self.extension = gate.with_name(layout.TIMEOUT)

    def run(self) -> Ending:
        while not self.ending and not (self._own / layout.COLLECTING).exists():
            self.pause(_LOOK_EVERY_S)
        ending = super().run()
        # The kubelet evicts a pod that is over a limit on its disk with no more than TERM.
        overrun = self.scratch_overrun() if ending["cause"] == "stopped" else None
        return ending | overrun if overrun else ending

    def before_command(self) -> None:
        (self._own / layout.SET_UP).touch()
        while not self.ending and not self._gate.read_bytes():
            self.pause(_LOOK_EVERY_S)


def _containers_environment() -> dict[str, str]:
    """As the kubelet gave it to our parent. That shell drops what it cannot name, and ours was cleared."""
    entries = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    return {
        name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries if entry)
    }


def _order_of(launch: LaunchOrder, words: list[str]) -> Order:
    folders, env = Folders.under(launch["root"]), _containers_environment()
    to_expand = {
        name.removeprefix(TO_EXPAND): env.pop(name) for name in list(env) if name.startswith(TO_EXPAND)
    }
    setup, rest = words[: launch["setup_words"]], words[launch["setup_words"] :]
    return {
        "setup": setup,
        "entrypoint": rest[: launch["entrypoint_words"]],
        "command": rest[launch["entrypoint_words"] :],
        "expand": launch["expand"],
        "replicas": [
            {
                "folder": launch["root"],
                "own": folders.own,
                "home": folders.home,
                "working_dir": str(Path.cwd() / launch["working_dir"]),
                "log": f"{folders.own}/{layout.LOG}",
                "env": env,
                "expanded_env": to_expand,
            }
        ],
        "cache": launch["cache"],
        "timeout_ms": launch["timeout_ms"],
        "grace_ms": launch["grace_ms"],
        "memory_bytes": 0,  # the kernel holds the container to it
        "scratch_bytes": launch["scratch_bytes"],
    }


def main(order_json: str, *words: str) -> int:
    launch: LaunchOrder = json.loads(order_json)
    own = Path(Folders.under(launch["root"]).own)
    with (own / layout.ALIVE).open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        if warning := locked_memory.raise_limit():
            (own / layout.LOG).write_text(warning)
            print(warning, end="", flush=True)
        supervisor = _PodSupervisor(_order_of(launch, list(words)), own, Path(launch["gate"]))
        ending = supervisor.run()
        with suppress(OSError):  # the disk may be full
            (own / layout.CUT_SHORT).write_text(json.dumps(sorted(supervisor.cut_short)))
            (own / layout.ENDING).write_text(json.dumps(ending))
    Path(launch["message"]).write_text("" if is_success(ending) else json.dumps(ending))
    if is_success(ending):
        return 0
    # Never 0, or the kubelet calls the pod `Succeeded` and forgets that it was evicted.
    return exit_code(ending.get("status") or -signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
