"""The questions whose answers no later release may change, and how two sets of answers are compared."""

from urllib.parse import urlencode

_FROM_THE_START = "2020-01-01T00:00:00Z"


def questions(api, now):
    """Paths of the API. Periods end at `now`, so that the answers are the same on any later date."""
    period = urlencode({"since": _FROM_THE_START, "until": now})
    yield from (f"usage?by={key}&{period}" for key in ("team", "job", "day", "month"))
    yield f"waits?{period}"
    yield "config"
    jobs = api.get("jobs", limit=500)["items"]
    yield from sorted({f"sweeps/{job['sweep']}" for job in jobs if job["sweep"]})
    for job in jobs:
        path = f"jobs/{job['id']}"
        yield from (path, f"{path}/timeline", f"events?job={job['id']}")
        if job["manifest"]:
            yield f"{path}/manifest"
            for run in job["runs"]:
                replicas = range(len(run["slots"]))
                yield from (f"{path}/logs?run={run['run']}&replica={replica}" for replica in replicas)


def ask(api, paths):
    answers = {path: api.call("GET", path) for path in paths}
    for path in answers:
        if path.startswith("events"):
            del answers[path]["next"]  # the end of the log, which moves
    return answers


def jobs_by_name(answers):
    views = (answer for path, answer in answers.items() if path.startswith("jobs/") and path.count("/") == 1)
    return {view["name"]: view for view in views}


def differences(then, now, path=""):
    """What has changed or gone. A new field is no difference."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{path} {key}")
            else:
                yield f"{path} {key}: is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path} {index}")
    elif then != now:
        yield f"{path}: was {then!r}, is {now!r}"
