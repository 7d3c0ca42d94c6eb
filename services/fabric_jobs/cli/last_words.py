"""What a failed job printed last."""

from collections import deque
from contextlib import suppress

from fabric_jobs.cli.output import note
from fabric_jobs.client import Client, FabricError
from fabric_schemas.api.jobs import JobView
from fabric_schemas.manifest import log_path

LINES = 20
_TAIL_BYTES = 16_384
_WITNESSES = 3


def show_last_words(client: Client, job: JobView, *, has_seen_first: bool = False) -> None:
    """`has_seen_first`: the output of replica 0 is on the screen already."""
    if job.phase != "failed" or not job.runs or job.runs[-1].ending != "failed":
        return
    run = job.runs[-1]
    # One replica's crash breaks the others' connections, and the first may be the quickest to die of that.
    blamed = getattr(run.reason, "replica", None)
    replicas = (
        [blamed]
        if blamed
        else range(int(has_seen_first), min(len(run.slots), 1 + _WITNESSES * (blamed == 0)))
    )
    with suppress(FabricError):  # the job's failure is the news
        sizes = {file.path: file.size_bytes for file in client.manifest(job.id).logs}
        for replica in replicas:
            offset = max(0, sizes.get(log_path(run.run, replica), 0) - _TAIL_BYTES)
            text = "".join(client.logs(job.id, run=run.run, replica=replica, offset=offset))
            if lines := deque(text.splitlines(), LINES):
                whose = f" of replica {replica}" if len(run.slots) > 1 else ""
                note(
                    f"The last lines{whose} (`fabctl logs {job.id}{f' --replica {replica}' * bool(whose)}`):",
                    style="bold",
                )
                for line in lines:
                    note(f"  {line}")
