"""The part of a job that decides whether it could ever run. Jobs that are alike in it are judged once."""

from typing import NamedTuple, Self

from fabric_jobs.preflight import cuda
from fabric_jobs.preflight.registry import ResolvedImage
from fabric_jobs.storage.locations import is_under
from fabric_schemas.claim import Claim, Topology
from fabric_schemas.config import Config
from fabric_schemas.node import Node
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec


class Requirements(NamedTuple):
    team: str
    claim: Claim
    replicas: int
    topology: Topology | None
    pools: tuple[str, ...]
    timeout_ms: int
    priority: str
    preemptible: bool
    image_bytes: int
    regions: tuple[tuple[str, str], ...]
    """Each of the operator's `data_regions` that the job names, and its region."""
    builds: tuple[tuple[str, tuple[str, ...]], ...]
    """Each architecture of its image, and what that build requires of the NVIDIA driver."""
    image_vendors: tuple[str, ...] = ()
    """Those whose GPUs its image is built for. Empty if it does not say."""
    submitter: str | None = None

    @classmethod
    def of(cls, team: str, spec: JobSpec, config: Config, image: ResolvedImage | None = None) -> Self:
        builds = tuple(
            (build.arch, tuple(cuda.requirements(build.env | spec.env) if spec.claim.gpu_count else ()))
            for build in (image.variants if image else ())
        )
        return cls(
            team,
            spec.claim,
            spec.replicas,
            spec.topology,
            spec.pools,
            spec.timeout_ms,
            spec.priority,
            spec.preemptible,
            spec.image_bytes,
            _regions(spec, config) if config.data_regions else (),
            builds,
            _vendors(image, spec, config) if image and spec.claim.gpu_count else (),
        )

    @classmethod
    def of_job(cls, job: Job, config: Config) -> Self:
        """What its image asks for is already in its claim and its pools."""
        return cls.of(job.team, job.spec, config)._replace(priority=job.priority, submitter=job.submitter)

    def as_spec(self) -> JobSpec:
        return JobSpec.model_validate(self._asdict() | {"command": ()})

    def image_objection(self, node: Node) -> str | None:
        """Why the image could not start on this node, to follow a pool's name."""
        if not self.builds:
            return None
        requirements = dict(self.builds).get(node.arch)
        if requirements is None:
            return f"is {node.arch}, and the image is built for {' and '.join(dict(self.builds))}"
        for requirement in requirements:
            if not cuda.may_hold(requirement, {"cuda": node.cuda, "driver": node.driver}):
                stated = (("CUDA", node.cuda), ("driver", node.driver))
                has = " and ".join(f"{name} {version}" for name, version in stated if version)
                return f"has {has}, and the image requires {requirement.split()[0]}"
        return None


def _vendors(image: ResolvedImage, spec: JobSpec, config: Config) -> tuple[str, ...]:
    variables = {name for build in image.variants for name, value in (build.env | spec.env).items() if value}
    vendors = config.kubernetes.vendors.items()
    return tuple(name for name, vendor in vendors if variables.intersection(vendor.image_variables))


def _regions(spec: JobSpec, config: Config) -> tuple[tuple[str, str], ...]:
    covering = (
        max((entry for entry in config.data_regions if is_under(location, entry)), key=len, default=None)
        for location in (*spec.inputs.values(), spec.outputs)
    )
    return tuple((entry, config.data_regions[entry]) for entry in sorted(set(filter(None, covering))))
