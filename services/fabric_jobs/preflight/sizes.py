"""A job is accepted only if each of its later events will fit in a message."""

from collections.abc import Iterator

from pydantic_core import to_json

from fabric_jobs.capacity.ledger import Ledger
from fabric_schemas.claim import WHOLE_GPU, Slot
from fabric_schemas.problems import Problem
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import KIB, format_bytes

_AROUND_BYTES = 8 * KIB
"""The envelope, and words that are cut to fit."""
_SMALL_GANG = 16
_LONGEST_BOUGHT_NAME = 63


def too_large(spec: JobSpec, ledger: Ledger, message_bytes: int) -> Iterator[Problem]:
    room_bytes = message_bytes - _AROUND_BYTES
    limit = f"the {format_bytes(message_bytes)} that NATS allows an event"
    if len(to_json(spec)) > room_bytes:
        fix = "move its data to an input, or wait for fewer jobs"
        yield Problem(code="too_large", message=f"with its defaults and inputs it would pass {limit}: {fix}")
    if spec.size > _SMALL_GANG and _slots_bytes(spec, ledger) > room_bytes:
        fix = "use fewer and larger replicas, or have the operator raise `max_payload`"
        yield Problem(code="too_large", message=f"the places of its replicas would pass {limit}: {fix}")


def _slots_bytes(spec: JobSpec, ledger: Ledger) -> int:
    own_claims = sum(part.replicas * len(to_json(part.claim)) for part in spec.parts()[1:])
    return spec.size * _slot_bytes(spec, ledger) + own_claims


def _slot_bytes(spec: JobSpec, ledger: Ledger) -> int:
    node = max(ledger.nodes, key=len, default="n" * _LONGEST_BOUGHT_NAME)
    devices = (99,) * min(-(-spec.claim.gpu_milli // WHOLE_GPU), KIB)
    return len(to_json(Slot(node=node, devices=devices, gpu_limit_bytes=spec.claim.slice_bytes))) + 16
