"""A pod's template as a job's replica: where it may run, and what it mounts."""

from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.job_draft import JobDraft
from fabric_jobs.convert.kubernetes.container import carry_container
from fabric_jobs.convert.kubernetes.objects import HOSTNAME, KUEUE, MODEL_LABELS, level_of, taints

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_BY_TEMPLATE = "only an operator's pod template can add it"


def carry_pod(template: Field, index: str | None, draft: JobDraft) -> None:
    spec = template["spec"]
    if not (containers := spec["containers"].elements()):
        spec.refuse("has no containers: add the one that the job runs")
    main, *others = containers
    carry_container(main, index, draft)
    for other in others:
        other.leave_out(draft, f"a job has one container, the first. A sidecar is different: {_BY_TEMPLATE}")
    _carry_placement(template, draft)
    _carry_volumes(spec["volumes"], main["volumeMounts"], draft)
    _carry_identity(spec, main["securityContext"], draft)
    spec.skip("restartPolicy")
    spec.skip_usual(
        dnsPolicy="ClusterFirst",
        schedulerName="default-scheduler",
        terminationGracePeriodSeconds=30,
        automountServiceAccountToken=False,
        hostNetwork=False,
    )


def _carry_placement(template: Field, draft: JobDraft) -> None:
    spec = template["spec"]
    for label, value in spec["nodeSelector"].entries().items():
        _require(label, [value.text()], value, draft)
    # Terms are alternatives, and the expressions of one must all hold.
    terms = spec["affinity"]["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"].elements()
    for expression in terms[0]["matchExpressions"].elements() if len(terms) == 1 else ():
        if expression["operator"].peek() == "In":
            values = [value.peek() for value in expression["values"].elements()]
            _require(expression["key"].peek(), values, expression, draft)
    for term in spec["affinity"]["podAntiAffinity"][_REQUIRED].elements():
        if term["topologyKey"].peek() == HOSTNAME and "replicas" in draft.content:
            term.take()
            draft.put("topology.one_per_node", True)
            draft.differs(term.place, "keeps the job's own replicas apart, and no other pods")
    draft.put("tolerations", taints(spec["tolerations"], draft), spec["tolerations"].place)
    for key, strength in (("within", "required"), ("prefer", "preferred")):
        if level := template["metadata"]["annotations"][f"{KUEUE}/podset-{strength}-topology"]:
            draft.put(("topology", key), level_of(level.text()), level.place)


def _require(label: str, values: list[str], origin: Field, draft: JobDraft) -> None:
    origin.take()
    if len(values) > 1 and label in MODEL_LABELS and "gpu" in draft.content.get("resources", {}):
        draft.put("resources.gpu.models", values, origin.place)
    elif len(values) != 1 or not values[0]:
        origin.leave_out(draft, "`node_labels` has one value for each label: see `pools`")
    elif label == "kubernetes.io/arch":
        draft.put("runtime.arch", values[0], origin.place)
    else:
        draft.put(("node_labels", label), values[0], origin.place)


def _carry_volumes(volumes: Field, mounts: Field, draft: JobDraft) -> None:
    by_name = {volume["name"].peek(): volume for volume in volumes.elements()}
    for mount in mounts.elements():
        volume, path = by_name.get(mount["name"].peek()), mount["mountPath"].peek()
        if volume is None:
            mount.refuse(f"there is no volume called '{mount['name'].peek()}': add it to `volumes`")
        claim, place = volume["persistentVolumeClaim"], mount.place.about(f"the mount at {path}")
        name = claim["claimName"].peek()
        if name and (mount["subPath"] or mount["subPathExpr"] or name in draft.content.get("volumes", {})):
            draft.leave_out(place, f"a claim is mounted whole, and once: add {name} to `volumes`")
        elif name:
            read_only = mount["readOnly"].is_true() or claim["readOnly"].is_true()
            draft.put(
                ("volumes", name), {"path": path, "read_only": True} if read_only else path, mount.place
            )
        elif "emptyDir" not in volume.entries():
            draft.leave_out(place, f"it is not a PersistentVolumeClaim, so {_BY_TEMPLATE}")
        elif path.rstrip("/") == "/dev/shm":
            draft.differs(place, "every pod has it, and it counts towards the job's memory")
        else:
            draft.leave_out(place, "use $FABRIC_SCRATCH_DIR, and size it with `resources.scratch`")
        mount.take()
        volume.take()


def _carry_identity(spec: Field, security: Field, draft: JobDraft) -> None:
    if user := security["runAsUser"] or spec["securityContext"]["runAsUser"]:
        draft.put("pod.user", user.count(), user.place)
    added = security["capabilities"]["add"]
    draft.put("pod.capabilities", [each.text() for each in added.elements()], added.place)
    account = spec["serviceAccountName"].text() or spec["serviceAccount"].peek()
    spec.skip_usual(serviceAccount=account)
    draft.put("pod.service_account", account if account not in ("", "default") else None, spec.place)
    draft.put("pod.priority_class", spec["priorityClassName"].text() or None, spec.place)
    if "pod" in draft.content:
        draft.differs(draft.whole, "the operator must allow each key of `pod`")
    if not user:
        draft.differs(
            draft.whole, "it runs as the operator's user, not the image's, unless `pod.user` is set"
        )
    # What the restricted level of Pod Security demands, which Fabric's pods meet.
    for context in (security, spec["securityContext"]):
        context.skip_usual(
            allowPrivilegeEscalation=False,
            privileged=False,
            runAsNonRoot=True,
            seccompProfile={"type": "RuntimeDefault"},
        )
    security["capabilities"].skip_usual(drop=["ALL"])
