"""What Fabric has said of jobs that had ended, which no later answer may contradict."""

from tests.chaos.verdict import api_of, patiently

_FINAL = ("succeeded", "failed", "cancelled", "rejected")


class Past:
    def __init__(self, system):
        self._system = system
        self.said = {}

    def changes(self, jobs):
        """Ask again about these jobs, and say in words how the answers differ from the first."""
        with api_of(self._system) as api:
            timelines = {job: patiently(api, f"/v1/jobs/{job}/timeline") for job in jobs}
            # After the timelines, so that a job which had ended by then has all of its usage.
            usage = {row["job"]: row for row in patiently(api, "/v1/usage?by=job")}
        found = []
        for job, timeline in timelines.items():
            now = {"timeline": timeline, "usage": usage.get(job)}
            if job in self.said:
                found += [
                    f"{job} had the {what} {first}, and now has {now[what]}"
                    for what, first in self.said[job].items()
                    if not agree(first, now[what])
                ]
            elif timeline and timeline[-1]["phase"] in _FINAL:
                self.said[job] = now
        return found


def agree(one, other):
    """One release may have a field that another lacks."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(agree(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(agree, one, other))
    return one == other
