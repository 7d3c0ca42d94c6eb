"""From files on this machine to requests that any gateway can use."""

import io
from pathlib import Path
from typing import Any

from fabric_jobs.client.endpoints import Client
from fabric_jobs.storage.sources import SourceError, pack_folder
from fabric_schemas.config import Config
from fabric_schemas.files.config import MAX_CONFIG_BYTES, read_config
from fabric_schemas.files.documents import MAX_FILE_BYTES
from fabric_schemas.files.errors import BadFile, FileProblem, printable
from fabric_schemas.files.job import JobFile, Source, read_job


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


def prepare(client: Client, job: JobFile) -> dict[str, Any]:
    """Upload the job's source folder, if it has one, and give the request that names the upload."""
    if job.source and job.source.path:
        # Neither a local Fabric's own files nor earlier results are part of the code.
        left_out = [Path(place) for place in (client.address.state_dir, job.outputs) if place]
        archive = io.BytesIO()
        try:
            packed = pack_folder(Path(job.source.path), archive, left_out)
        except SourceError as error:
            raise BadFile([FileProblem(code="bad_source", path="source", message=str(error))]) from None
        stored = client.upload_source(archive.getvalue(), team=job.team)
        # The request is in the log, so each is kept to a line.
        omissions = tuple(printable(each, longest=1000) for each in packed.omissions)
        job = job.model_copy(update={"source": Source(archive=stored.digest, omissions=omissions)})
    return job.to_request()
