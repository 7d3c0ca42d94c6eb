"""What live jobs need, whatever its age."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fabric_jobs.storage.locations import key_within, overlap
from fabric_jobs.storage.sources import archive_name
from fabric_schemas.api.gc import Expired
from fabric_schemas.files.job import EARLIER_JOB, earlier_jobs_in
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec


@dataclass
class Needs:
    archives: set[str] = field(default_factory=set)
    packing: set[str] = field(default_factory=set)
    """Teams with a job whose archive only preflight knows so far. It may be any of the team's."""
    checkpoints: set[str] = field(default_factory=set)
    results: set[str] = field(default_factory=set)
    """Both by job."""
    locations: set[str] = field(default_factory=set)
    """As jobs name them. A team may name a path among its own results."""
    keys: set[str] = field(default_factory=set)
    """Those of the locations that are in Fabric's store, after `resolve`."""

    @classmethod
    def of(cls, live: Iterable[Job]) -> Self:
        needs = cls()
        for job in live:
            needs.checkpoints.add(job.id)
            needs.results.add(job.id)
            if job.accepted:
                needs._add_spec(job, job.accepted)
            else:
                needs._add_request(job.team, job.request or {})
        return needs

    def resolve(self, store: str) -> None:
        """Blocks, as it follows links."""
        self.keys = {key for location in self.locations if (key := key_within(store, location))}

    def include(self, item: Expired) -> bool:
        match item.kind:
            case "source":
                return item.path in self.archives or item.path.split("/")[1] in self.packing
            case "checkpoint":
                return item.job in self.checkpoints
            case "results":
                return item.job in self.results or any(overlap(item.path, key) for key in self.keys)
        return False

    def _add_spec(self, job: Job, spec: JobSpec) -> None:
        if spec.source:
            self.archives.add(archive_name(job.team, spec.source.digest))
        if spec.resume:
            self.checkpoints.add(spec.resume)
        self.results.update(spec.after)
        self.locations.update(spec.inputs.values())

    def _add_request(self, team: str, request: Mapping[str, Any]) -> None:
        """The gateway has put it in its full form, and spelt out the ids."""
        source = request.get("source") or {}
        if digest := source.get("archive"):
            self.archives.add(archive_name(team, digest))
        elif source:
            self.packing.add(team)
            self.locations.update(filter(None, (source.get("path"), source.get("git"))))
        if resume := request.get("resume"):
            self.checkpoints.add(resume)
        self.results.update(earlier_jobs_in(request))
        self.locations.update(
            at for at in request.get("inputs", {}).values() if not at.startswith(EARLIER_JOB)
        )
