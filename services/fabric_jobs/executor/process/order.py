"""What a supervisor is told to run, and what it says of the end.

A supervisor may outlive an upgrade of the executor, so an ending's fields are only ever added.
"""

from typing import Literal

from typing_extensions import TypedDict

Stage = Literal["setup", "command"]
Cause = Literal[
    "exit", "stopped", "timeout", "memory", "scratch", "not_started", "abandoned", "deleted", "stuck"
]


class ReplicaOrder(TypedDict):
    folder: str  # all that counts as its scratch
    own: str  # for the scripts and the virtual environment that are made for it
    home: str
    working_dir: str
    log: str
    env: dict[str, str]
    expanded_env: dict[str, str]  # in which $NAME stands for a variable of `env`


class Order(TypedDict):
    setup: list[str]
    entrypoint: list[str]
    command: list[str]
    expand: bool  # whether $NAME in their words stands for a variable
    replicas: list[ReplicaOrder]
    cache: str
    timeout_ms: int  # for each stage
    grace_ms: int
    memory_bytes: int  # for each replica; 0 is no limit
    scratch_bytes: int


class Ending(TypedDict, total=False):
    cause: Cause
    stage: Stage
    replica: int
    status: int  # the exit status, or minus the signal
    used_bytes: int
    timeout_ms: int  # the one that it reached, since an extension may have come too late
    detail: str


def is_success(ending: Ending) -> bool:
    return ending["cause"] == "exit" and not ending.get("status")


def exit_code(status: int) -> int:
    """As a shell reports a signal."""
    return 128 - status if status < 0 else status
