"""RDMA pins the memory that it uses, and a container may by default pin only a few MiB."""

import re
import resource
from pathlib import Path

_CAP_IPC_LOCK = 1 << 14
_ENOUGH_BYTES = 1 << 30


def raise_limit(rdma_devices: Path = Path("/dev/infiniband")) -> str | None:
    """If the container has RDMA devices, take all that is allowed, and warn if that is too little."""
    if not rdma_devices.exists():
        return None
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
    effective = re.findall(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    if not 0 <= most < _ENOUGH_BYTES or any(int(bits, 16) & _CAP_IPC_LOCK for bits in effective):
        return None
    return (
        f"fabric: this pod may lock only {most >> 10} KiB of memory, so RDMA will fail or NCCL will fall "
        "back to TCP. An operator can grant more: see Locked memory in the manual's page on pod templates.\n"
    )
