"""A job's W3C trace context. It derives from the log, so no restart can break a trace."""

import re
from functools import lru_cache
from hashlib import blake2b

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def parse_traceparent(traceparent: str | None) -> tuple[str, str] | None:
    """The trace and span ids, or None: the standard has a reader ignore a header that is malformed."""
    match = _TRACEPARENT.fullmatch(traceparent or "")
    return (match[1], match[2]) if match else None


def trace_id(job: str, caller_traceparent: str | None) -> str:
    caller = parse_traceparent(caller_traceparent)
    return caller[0] if caller else blake2b(job.encode(), digest_size=16).hexdigest()


def span_id(job: str, part: str = "") -> str:
    """Of the job's root span, or of one of its parts."""
    return blake2b(f"{job}/{part}".encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=1024)
def traceparent(job: str, caller_traceparent: str | None) -> str:
    return f"00-{trace_id(job, caller_traceparent)}-{span_id(job)}-01"
