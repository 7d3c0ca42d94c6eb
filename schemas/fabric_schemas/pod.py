"""What can be set on a run's pods, by the operator's templates or by a job that is allowed to."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fabric_schemas.files.errors import printable
from fabric_schemas.files.fields import Count, ObjectName, Text, Word, listed, matching
from fabric_schemas.model import Model, empty_mapping

_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}")
# Fabric's own marks, and those by which a container is given GPUs that it was not allotted.
_RESERVED = re.compile(
    r"(.*\.)?(fabric\.dev|cdi\.k8s\.io)/.*|nvidia\.com/container\..*|app\.kubernetes\.io/managed-by"
)


def _key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"'{printable(key)}' is not a Kubernetes key such as team or example.com/team")
    if _RESERVED.fullmatch(key):
        raise ValueError(f"{key} is Fabric's to set: remove it")
    return key


Capability = Annotated[
    Word,
    matching(
        r"(?!ALL$)[A-Z_]+", "one capability, such as IPC_LOCK", lambda n: n.upper().removeprefix("CAP_")
    ),
]
Capabilities = Annotated[tuple[Capability, ...], BeforeValidator(listed), Field(max_length=64)]
UnixId = Annotated[Count, Field(ge=0, lt=2**31)]
TemplateNames = Annotated[tuple[Word, ...], BeforeValidator(listed), Field(max_length=16)]
_Key = Annotated[str, AfterValidator(_key)]
_LabelValue = Annotated[Text, matching(f"({_NAME})?", "a label's value (up to 63 letters, digits and '-_.')")]


class PodSettings(Model):
    annotations: dict[_Key, Text] = empty_mapping(max_length=64)
    labels: dict[_Key, _LabelValue] = empty_mapping(max_length=64)
    user: UnixId | None = None
    """Of every container. 0 is root."""
    capabilities: Capabilities = ()
    """For the job's own container. Kubernetes gives them only to root."""
    service_account: ObjectName | None = None
    priority_class: ObjectName | None = None


class PodRequest(PodSettings):
    """What a job adds to its pods. The operator must allow each part."""

    templates: TemplateNames = ()
    """From the operator's `kubernetes.templates`."""
