"""The names and marks by which a run's objects are known again after a restart."""

import re
from hashlib import blake2b
from typing import NamedTuple

from fabric_jobs.kube import Object

POOL_LABEL = "fabric.dev/pool"
INSTALLATION_LABEL = "fabric.dev/installation"
STEERED_LABEL = "fabric.dev/steered-by"
"""On another controller's pod that has a slot of ours, with the installation's name."""
RUN_LABEL = "fabric.dev/run"
REPLICA_LABEL = "fabric.dev/replica"
JOB_ANNOTATION = "fabric.dev/job"
GATE_ANNOTATION = "fabric.dev/gate"
TIMEOUT_ANNOTATION = "fabric.dev/timeout-ms"
"""On the pods of a run that was extended."""
VERDICT_ANNOTATION = "fabric.dev/verdict"
FINALIZER = "fabric.dev/exit-recorded"
"""Keeps a pod's last status until the log has it, whoever deletes the pod."""

_PLAIN_ID = re.compile(r"[a-z0-9]{1,20}")


class RunId(NamedTuple):
    job: str
    run: int

    def name(self, installation: str) -> str:
        """Of a gang's Service, and the stem of each pod's name."""
        job = (
            self.job
            if _PLAIN_ID.fullmatch(self.job)
            else blake2b(self.job.encode(), digest_size=8).hexdigest()
        )
        return f"{installation}-{job}-{self.run}"

    def pod_name(self, installation: str, replica: int) -> str:
        return f"{self.name(installation)}-{replica}"


def identify(pod: Object, installation: str) -> tuple[RunId, int] | None:
    """The run and replica of a pod that bears our label, unless it is a copy that somebody made."""
    metadata = pod["metadata"]
    try:
        run = RunId(
            metadata["annotations"][JOB_ANNOTATION], int(metadata["labels"][RUN_LABEL].rpartition("-")[2])
        )
        replica = int(metadata["labels"][REPLICA_LABEL])
    except (KeyError, ValueError):
        return None
    return (run, replica) if metadata["name"] == run.pod_name(installation, replica) else None
