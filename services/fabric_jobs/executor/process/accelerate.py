"""Tells `accelerate launch` the shape of the job. Unlike torchrun and Lightning, it reads no variables."""

import json
import shlex
import shutil
from pathlib import Path

# A file of the job's own, or HF_HOME, hides the default file. Flags hold even so, and the job's win.
_SHIM = """#!/bin/sh
[ "$1" = launch ] || exec {program} "$@"
shift
exec {program} launch {flags} "$@"
"""


def configure(env: dict[str, str], home: Path, own: Path) -> None:
    """Write its default file, and put a shim before it on PATH. A job of one worker needs neither."""
    try:
        machines, workers = int(env["PET_NNODES"]), int(env["PET_NPROC_PER_NODE"])
        shape: dict[str, object] = {
            "num_machines": machines,
            "num_processes": machines * workers,
            "machine_rank": int(env["PET_NODE_RANK"]),
            "main_process_ip": env["MASTER_ADDR"],
            "main_process_port": int(env["MASTER_PORT"]),
        }
    except (KeyError, ValueError):
        return  # the job has set these to something of its own
    if machines * workers == 1:
        return
    has_gpus = bool(env.get("FABRIC_GPUS"))
    defaults = shape | {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": "MULTI_GPU" if has_gpus else "MULTI_CPU",
        "use_cpu": not has_gpus,
        "mixed_precision": "no",
    }
    file = home / ".cache/huggingface/accelerate/default_config.yaml"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(defaults))
    if program := shutil.which("accelerate", path=env.get("PATH")):
        shim = own / "launchers/accelerate"
        shim.parent.mkdir(parents=True, exist_ok=True)
        flags = shlex.join(f"--{name}={value}" for name, value in shape.items())
        shim.write_text(_SHIM.format(program=shlex.quote(program), flags=flags))
        shim.chmod(0o755)
        env["PATH"] = f"{shim.parent}:{env.get('PATH', '')}"
