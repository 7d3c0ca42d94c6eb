"""What an update may change in a spec, and whether the job then keeps its age."""

from fabric_schemas.claim import Claim
from fabric_schemas.spec import JobSpec

CHANGEABLE = ("timeout", "resources", "preemptible", "deadline")
"""Keys of a job file."""

_AMOUNTS = ("cpu_milli", "memory_bytes", "scratch_bytes", "gpu_milli", "slice_bytes", "gpu_memory_bytes")


def asks_for_more(old: JobSpec, new: JobSpec) -> bool:
    """Such a job starts its wait again, or a modest one could hold a place in the queue for it.

    A deadline plays no part: it gives a new job the same place as an old one.
    """
    return (
        new.timeout_ms > old.timeout_ms
        or (old.preemptible and not new.preemptible)
        or _is_more(old.claim, new.claim)
    )


def _is_more(old: Claim, new: Claim) -> bool:
    had = dict(old.extended)
    takes_every_model = not new.gpu_models or set() < set(old.gpu_models) <= set(new.gpu_models)
    return (
        any(getattr(new, name) > getattr(old, name) for name in _AMOUNTS)
        or any(amount > had.get(name, 0) for name, amount in new.extended)
        or not takes_every_model
        or any(getattr(new, name) not in (None, getattr(old, name)) for name in ("mig_profile", "nic"))
        or (new.gpu_vendor not in (None, old.gpu_vendor) and not new.gpu_models)
        or new.nvlink > old.nvlink
    )
