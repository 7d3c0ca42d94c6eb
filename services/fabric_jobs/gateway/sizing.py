"""A run's use against what it asked for, and what to ask for next time."""

import math
from collections.abc import Iterator, Sequence

from fabric_schemas.api.use import ADVISED_AFTER_MS, RunUse, Sample, Series
from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.records import Run
from fabric_schemas.spec import NO_TIMEOUT_MS, JobSpec
from fabric_schemas.units import GIB, HOUR_MS, MIB, MINUTE_MS, format_bytes, format_cpu, format_duration
from fabric_schemas.use import KEPT_MONTHS, MOST_REPLICAS, ReplicaUse, Track

HEADROOM = 1.25
NEARLY_ALL = 0.9
_LOAD, _MEMORY = 0, 1
_STARVED_MILLI, _LIGHT_MILLI = 500, 300
"""Of a GPU's time."""


def use_view(spec: JobSpec, run: Run, replica: int, use: ReplicaUse) -> RunUse:
    claim, slot = spec.claim_of(replica), run.slots[replica]
    return RunUse(
        run=run.number,
        replica=replica,
        replicas=spec.size,
        live=run.exit is None,
        cpu=_series(use.host, _LOAD, claim.cpu_milli),
        memory=_series(use.host, _MEMORY, claim.memory_bytes),
        gpu=_series(use.gpus, _LOAD, slot.gpu_milli),
        gpu_memory=_series(use.gpus, _MEMORY, use.gpu_bytes),
        note=_note(run, replica, use),
    )


def _series(track: Track | None, which: int, asked: int) -> Series | None:
    if track is None:
        return None
    unit = 1000 if which == _LOAD else 1
    return Series(
        asked=asked / unit,
        latest=track.latest[which] / unit,
        mean=round(_mean(track, which)) / unit,
        peak=track.peak[which] / unit,
        samples=tuple(Sample(time=at, value=values[which] / unit) for at, _, *values in track.points),
    )


def _mean(track: Track, which: int) -> float:
    return sum(length * values[which] for _, length, *values in track.points) / max(1, _length_ms(track))


def _length_ms(track: Track) -> int:
    return sum(length for _, length, *_ in track.points)


def _note(run: Run, replica: int, use: ReplicaUse) -> str | None:
    slot = run.slots[replica]
    if use.host is None and run.exit is None:
        return "There are no samples yet. The first comes two seconds after the start."
    if use.host is None and replica >= MOST_REPLICAS:
        return f"Of an ended run, the samples of the first {MOST_REPLICAS} replicas are kept."
    if use.host is None:
        return f"No samples: it ran under two seconds, lost its node, or is over {KEPT_MONTHS} months old."
    if slot.devices and use.gpus is None:
        return (
            "Its GPUs have given no sample. That takes real cards, and on Kubernetes their vendor's exporter."
        )
    if use.gpus and slot.device_milli < WHOLE_GPU:
        return "It has a slice of a GPU. The card's figures may count the other jobs on it."
    return None


def advice_for(spec: JobSpec, run: Run, uses: Sequence[ReplicaUse]) -> tuple[str, ...]:
    """Like replicas are judged by the hungriest. Only a run that finished shows that less will do."""
    if run.exit is None:
        return ()
    is_whole = run.exit.ending == "completed" and len(uses) == spec.size and all(each.host for each in uses)
    ran_out = run.exit.reason is not None and run.exit.reason.code == "out_of_memory"
    advice: list[str] = []
    for claim in dict.fromkeys(spec.claims):
        alike = [use for replica, use in enumerate(uses) if spec.claim_of(replica) == claim]
        hosts = [use.host for use in alike if use.host]
        found: list[str] = []
        if ran_out and (
            not spec.roles or spec.claim_of(getattr(run.exit.reason, "replica", 0) or 0) == claim
        ):
            found.append(f"It ran out of memory. Try `memory: {_round_memory(2 * claim.memory_bytes)}`.")
        elif hosts and max(map(_length_ms, hosts)) >= ADVISED_AFTER_MS:
            found += _about_memory(claim, hosts, is_whole)
            found += _about_cpu(claim, alike, hosts, is_whole)
            found += _about_gpus(claim, alike) if is_whole else ()
        advice += (f"{spec.role_with(claim)}: {each}" if spec.roles else each for each in found)
    return (*advice, *(_about_time(spec, run) if is_whole else ()))


