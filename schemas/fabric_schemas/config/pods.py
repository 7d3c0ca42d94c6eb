"""Pod templates, and what jobs may add to them. Volumes and sidecars are written as in a pod's manifest."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import reduce
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fabric_schemas.files.fields import Line, ObjectName, Text, VariableName, listed
from fabric_schemas.model import Model
from fabric_schemas.pod import Capabilities, PodRequest, PodSettings, TemplateNames, UnixId
from fabric_schemas.units import parse_kubernetes_quantity

_OWN_VOLUMES = re.compile(r"scratch|toolkit|shared-memory|gate|cache|volume-[0-9]+")
_OWN_CONTAINERS = ("tools", "pull", "prepare", "collect", "application")


def _listed_ids(value: Any) -> Any:
    return [value] if isinstance(value, int) else listed(value)


def _with(*keys: str) -> AfterValidator:
    def check(item: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(item.get(key), str) for key in keys):
            raise ValueError(f"write it as in a pod's manifest, with {' and '.join(keys)}")
        return item

    return AfterValidator(check)


def _own_volume(volume: dict[str, Any]) -> dict[str, Any]:
    if _OWN_VOLUMES.fullmatch(volume["name"]):
        raise ValueError(f"every pod has a volume called {volume['name']}: choose another name")
    return volume


def _sidecar(container: dict[str, Any]) -> dict[str, Any]:
    if container["name"] in _OWN_CONTAINERS:
        raise ValueError(f"every pod has a container called {container['name']}: choose another name")
    if not container.get("command"):
        raise ValueError(
            "give its `command`, even if that is the image's own: Fabric has to be able to end it"
        )
    for key, kind in (("command", str), ("env", dict), ("volumeMounts", dict)):
        items = container.get(key, [])
        if not (isinstance(items, list) and all(isinstance(item, kind) for item in items)):
            raise ValueError(f"write its `{key}` as in a pod's manifest: a list, with quotes around numbers")
    resources = container.get("resources", {})
    if not isinstance(resources, dict) or not all(
        kind in ("requests", "limits") and isinstance(amounts, dict) and amounts.keys() <= {"cpu", "memory"}
        for kind, amounts in resources.items()
    ):
        raise ValueError("a sidecar's `resources` are requests and limits of cpu and memory only")
    for amounts in resources.values():
        for amount in amounts.values():
            parse_kubernetes_quantity(amount)
    return container


def _not_fabrics(name: str) -> str:
    if name.startswith("FABRIC_"):
        raise ValueError("names that start with FABRIC_ are set by Fabric: choose another")
    return name


_Ids = Annotated[tuple[UnixId, ...], BeforeValidator(_listed_ids)]
_Names = Annotated[tuple[ObjectName, ...], BeforeValidator(listed)]
_Patterns = Annotated[tuple[Line, ...], BeforeValidator(listed)]
_Manifest = dict[str, Any]


class PodTemplate(PodSettings):
    env: dict[Annotated[VariableName, AfterValidator(_not_fabrics)], Text] = Field({})
    """For the job's container, under the job's own. $NAME stands for a variable of the run or its image."""
    groups: _Ids = ()
    """Supplemental groups."""
    volumes: tuple[Annotated[_Manifest, _with("name"), AfterValidator(_own_volume)], ...] = ()
    volume_mounts: tuple[Annotated[_Manifest, _with("name", "mountPath")], ...] = ()
    """In the job's container."""
    sidecars: tuple[Annotated[_Manifest, _with("name", "image"), AfterValidator(_sidecar)], ...] = ()
    """They start before the job's container, and their requests are taken out of the job's."""

    @model_validator(mode="after")
    def _capabilities_take_effect(self) -> Self:
        if self.capabilities and self.user != 0:
            raise ValueError("Kubernetes gives capabilities only to root: add `user: 0`, or remove them")
        return self

    def overlaid(self, above: PodSettings) -> Self:
        """Mappings and lists are joined, and where both say the same thing the upper counts."""
        changes = {}
        for name, value in above:
            below = getattr(self, name, None)
            if isinstance(below, dict):
                changes[name] = below | value
            elif isinstance(below, tuple):
                changes[name] = tuple({_identity(item): item for item in (*below, *value)}.values())
            elif value is not None and name in PodTemplate.model_fields:
                changes[name] = value
        return self.model_copy(update=changes)


def layered(layers: Iterable[PodSettings]) -> PodTemplate:
    return reduce(PodTemplate.overlaid, layers, PodTemplate())


def _identity(item: object) -> object:
    return item.get("mountPath", item["name"]) if isinstance(item, dict) else item


class PodAllowance(Model):
    """What a job's `pod` may hold. Nothing is allowed that is not listed."""

    annotations: _Patterns = ()
    """Each is `key` or `key=value`, in which `*` stands for anything."""
    labels: _Patterns = ()
    """As `annotations`."""
    users: _Ids = ()
    capabilities: Capabilities = ()
    service_accounts: _Names = ()
    priority_classes: _Names = ()
    templates: TemplateNames = ()

    def joined(self, other: "PodAllowance") -> Self:
        return self.model_copy(update={name: (*own, *getattr(other, name)) for name, own in self})

    def objections(self, request: PodRequest) -> Iterator[str]:
        for kind, given, patterns in (
            ("annotation", request.annotations, self.annotations),
            ("label", request.labels, self.labels),
        ):
            for key, value in given.items():
                if not any(_covers(pattern, key, value) for pattern in patterns):
                    yield _objection(kind, key, patterns)
        for kind, asked, allowed in (
            ("user", [request.user], self.users),
            ("capability", request.capabilities, self.capabilities),
            ("service account", [request.service_account], self.service_accounts),
            ("priority class", [request.priority_class], self.priority_classes),
            ("template", request.templates, self.templates),
        ):
            yield from (_objection(kind, each, allowed) for each in asked if each not in (None, *allowed))


def _covers(pattern: str, key: str, value: str) -> bool:
    of_key, has_value, of_value = pattern.partition("=")
    return fnmatchcase(key, of_key) and (not has_value or fnmatchcase(value, of_value))


def _objection(kind: str, asked: object, allowed: Iterable[object]) -> str:
    only = ", ".join(map(str, allowed))
    return (
        f"its pod may not have the {kind} {asked}: the operator allows {f'only {only}' if only else 'none'}"
    )
