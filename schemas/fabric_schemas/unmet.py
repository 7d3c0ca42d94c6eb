"""The fit test's answer when it is no: one constraint that a node does not meet, with both figures."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fabric_schemas.extended import HUGEPAGES, is_extended
from fabric_schemas.model import Model
from fabric_schemas.units import MIB, format_bytes, format_cpu, format_gpu


class _Wording(NamedTuple):
    lasting: str
    """Of a node that could never meet it. Each phrase starts with a verb in the plural."""
    passing: str = ""
    """Of a node that cannot meet it now."""
    amount: Callable[[Any], str] = str


def _gpus(milli: int) -> str:
    return format_gpu(milli) + (" GPU" if 0 < milli <= 1000 else " GPUs")


def _cores(milli: int) -> str:
    return format_cpu(milli) + (" core" if 0 < milli <= 1000 else " cores")


_WORDINGS = {
    "pool": _Wording("are in another pool"),
    "arch": _Wording("are not {need}"),
    "taint": _Wording("have the taint {have}"),
    "label": _Wording("lack the label {need}"),
    "domain": _Wording("are in no {need}"),
    "gpu_vendor": _Wording("have another vendor's GPUs"),
    "gpu_model": _Wording("have another GPU model"),
    "gpu_memory": _Wording("lack {need} of GPU memory", amount=format_bytes),
    "mig_profile": _Wording("lack the MIG profile {need}", "lack room for a {need} instance"),
    "mig_mode": _Wording("have GPUs only in MIG mode"),
    "gpu": _Wording("lack {need}", "lack {need} free", _gpus),
    "nvlink": _Wording("lack {need} on one NVLink island", "lack {need} free on one NVLink island", _gpus),
    "nic": _Wording(
        "lack a network card on the GPUs' {need}", "lack a free network card on the GPUs' {need}"
    ),
    "nics": _Wording(
        "lack {need} network cards beside GPUs", "lack {need} free network cards beside free GPUs"
    ),
    "cuda": _Wording("lack CUDA {need}"),
    "driver": _Wording("lack driver {need}"),
    "cpu": _Wording("lack {need}", "lack {need} free", _cores),
    "memory": _Wording("lack {need} of memory", "lack {need} of free memory", format_bytes),
    "scratch": _Wording("lack {need} of scratch", "lack {need} of free scratch", format_bytes),
    "ready": _Wording("", "are down"),
    "cordon": _Wording("", "are cordoned"),
    "health": _Wording("", "have an unhealthy GPU"),
    "leaving": _Wording("", "are being given back"),
    "spot": _Wording("are spot capacity, which takes only preemptible jobs"),
    "lifetime": _Wording("are due back before the job's timeout"),
    "quarantine": _Wording("", "are quarantined"),
    "failed_here": _Wording("", "have failed this job before"),
    "kept": _Wording("", "are kept for a gang that waits"),
    "spare": _Wording("", "are kept spare for large gangs"),
    "maintenance": _Wording("", "are due for maintenance before the job's timeout"),
    "advance_reservation": _Wording("", "are reserved for a team before the job's timeout"),
    "reserved": _Wording("", "are kept for another job"),
    "rent": _Wording("", "are far dearer to keep for it than a new machine"),
}
_SINGULAR = {"are": "is", "have": "has", "lack": "lacks"}


class Unmet(Model):
    constraint: str
    """Such as `gpu_model`, `scratch` or `cordon`, or the name of an extended resource."""
    need: int | str = ""
    have: int | str = ""
    lasting: bool = True
    """The node's shape rules the claim out. Otherwise the node is only busy or out of service."""

    def said_of(self, nodes: int) -> str:
        """`8 have another GPU model`."""
        return f"{nodes} {self._phrase(plural=nodes != 1)}"

    @property
    def message(self) -> str:
        """What follows a node's or a pool's name: `lacks 30Gi of scratch (it has 20Gi)`."""
        phrase = self._phrase(plural=False)
        if self.have == "" or self.constraint == "taint":
            return phrase
        return f"{phrase} (it has {self._amounts()[1]})"

    @property
    def _wording(self) -> _Wording:
        if is_extended(name := self.constraint):
            of, amount = ("of ", format_bytes) if name.startswith(HUGEPAGES) else ("", str)
            return _Wording(f"lack {{need}} {of}{name}", f"lack {{need}} {of}free {name}", amount)
        return _WORDINGS.get(name) or _Wording("lack {need}", "lack {need}")

    def _phrase(self, *, plural: bool) -> str:
        verb, _, rest = (self._wording.lasting if self.lasting else self._wording.passing).partition(" ")
        need, have = self._amounts()
        return f"{verb if plural else _SINGULAR[verb]} {rest.format(need=need, have=have)}"

    def _amounts(self) -> tuple[str, str]:
        need, have, amount = self.need, self.have, self._wording.amount
        sizes = amount is format_bytes and isinstance(need, int) and isinstance(have, int)
        if sizes and self.lasting and 0.9 * int(need) < int(have):
            # A near miss is shown in one unit, and finely enough to see the gap.
            return f"{-(-int(need) // MIB)}Mi", f"{int(have) // MIB}Mi"
        return amount(need) if need != "" else "", amount(have) if have != "" else ""
