"""From what a caller has at hand, a file or a mapping, to a request that any gateway can use."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fabric_jobs.client.calls import Call
from fabric_jobs.client.transport import Blocking
from fabric_jobs.storage.sources import SourceError, pack_folder
from fabric_schemas.api.jobs import StoredSource
from fabric_schemas.files.documents import MAX_FILE_BYTES
from fabric_schemas.files.errors import BadFile, FileProblem, printable
from fabric_schemas.files.job import Source
from fabric_schemas.files.pipeline import read_request

_UPLOAD_S = 120


def request_for(client: Blocking, job: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """A file's relative paths start at its own folder."""
    if not isinstance(job, Mapping):
        with (path := Path(job).expanduser()).open("rb") as file:
            request = (
                read_request(file.read(MAX_FILE_BYTES + 1), str(path)).anchored(path.parent).to_request()
            )
        return with_uploads(client, request, must_be_here=True)
    return with_uploads(client, job, must_be_here=False)


def with_uploads(client: Blocking, request: Mapping[str, Any], *, must_be_here: bool) -> dict[str, Any]:
    """Upload each source folder, once. One that this machine lacks may be on preflight's."""
    uploads: dict[Path, Source] = {}

    def uploaded(part: Mapping[str, Any]) -> dict[str, Any]:
        folder = _folder_of(part.get("source"))
        if folder is None or not (must_be_here or folder.is_dir()):
            return dict(part)
        if folder not in uploads:
            uploads[folder] = _upload(client, folder, part.get("outputs"), request.get("team"))
        return {**part, "source": uploads[folder].model_dump(mode="json", exclude_defaults=True)}

    whole = uploaded(request)
    if isinstance(steps := request.get("steps"), Mapping):
        whole["steps"] = {
            name: uploaded(step) if isinstance(step, Mapping) else step for name, step in steps.items()
        }
    return whole


def _folder_of(source: object) -> Path | None:
    path = source.get("path") if isinstance(source, Mapping) and len(source) == 1 else source
    return Path(path).expanduser().absolute() if path and isinstance(path, str | os.PathLike) else None


def _upload(client: Blocking, folder: Path, outputs: str | None, team: str | None) -> Source:
    # Neither a local Fabric's own files nor earlier results are part of the code.
    left_out = [Path(place) for place in (client.address.state_dir, outputs) if place]
    archive = io.BytesIO()
    try:
        packed = pack_folder(folder, archive, left_out)
    except SourceError as error:
        raise BadFile([FileProblem(code="bad_source", path="source", message=str(error))]) from None
    stored = client.send(
        Call("PUT", "/v1/sources", StoredSource, {"team": team}, archive.getvalue(), takes_s=_UPLOAD_S)
    )
    # The request is in the log, so each is kept to a line.
    return Source(
        archive=stored.digest, omissions=tuple(printable(each, longest=1000) for each in packed.omissions)
    )
