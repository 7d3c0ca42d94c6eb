"""Where things are kept in FABRIC_STORE.

    sources/<team>/<sha256>.tar.gz              see `sources`
    uses/sources/<team>/<archive>/<time>        see `source_uses`
    deleting/<time>-<token>                     see `deletions`
    jobs/<job>/<run>/<replica>/outputs/...      what the application wrote
    jobs/<job>/<run>/<replica>/log              its standard output and error
    jobs/<job>/<run>/<replica>/receipt.json     lists both, and is written last
    jobs/<job>/<run>/<replica>/samples          a pod's samples of its use, for the executor to take
    use/<month>/<job>-<run>.json                the samples of an ended run
    checkpoints/<job>/<run>/<replica>/...       the files of its checkpoints; see `checkpoints`
    checkpoints/<job>/<run>/<replica>.json      lists them
    checkpoints/<job>/superseded                the last run whose checkpoint has been taken up
    checkpoints/<job>/kept.json                 the last checkpoint of a job that did not succeed
    results/<team>/<job>/                       the results of a job that names no place for them

A replica writes only under its own run's number, so a stale run cannot overwrite a later one.
"""

import time
from typing import NamedTuple

SOURCES = "sources"
SOURCE_USES = "uses"
DELETING = "deleting"
JOBS = "jobs"
CHECKPOINTS = "checkpoints"
RESULTS = "results"
USE = "use"


def job_prefix(job: str) -> str:
    return f"{JOBS}/{job}"


def checkpoint_prefix(job: str) -> str:
    return f"{CHECKPOINTS}/{job}"


def superseded_runs(job: str) -> str:
    return f"{checkpoint_prefix(job)}/superseded"


def kept_checkpoint(job: str) -> str:
    return f"{checkpoint_prefix(job)}/kept.json"


def results_prefix(job: str) -> str:
    return f"{RESULTS}/{job}"


def use_of_month(time_ms: int, months_before: int = 0) -> str:
    """Samples are kept by the month in which their run was placed, so that old ones go without a search."""
    moment = time.gmtime(time_ms // 1000)
    year, month = divmod(moment.tm_year * 12 + moment.tm_mon - 1 - months_before, 12)
    return f"{USE}/{year}-{month + 1:02}"


def use_record(job: str, run: int, placed_ms: int) -> str:
    return f"{use_of_month(placed_ms)}/{job}-{run}.json"


class Replica(NamedTuple):
    """The keys of one replica of one run."""

    job: str
    run: int
    replica: int

    @property
    def prefix(self) -> str:
        return f"{job_prefix(self.job)}/{self.run}/{self.replica}"

    @property
    def outputs(self) -> str:
        return f"{self.prefix}/outputs"

    @property
    def log(self) -> str:
        return f"{self.prefix}/log"

    @property
    def samples(self) -> str:
        return f"{self.prefix}/samples"

    @property
    def receipt(self) -> str:
        return f"{self.prefix}/receipt.json"

    @property
    def checkpoint_files(self) -> str:
        return f"{checkpoint_prefix(self.job)}/{self.run}/{self.replica}"

    @property
    def checkpoint_record(self) -> str:
        return f"{self.checkpoint_files}.json"

    @property
    def checkpoint(self) -> str:
        """Where a pod of 0.1.0 saves it, with the receipt below."""
        return f"{self.prefix}/checkpoint"

    @property
    def checkpoint_receipt(self) -> str:
        return f"{self.prefix}/checkpoint.json"
