"""What the cluster autoscaler's Events say of a request.

A request's own conditions say only that a node group was asked to grow. That it could not is an Event about
the group, and another, about the request's imaginary pods, names the group.
"""

import re
from collections.abc import Iterable

from fabric_jobs.kube import Object

SELECTOR = "source=cluster-autoscaler"

_GROWN_GROUP = re.compile(r"\{(\S+) \d+->\d+")
_FAILURES = ("ScaleUpFailed", "ScaleUpTimedOut", "FailedToScaleUpGroup")


def trimmed(event: Object) -> Object:
    about = event["involvedObject"]
    return {
        "metadata": {key: event["metadata"][key] for key in ("name", "namespace")},
        "about": (about.get("namespace"), about.get("name", "")),
        "reason": event.get("reason", ""),
        "message": event.get("message", ""),
        "time": event.get("lastTimestamp") or event["metadata"]["creationTimestamp"],
    }


def failure(events: Iterable[Object], request: Object) -> str | None:
    """Why a group that grew for the request has since failed to."""
    events = list(events)
    for trigger in _about(events, request, "TriggeredScaleUp"):
        groups = set(_GROWN_GROUP.findall(trigger["message"]))
        for each in events:
            named = groups.intersection(word.removesuffix(":") for word in each["message"].split())
            if each["reason"] in _FAILURES and each["time"] >= trigger["time"] and named:
                return f"{each['reason']}: {each['message']}"
    return None


def objection(events: Iterable[Object], request: Object) -> str | None:
    """Why no group was grown for the request."""
    return next((each["message"] for each in _about(events, request, "NotTriggerScaleUp")), None)


def _about(events: Iterable[Object], request: Object, reason: str) -> list[Object]:
    namespace, name = request["metadata"]["namespace"], request["metadata"]["name"]
    return [
        each for each in events if each["reason"] == reason and each["about"] == (namespace, f"{name}-0-0")
    ]
