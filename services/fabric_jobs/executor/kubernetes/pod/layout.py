"""What is where inside a pod, and how the executor and the pod's containers speak to each other."""

from typing import NamedTuple, TypedDict

# The containers, in the order in which they start.
TOOLS, PULL, PREPARE, COLLECT, APPLICATION = "tools", "pull", "prepare", "collect", "application"

ROOT = "/fabric"
TOOLKIT = "/fabric-tools"
CACHE = "/fabric-cache"
GATE = "/fabric-gate"
TIMEOUT = "timeout-ms"  # a file beside the gate, which is empty unless the run was extended
MESSAGE = "/dev/termination-log"

STORE_IS_DOWN = 75
"""The exit code of a helper that was not at fault."""
TO_EXPAND = "FABRIC_EXPAND_"
"""Before the name of a variable whose value the launcher is to expand."""

# The files of `Folders.own`.
COLLECTING = "collecting"  # the collector can take results
ALIVE = "alive"  # locked by the launcher for as long as it runs
SET_UP = "set-up"  # the job's setup has succeeded
LOG = "log"
DOOR = "door"  # the socket by which the run is entered
CUT_SHORT = "cut-short"  # the files whose writers the launcher had to end
ENDING = "ending"  # the launcher's last word, for the collector


class Folders(NamedTuple):
    """The pod's scratch volume."""

    own: str
    source: str
    inputs: str
    outputs: str
    scratch: str
    home: str
    checkpoint: str

    @classmethod
    def under(cls, root: str) -> "Folders":
        return cls(*(f"{root}/{name}" for name in cls._fields))


class AgentOrder(TypedDict):
    root: str
    message: str  # the file that becomes the container's termination message
    store: str
    team: str
    job: str
    run: int
    replica: int
    replicas: int
    source: str | None  # the archive's digest
    inputs: dict[str, str]
    after: list[str]  # the jobs whose outputs are among the inputs
    may_follow_failure: bool
    resume: str | None
    cache: str
    cache_bytes: int
    cache_idle_ms: int | None


class LaunchOrder(TypedDict):
    """The words of the setup, the entrypoint and the command follow it, as arguments of their own."""

    root: str
    message: str
    gate: str  # a file that is empty until the command may start
    cache: str
    working_dir: str
    setup_words: int
    entrypoint_words: int
    expand: bool
    timeout_ms: int
    grace_ms: int
    scratch_bytes: int
