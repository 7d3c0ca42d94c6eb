"""A Slurm cluster's history, as `sacct --parsable2` prints it: a workload, and the schedule that it got."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate
from typing import TypeVar

from fabric_jobs.convert.slurm.units import parse_span, parse_time_limit
from fabric_jobs.simulator.figures import JobResult, Schedule
from fabric_jobs.simulator.tables import MOST_REPLICAS, JobRow, RunRow
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config import Config
from fabric_schemas.files.table import HEADER_WITHIN_LINES, Row, TableError, decode_text, read_table
from fabric_schemas.units import MINUTE_MS, SECOND_MS

T = TypeVar("T")

COMMAND = (
    "sacct --allusers --allocations --duplicates --parsable2 --starttime now-30days "
    "--format JobID,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES,JobName"
)
_ONE_OF_EACH = (
    ("jobid", "jobidraw"),
    ("submit",),
    ("start",),
    ("end", "elapsed"),
    ("alloctres", "reqtres", "nnodes"),
)
_OPTIONAL = ("account", "user", "jobname", "partition", "qos", "eligible", "timelimit", "timelimitraw")
_WITHOUT_TRES = ("ncpus", "alloccpus", "reqmem", "allocgres", "reqgres")
_COLUMNS = (*(name for names in _ONE_OF_EACH for name in names), *_OPTIONAL, *_WITHOUT_TRES)
_FREE_TEXT = ("jobname", "constraints", "comment", "admincomment", "submitline", "workdir", "extra")
_HEADER = re.compile(r"(?:^|[|,;\t])[\s\"']*jobid(?:raw)?[\s\"']*(?:[|,;\t]|$)|^\s*jobid\s", re.IGNORECASE)
_NO_VALUE = ("", "none", "unknown", "partition_limit", "invalid")
_GRES = re.compile(r"(PER_NODE:)?gpu:(?:[^:,]+:)?([0-9]{1,9})(?=,|$)")
_TRES = re.compile(r"([^=]+)=([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class History:
    jobs: Sequence[JobRow]
    starts_ms: Sequence[int]
    never_started: int
    """They are left out, since nothing says how long they would have run."""
    still_running: int
    without_limit: int

    def as_it_ran(self, fleet: Sequence[tuple[int, int]]) -> Schedule:
        results, runs = [], []
        for job, start_ms in zip(self.jobs, self.starts_ms, strict=True):
            gpu_milli, waited_ms = job.gpu_milli * job.replicas, start_ms - job.submit_ms
            results.append(JobResult(job.name, job.team, gpu_milli, job.submit_ms, waited_ms, 1, None))
            runs.append(RunRow(job.name, 1, 0, "", (), start_ms, start_ms + job.runtime_ms, "completed"))
        return Schedule(results, runs, fleet)

    @property
    def most_gpus_held(self) -> int:
        changes = sorted(
            change
            for job, start_ms in zip(self.jobs, self.starts_ms, strict=True)
            if (gpus := job.gpu_milli * job.replicas // WHOLE_GPU)
            for change in ((start_ms, gpus), (start_ms + job.runtime_ms, -gpus))
        )
        return max(accumulate(gpus for _, gpus in changes), default=0)


@dataclass(frozen=True, slots=True)
class _Record:
    job: JobRow
    """Its timeout is 0 if it had none."""
    start_ms: int | None
    is_running: bool


def is_sacct(data: bytes) -> bool:
    """A workload of Fabric's own may have a JobID among its other columns."""
    lines = decode_text(data[:65536], "the workload").splitlines()[:HEADER_WITHIN_LINES]
    return any(_HEADER.search(line) and not re.search("gpu.milli", line, re.IGNORECASE) for line in lines)


