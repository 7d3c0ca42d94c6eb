"""The operator's pod templates and a job's additions, as parts of a pod."""

from collections.abc import Iterator

from fabric_jobs.executor.kubernetes.outside import amounts
from fabric_jobs.executor.kubernetes.pod import commands
from fabric_jobs.executor.kubernetes.pod.layout import TOOLKIT
from fabric_jobs.kube import Object
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.config.pods import PodTemplate, layered
from fabric_schemas.pod import PodRequest

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def template_for(config: KubernetesConfig, team: str, pool: str, request: PodRequest | None) -> PodTemplate:
    operators = _operators(config, team, pool, request)
    return operators.overlaid(request) if request else operators


def objections(config: KubernetesConfig, team: str, pool: str, request: PodRequest | None) -> Iterator[str]:
    """Why the job may not have what it adds to its pods."""
    if request is None:
        return
    yield from config.allow.joined(config.team(team).allow).objections(request)
    # The operator's marks may stand for a cost centre, a network policy or an identity.
    operators = _operators(config, team, pool, request)
    for kind, given, fixed in (
        ("annotation", request.annotations, operators.annotations),
        ("label", request.labels, operators.labels),
    ):
        for key, value in given.items():
            if fixed.get(key, value) != value:
                yield f"its pod may not have the {kind} {key}: the operator's template sets it"


def pod_security(template: PodTemplate, config: KubernetesConfig) -> Object:
    """The group stays the same for every user, or the kubelet would rewrite shared volumes for each."""
    return {
        "runAsNonRoot": template.user != 0,
        "runAsUser": template.user,
        "runAsGroup": config.user,
        "fsGroup": config.user,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
        **({"supplementalGroups": list(template.groups)} if template.groups else {}),
    }


def application_security(template: PodTemplate) -> Object:
    added = {"add": list(template.capabilities)} if template.capabilities else {}
    return RESTRICTED | {"capabilities": {"drop": ["ALL"], **added}}


def wanted_by(sidecar: Object) -> dict[str, int]:
    """As Kubernetes has it, a limit without a request is the request too."""
    resources = sidecar.get("resources", {})
    return dict(amounts(resources.get("limits", {}) | resources.get("requests", {})))


def sidecar(given: Object, requests: dict[str, str], variables: dict[str, str]) -> Object:
    """It is restricted and sees no GPU, unless the operator says otherwise."""
    own = given.get("env", [])
    names = {each.get("name") for each in own}
    return {
        "securityContext": RESTRICTED,
        **given,
        "restartPolicy": "Always",
        "command": [*map(literal, commands.before_a_sidecar()), *given["command"]],
        "volumeMounts": [
            {"name": "toolkit", "mountPath": TOOLKIT, "readOnly": True},
            *given.get("volumeMounts", ()),
        ],
        "env": [
            *({"name": name, "value": text} for name, text in variables.items() if name not in names),
            *own,
        ],
        "resources": given.get("resources", {}) | {"requests": requests},
    }


def literal(text: str) -> str:
    """The kubelet expands $(NAME), and makes $$ one dollar sign."""
    return text.replace("$", "$$")


def _operators(config: KubernetesConfig, team: str, pool: str, request: PodRequest | None) -> PodTemplate:
    base = PodTemplate(user=config.user, service_account=config.service_account)
    if team == PROBE_TEAM:
        # A probe must find the driver, and has no use for networks, sidecars or rights.
        return layered([base, PodTemplate(env=config.pod.env | config.pool(pool).pod.env)])
    named = [
        config.templates[name] for name in (request.templates if request else ()) if name in config.templates
    ]
    return layered([base, config.pod, config.pool(pool).pod, config.team(team).pod, *named])
