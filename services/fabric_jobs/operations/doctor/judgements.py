"""From what the servers and services say of themselves, to findings."""

from collections.abc import Mapping
from typing import Any

from fabric_jobs.runtime.lease import LeaderStatus
from fabric_schemas import subjects
from fabric_schemas.findings import Finding, failed, ok, or_ok, warning
from fabric_schemas.units import MIB, format_bytes

OLDEST_NATS = (2, 9)
OLDEST_CLUSTERED_NATS = (2, 10, 27)
LAG_EVENTS = 1000
SKEW_MS = 1000
NEARLY_FULL = 0.8
_REDIS_BYTES = 256 * MIB

Json = Mapping[str, Any]


def judge_server(version: tuple[int, int, int], max_payload: int, servers: int) -> list[Finding]:
    name, problems = "NATS " + ".".join(map(str, version)), []
    if version[:2] < OLDEST_NATS:
        problems.append(failed("nats", f"{name} is too old", "Upgrade it to 2.9 or later."))
    elif servers > 1 and version < OLDEST_CLUSTERED_NATS:
        message = f"the copies of a stream on {name} can come to disagree after crashes"
        problems.append(warning("nats", message, "Upgrade the cluster to 2.10.27 or later."))
    if max_payload < MIB:
        message = f"{name} takes messages of only {format_bytes(max_payload)}"
        problems.append(failed("nats", message, "Set max_payload to 1MB or more in its configuration."))
    return or_ok(problems, "nats", name)


def judge_log(info: Json) -> list[Finding]:
    config, state, problems = info["config"], info["state"], []
    edit = f"nats stream edit {subjects.STREAM}"
    if config["storage"] != "file":
        fix = "Run `fabctl backup`, delete the stream, and run `fabctl restore`."
        problems.append(failed("log", "it is kept in memory, so a restart of NATS loses it", fix))
    if config["discard"] != "new" or config["max_age"] or config.get("max_msgs_per_subject", -1) > 0:
        fix = f"Run `{edit} --discard new --max-age 0 --max-msgs-per-subject=-1`."
        problems.append(failed("log", "its limits would drop old events, live jobs' among them", fix))
    for used, limit, unit in (
        (state["bytes"], config["max_bytes"], "bytes"),
        (state["messages"], config["max_msgs"], "msgs"),
    ):
        if limit > 0 and used > NEARLY_FULL * limit:
            message = f"it is at {used / limit:.0%} of its limit, and refuses new work when full"
            problems.append(warning("log", message, f"Raise the limit with `{edit} --max-{unit}`."))
    for replica in info.get("cluster", {}).get("replicas", ()):
        if replica.get("offline") or not replica["current"]:
            message = f"its copy on {replica['name']} is {'offline' if replica.get('offline') else 'behind'}"
            problems.append(warning("log", message, "Start that NATS server, or let it catch up."))
    if "name" in info.get("cluster", {}) and config["num_replicas"] < 3:
        message = f"it has {config['num_replicas']} of the 3 copies that outlast the loss of a server"
        problems.append(warning("log", message, f"Run `{edit} --replicas 3`."))
    summary = (
        f"{state['messages']:,} events, {format_bytes(state['bytes'])}, copies: {config['num_replicas']}"
    )
    return or_ok(problems, "log", summary)


def judge_set_aside(info: Json) -> Finding:
    if count := info["state"]["messages"]:
        fix = f"`nats stream view {subjects.SET_ASIDE_STREAM}` says why. Purge it once the sender is fixed."
        return warning("set aside", f"{count:,} message(s) could not be read", fix)
    return ok("set aside", "no unreadable messages")


def judge_service(
    name: str, status: LeaderStatus | None, *, last_sequence: int, between_ms: tuple[int, int], version: str
) -> list[Finding]:
    """`between_ms` is our own clock just before and after the service read its."""
    if status is None:
        return [failed(name, "no instance answers", f"Start fabric-{name}. If it is running, read its log.")]
    problems = []
    if (lag := last_sequence - status.sequence) > LAG_EVENTS:
        fix = "If the number does not fall, give it more CPU."
        problems.append(warning(name, f"it is {lag:,} events behind the log", fix))
    skew_ms = status.time_ms - min(max(status.time_ms, between_ms[0]), between_ms[1])
    if abs(skew_ms) > SKEW_MS:
        side = "ahead of" if skew_ms > 0 else "behind"
        message = f"its clock is {abs(skew_ms) / 1000:.1f}s {side} this machine's"
        problems.append(
            warning(name, message, "Run NTP on both: waits and usage are measured by these clocks.")
        )
    if status.version != version:
        message = f"it is version {status.version}, and fabctl is {version}"
        problems.append(warning(name, message, "They work side by side; finish the upgrade when you can."))
    return or_ok(problems, name, f"{status.version} with rules {status.rules}, on {status.holder}")


def judge_redis(info: Json) -> Finding:
    name, used = f"Redis {info['redis_version']}", info["used_memory"]
    if (
        info.get("maxmemory_policy", "noeviction") == "noeviction"
        and 0 < info.get("maxmemory", 0) < _REDIS_BYTES
    ):
        message = (
            f"{name} refuses writes at {format_bytes(info['maxmemory'])}, which the gateways' cache can fill"
        )
        fix = f"Set maxmemory to {format_bytes(_REDIS_BYTES)} or more, or maxmemory-policy to volatile-lru."
        return warning("redis", message, fix)
    return ok("redis", f"{name}, {format_bytes(used)} used")
