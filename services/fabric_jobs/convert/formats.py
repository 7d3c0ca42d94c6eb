"""Which system a file was written for, and its conversion."""

import re
from enum import StrEnum
from pathlib import Path

from fabric_jobs.convert.draft import Conversion, Draft
from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.job_draft import JobDraft
from fabric_jobs.convert.kubernetes.job import carry_job, is_job
from fabric_jobs.convert.kubernetes.kueue import carry_queues, is_kueues
from fabric_jobs.convert.kubernetes.objects import objects_in, title
from fabric_jobs.convert.notes import Place
from fabric_jobs.convert.skypilot import TASK_KEYS, carry_task
from fabric_jobs.convert.slurm.sbatch import carry_sbatch
from fabric_schemas.files.config import read_config
from fabric_schemas.files.documents import decode, load_yaml_stream
from fabric_schemas.files.errors import BadFile
from fabric_schemas.units import MIB

MAX_ORIGINAL_BYTES = 4 * MIB

_NO_END = ("Deployment", "StatefulSet", "LeaderWorkerSet", "RayCluster", "RayService")
_WITH_A_CONTROLLER = re.compile(r"\w+Job|JobSet|SparkApplication|AppWrapper")


class Format(StrEnum):
    SBATCH = "an sbatch script"
    KUBERNETES = "a Kubernetes manifest"
    KUEUE = "Kueue's configuration"
    SKYPILOT = "a SkyPilot task"


def recognise(data: bytes) -> Format | None:
    try:
        return _read(data, None)[0]
    except BadFile:
        return None


def convert(data: bytes, filename: str | None = None, here: Path = Path()) -> Conversion:
    """Or raise BadFile. `here` leads from the new file's folder to where the other tool would be run."""
    found, text, documents = _read(data, filename)
    whole = Place(filename=filename)
    if found is None:
        *others, last = Format
        whole.refuse(f"this is not {', '.join(others)} or {last}. A script needs #SBATCH, and a task `run`")
    if found is Format.KUEUE:
        draft = Draft(found, whole)
        carry_queues(documents, draft)
        order = ("pools", "topology", "departments", "teams", "policy", "defaults", "kubernetes")
        draft.content = {key: draft.content[key] for key in order if key in draft.content}
        return draft.checked_by(read_config)
    job = JobDraft(found, whole, here)
    if found is Format.SBATCH:
        carry_sbatch(text, job)
    elif found is Format.SKYPILOT:
        carry_task(documents, job)
    elif any(map(is_job, documents)):
        carry_job(documents, job)
    else:
        raise BadFile(item.place.about(title(item)).problem(_why_not(item)) for item in documents)
    return job.finish()


def _read(data: bytes, filename: str | None) -> tuple[Format | None, str, list[Field]]:
    text = decode(data, filename, MAX_ORIGINAL_BYTES)
    if re.search(r"^#SBATCH\s", text, re.MULTILINE):
        return Format.SBATCH, text, []
    if text.startswith("#!"):
        return None, text, []
    stream = Field.root(load_yaml_stream(data, filename, MAX_ORIGINAL_BYTES))
    documents = [document.called() for document in stream.elements()]
    if not all(isinstance(document.value, dict) for document in documents):
        return None, text, []
    if any(document["apiVersion"] and document["kind"] for document in documents):
        objects = list(objects_in(documents))
        if not objects:
            Place(filename=filename).refuse("the list has no items: is it of the right namespace?")
        return Format.KUEUE if any(map(is_kueues, objects)) else Format.KUBERNETES, text, objects
    keys = {key for document in documents for key in document.entries()}
    return Format.SKYPILOT if keys & TASK_KEYS and "command" not in keys else None, text, documents


def _why_not(item: Field) -> str:
    kind = item["kind"].peek()
    instead = "Queue it as it is, with the label fabric.dev/team: see docs/workloads.md"
    if kind in _NO_END:
        return f"it has no end, and a job file is for work that ends. {instead}"
    if _WITH_A_CONTROLLER.fullmatch(kind):
        return f"its pods are made by a controller, which a job file cannot stand in for. {instead}"
    return "it is not a batch/v1 Job or CronJob, a Pod, or one of Kueue's queues, cohorts and flavors"
