"""From files on this machine to requests that any gateway can use."""

from pathlib import Path
from typing import Any

from fabric_jobs.client.endpoints import Client
from fabric_jobs.client.sources import with_uploads
from fabric_schemas.config import Config
from fabric_schemas.files.config import MAX_CONFIG_BYTES, read_config
from fabric_schemas.files.documents import MAX_FILE_BYTES
from fabric_schemas.files.job import JobFile, read_job
from fabric_schemas.files.pipeline import Pipeline


def load_job(path: Path) -> JobFile:
    """Read a job file. Its relative paths start at its own folder."""
    with path.open("rb") as file:
        return read_job(file.read(MAX_FILE_BYTES + 1), str(path)).anchored(path.parent)


def load_config(path: Path) -> Config:
    """Read an operator's file, with the machine catalogue that it names."""
    return load_config_with_bytes(path)[0]


def load_config_with_bytes(path: Path) -> tuple[Config, bytes]:
    """The same, and what the file held. It may be a pipe, which cannot be read again."""
    with path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    return read_config(data, str(path), lambda name: (path.parent / name).read_bytes()), data


def prepare(client: Client, job: JobFile | Pipeline) -> dict[str, Any]:
    """Upload the job's source folder, if it has one, and give the request that names the upload."""
    return with_uploads(client, job.to_request(), must_be_here=True)
