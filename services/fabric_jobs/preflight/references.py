"""What a job names outside Fabric: its source and image, which are fixed, and its inputs and outputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from fabric_jobs.preflight import allowed, retention
from fabric_jobs.preflight.archives import Archived, Archives
from fabric_jobs.preflight.case import Case
from fabric_jobs.preflight.git_urls import local_path
from fabric_jobs.preflight.logins.git import logged_in
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.preflight.places import Places
from fabric_jobs.preflight.registry import ResolvedImage
from fabric_jobs.storage import inputs, is_remote, open_store
from fabric_jobs.storage.folder import file_errors
from fabric_jobs.storage.locations import real_location
from fabric_jobs.storage.ownership import Reader
from fabric_schemas.files.job import Source
from fabric_schemas.images import ImageReference
from fabric_schemas.spec import FixedSource

T = TypeVar("T")

_TRUST_OUTPUTS_S = 30
"""Proving that a location is writable costs a write."""


class References:
    def __init__(self, case: Case) -> None:
        self._case, self._tools = case, case.tools
        self._places = Places(
            case.config, case.team, case.request.by_tenant, case.tools.store, case.tools.private
        )

    async def fix_source(self, source: Source, original: FixedSource | None) -> None:
        case, tools, keep = self._case, self._tools, self._case.request.sequence is not None
        archives = Archives(tools.lookups, open_store(tools.store), case.team, keep=keep)
        known = original or (FixedSource(digest=source.archive) if source.archive else None)
        # Results written inside the folder must not become the next job's source.
        exclude = tuple(Path(at) for at in (case.outputs_root, tools.store) if not is_remote(at))

        async def permit(place: str) -> None:
            if source.git and ":" in place and not place.startswith(("/", "file://")):
                allowed.check_git(case.config.allowed, case.team, place)
                if case.request.by_tenant and case.config.allowed.git_hosts is None:
                    allowed.check_not_this_machine(place)
            else:
                path = local_path(place) if place.startswith("file://") else place
                await self._permitted(
                    path, lambda: self._places.check_repository(path) if source.git else None
                )

        async def lookup() -> Archived:
            if known:
                return await archives.uploaded(known)
            await permit(str(source.git or source.path))
            if source.git:
                ref, patience_s = source.ref or "HEAD", tools.lookups.timeout_s / 2
                secret = await tools.logins.git_secret(case.config, case.team)
                with logged_in(secret, tools.service.settings.state):
                    return await archives.from_git(source.git, ref, permit=permit, patience_s=patience_s)
            return await archives.from_folder(str(source.path), exclude, self._places.reader)

        subject = f"source {known.digest if known else source.git or source.path}"
        if found := await case.look_up("bad_source", subject, lookup, key=(source.ref, known, keep, exclude)):
            case.staged_bytes["the source"] = found.size_bytes
            case.findings.notes += (*source.omissions, *found.omissions)
            case.amend(source=found.source)

    async def fix_image(self, image: ImageReference) -> None:
        case, tools = self._case, self._tools

        async def lookup() -> ResolvedImage:
            allowed.check_image(case.config.allowed, case.team, image)
            async with tools.lookups.turn(case.team, image.registry):
                secrets = await tools.logins.pull_secrets(case.config, case.team)
                return await tools.registries.resolve(image, secrets)

        if found := await case.look_up("bad_image", f"image {case.spec.image}", lookup):
            case.image = found
            size_bytes = max(variant.size_bytes for variant in found.variants)
            case.amend(image=f"{image.name}@{found.digest}", image_bytes=size_bytes)

    async def check_input(self, name: str, location: str) -> None:
        case = self._case
        # A path is linked into the run and not copied, so only its presence matters.
        call = partial(inputs.survey if is_remote(location) else _present, location, self._places.reader)
        lookup = partial(self._permitted, location, call)
        if found := await case.look_up("bad_input", f"input {name} ({location})", lookup):
            case.staged_bytes[f"input {name}"] = found.size_bytes
            case.findings.notes += (f"in input {name}, {note}" for note in found.notes)

    async def check_outputs(self) -> None:
        case, root = self._case, self._case.outputs_root

        def write() -> str:
            open_store(root).check_writable()
            return real_location(root)

        async def lookup() -> str:
            if case.file.outputs:
                return await self._permitted(root, write, writes=True)
            try:
                return await self._tools.lookups.in_thread(case.team, root, write)
            except Refused as error:
                # The operator chose this place, so it is not the job that is wrong.
                raise Unavailable(str(error)) from error

        real = await case.look_up(
            "bad_outputs", f"outputs {root}", lookup, key=case.file.outputs, trust_s=_TRUST_OUTPUTS_S
        )
        if real and case.request.by_tenant:
            # What was checked is what is written to, wherever a link may lead later.
            case.amend(outputs=f"{real.rstrip('/')}/{case.request.job}")

    async def _permitted(self, location: str, call: Callable[[], T], *, writes: bool = False) -> T:
        """Touch a location that the job names only once it is known to be allowed."""

        def guarded() -> T:
            self._places.check(location, writes=writes)
            retention.check_not_expiring(self._tools.store, location)
            return call()

        return await self._tools.lookups.in_thread(self._case.team, location, guarded)


def _present(path: str, reader: Reader | None) -> inputs.Survey:
    with file_errors(path):
        Path(path).stat()
    if reader:
        reader.check_subfolders(path)
    return inputs.Survey(size_bytes=0)
