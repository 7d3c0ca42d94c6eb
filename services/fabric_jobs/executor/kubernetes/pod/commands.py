"""The command of each container."""

import json

from fabric_jobs.executor.kubernetes.pod.layout import DOOR, ROOT, TOOLKIT, AgentOrder, Folders, LaunchOrder
from fabric_jobs.executor.process.sampling import USE_FILE

USER_NAME = "fabric"

_LONGEST_WORD = 120_000  # Linux allows 128Ki, and the inputs of a job that follows a large sweep are more
_BUSYBOX = f"{TOOLKIT}/bin/busybox"
# A container's first process discards a signal for which it has no handler yet, and a Python takes a while to
# have one. This shell has one at once, and its child is an ordinary process.
_FIRST_PROCESS = """
trap 'exit 143' TERM
"$@" & child=$!
trap 'interrupted=1; kill -TERM $child' TERM
while interrupted=; wait $child; status=$?; [ "$interrupted" ]; do :; done
exit $status
"""
# A pod has one grace period, which allows for the upload. A sidecar that ignored TERM would use all of it.
_BRIEFLY_PATIENT = """
stop() {
    kill -TERM $child
    for _ in $("$0" seq 50); do kill -0 $child 2> /dev/null || break; "$0" sleep 0.2; done
    exit 143
}
trap stop TERM
"$@" & child=$!
wait $child
"""
# Many programs look their user up, and fail if the image has none with the pod's id.
_NAME_THE_USER = """
list() {
    "$0" cat "/etc/$1" 2> /dev/null
    "$0" grep -q "^[^:]*:[^:]*:$id:" "/etc/$1" 2> /dev/null || printf '\\n%s\\n' "$2"
}
toolkit=$1 name=$2 id=$3 home=$4
list passwd "$name:x:$id:$id::$home:/bin/sh" | "$0" grep . > "$toolkit/passwd"
list group "$name:x:$id:" | "$0" grep . > "$toolkit/group"
"""


def tools() -> list[str]:
    return _supervised("/bin/busybox", "python", "-m", f"{__package__}.toolkit", TOOLKIT, "/bin/busybox")


def name_the_user(user: int, home: str) -> list[str]:
    return [_BUSYBOX, "sh", "-c", _NAME_THE_USER, _BUSYBOX, TOOLKIT, USER_NAME, str(user), home]


def agent(step: str, order: AgentOrder) -> list[str]:
    text = json.dumps(order)
    pieces = (text[start : start + _LONGEST_WORD] for start in range(0, len(text), _LONGEST_WORD))
    return _supervised("/bin/busybox", "python", "-m", f"{__package__}.agent", step, *pieces)


def launch(order: LaunchOrder, words: list[str]) -> list[str]:
    return _supervised(_BUSYBOX, *_on_the_toolkit("launcher"), json.dumps(order), *words)


def knock() -> list[str]:
    return [*_on_the_toolkit("knocker"), f"{Folders.under(ROOT).own}/{DOOR}", _BUSYBOX]


def print_samples() -> list[str]:
    return [_BUSYBOX, "cat", f"{Folders.under(ROOT).own}/{USE_FILE}"]


def _on_the_toolkit(module: str) -> list[str]:
    """With none of the job's variables, such as LD_PRELOAD or PYTHONPATH, which are not meant for it."""
    variables = [f"PYTHONHOME={TOOLKIT}", f"PYTHONPATH={TOOLKIT}/modules", "PYTHONUTF8=1", "LC_ALL=C"]
    python = [f"{TOOLKIT}/bin/loader", "--library-path", f"{TOOLKIT}/lib", f"{TOOLKIT}/bin/interpreter"]
    return [_BUSYBOX, "env", "-i", *variables, *python, "-S", "-P", "-B", "-m", f"{__package__}.{module}"]


def before_a_sidecar() -> list[str]:
    """Ends the command that follows 10 s after its TERM."""
    return [_BUSYBOX, "sh", "-c", _BRIEFLY_PATIENT, _BUSYBOX]


def exists(path: str) -> list[str]:
    return [_BUSYBOX, "test", "-e", path]


def _supervised(busybox: str, *command: str) -> list[str]:
    return [busybox, "sh", "-c", _FIRST_PROCESS, "sh", *command]
