"""Jobs that keep their own record of when and where they ran, and a submitter that rides out faults."""

import itertools
import random
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fabric_jobs.client import Client, RefusedError, UnreachableError
from fabric_jobs.client.calls import Call
from fabric_schemas.api.jobs import Submission

NODES, GPUS_PER_NODE = 4, 4
LIMITS = {"red": 8, "green": 12, "blue": NODES * GPUS_PER_NODE}
MACHINE = {"cpu": 64, "memory": "256Gi", "disk": "1Ti", "gpu": {"model": "A100", "count": GPUS_PER_NODE}}
CONFIG = {
    "pools": [{"name": "fixed", "nodes": NODES, "machine": MACHINE}],
    "teams": {team: {"limit": {"gpu": limit}} for team, limit in LIMITS.items()},
}

SCRIPT = """
note() {
    echo "$1 $FABRIC_JOB_ID $FABRIC_RUN $FABRIC_REPLICA $FABRIC_NODE $FABRIC_GPUS $(date +%s%N)" >>"$WITNESS"
}
note start
sleep "$SECONDS_TO_RUN"
while [ -e "$GATE" ]; do sleep 0.2; done
printf '%s %s' "$FABRIC_JOB_ID" "$FABRIC_RUN" >"$FABRIC_OUTPUT_DIR/result"
note end
[ "$FABRIC_RUN" -gt "$FAILURES" ] || exit 4
exit "$STATUS"
"""


@dataclass(frozen=True)
class Order:
    key: str
    team: str
    gpus: int
    replicas: int = 1
    seconds: float = 0
    status: int = 0
    cancelled: bool = False
    failures: int = 0
    """Its first runs fail, and it has as many retries."""
    gated: bool = False
    """It runs for as long as the submitter's `gate` exists."""

    def job(self, witness, gate, outputs):
        return {
            "name": self.key,
            "team": self.team,
            "command": ["sh", "-c", SCRIPT],
            "env": {
                "WITNESS": str(witness),
                "SECONDS_TO_RUN": str(self.seconds),
                "STATUS": str(self.status),
                "FAILURES": str(self.failures),
                "GATE": str(gate) if self.gated else "",
            },
            "resources": {"gpu": self.gpus, "cpu": 1, "memory": "1Gi"},
            "replicas": self.replicas,
            "outputs": outputs,
            "timeout": "2h" if self.gated else "10m",
            "retries": self.failures,
        }


WHOLE_FLEET = Order("whole-fleet", "blue", GPUS_PER_NODE, NODES)
"""It can start only if nothing at all is still held."""


def orders(seed, retried=0):
    """`retried` is the share of jobs that fail once, and are tried again."""
    chance = random.Random(seed)
    for number in itertools.count():
        yield Order(
            key=f"job-{number}",
            team=chance.choice(list(LIMITS)),
            gpus=chance.choice([1, 1, 1, 1, 2, 4]),
            replicas=2 if chance.random() < 0.1 else 1,
            seconds=chance.choice([0, 0.1, 0.3, 1]),
            status=3 if chance.random() < 0.05 else 0,
            cancelled=chance.random() < 0.03,
            failures=int(chance.random() < retried) if retried else 0,
        )


class Submitter:
    """Sends each order until some gateway acknowledges it. `acknowledged` is what Fabric then owes."""

    def __init__(self, system, outputs):
        self.witness = system.folder / "witness"
        self.witness.touch()
        self.gate = system.folder / "gate"
        self.gate.touch()
        self.outputs = outputs
        self.acknowledged = {}
        self.stopping = threading.Event()
        self._system = system

    def __enter__(self):
        self._stack = ExitStack()
        self._clients = [
            self._stack.enter_context(Client(gateway.url, self._system.token, timeout_s=5, retries=0))
            for gateway in self._system.instances["gateway"]
        ]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def submit(self, order):
        # As 0.1.0's client sends it. `Client.submit` adds the caller's shell, which that release refuses.
        job = order.job(self.witness, self.gate, self.outputs)
        call = Call("POST", "/v1/jobs", Submission, body=job, headers={"Idempotency-Key": order.key})
        job_id = self._insist(lambda client: client.send(call).id)
        self.acknowledged[job_id] = order
        if order.cancelled:
            self.cancel(job_id)
        return job_id

    def cancel(self, job_id):
        self.acknowledged[job_id] = replace(self.acknowledged[job_id], cancelled=True)
        self._insist(lambda client: client.cancel(job_id), accepted=(409,))

    def submit_steadily(self, orders, per_second):
        """Until the orders run out, or `stopping` is set."""
        began = time.monotonic()
        for number, order in enumerate(orders):
            if self.stopping.wait(max(0, began + number / per_second - time.monotonic())):
                return
            self.submit(order)

    def _insist(self, call, accepted=(), patience_s=180):
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return call(self._clients[0])
            except RefusedError as error:
                if error.status in accepted:
                    return None
                if error.status < 500 and error.status != 429:
                    raise
                failure = error
            except UnreachableError as error:
                failure = error
            assert time.monotonic() < deadline, f"no gateway took a request for {patience_s}s: {failure}"
            self._clients.append(self._clients.pop(0))
            time.sleep(0.1)
