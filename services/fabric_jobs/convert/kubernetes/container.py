"""A container as a job's image, command, variables and resources."""

import re
from string import Template

from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.job_draft import JobDraft, literal
from fabric_jobs.convert.kubernetes.objects import quantity
from fabric_jobs.convert.rendering import size, units
from fabric_schemas.accelerators import built_in_vendors
from fabric_schemas.extended import HUGEPAGES, is_extended
from fabric_schemas.node import NVIDIA

INDEX_VARIABLE = "JOB_COMPLETION_INDEX"

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)|\$")
_SHELL = re.compile(r"(.*/)?((a|ba|da|k|mk|z)?sh|busybox)")
_INDEX_FIELD = re.compile(r"metadata\.\w+\['batch\.kubernetes\.io/job-completion-index'\]")


def carry_container(container: Field, index: str | None, draft: JobDraft) -> None:
    """`index` stands for the completion index, in an Indexed Job."""
    container.skip("name", "terminationMessagePath", "terminationMessagePolicy", "imagePullPolicy")
    draft.put("image", container["image"].text() or None, container["image"].place)
    draft.put("workdir", container["workingDir"].text() or None, container["workingDir"].place)
    _carry_command(container, _carry_variables(container, index, draft), draft)
    _carry_resources(container["resources"], draft)


def _template(text: str, known: dict[str, str]) -> str:
    """Kubernetes replaces `$(NAME)` if the container defines NAME, and otherwise leaves it for the shell."""

    def replaced(match: re.Match[str]) -> str:
        return "$$" if match[1] is None else known.get(match[1], literal(match[0]))

    return _REFERENCE.sub(replaced, text)


def _carry_variables(container: Field, index: str | None, draft: JobDraft) -> dict[str, str]:
    """Gives a template for each variable's value."""
    known: dict[str, str] = {}
    secrets = []
    for source in container["envFrom"].elements():
        if source["secretRef"] and not source["prefix"]:
            secrets.append(source["secretRef"]["name"].text())
        else:
            source.leave_out(draft, "only a Secret, with no prefix, can supply variables: see `env`")
    for entry in container["env"].elements():
        name, source = entry["name"].text(), entry["valueFrom"]
        secret, path = source["secretKeyRef"], source["fieldRef"]["fieldPath"].peek()
        if not source:
            known[name] = _template(entry["value"].text(), known)
        elif index and _INDEX_FIELD.fullmatch(path):
            known[name] = f"${{{index.removeprefix('$')}}}"
        elif path == "spec.nodeName":
            known[name] = "${FABRIC_NODE}"
        elif re.fullmatch(r"[A-Za-z_]\w*", key := secret["key"].peek(), re.ASCII):
            secrets.append(secret["name"].peek())
            draft.differs(
                entry.place.about(name), f"every key of the Secret {secrets[-1]} becomes a variable"
            )
            known[name] = f"${{{key}}}"
        else:
            draft.leave_out(entry.place.about(name), "its `valueFrom` has no counterpart: give it in `env`")
        entry.take()
        if name in known and known[name] != f"${{{name}}}":
            draft.variable(name, known[name], entry.place)
    if index and INDEX_VARIABLE not in known:
        draft.variable(INDEX_VARIABLE, index)
        known[INDEX_VARIABLE] = f"${{{INDEX_VARIABLE}}}"
    draft.put("secrets", list(dict.fromkeys(secrets)), container.place)
    return known


def _carry_command(container: Field, known: dict[str, str], draft: JobDraft) -> None:
    command, arguments = container["command"], container["args"]
    words = [_template(word.text(), known) for word in (*command.elements(), *arguments.elements())]
    if not words:
        container.refuse("has no `command` or `args`, and a job must say what it runs: add the image's own")
    draft.put("keep_entrypoint", not command or None)
    origin = (command or arguments).place
    if _SHELL.fullmatch(words[0]) and any(re.fullmatch("-[a-z]*c", word) for word in words[1:-1]):
        # Fabric leaves such words alone, and the shell reads ${NAME} as Fabric would.
        draft.put("command", [Template(word).safe_substitute() for word in words], origin)
    else:
        draft.words(words, origin)


def _carry_resources(resources: Field, draft: JobDraft) -> None:
    requests, limits = resources["requests"], resources["limits"]
    for name in requests.entries() | limits.entries():
        # A limit without a request is the request too.
        request, limit = requests[name] or limits[name], limits[name] or requests[name]
        least, most = (quantity(each, milli=name == "cpu") or 0 for each in (request, limit))
        if name == "cpu":
            draft.put("resources.cpu", units(least) or None, request.place)
            if most > least:
                draft.leave_out(limit.place, "a job is held to the cores that it requests")
        elif name in ("memory", "ephemeral-storage"):
            draft.put(f"resources.{'memory' if name == 'memory' else 'scratch'}", size(most), limit.place)
            if most > least:
                draft.differs(
                    request.place, "a job is stopped above what it asks for, so it asks for its limit"
                )
        elif most:
            _carry_device(name, most, limit, draft)


def _carry_device(name: str, amount: int, origin: Field, draft: JobDraft) -> None:
    maker = next((maker for maker, vendor in built_in_vendors().items() if vendor.counts_gpus(name)), None)
    profile = name.partition("/mig-")[2]
    if maker is None and is_extended(name):
        value = size(amount) if name.startswith(HUGEPAGES) else amount
        draft.put(("resources", "extended", name), value, origin.place)
    elif maker is None:
        origin.leave_out(draft, "is not a resource that nodes offer")
    elif "gpu" in draft.content.get("resources", {}):
        origin.refuse("is a second kind of GPU, and a replica's are of one: keep one")
    elif profile and amount == 1:
        draft.put("resources.gpu.mig", profile, origin.place)
    elif name == built_in_vendors()[maker].resource:
        draft.put("resources.gpu.count", amount, origin.place)
        draft.put("resources.gpu.vendor", None if maker == NVIDIA else maker)
    else:
        origin.refuse("a job has whole GPUs, or one slice or partition of one: ask for either")