def read_history(data: bytes, file: str, config: Config) -> History:
    """A partition counts if a pool has its name, and a QOS if a priority class has."""
    table = _used_columns(decode_text(data, file), file).encode()
    rows = read_table(table, file, lambda row: _record(row, config), required=(), optional=_COLUMNS)
    records = [record for record in rows if record]
    ran = [(record, record.start_ms) for record in records if record.start_ms is not None]
    if not ran:
        raise TableError(f"{file} has no job that ran: export a longer time, such as with `{COMMAND}`")

    last_ms = max(start_ms + record.job.runtime_ms for record, start_ms in ran)
    jobs = [
        replace(record.job, runtime_ms=record.job.runtime_ms or last_ms - start_ms)
        if record.is_running
        else record.job
        for record, start_ms in ran
    ]
    unlimited = [job.runtime_ms for job in jobs if not job.timeout_ms]
    # A job's own runtime as its timeout would tell Fabric what Slurm did not know.
    stand_in_ms, seen = max([MINUTE_MS, *unlimited]), Counter[str]()
    for index, job in enumerate(jobs):
        # A job that was requeued has a record for each run. Slurm lets a job outlast its limit a little.
        seen[job.name] += 1
        name = f"{job.name}#{seen[job.name]}" if seen[job.name] > 1 else job.name
        jobs[index] = replace(job, name=name, timeout_ms=max(job.timeout_ms or stand_in_ms, job.runtime_ms))
    still_running = sum(record.is_running for record, _ in ran)
    return History(jobs, [start for _, start in ran], len(records) - len(ran), still_running, len(unlimited))


def _used_columns(text: str, file: str) -> str:
    """sacct quotes nothing, so a job's name or a constraint such as `a100|h100` adds cells to its row."""
    lines = re.split("\r\n|\r|\n", text)
    at = next((index for index, line in enumerate(lines) if _HEADER.search(line)), None)
    header = lines[at or 0]
    named = re.findall(r"\w+", header.lower())
    if at is None or not re.search("[|,;\t]", header):
        raise TableError(f"{file} is not what `sacct --parsable2` prints with its header: run `{COMMAND}`")
    if missing := [names[0] for names in _ONE_OF_EACH if not set(names) & set(named)]:
        raise TableError(f"{file}, line {at + 1}: the header lacks {', '.join(missing)}: run `{COMMAND}`")
    if "|" not in header or '"' in header:
        return text  # a spreadsheet has saved it again

    names = [name.strip().lower() for name in header.split("|")]
    used = [index for index, name in enumerate(names) if name in _COLUMNS]
    free = [index for index, name in enumerate(names) if name in _FREE_TEXT]
    can_mend = bool(free) and not any(free[0] < index < free[-1] for index in set(used) - set(free))
    for number, line in enumerate(lines[at:], at):
        cells = line.split("|")
        if not line.strip() or line.startswith("#"):
            continue
        if (surplus := len(cells) - len(names)) > 0 and can_mend:
            spilt = slice(free[0], free[0] + surplus + 1)
            cells[spilt] = ["/".join(cells[spilt])]
        elif surplus < 0 or any(map(str.strip, cells[len(names) :])):
            raise TableError(
                f"{file}, line {number + 1}: {len(cells)} cells under a header of {len(names)}. "
                f"If a job's name or comment has a | or a line break, leave that column out"
            )
        lines[number] = "|".join(cells[index] for index in used).replace('"', "'")
    return "\n".join(lines)


