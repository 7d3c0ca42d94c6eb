"""An sbatch script as a job file."""

import re
from pathlib import PurePath

from fabric_jobs.convert.draft import NO_COUNTERPART
from fabric_jobs.convert.job_draft import INDEX_PARAM, JobDraft, literal
from fabric_jobs.convert.rendering import duration
from fabric_jobs.convert.scripts import Script
from fabric_jobs.convert.slurm.allocation import carry_allocation
from fabric_jobs.convert.slurm.body import carry_body, carry_image
from fabric_jobs.convert.slurm.directives import Directives, parsed
from fabric_jobs.convert.slurm.units import parse_count, parse_indexes, parse_time_limit
from fabric_schemas.claim import NODE_LABEL

_OWN_VARIABLES = "your shell's variables do not reach a job: pass each with `fabctl submit -e NAME`"
_ADVICE = {
    **dict.fromkeys(("output", "error", "open-mode"), "the log is kept with the job: see `fabctl logs`"),
    **dict.fromkeys(("mail-type", "mail-user"), "Fabric sends no mail: `fabctl wait` ends when the job does"),
    **dict.fromkeys(("constraint", "prefer"), "features are the site's own: see `node_labels` and `pools`"),
    **dict.fromkeys(("nice", "priority"), "`priority` names one of the operator's classes"),
    "dependency": "Slurm's ids mean nothing here: give Fabric's as `after`, and the condition as `when`",
    "deadline": "write `deadline` with a time zone. A job that misses it still runs",
    "hold": "use `fabctl hold` once it is submitted",
    "no-requeue": "a job whose node is lost always runs again",
    "signal": "a job gets TERM at its timeout, and KILL after the operator's grace period",
    "container": "give an `image`",
    "container-mounts": "see `inputs` and `volumes`",
    "wait": "use `fabctl submit --wait`",
}


def carry_sbatch(text: str, draft: JobDraft) -> None:
    lines = text.split("\n")
    given = Directives(lines, draft)
    _carry_names(given, draft)
    _carry_time_and_array(given, draft)
    _carry_placement(given, draft)
    _carry_surroundings(given, draft)
    allocation = carry_allocation(given, draft)

    script = Script(text, draft.whole, first_line=1)
    if not text.startswith("#!"):
        draft.differs(draft.whole, "its first line names no interpreter, so bash runs it")
        script = Script(f"#!/bin/bash\n{text}", draft.whole, first_line=0)
    carry_body(script, allocation, draft)

    given.get("requeue")  # as Fabric always does
    for option in given.unread():
        unknown = NO_COUNTERPART if option.is_known else "is misspelt, or an option of the site's own"
        draft.leave_out(option.place, _ADVICE.get(option.name, unknown))


def _carry_names(given: Directives, draft: JobDraft) -> None:
    if name := given.get("job-name"):
        draft.put("name", name.value or None, name.place)
    elif draft.whole.filename:
        draft.put("name", PurePath(draft.whole.filename).stem.strip("<>"))
    if account := given.get("account"):
        draft.put("team", draft.name_for(account.value, account.place), account.place)
    if partition := given.get("partition"):
        draft.put("pools", partition.value.lower().split(","), partition.place)
    if qos := given.get("qos"):
        draft.put("priority", qos.value, qos.place)


def _carry_time_and_array(given: Directives, draft: JobDraft) -> None:
    if time := given.get("time"):
        draft.put("timeout", duration(parsed(time, parse_time_limit)), time.place)
        if "timeout" not in draft.content:
            draft.leave_out(time.place, "every job has a `timeout`, and this one gets its team's default")
    if array := given.get("array"):
        indexes = parsed(array, lambda text: parse_indexes(text.partition("%")[0]))
        draft.put(("sweep", INDEX_PARAM), indexes, array.place)
        # To Slurm, %0 is no limit.
        if at_once := parsed(array, lambda text: parse_count(text.partition("%")[2] or "0")):
            draft.put("max_parallel", at_once, array.place)


def _carry_placement(given: Directives, draft: JobDraft) -> None:
    if nodes := given.get("nodelist"):
        if re.fullmatch(r"[\w.-]+", nodes.value):
            draft.put(("node_labels", NODE_LABEL), nodes.value, nodes.place)
        else:
            draft.leave_out(nodes.place, "a job can name one node, or the labels that its nodes share")
    if switches := given.get("switches"):
        if switches.value.partition("@")[0] == "1":
            draft.put("topology.prefer", "rack")
            draft.differs(switches.place, "prefers one rack, but does not wait for one. `within` would")
        else:
            draft.leave_out(switches.place, "`topology` names one domain of a level, and counts no switches")


def _carry_surroundings(given: Directives, draft: JobDraft) -> None:
    draft.put("source.path", draft.local_path("."))
    how = "it runs in a copy of the folder, and only what it writes to $FABRIC_OUTPUT_DIR is kept"
    draft.differs(draft.whole, how)
    if not given.get("export"):
        draft.differs(draft.whole, _OWN_VARIABLES)
    for name in ("chdir", "container-workdir"):
        if folder := given.get(name):
            draft.put("workdir", folder.value, folder.place)
    if (image := given.get("container-image")) and not carry_image(image, draft):
        draft.leave_out(image.place, "is a file, and an `image` comes from a registry")
    if export := given.get("export"):
        for name, equals, value in (entry.partition("=") for entry in export.value.split(",")):
            if equals:
                draft.variable(name, literal(value), export.place)
            elif name.upper() not in ("NONE", "NIL"):
                draft.leave_out(export.place.about(f"--export={name}"), _OWN_VARIABLES)
