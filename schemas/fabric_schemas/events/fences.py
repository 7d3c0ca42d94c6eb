"""Events about the fences that keep the slices of one GPU apart."""

from typing import Literal

from fabric_schemas.events.event import Event

Verdict = Literal["enforced", "not_enforced", "inconclusive", "assumed"]


class FenceProbeStarted(Event):
    """Two jobs will test a node's fence, one after the other."""

    kind = "fence.probe_started"
    writers = ("placement",)
    node: str
    stack: dict[str, str]
    limit_bytes: int
    under: str
    """The job that allocates less than the limit, and must succeed."""
    over: str
    """The job that allocates more, and must be refused as out of memory."""


class FenceProbed(Event):
    """A probe has ended. `enforced` lets the node share its GPUs for as long as it runs this very stack."""

    kind = "fence.probed"
    writers = ("placement",)
    node: str
    stack: dict[str, str]
    verdict: Verdict
    """`inconclusive` proves nothing either way. `assumed` is for the simulator, and no service writes it."""
    detail: str = ""
    jobs: tuple[str, ...] = ()
    """The probe's jobs, whose logs show what the driver answered."""


class FenceLapsed(Event):
    """A node's evidence no longer counts. An upgrade needs no such event: the fold sees it at once."""

    kind = "fence.lapsed"
    writers = ("placement",)
    node: str
    cause: Literal["age", "audit", "sharing_off"]
