"""From a job file to a spec: the defaults filled in, before anything outside has been looked at."""

from collections.abc import Iterator
from functools import lru_cache

from fabric_jobs.preflight.node_share import CORES, RAM, Resource
from fabric_schemas.claim import WHOLE_GPU, Claim, Topology
from fabric_schemas.config import Config
from fabric_schemas.config.jobs import JobDefaults
from fabric_schemas.files.job import EARLIER_JOB, JobFile
from fabric_schemas.files.resources import Gpu
from fabric_schemas.spec import JobSpec, Mount, Role, SubmittersShell

BUILT_IN = JobDefaults.model_validate(
    {
        "cpu": 1,
        "memory": "1Gi",
        "scratch": 0,
        "timeout": "4h",
        "priority": "normal",
        "preemptible": False,
        "retries": 0,
    }
)


def defaults_for(config: Config, team: str) -> JobDefaults:
    return _layered(config.defaults, config.teams[team].defaults if team in config.teams else JobDefaults())


def unstated(file: JobFile, config: Config, team: str) -> tuple[Resource, ...]:
    """What neither the job nor the operator has chosen."""
    layers = file.resources, config.teams[team].defaults, config.defaults
    return tuple(each for each in (CORES, RAM) if not any(getattr(layer, each.field) for layer in layers))


def outputs_root(file: JobFile, config: Config, team: str, store: str) -> str:
    return file.outputs or team_outputs(config, team, store)


def team_outputs(config: Config, team: str, store: str) -> str:
    chosen = defaults_for(config, team).outputs
    return chosen.replace("{team}", team) if chosen else default_outputs(store, team)


def default_outputs(store: str, team: str) -> str:
    return f"{store.rstrip('/')}/results/{team}"


def earlier_job(location: str) -> tuple[str, str] | None:
    """The id and the path within its outputs, if an input names an earlier job."""
    if not location.startswith(EARLIER_JOB):
        return None
    job, _, path = location.removeprefix(EARLIER_JOB).partition("/")
    return job, path


def draft(job: str, team: str, file: JobFile, config: Config, store: str) -> JobSpec:
    defaults = defaults_for(config, team)
    spec = JobSpec.model_validate(
        {
            "command": file.command,
            "setup": file.setup or (),
            "workdir": file.workdir,
            "expand": file.expand,
            "shell": file.shell and SubmittersShell(host=file.shell.host, env=tuple(file.shell.env.items())),
            "resume": file.resume,
            "image": file.image or defaults.image,
            "params": dict(sorted(file.params.items())),
            "env": file.env,
            "secrets": file.secrets,
            "pod": (file.pod and file.pod.model_dump(exclude_defaults=True)) or None,
            "volumes": [
                Mount(volume=name, path=at.path, read_only=at.read_only) for name, at in file.volumes.items()
            ],
            "inputs": file.inputs,
            "outputs": f"{outputs_root(file, config, team, store).rstrip('/')}/{job}",
            "claim": _claim(file, defaults),
            "replicas": file.replicas,
            "topology": _topology(file),
            "pools": file.pools,
            "timeout_ms": file.timeout_ms or defaults.timeout_ms,
            "priority": file.priority or defaults.priority,
            "deadline_ms": file.deadline_ms,
            "max_wait_ms": file.max_wait_ms or defaults.max_wait_ms,
            "preemptible": defaults.preemptible if file.preemptible is None else file.preemptible,
            "checkpoint_interval_ms": file.checkpoint_interval_ms,
            "retries": defaults.retries if file.retries is None else file.retries,
            "always_retry_on": file.always_retry_on,
            "never_retry_on": file.never_retry_on,
            "notify": file.notify and file.notify.model_dump(),
            "stuck_after_ms": file.stuck_after_ms,
            "after": file.earlier,
            "when": file.when,
            "max_parallel": file.max_parallel,
        }
    )
    return spec.with_roles(list(_roles(file, defaults))) if file.roles else spec


def _roles(file: JobFile, defaults: JobDefaults) -> Iterator[Role]:
    for name, role in file.roles.items():
        own = {"resources": role.resources, "node_labels": file.node_labels | role.node_labels}
        yield Role(name=name, replicas=role.replicas, claim=_claim(file.model_copy(update=own), defaults))


@lru_cache(maxsize=1024)
def _layered(fleet: JobDefaults, team: JobDefaults) -> JobDefaults:
    return BUILT_IN.model_copy(update={name: value for name, value in (*fleet, *team) if value is not None})


def _topology(file: JobFile) -> Topology | None:
    within, prefer = file.topology.within, file.topology.prefer
    spread = file.topology.one_per_node and file.size > 1
    return Topology(within=within, prefer=prefer, one_per_node=spread) if within or prefer or spread else None


def _claim(file: JobFile, defaults: JobDefaults) -> Claim:
    resources = file.resources
    gpu = resources.gpu or _NO_GPU
    implied_milli = 0 if gpu.slice_bytes or gpu.mig else WHOLE_GPU
    return Claim(
        cpu_milli=resources.cpu_milli or defaults.cpu_milli or 0,
        memory_bytes=resources.memory_bytes or defaults.memory_bytes or 0,
        scratch_bytes=(defaults.scratch_bytes if resources.scratch_bytes is None else resources.scratch_bytes)
        or 0,
        gpu_milli=implied_milli if gpu.count_milli is None or gpu.mig else gpu.count_milli,
        gpu_models=tuple(dict.fromkeys(gpu.models)),
        gpu_memory_bytes=gpu.memory_bytes or 0,
        slice_bytes=gpu.slice_bytes or 0,
        mig_profile=gpu.mig,
        nic=gpu.nic,
        nvlink=gpu.nvlink,
        arch=file.runtime.arch,
        cuda=file.runtime.cuda,
        driver=file.runtime.driver,
        node_labels=tuple(sorted(file.node_labels.items())),
        tolerations=tuple(sorted(set(file.tolerations))),
        gpu_vendor=gpu.vendor,
        extended=tuple(resources.extended.items()),
    )


_NO_GPU = Gpu.model_validate({"count": 0})
