"""The API's answers as sentences."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from rich.text import Text

from fabric_jobs.cli.output import styled
from fabric_schemas.api.jobs import JobView, Outlook, SweepView, Why
from fabric_schemas.claim import Slot
from fabric_schemas.extended import HUGEPAGES
from fabric_schemas.node import NVIDIA
from fabric_schemas.records import Phase
from fabric_schemas.spec import NO_TIMEOUT_MS, JobSpec
from fabric_schemas.units import MINUTE_MS, format_bytes, format_duration

_COLOURS = {
    Phase.RUNNING: "cyan",
    Phase.PUBLISHING: "cyan",
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
    Phase.REJECTED: "red",
    Phase.CANCELLED: "dim",
}


def phase_text(phase: Phase) -> Text:
    return styled(phase.value, _COLOURS.get(phase, "yellow"))


def current_ms() -> int:
    return time.time_ns() // 10**6


def clock(time_ms: int, now_ms: int, *, seconds: bool = False) -> str:
    """In the local time zone, with the date only if it is not today's."""
    moment, now = (datetime.fromtimestamp(ms / 1000, UTC).astimezone() for ms in (time_ms, now_ms))
    day = "" if moment.date() == now.date() else "%Y-%m-%d "
    return moment.strftime(day + ("%H:%M:%S" if seconds else "%H:%M"))


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def why_lines(why: Why, now_ms: int | None = None) -> Iterator[str]:
    """Give `now_ms` if the answer is about the past."""
    lasted = format_duration(why.at - why.since)
    state = f"{why.phase} {lasted} ago" if why.phase.is_final else f"{why.phase} for {lasted}"
    if now_ms is not None:
        state = f"At {clock(why.at, now_ms, seconds=True)}: {state.replace(' ago', ' earlier')}"
    yield f"{state}. {why.layer.capitalize()}: {why.message.removesuffix('.')}."
    is_unmetered = not (why.metered or why.phase.is_final)
    yield from outlook_lines(why, why.at, "Nothing is metered while it waits." * is_unmetered)
    if why.holders:
        held = [
            f"{each.job} ({each.team}, {count(each.gpus, 'GPU')} on {_few(each.nodes)})"
            for each in why.holders
        ]
        more = f" and {count(why.other_holders, 'other job')}" if why.other_holders else ""
        yield f"Capacity was held by {', '.join(held)}{more}."
    yield from note_lines(why.notes)


def outlook_lines(outlook: Outlook, now_ms: int, after_start: str = "") -> Iterator[str]:
    ahead = "" if outlook.ahead is None else f"Ahead of it: {count(outlook.ahead, 'job')}."
    start = f"No start estimate: {outlook.no_estimate.removesuffix('.')}." if outlook.no_estimate else ""
    if estimate := outlook.estimate:
        times = (estimate.low, estimate.likely, estimate.high)
        low, likely, high = (
            clock(ms, now_ms, seconds=estimate.high - now_ms < 5 * MINUTE_MS) for ms in times
        )
        start = f"Likely start: {likely}" + ("." if low == high else f" (between {low} and {high}).")
        start += " That range is too wide to plan by." if estimate.too_wide else ""
    for parts in ((ahead, sentence(outlook.frees) if outlook.frees else ""), (start, after_start)):
        if any(parts):
            yield " ".join(filter(None, parts))
    commands = {each.text: f": {each.command}" for each in outlook.remedies if each.command}
    for change in outlook.sooner:
        yield f"Sooner: {change.removesuffix('.')}{commands.get(change, '.')}"


def note_lines(notes: tuple[str, ...]) -> Iterator[str]:
    return (f"Note: {note.removesuffix('.')}." for note in notes)


def status_line(view: JobView | SweepView) -> Text:
    """One line: the id, the phase and why."""
    if isinstance(view, SweepView):
        detail = ", ".join(f"{view.counts[phase]} {phase}" for phase in Phase if phase in view.counts)
    else:
        detail = view.message
    return Text.assemble(styled(view.id, "bold"), " ", phase_text(view.phase), styled(f": {detail}"))


def kept_checkpoint(job: JobView, now_ms: int) -> str | None:
    if job.checkpoint is None:
        return None
    size, until = format_bytes(job.checkpoint.size_bytes), clock(job.checkpoint.until, now_ms)
    return f"{size}, kept until {until}; `fabctl rerun {job.id} --resume` starts from it"


def _few(names: tuple[str, ...]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more nodes"


def needs(spec: JobSpec) -> str:
    is_endless = spec.timeout_ms == NO_TIMEOUT_MS
    span = "with no timeout" if is_endless else f"for at most {format_duration(spec.timeout_ms)}"
    if not spec.is_unlike:
        return f"{_like_replicas(spec)}, {span}"
    return "; ".join(
        [*(f"{spec.role_with(each.claim)}: {_like_replicas(each)}" for each in spec.parts()), span]
    )


def _like_replicas(spec: JobSpec) -> str:
    claim, sizes = spec.claim, dict(spec.claim.gpu_model_bytes)
    gpus = count(claim.gpu_milli / 1000, "GPU") if claim.gpu_milli else ""
    parts = [
        f"MIG {claim.mig_profile}" if claim.mig_profile else "",
        f"a GPU slice of {format_bytes(claim.slice_bytes)}" if claim.slice_bytes else gpus,
        f"by {claim.gpu_vendor}" if claim.gpu_vendor not in (None, NVIDIA) else "",
        " or ".join(
            model + f" of {format_bytes(sizes[model])} or more" if model in sizes else model
            for model in claim.gpu_models
        ),
        count(claim.nic_count, "network card") if claim.nic else "",
        count(claim.cpu_milli / 1000, "core"),
        f"{format_bytes(claim.memory_bytes)} of memory",
        f"{format_bytes(claim.scratch_bytes)} of scratch" if claim.scratch_bytes else "",
        *(
            f"{format_bytes(amount)} of {name}" if name.startswith(HUGEPAGES) else f"{amount} {name}"
            for name, amount in claim.extended
        ),
    ]
    spread = " on as many nodes" if spec.topology and spec.topology.one_per_node else ""
    each = f"{spec.replicas} replicas{spread}, each with " if spec.replicas > 1 else ""
    return f"{each}{', '.join(filter(None, parts))}"


def where(slots: tuple[Slot, ...]) -> str:
    if len(slots) == 1 and slots[0].devices:
        return f"{slots[0].node}, GPU {','.join(map(str, slots[0].devices))}"
    return _few(tuple(dict.fromkeys(slot.node for slot in slots)))
