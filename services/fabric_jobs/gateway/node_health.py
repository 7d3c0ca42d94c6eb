"""A node's quarantine and restrictions, in words."""

from collections.abc import Iterator

from fabric_jobs.state import State
from fabric_jobs.state.access import Access, Window
from fabric_jobs.state.health import NodeHealth
from fabric_schemas.api.fleet import QuarantineView, WindowView
from fabric_schemas.config.health import Maintenance
from fabric_schemas.events.health import NodeQuarantined
from fabric_schemas.units import format_time


def quarantine_view(state: State, node: str) -> QuarantineView | None:
    record = state.health.by_node.get(node)
    if record is None or (quarantine := record.quarantine) is None:
        return None
    whose = f"for team {quarantine.team} only: " if quarantine.team else ""
    return QuarantineView(
        cause=quarantine.cause,
        team=quarantine.team,
        since=record.since_ms,
        message=f"{whose}{_grounds(quarantine)}; {_way_back(state, record, quarantine)}",
        evidence=quarantine.evidence,
    )


def _grounds(quarantine: NodeQuarantined) -> str:
    failed, worked = len(quarantine.evidence), sum(each.worked_elsewhere for each in quarantine.evidence)
    match quarantine.cause:
        case "suspicion":
            return f"under suspicion, as {failed} {'run has' if failed == 1 else 'runs have'} failed here"
        case "failures":
            return f"{failed} runs have failed here" + (
                f", of which {worked} worked elsewhere" if worked else ""
            )
        case "down":
            return quarantine.detail or "it has been down"
        case "gang":
            return quarantine.detail or "a large gang is about to start on it"
    return quarantine.detail


def _way_back(state: State, record: NodeHealth, quarantine: NodeQuarantined) -> str:
    when = format_time(quarantine.until_ms)
    if record.check:
        return f"job {record.check} is checking it"
    if quarantine.cause == "suspicion":
        return f"unless more is shown it returns by {when}"
    mended = "once that is mended, " if quarantine.cause == "condition" else ""
    if state.config.health.check:
        return f"{mended}it returns by passing a check" + (f", from {when}" if quarantine.until_ms else "")
    return f"{mended}it is tried again from {when}"


def restrictions_of(access: Access | None, now_ms: int) -> Iterator[str]:
    if access and access.is_spare:
        yield "a spare for large gangs"
    for window in _not_over(access, now_ms):
        what = "maintenance" if isinstance(window, Maintenance) else f"reserved for team {window.team}"
        note = f" ({window.note})" if window.note else ""
        yield f"{what} from {format_time(window.starts_ms)} to {format_time(window.ends_ms)}{note}"


def window_views(access: Access | None, now_ms: int) -> Iterator[WindowView]:
    for window in _not_over(access, now_ms):
        team = None if isinstance(window, Maintenance) else window.team
        yield WindowView(
            kind="reservation" if team else "maintenance",
            team=team,
            starts=window.starts_ms,
            ends=window.ends_ms,
            note=window.note,
        )


def _not_over(access: Access | None, now_ms: int) -> list[Window]:
    return [window for window in access.windows if window.ends_ms > now_ms] if access else []