def _record(row: Row, config: Config) -> _Record | None:
    name = row.text("jobid", "") or row.text("jobidraw")
    if "." in name:
        return None  # a step, within its job's allocation
    submit_ms, eligible_ms, start_ms, end_ms = (
        _cell(row, column, _moment_ms) for column in ("submit", "eligible", "start", "end")
    )
    if submit_ms is None:
        raise row.error("submit", "a time is required")
    column = next(filter(row.has, ("alloctres", "reqtres")), "nnodes")
    tres = _from_plain_columns(row) if column == "nnodes" else _cell(row, column, _amounts) or {}
    # Older releases give a job that was cancelled in the queue a start, but no allocation.
    if start_ms is None or not tres:
        start_ms = None
    elif start_ms < submit_ms or (end_ms is not None and end_ms < start_ms):
        raise row.error("start", "is not between Submit and End. If the clocks changed, export with TZ=UTC")
    if not 1 <= (nodes := int(tres.get("node", 1))) <= MOST_REPLICAS:
        raise row.error(column, f"a job has from 1 to {MOST_REPLICAS} nodes, not {nodes}")

    runtime_ms = _cell(row, "elapsed", parse_span)
    limit_ms = _cell(row, "timelimit", parse_time_limit) or _cell(row, "timelimitraw", parse_time_limit)
    by_model = {key.removeprefix("gres/gpu:"): n for key, n in tres.items() if key.startswith("gres/gpu:")}
    qos, partitions = row.text("qos", "").lower(), row.text("partition", "").lower().split(",")
    job = JobRow(
        name=name,
        team=row.text("account", "") or row.text("user", "default"),
        # What it waited for a dependency, a hold or --begin is no scheduler's doing.
        submit_ms=min(max(submit_ms, eligible_ms or 0), start_ms or submit_ms),
        runtime_ms=(end_ms - start_ms if end_ms and start_ms else 0) if runtime_ms is None else runtime_ms,
        timeout_ms=limit_ms or 0,
        replicas=nodes,
        cpu_milli=int(tres.get("cpu", nodes) * 1000 / nodes),
        memory_bytes=int(tres.get("mem", 0) / nodes),
        gpu_milli=math.ceil(tres.get("gres/gpu", sum(by_model.values())) / nodes) * WHOLE_GPU,
        gpu_models=tuple(by_model),
        priority=next((each for each in config.policy.classes if each.lower() == qos), ""),
        deadline_ms=None,
        max_wait_ms=None,
        checkpoint_ms=None,
        one_per_node=True,
        submitter=row.text("user", "") or None,
        title=row.text("jobname", ""),
        pools=tuple(pool.name for pool in config.pools if pool.name in partitions),
    )
    return _Record(job, start_ms, is_running=row.has("end") and end_ms is None)


def _from_plain_columns(row: Row) -> dict[str, float]:
    """Before Slurm 21.08, ReqMem ends in `c` for each core or `n` for each node, and GPUs have a column."""

    def amount(column: str, name: str) -> float:
        return _cell(row, column, lambda text: _amounts(f"{name}={text.rstrip('cn?')}")[name]) or 0

    nodes, cpus = amount("nnodes", "node"), amount("ncpus", "cpu") or amount("alloccpus", "cpu")
    if not (row.has("ncpus") or row.has("alloccpus")):
        raise row.error("nnodes", "needs NCPUS beside it: export AllocTRES instead")
    memory_bytes = amount("reqmem", "mem") * {"c": cpus, "n": nodes}.get(row.text("reqmem", "")[-1:], 1)
    gres = _GRES.findall(row.text("allocgres", "") or row.text("reqgres", ""))
    gpus = sum(int(count) * (nodes if per_node else 1) for per_node, count in gres)
    return {"node": nodes, "cpu": cpus, "mem": memory_bytes, "gres/gpu": gpus} if cpus else {}


def _cell(row: Row, column: str, parse: Callable[[str], T]) -> T | None:
    text = row.text(column, "")
    try:
        return None if text.lower() in _NO_VALUE else parse(text)
    except ValueError as error:
        raise row.error(column, str(error)) from None


def _moment_ms(text: str) -> int:
    """sacct names no zone. Only differences matter, so any will do."""
    if re.fullmatch("[0-9]{9,11}", text):
        return int(text) * SECOND_MS
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not like 2027-01-02T06:00:00: unset SLURM_TIME_FORMAT") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND_MS)


def _amounts(text: str) -> dict[str, float]:
    """Of `cpu=16,gres/gpu=2,mem=62.50G,node=1`. Units are binary, and memory without one is in MiB."""
    amounts = {}
    for entry in text.split(","):
        if not (match := _TRES.fullmatch(entry.strip())):
            raise ValueError(f"{entry[:40]!r} is not an amount such as cpu=16 or mem=64G")
        name = match[1].lower()
        unit = match[3].upper() or ("M" if name == "mem" else " ")
        amounts[name] = float(match[2]) * 1024 ** " KMGTP".index(unit)
    return amounts
