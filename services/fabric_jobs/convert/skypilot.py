"""A SkyPilot task as a job file."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from pathlib import PurePosixPath
from string import Template

from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.job_draft import JobDraft, literal
from fabric_jobs.convert.rendering import size, units
from fabric_jobs.convert.scripts import COMMAND_START, FIRST_LINE, Script
from fabric_schemas.files.gpu_notation import as_keys
from fabric_schemas.units import MIB, parse_cpu, parse_gpu

TASK_KEYS = frozenset({"run", "num_nodes", "envs", "file_mounts"})
"""Those that a job file does not have."""

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*(?:([kmgtp])[bi])?\+?", re.IGNORECASE)
_NODE_IPS = r"""echo\s+"?\$\{?SKYPILOT_NODE_IPS\}?"?"""
_ADVICE = {
    **dict.fromkeys(("infra", "cloud", "region", "zone"), "the operator's `pools` say where a job may run"),
    "instance_type": "give the GPUs, cores and memory that the job needs",
    "autostop": "a job holds nothing once it has ended",
    "ports": "nothing outside the fleet can reach a job",
    "service": "a job is run to its end, and is not served",
    "network_tier": "see `resources.gpu.nic` and `resources.extended`",
    "secrets": "a job file is kept in the log: put it in a Kubernetes Secret, and name that in `secrets`",
}


def carry_task(documents: list[Field], draft: JobDraft) -> None:
    *headers, task = documents
    if len(headers) > 1 or any(header["run"] for header in headers):
        draft.whole.refuse("it is a pipeline: convert each task from a file of its own, and add `after`")
    if not task["run"]:
        task.refuse("the task has no `run`, so there is no command to convert: add one")

    for name in (document["name"] for document in documents):
        draft.put("name", name.text() or None, name.place)
    if (nodes := task["num_nodes"].count(1)) != 1:
        draft.put("replicas", nodes, task["num_nodes"].place)
        draft.put("topology.one_per_node", True)
    _carry_workdir(task["workdir"], draft)
    gpus = _carry_resources(task["resources"], draft)
    envs = _carry_envs(task["envs"], draft)
    _carry_mounts(task, envs, draft)
    _carry_scripts(task, gpus, draft)
    for secret in _members(task["secrets"]):
        secret.leave_out(draft, _ADVICE["secrets"])
    for document in documents:
        document.leave_out_unread(draft, _ADVICE)


def _members(field: Field) -> Iterable[Field]:
    return field.elements() if isinstance(field.value, list) else field.entries().values()


def _one_or_more(field: Field) -> list[Field]:
    return [field] if field and not isinstance(field.value, list) else field.elements()


def _size(text: str) -> int:
    """Every unit is binary, and a bare number is GiB."""
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"'{text}' is not a size that SkyPilot reads: write such as 32, 32+ or 512MB")
    size_bytes = Fraction(match[1]) * (1024 << 10 * "kmgtp".index((match[2] or "g").lower()))
    return math.ceil(size_bytes / MIB) * MIB


def _carry_workdir(workdir: Field, draft: JobDraft) -> None:
    if isinstance(workdir.value, dict):
        draft.put("source.git", workdir["url"].text(), workdir.place)
        draft.put("source.ref", workdir["ref"].text() or None, workdir.place)
    elif workdir:
        draft.put("source.path", draft.local_path(workdir.text()), workdir.place)


def _carry_resources(resources: Field, draft: JobDraft) -> int:
    """Gives the GPUs of each node."""
    choices = [*resources["any_of"].elements(), *resources["ordered"].elements()]

    def chosen(key: str) -> Field:
        """The first choice counts, and the others where they agree with it."""
        field = choices[0][key] if choices and choices[0][key] else resources[key]
        for choice in choices[1:]:
            choice.skip_usual(**{key: field.value})
        return field

    cpu_milli = chosen("cpus").parsed(lambda text: parse_cpu(text.removesuffix("+")))
    draft.put("resources.cpu", cpu_milli and units(cpu_milli), chosen("cpus").place)
    draft.put("resources.memory", size(chosen("memory").parsed(_size)), chosen("memory").place)
    for key in ("disk_size", "ephemeral_storage"):
        draft.put("resources.scratch", size(chosen(key).parsed(_size)), chosen(key).place)
    draft.put("preemptible", chosen("use_spot").is_true() or None)
    draft.put("priority", chosen("priority_class").text() or None)
    if isinstance((recovery := chosen("job_recovery")).value, dict):
        draft.put("retries", recovery["max_restarts_on_errors"].count() or None, recovery.place)
        codes = recovery["recover_on_exit_codes"]
        draft.put("always_retry_on", [code.count() for code in _one_or_more(codes)], codes.place)
    if isinstance((image := chosen("image_id")).value, str) and image.value.startswith("docker:"):
        draft.put("image", image.text().removeprefix("docker:"), image.place)
    elif image:
        image.leave_out(draft, "is a machine's image: give a container's as `image`")

    offers = [choice["accelerators"] or resources["accelerators"] for choice in choices or [resources]]
    gpus = _carry_accelerators([offer for offer in offers if offer], draft)
    for choice in choices[1:]:
        choice.leave_out_unread(draft, dict.fromkeys(choice.entries(), "only the first choice is converted"))
        choice.take()
    return gpus


def _carry_accelerators(offers: list[Field], draft: JobDraft) -> int:
    """A job may name several models, but has one count."""
    wanted = [(each, offer) for offer in offers for each in _alternatives(offer)]
    kept: dict[str, object] = {}
    models: list[str] = []
    for text, offer in wanted:
        try:
            keys = as_keys(text)
            keys["count"] = units(parse_gpu(keys.get("count", 1)))
        except ValueError as error:
            offer.refuse(str(error))
        if text.lower().startswith("tpu"):
            offer.refuse("TPUs are not converted: ask for their nodes' resource in `resources.extended`")
        own_models = keys.pop("models", [])
        if (kept := kept or keys) == keys:
            models += own_models
        else:
            draft.leave_out(offer.place, f"{text} differs from the first choice in more than its model")
    if kept:
        keys = kept | ({"models": list(dict.fromkeys(models))} if models else {})
        draft.put("resources.gpu", keys, offers[0].place)
    return math.ceil(float(str(kept.get("count", 0))))


def _alternatives(offer: Field) -> list[str]:
    offer.take()
    if isinstance(offer.value, dict):
        return [f"{name}:{count.text()}" if count else name for name, count in offer.entries().items()]
    return [each.text() for each in _one_or_more(offer)]


def _carry_envs(envs: Field, draft: JobDraft) -> dict[str, str]:
    values = {}
    for name, field in envs.entries().items():
        if field.value is None:
            field.leave_out(draft, f"has no value: pass one with `fabctl submit -e {name}`")
        else:
            values[name] = field.text()
            draft.variable(name, literal(values[name]), field.place)
    return values


def _carry_mounts(task: Field, envs: dict[str, str], draft: JobDraft) -> None:
    for path, mount in task["file_mounts"].entries().items():
        source = mount["source"] if isinstance(mount.value, dict) else mount
        location = Template(source.value).safe_substitute(envs) if isinstance(source.value, str) else ""
        if not location or "$" in location or re.match(r"(?!s3:|gs:)\w+://", location):
            advice = "only one path, s3:// or gs:// is an input. Results go to $FABRIC_OUTPUT_DIR"
            mount.leave_out(draft, advice)
            continue
        name = re.sub(r"[^\w.-]", "_", PurePosixPath(path).name).lstrip(".-")[:50] or "input"
        while name in draft.content.get("inputs", {}):
            name += "_"
        draft.put(
            ("inputs", name), location if "://" in location else draft.local_path(location), mount.place
        )
        draft.differs(mount.place, f"is at $FABRIC_INPUT_DIR/{name} instead, and only to be read")
        mount.take()
    for path, volume in task["volumes"].entries().items():
        if isinstance(volume.value, str):
            draft.put(("volumes", volume.text()), path, volume.place)
            draft.differs(volume.place, "is taken to be a PersistentVolumeClaim of the team's namespace")


def _carry_scripts(task: Field, gpus: int, draft: JobDraft) -> None:
    variables = {
        "SKYPILOT_NODE_RANK": "$FABRIC_REPLICA",
        "SKYPILOT_SETUP_NODE_RANK": "$FABRIC_REPLICA",
        "SKYPILOT_NUM_NODES": "$FABRIC_REPLICAS",
        "SKYPILOT_NUM_GPUS_PER_NODE": str(gpus),
        "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": str(gpus),
        "SKYPILOT_TASK_ID": "$FABRIC_JOB_ID",
    }
    for key, field in (("setup", task["setup"]), ("command", task["run"])):
        if not (text := field.text()).strip():
            continue
        # A block starts on the line below its key.
        script = Script(text, field.place, first_line=(field.place.line or 1) + ("\n" in text))
        script.substitute(draft, _NODE_IPS + FIRST_LINE, 'echo "$MASTER_ADDR"')
        script.substitute(draft, _NODE_IPS + r"\s*\|\s*wc\s+-l\b", 'echo "$FABRIC_REPLICAS"')
        script.supply(draft, "SKYPILOT_", variables)
        for match, place in script.find(rf"{COMMAND_START}(sudo)(?=\s)"):
            draft.leave_out(place.about(match[1]), "a job is not root: put what it installs in an `image`")
        draft.put(key, f"#!/bin/bash\n{script.edited().rstrip()}\n", field.place)
    if "image" not in draft.content:
        draft.differs(draft.whole, "SkyPilot's own image, with conda and uv, is not here: give an `image`")
    draft.differs(
        draft.whole, "its disk does not outlast it: only what it writes to $FABRIC_OUTPUT_DIR is kept"
    )