def _about_memory(claim: Claim, hosts: list[Track], is_whole: bool) -> Iterator[str]:
    peak, asked = max(each.peak[_MEMORY] for each in hosts), claim.memory_bytes
    used = f"It used at most {format_bytes(peak)} of its {format_bytes(asked)} of memory"
    if asked and peak >= NEARLY_ALL * asked:
        yield f"{used}, which is close. Ask for `memory: {_round_memory(max(peak, asked) * HEADROOM)}`."
    elif is_whole and peak * HEADROOM <= asked / 2 and asked - peak * HEADROOM >= GIB:
        yield f"{used}. Ask for `memory: {_round_memory(peak * HEADROOM)}`."


def _round_memory(size_bytes: float) -> str:
    unit, name, step = (GIB, "Gi", 1) if size_bytes > 2 * GIB else (MIB, "Mi", 256)
    return f"{max(1, math.ceil(size_bytes / unit / step)) * step}{name}"


def _about_cpu(claim: Claim, alike: list[ReplicaUse], hosts: list[Track], is_whole: bool) -> Iterator[str]:
    asked, usual = claim.cpu_milli, max(map(_usual_load, hosts))
    cores = max(1, math.ceil(usual * HEADROOM / 1000))
    used = f"It kept {usual / 1000:.1f} of its {format_cpu(asked)} cores busy"
    gpu_milli = [_mean(use.gpus, _LOAD) / max(1, use.gpus_worked) for use in alike if use.gpus]
    is_flat_out = max(_mean(each, _LOAD) for each in hosts) >= NEARLY_ALL * asked
    if asked and is_flat_out and gpu_milli and 0 < max(gpu_milli) < _STARVED_MILLI:
        yield f"{used} while its GPUs mostly waited. Try `cpu: {max(cores, math.ceil(asked / 500))}`."
    elif asked and usual > asked * HEADROOM:
        yield f"{used}, at its neighbours' cost. Ask for `cpu: {math.ceil(usual / 1000)}`."
    elif is_whole and cores * 1000 <= asked / 2:
        yield f"{used} at most, apart from short bursts. Ask for `cpu: {cores}`."


def _usual_load(track: Track) -> int:
    """The 90th percentile: too few cores only slow a burst, while too little memory ends the run."""
    return sorted(load for _, _, load, _ in track.points)[math.ceil(len(track.points) * 0.9) - 1]


def _about_gpus(claim: Claim, alike: list[ReplicaUse]) -> Iterator[str]:
    tracks = [use.gpus for use in alike if use.gpus]
    if len(tracks) < len(alike) or claim.is_slice or claim.mig_profile:
        return
    cards, worked = claim.gpu_count, max(use.gpus_worked for use in alike)
    peak, card_bytes = max(each.peak[_MEMORY] for each in tracks), min(use.gpu_bytes for use in alike)
    load = max(_mean(each, _LOAD) for each in tracks)
    if not worked:
        yield "No sample showed a GPU at work. Check that the program uses one, or ask for `gpu: 0`."
    elif worked < cards:
        yield f"Only {worked} of its {cards} GPUs worked. Start a worker on each, or ask for `gpu: {worked}`."
    elif cards == 1 and load < _LIGHT_MILLI and 0 < peak * HEADROOM <= card_bytes / 2:
        part = 0.25 if peak * HEADROOM <= card_bytes / 4 and load < _LIGHT_MILLI / 2 else 0.5
        yield (
            f"Its GPU was {load / 10:.0f}% busy and held at most {format_bytes(peak)} of "
            f"{format_bytes(card_bytes)}. Ask for `gpu: {part}`."
        )


def _about_time(spec: JobSpec, run: Run) -> Iterator[str]:
    took_ms, step_ms = run.held_ms(0), 10 * MINUTE_MS
    enough_ms = math.ceil(2 * took_ms / step_ms) * step_ms
    # A later run may have resumed from a checkpoint, and done only the rest.
    is_all_of_it = run.number == 1 and not spec.resume and took_ms >= step_ms
    if is_all_of_it and max(HOUR_MS, 2 * enough_ms) <= spec.timeout_ms < NO_TIMEOUT_MS:
        yield (
            f"It took {format_duration(took_ms)} of its {format_duration(spec.timeout_ms)}. With "
            f"`timeout: {format_duration(enough_ms)}` it can start in shorter gaps."
        )
