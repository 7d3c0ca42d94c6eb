"""Every call of the API, described once for both clients."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Literal, TypeVar, Unpack, cast
from urllib.parse import quote

from fabric_jobs.client import inside
from fabric_jobs.client.calls import Call, Feed
from fabric_jobs.client.discovery import Address
from fabric_jobs.client.filters import Criteria, Filters, as_query
from fabric_jobs.client.shell import with_shell
from fabric_jobs.client.transport import Async, Blocking, Endpoint, FeedEndpoint, FileEndpoint
from fabric_jobs.client.waiting import until_ended
from fabric_schemas.api.access import Caller
from fabric_schemas.api.accounts import GoodputRow, UsageKey, UsageRow, WaitRow
from fabric_schemas.api.capacity import CapacityView
from fabric_schemas.api.config import ConfigDiff, ConfigView
from fabric_schemas.api.fleet import FenceView, NodeView
from fabric_schemas.api.gc import GcReport
from fabric_schemas.api.inside import Input, Listing, Output, Size, StreamView, Taken
from fabric_schemas.api.instances import UpgradeView
from fabric_schemas.api.jobs import (
    CheckResult,
    EventPage,
    IntervalView,
    JobPage,
    JobView,
    LogPiece,
    StoredSource,
    Submission,
    SweepView,
    Why,
)
from fabric_schemas.api.policy import PolicyView
from fabric_schemas.api.selection import BulkAction, BulkResult
from fabric_schemas.api.sweeps import SweepTable
from fabric_schemas.api.traces import RebuiltTrace
from fabric_schemas.api.updates import UpdateResult
from fabric_schemas.api.use import RunUse
from fabric_schemas.api.web import Ticket
from fabric_schemas.api.webhooks import Backlog, WebhookSecret
from fabric_schemas.manifest import Manifest

Json = Mapping[str, Any]
JobOrFile = Json | str | os.PathLike[str]
_T = TypeVar("_T")

# Well under the idle timeout of common proxies.
_POLL_S = 20
_SLOW_S = 120
_GC_S = 3600


def _job(job: str, action: str = "") -> str:
    return f"/v1/jobs/{_step(job)}{action}"


def _stream(opened: StreamView) -> str:
    return _job(opened.job, f"/streams/{_step(opened.id)}")


def _step(name: str) -> str:
    # Dots and empty steps would change which route is asked.
    return quote(name.strip(), safe="").replace(".", "%2E") or "%20"


def _new_work(key: str | None, traceparent: str | None = None) -> dict[str, str]:
    # With a key on every submission, a retry can never make a second job.
    headers = {"Idempotency-Key": quote(key or uuid.uuid4().hex, safe="")}
    return headers | {"traceparent": traceparent} if traceparent else headers


class Api:
    """A job is named by its id, or by the start of it. A time is RFC 3339, or an age such as `7d`."""

    address: Address

    @Endpoint
    def submit(
        self, job: JobOrFile, *, key: str | None = None, traceparent: str | None = None
    ) -> Call[Submission]:
        """Submit a job file, by its path or as a dict. The same `key` never makes a second job.

        A source that is a folder here is uploaded.
        """
        return self._with_job(Call("POST", "/v1/jobs", Submission, headers=_new_work(key, traceparent)), job)

    @Endpoint
    def check(self, job: JobOrFile, *, manifests: bool = False) -> Call[CheckResult]:
        """Run preflight, and record nothing. With `manifests`, get its Kubernetes objects too."""
        query = {"manifests": manifests or None}
        return self._with_job(Call("POST", "/v1/checks", CheckResult, query, takes_s=_SLOW_S), job)

    def _with_job(self, call: Call[_T], job: JobOrFile) -> Call[_T]:
        def prepare(client: Blocking) -> Json:
            from fabric_jobs.client.sources import request_for  # slow to import

            return with_shell(request_for(client, job), self.address)

        if isinstance(job, str | os.PathLike) or (
            isinstance(job, Mapping) and job.keys() & {"source", "steps"}
        ):
            return replace(call, prepare=prepare)
        return replace(call, body=with_shell(job, self.address))

    @Endpoint
    def upload_source(self, archive: bytes, *, team: str | None = None) -> Call[StoredSource]:
        """Store a gzipped tar, for a job to name as `source: {archive: DIGEST}`."""
        return Call("PUT", "/v1/sources", StoredSource, {"team": team}, archive, takes_s=_SLOW_S)

    @Endpoint
    def job(self, job: str, *, seen: int | None = None, wait_s: float = 0) -> Call[JobView]:
        """A job. With `wait_s`, first wait that long for a revision above `seen`, or else for its end."""
        return Call("GET", _job(job), JobView, {"seen": seen, "wait": wait_s or None}, takes_s=wait_s)

    @Endpoint
    def wait(self, job: str, *, timeout_s: float | None = None) -> Call[JobView]:
        """Wait until a job has ended, or raise TimeoutError. A sweep's id gives a `SweepView`."""
        return until_ended(_step(job), _POLL_S, timeout_s)

    @Endpoint
    def jobs(
        self,
        *,
        team: str | None = None,
        phase: str | None = None,
        sweep: str | None = None,
        cursor: int | None = None,
        limit: int = 100,
        **criteria: Unpack[Criteria],
    ) -> Call[JobPage]:
        """A page of jobs, live or ended, newest first. `phase` may also be `waiting` or `live`."""
        query = {"team": team, "phase": phase, "sweep": sweep, "cursor": cursor, "limit": limit}
        return Call("GET", "/v1/jobs", JobPage, query | as_query(criteria))

    @FeedEndpoint
    def all_jobs(
        self,
        *,
        team: str | None = None,
        phase: str | None = None,
        sweep: str | None = None,
        **criteria: Unpack[Criteria],
    ) -> Feed[JobView]:
        """The same, page after page."""
        query = {"team": team, "phase": phase, "sweep": sweep, "limit": 500}
        first = Call("GET", "/v1/jobs", JobPage, query | as_query(criteria))
        return Feed(first, lambda page: (page.items, first.again(cursor=page.next) if page.next else None))

    @Endpoint
    def why(self, job: str, *, at: str | None = None) -> Call[Why]:
        """What a job waits for, now or at a past moment."""
        return Call("GET", _job(job, "/why"), Why, {"at": at})

    @Endpoint
    def web_ticket(self) -> Call[Ticket]:
        """A ticket that signs a browser in to the web page, once."""
        return Call("POST", "/v1/web/tickets", Ticket)

    @Endpoint
    def rebuild_trace(self, job: str) -> Call[RebuiltTrace]:
        """Send a job's trace to the collector again, from the log."""
        return Call("POST", _job(job, "/trace"), RebuiltTrace, takes_s=_SLOW_S)

    @Endpoint
    def timeline(self, job: str) -> Call[list[IntervalView]]:
        return Call("GET", _job(job, "/timeline"), list[IntervalView])

    @FeedEndpoint
    def events(
        self, job: str | None = None, *, team: str | None = None, after: int = 0, follow: bool = False
    ) -> Feed[dict[str, Any]]:
        """CloudEvents in the order of the log. To resume, pass the last one's `sequence` as `after`."""
        wait_s = _POLL_S if follow else 0
        query = {"job": job, "team": team, "after": after, "wait": wait_s}
        first = Call("GET", "/v1/events", EventPage, query, takes_s=wait_s)

        def turn(page: EventPage) -> tuple[Iterable[dict[str, Any]], Call[EventPage] | None]:
            has_more = page.state != "closed" if follow else page.state == "behind"
            return page.events, first.again(after=page.next) if has_more else None

        return Feed(first, turn)

    @FeedEndpoint
    def logs(
        self,
        job: str,
        *,
        run: int | None = None,
        replica: int = 0,
        follow: bool = False,
        onward: bool = False,
        offset: int = 0,
        tail: int | None = None,
    ) -> Feed[str]:
        """The output of one run, the latest by default. With `onward`, that of later runs follows."""
        wait_s = _POLL_S if follow else 0
        query = {"run": run, "replica": replica, "wait": wait_s, "offset": offset}
        first = Call("GET", _job(job, "/logs"), LogPiece, query, takes_s=wait_s)

        def turn(piece: LogPiece) -> tuple[Iterable[str], Call[LogPiece] | None]:
            if piece.text or (follow and piece.state == "open"):
                return filter(None, [piece.text]), first.again(run=piece.run, offset=piece.next_offset)
            goes_on = onward and piece.state == "superseded"
            return (), first.again(run=piece.run + 1, offset=0) if goes_on else None

        return Feed(first if tail is None else first.again(tail=tail, wait=0), turn)

    @Endpoint
    def use(self, job: str, *, run: int | None = None, replica: int = 0) -> Call[RunUse]:
        """CPU, memory and GPU use against what was asked for, and after the run advice for next time."""
        return Call("GET", _job(job, "/use"), RunUse, {"run": run, "replica": replica})

    @Endpoint
    def live_files(self, job: str, path: str = "outputs", *, replica: int = 0) -> Call[Listing]:
        """A folder of a running job, under `outputs`, `checkpoint`, `scratch` or `source`."""
        query = {"path": path, "replica": replica}
        return Call("GET", _job(job, "/live/files"), Listing, query, takes_s=_POLL_S)

    @FileEndpoint
    def read_live(self, job: str, path: str, *, replica: int = 0) -> Callable[[Blocking], bytes]:
        """A file of a running job as it is now, such as `outputs/loss.csv`."""
        return lambda client: b"".join(inside.read_file(cast(Client, client), job, path, replica=replica))

    @FileEndpoint
    def fetch(
        self, job: str, path: str, to: str | os.PathLike[str], *, replica: int = 0
    ) -> Callable[[Blocking], list[str]]:
        """Copy a running job's file or folder to `to`, over what is there. It says what was left out."""
        place = Path(to).expanduser()
        return lambda client: inside.fetch(cast(Client, client), job, path, place, replica=replica)

    @FileEndpoint
    def exec(
        self, job: str, command: str | Sequence[str], *, replica: int = 0, stdin: bytes = b""
    ) -> Callable[[Blocking], CompletedProcess[bytes]]:
        """Run a command in a running job, to its end. A string is a script for `sh`."""
        words = ["sh", "-c", command] if isinstance(command, str) else command
        return lambda client: inside.execute(cast(Client, client), job, words, replica=replica, stdin=stdin)

    @Endpoint
    def open_exec(
        self,
        job: str,
        command: Sequence[str] = (),
        *,
        replica: int = 0,
        size: Size | None = None,
        term: str = "xterm",
    ) -> Call[StreamView]:
        """Start a command in a running job. `fabric_jobs.client.inside.Stream` reads and writes it."""
        body = {"command": command, "replica": replica, "size": size, "term": term}
        return Call("POST", _job(job, "/exec"), StreamView, body=body, takes_s=_SLOW_S)

    @Endpoint
    def open_connection(self, job: str, port: int, *, replica: int = 0) -> Call[StreamView]:
        """Connect to a running job's port. `fabric_jobs.client.inside.forward` does it for any program."""
        body = {"port": port, "replica": replica}
        return Call("POST", _job(job, "/connections"), StreamView, body=body, takes_s=_SLOW_S)

    @Endpoint
    def read_stream(self, opened: StreamView, *, after: int = 0, wait_s: float = _POLL_S) -> Call[Output]:
        return Call("GET", _stream(opened), Output, {"after": after, "wait": wait_s}, takes_s=wait_s)

    @Endpoint
    def write_stream(self, opened: StreamView, given: Input, *, wait_s: float = _POLL_S) -> Call[Taken]:
        return Call("PUT", _stream(opened), Taken, {"wait": wait_s}, given, takes_s=wait_s)

    @Endpoint
    def close_stream(self, opened: StreamView) -> Call[None]:
        return Call("DELETE", _stream(opened), type(None))

    @Endpoint
    def manifest(self, job: str) -> Call[Manifest]:
        """The list of a job's results."""
        return Call("GET", _job(job, "/manifest"), Manifest)

    @FileEndpoint
    def read(self, job: str, path: str) -> Callable[[Blocking], bytes]:
        """One file of a job's results, verified. `path` starts at what was its FABRIC_OUTPUT_DIR."""
        from fabric_jobs.client import results  # slow to import

        return lambda client: results.read(
            client, client.send(Call("GET", _job(job, "/manifest"), Manifest)), path
        )

    @FileEndpoint
    def download(
        self, job: str, folder: str | os.PathLike[str], *, overwrite: bool = False
    ) -> Callable[[Blocking], Path]:
        """Fetch all of a job's results into a folder, verified. A second call fetches what is missing."""
        from fabric_jobs.client import results

        def fetch(client: Blocking) -> Path:
            manifest, place = (
                client.send(Call("GET", _job(job, "/manifest"), Manifest)),
                Path(folder).expanduser().absolute(),
            )
            results.download(client, manifest, place, overwrite=overwrite)
            return place

        return fetch

    @Endpoint
    def cancel(self, job: str) -> Call[JobView]:
        return Call("POST", _job(job, "/cancel"), JobView)

    @Endpoint
    def hold(self, job: str) -> Call[JobView]:
        return Call("POST", _job(job, "/hold"), JobView)

    @Endpoint
    def release(self, job: str) -> Call[JobView]:
        return Call("POST", _job(job, "/release"), JobView)

    @Endpoint
    def bulk(
        self, action: BulkAction, *ids: str, dry_run: bool = False, **filters: Unpack[Filters]
    ) -> Call[BulkResult]:
        """Cancel, hold or release the jobs and sweeps with these ids, or the live jobs that meet filters."""
        body = as_query(filters) | {"ids": ids, "dry_run": dry_run}
        return Call("POST", f"/v1/bulk/{_step(action)}", BulkResult, body=body, takes_s=_SLOW_S)

    @Endpoint
    def update(self, job: str, changes: Json) -> Call[UpdateResult]:
        """Change a waiting job's `timeout`, `resources`, `preemptible` or `deadline`, or extend a run."""
        return Call("POST", _job(job, "/update"), UpdateResult, body=changes, takes_s=_SLOW_S)

    @Endpoint
    def update_sweep(self, sweep: str, changes: Json) -> Call[BulkResult]:
        """The same for each of a sweep's jobs that has not ended."""
        return Call("POST", f"/v1/sweeps/{_step(sweep)}/update", BulkResult, body=changes, takes_s=_SLOW_S)

    @Endpoint
    def webhook_secret(
        self, url: str, *, team: str | None = None, rotate: bool = False
    ) -> Call[WebhookSecret]:
        """With which that receiver verifies the team's messages. `rotate` replaces all of the team's."""
        return Call(
            "POST", "/v1/webhooks/secret", WebhookSecret, body={"url": url, "team": team, "rotate": rotate}
        )

    @Endpoint
    def webhook_backlog(self, *, team: str | None = None) -> Call[Backlog]:
        """The messages that are not delivered yet."""
        return Call("GET", "/v1/webhooks", Backlog, {"team": team})

    @Endpoint
    def set_priority(self, job: str, priority: str) -> Call[JobView]:
        return Call("PUT", _job(job, "/priority"), JobView, body={"priority": priority})

    @Endpoint
    def rerun(
        self, job: str, *, key: str | None = None, resume: bool = False, changes: Json | None = None
    ) -> Call[Submission]:
        """Submit a job again, with the same source and image digest. With `resume`, from its checkpoint.

        `changes` are keys of a job file, which are merged into the original's.
        """
        query = {"resume": resume or None}
        return Call("POST", _job(job, "/rerun"), Submission, query, changes or None, _new_work(key))

    @Endpoint
    def repair(self, job: str, *, resume: bool = False, changes: Json | None = None) -> Call[Submission]:
        """Run again what failed of a job, a sweep or a pipeline, and all that came after it."""
        query = {"resume": resume or None}
        return Call("POST", _job(job, "/repair"), Submission, query, changes or None, takes_s=_SLOW_S)

    @Endpoint
    def table(self, sweep: str, *, sort: str | None = None, descending: bool = False) -> Call[SweepTable]:
        """The parameters of each job of a sweep, and the numbers in its `metrics.json`."""
        query = {"sort": sort, "descending": descending or None}
        return Call("GET", f"/v1/sweeps/{_step(sweep)}/table", SweepTable, query)

    @Endpoint
    def sweep(self, sweep: str, *, wait_s: float = 0) -> Call[SweepView]:
        """A sweep. With `wait_s`, first wait that long for all of its jobs to end."""
        return Call("GET", f"/v1/sweeps/{_step(sweep)}", SweepView, {"wait": wait_s}, takes_s=wait_s)

    @Endpoint
    def cancel_sweep(self, sweep: str) -> Call[SweepView]:
        return Call("POST", f"/v1/sweeps/{_step(sweep)}/cancel", SweepView)

    @Endpoint
    def usage(
        self,
        *,
        by: UsageKey = "team",
        key: str | None = None,
        team: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> Call[list[UsageRow]]:
        """With `by="label"`, `key` names the one label whose values make the rows."""
        query = {"by": by, "key": key, "team": team, "since": since, "until": until}
        return Call("GET", "/v1/usage", list[UsageRow], query, takes_s=_SLOW_S)

    @Endpoint
    def goodput(
        self,
        *,
        by: Literal["team", "job"] = "team",
        team: str | None = None,
        job: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> Call[list[GoodputRow]]:
        query = {"by": by, "team": team, "job": job, "since": since, "until": until}
        return Call("GET", "/v1/goodput", list[GoodputRow], query, takes_s=_SLOW_S)

    @Endpoint
    def waits(
        self, *, team: str | None = None, since: str | None = None, until: str | None = None
    ) -> Call[list[WaitRow]]:
        query = {"team": team, "since": since, "until": until}
        return Call("GET", "/v1/waits", list[WaitRow], query, takes_s=_SLOW_S)

    @Endpoint
    def policy(self) -> Call[PolicyView]:
        return Call("GET", "/v1/policy", PolicyView)

    @Endpoint
    def capacity(self) -> Call[CapacityView]:
        return Call("GET", "/v1/capacity", CapacityView)

    @Endpoint
    def resume_purchases(self, pool: str) -> Call[CapacityView]:
        """Buy again the types of machine that a pool has stopped buying."""
        return Call("POST", f"/v1/pools/{_step(pool)}/resume", CapacityView)

    @Endpoint
    def config(self) -> Call[ConfigView]:
        return Call("GET", "/v1/config", ConfigView)

    @Endpoint
    def diff_config(self, config: Json) -> Call[ConfigDiff]:
        return Call("POST", "/v1/config/diff", ConfigDiff, body=config)

    @Endpoint
    def apply_config(self, config: Json, *, revision: int | None = None) -> Call[ConfigDiff]:
        """Put a configuration in force. With `revision`, only if that one is still in force."""
        return Call("PUT", "/v1/config", ConfigDiff, {"revision": revision}, config)

    @Endpoint
    def upgrade(self, *, finish: bool = False) -> Call[UpgradeView]:
        """The versions that run. With `finish`, the newest rules are put in force, for good."""
        return Call("POST" if finish else "GET", "/v1/upgrade", UpgradeView)

    @Endpoint
    def gc(self, *, dry_run: bool = False) -> Call[GcReport]:
        """Delete what is past its retention and needed by no live job. A dry run only lists it."""
        return Call("GET" if dry_run else "POST", "/v1/gc", GcReport, takes_s=_GC_S)

    @Endpoint
    def nodes(self, *, pool: str | None = None, node: str | None = None) -> Call[list[NodeView]]:
        return Call("GET", "/v1/nodes", list[NodeView], {"pool": pool, "node": node})

    @Endpoint
    def fences(self, *, pool: str | None = None, node: str | None = None) -> Call[list[FenceView]]:
        return Call("GET", "/v1/fences", list[FenceView], {"pool": pool, "node": node})

    @Endpoint
    def cordon(self, node: str, *, note: str | None = None) -> Call[NodeView]:
        return Call("PUT", f"/v1/nodes/{_step(node)}/cordon", NodeView, body={"note": note or None})

    @Endpoint
    def drain(self, node: str, *, note: str | None = None) -> Call[NodeView]:
        return Call("PUT", f"/v1/nodes/{_step(node)}/drain", NodeView, body={"note": note or None})

    @Endpoint
    def uncordon(self, node: str) -> Call[None]:
        return Call("DELETE", f"/v1/nodes/{_step(node)}/cordon", type(None))

    @Endpoint
    def whoami(self) -> Call[Caller]:
        return Call("GET", "/v1/whoami", Caller)


class Client(Api, Blocking):
    """Fabric's API, blocking."""


class AsyncClient(Api, Async):
    """Fabric's API, with the same methods as coroutines and async iterators."""

    _twin = Client
