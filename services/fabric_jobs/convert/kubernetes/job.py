"""A Kubernetes Job as a job file."""

from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.job_draft import INDEX, INDEX_PARAM, JobDraft
from fabric_jobs.convert.kubernetes.objects import KUEUE, kind_of, title
from fabric_jobs.convert.kubernetes.pod import carry_pod
from fabric_jobs.convert.rendering import duration
from fabric_schemas.files.job import MAX_RETRIES, MAX_SWEEP_JOBS

_DEFAULT_BACKOFF_LIMIT = 6
_CONTROLLERS_LABELS = [
    f"{at}{key}" for at in ("", "batch.kubernetes.io/") for key in ("controller-uid", "job-name")
]
_ADVICE = {
    **dict.fromkeys(("labels", "annotations"), "`pod` can set these on pods, if the operator allows them"),
    **dict.fromkeys(("namespace", f"{KUEUE}/queue-name"), "a job's `team` decides its queue and namespace"),
    f"{KUEUE}/job-min-parallelism": "a gang starts whole or not at all",
    f"{KUEUE}/elastic-job": "a gang has one size",
    "schedule": "Fabric has no calendar: run `fabctl submit` from a CronJob",
    "initContainers": "what it does could be the job's `setup`",
    "imagePullSecrets": "the operator gives them to the pods' service account",
    "affinity": "only required node labels are converted: see `pools` and `topology`",
    "terminationGracePeriodSeconds": "the operator's `policy.grace` holds for all jobs",
    "ttlSecondsAfterFinished": "pods are deleted when their run ends",
    "subdomain": "replicas reach the first of them at $MASTER_ADDR",
    **dict.fromkeys(("claims", "resourceClaims"), "ask for GPUs with `resources.gpu`"),
}


def is_job(item: Field) -> bool:
    """Volcano has a kind called Job too."""
    return kind_of(item) in ("batch/job", "batch/cronjob", "pod")


def carry_job(objects: list[Field], draft: JobDraft) -> None:
    item, *more = filter(is_job, objects)
    if more:
        more[0].called(title(more[0])).refuse("is a second job: put each in a file of its own")
    for other in (each for each in objects if each is not item):
        other.called(title(other)).leave_out(draft, "is no part of a job: apply it in the team's namespace")

    _carry_metadata(item["metadata"], draft)
    if kind_of(item) == "pod":
        _carry_deadline(item["spec"], draft)
        if (policy := item["spec"]["restartPolicy"]).peek() != "Never":
            policy.leave_out(draft, "a job is not restarted for ever: see `retries`")
        carry_pod(item, None, draft)
    else:
        _carry_spec((item["spec"]["jobTemplate"] or item)["spec"], draft)
    item.leave_out_unread(draft, _ADVICE)


def _carry_metadata(metadata: Field, draft: JobDraft) -> None:
    name, prefix, labels = metadata["name"].text(), metadata["generateName"].text(), metadata["labels"]
    draft.put("name", name or prefix.rstrip("-") or None, metadata.place)
    draft.put("team", labels["fabric.dev/team"].text() or None, labels.place)
    draft.put("priority", labels[f"{KUEUE}/priority-class"].text() or None, labels.place)
    draft.put("timeout", duration(labels[f"{KUEUE}/max-exec-time-seconds"].count() * 1000), labels.place)
    labels.skip(*_CONTROLLERS_LABELS)
    metadata.skip_usual(namespace="default")


def _carry_spec(spec: Field, draft: JobDraft) -> None:
    index = _carry_counts(spec, draft)
    _carry_deadline(spec, draft)
    _carry_deadline(spec["template"]["spec"], draft)
    _carry_failures(spec, draft)
    carry_pod(spec["template"], index, draft)
    if "timeout" not in draft.content:
        draft.differs(draft.whole, "it has no deadline, and so gets its team's default `timeout`")
    # Every job is held until it is admitted, and its pods are Fabric's own.
    spec.skip("suspend", "selector", "manualSelector", "podReplacementPolicy")
    spec["template"]["metadata"]["labels"].skip(*_CONTROLLERS_LABELS)


def _carry_counts(spec: Field, draft: JobDraft) -> str | None:
    """Pods that all run at once are a gang, and others a sweep. Gives what stands for a pod's index."""
    parallelism = spec["parallelism"].count(1)
    completions = spec["completions"].count(parallelism)
    is_indexed = spec["completionMode"].text() == "Indexed"
    if not (parallelism and completions):
        (spec["completions"] if parallelism else spec["parallelism"]).refuse("runs no pod: make it 1 or more")
    if completions <= parallelism:
        if completions > 1:
            draft.put("replicas", completions, spec["parallelism"].place)
            draft.differs(spec["parallelism"].place, "the pods are a gang: they start, and fail, together")
        return "$FABRIC_REPLICA" if is_indexed else None
    if completions > MAX_SWEEP_JOBS:
        spec["completions"].refuse(f"a sweep has at most {MAX_SWEEP_JOBS:,} jobs: split the Job")
    draft.put(("sweep", INDEX_PARAM), list(range(completions)), spec["completions"].place)
    draft.put("max_parallel", parallelism, spec["parallelism"].place)
    draft.differs(spec["completions"].place, "each completion is a job of a sweep, and waits by itself")
    return INDEX if is_indexed else None


def _carry_deadline(spec: Field, draft: JobDraft) -> None:
    deadline = spec["activeDeadlineSeconds"]
    if deadline and "timeout" in draft.content:
        deadline.leave_out(draft, "a job has one `timeout`")
    elif deadline:
        draft.put("timeout", duration(deadline.count() * 1000), deadline.place)
        draft.differs(deadline.place, "`timeout` is for each run, and does not count the wait for a start")


def _carry_failures(spec: Field, draft: JobDraft) -> None:
    limit = spec["backoffLimitPerIndex"] or spec["backoffLimit"]
    retries = limit.count(_DEFAULT_BACKOFF_LIMIT)
    draft.put("retries", min(retries, MAX_RETRIES), limit.place)
    if retries > MAX_RETRIES:
        draft.differs(limit.place, f"a job has at most {MAX_RETRIES} retries")
    elif retries and "sweep" in draft.content and not spec["backoffLimitPerIndex"]:
        draft.differs(limit.place, f"each job of the sweep has {retries} retries of its own")
    _carry_failure_policy(spec["podFailurePolicy"], draft)


def _carry_failure_policy(policy: Field, draft: JobDraft) -> None:
    """The first rule that matches counts."""
    actions: dict[int, str] = {}
    for rule in policy["rules"].elements():
        action, on_codes = rule["action"].peek(), rule["onExitCodes"]
        conditions = [each["type"].peek() for each in rule["onPodConditions"].elements()]
        if on_codes:
            named = {each.count() for each in on_codes["values"].elements()}
            is_negated = on_codes["operator"].peek() == "NotIn"
            actions = {code: action for code in range(1, 256) if (code in named) != is_negated} | actions
        elif (action, conditions) != ("Ignore", ["DisruptionTarget"]):
            rule.leave_out(
                draft, "only exit codes are converted. A preemption or a lost node spends no retry"
            )
        rule.take()
    for key, meant in (("always_retry_on", ("Ignore",)), ("never_retry_on", ("FailJob", "FailIndex"))):
        draft.put(key, sorted(code for code, action in actions.items() if action in meant), policy.place)
