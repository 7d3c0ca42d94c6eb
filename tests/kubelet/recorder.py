"""The statuses that pods go through, in a form that is the same from one run to the next."""

import json
import re
from datetime import UTC, datetime

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_NOISE = {
    "allocatedResources",
    "containerID",
    "imageID",
    "lastProbeTime",
    "resources",
    "user",
    "volumeMounts",
}
_NOISE |= {"hostIP", "hostIPs", "lastState", "observedGeneration", "podIP", "podIPs", "qosClass"}
_VARYING = {
    r"127\.0\.0\.1:\d+": "registry.example",
    r"sha256:[0-9a-f]{64}": "sha256:digest",
    r"\b[0-9a-f]{64}\b": "id",
    r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "uid",
    r"\b10\.0\.2\.(1[2-9]\d|2\d\d)\b": "10.0.2.128",
}


def recording(pods, site_name):
    """The distinct statuses of each pod, by its name. Times keep their distances, from the first pod on."""
    jobs = dict.fromkeys(pod["metadata"]["annotations"]["fabric.dev/job"] for pod in pods)
    names = {site_name: "fabric"} | {job: f"job{number}" for number, job in enumerate(jobs, 1)}
    shift = _EPOCH - datetime.fromisoformat(pods[0]["metadata"]["creationTimestamp"])
    histories = {}
    for pod in pods:
        text = json.dumps([pod["metadata"]["name"], _essentials(pod)])
        for pattern, replacement in (_VARYING | names).items():
            text = re.sub(pattern, replacement, text)
        text = _TIME.sub(lambda time: f"{datetime.fromisoformat(time[0]) + shift:%Y-%m-%dT%H:%M:%SZ}", text)
        name, essentials = json.loads(text)
        history = histories.setdefault(name, [])
        if history[-1:] != [essentials]:
            history.append(essentials)
    return histories


def _essentials(pod):
    kept = {"metadata": ("annotations", "creationTimestamp", "deletionTimestamp"), "spec": ("nodeName",)}
    parts = {part: {key: pod[part][key] for key in keys if key in pod[part]} for part, keys in kept.items()}
    return parts | {"status": _without_noise(pod["status"])}


def _without_noise(value):
    if isinstance(value, dict):
        return {key: _without_noise(item) for key, item in value.items() if key not in _NOISE}
    return list(map(_without_noise, value)) if isinstance(value, list) else value
