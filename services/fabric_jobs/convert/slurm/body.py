"""The commands of a batch script. Slurm runs them on the first node, and Fabric in every replica."""

import re
from collections import deque
from itertools import takewhile

from fabric_jobs.convert.job_draft import INDEX, INDEX_PARAM, JobDraft, literal
from fabric_jobs.convert.notes import Place
from fabric_jobs.convert.scripts import COMMAND_START, FIRST_LINE, Script
from fabric_jobs.convert.slurm.allocation import Allocation
from fabric_jobs.convert.slurm.directives import DIRECTIVE, is_comment
from fabric_jobs.convert.slurm.options import Option, take_options

_GAP = r"(?:[ \t]|\\\n)+"
_WORD = r"""(?:"(?:[^"\\]|\\[\s\S])*"|'[^']*'|\$\([^()]*\)|\\.|[^\s"'\\;&|<>()`])++"""
_SRUN = rf"({COMMAND_START})srun((?:{_GAP}(?!#){_WORD})*)"
_FIRST_NODE = rf"""scontrol\s+show\s+hostnames?(?:\s+"?\$\{{?SLURM_(?:JOB_)?NODELIST\}}?"?)?{FIRST_LINE}"""
_SRUN_VALUED = frozenset(
    {"wait", "jobid", "mpi", "cpu-bind", "cpu_bind", "het-group", "relative", "task-prolog", "task-epilog"}
)
_SHELL = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")

_MISSING_COMMANDS = {
    "module|ml": "a cluster's modules are not here: give an `image` or a `setup` that has the software",
    "sbatch|salloc|scancel|scontrol|squeue|sinfo|sacct|sstat|sbcast": "Slurm's commands are not here",
    "mpirun|mpiexec": "nothing tells MPI of other replicas, so it starts processes only in its own",
}


def carry_body(script: Script, allocation: Allocation, draft: JobDraft) -> None:
    if allocation.nodes > 1:
        how = f"every line runs in each of the {allocation.nodes} replicas, not only on the first node"
        draft.differs(draft.whole, f"{how}. $FABRIC_REPLICA tells them apart")
    script.substitute(draft, _FIRST_NODE, 'echo "$MASTER_ADDR"')
    commands = {match.end(1): (match, place.about("srun")) for match, place in script.find(_SRUN)}
    for match, place in script.find(r"(?<![\w./-])srun(?=\s)"):
        if match.start() not in commands:
            draft.leave_out(place, "is not here, and was left since it does not start a command: remove it")
    for match, place in commands.values():
        _remove_srun(script, match, place, allocation, draft)
    for names, advice in _MISSING_COMMANDS.items():
        for match, place in script.find(rf"{COMMAND_START}({names})(?=\s)"):
            draft.leave_out(place.about(match[1]), advice)

    lines = script.edited().split("\n")
    header = list(takewhile(is_comment, lines))
    if len(header) == len(lines):
        draft.whole.refuse("the script has no command to run: add one below the #SBATCH lines")
    first, *rest = [line for line in header if not DIRECTIVE.match(line)] + lines[len(header) :]
    known = _variables(allocation, draft)
    script.supply(draft, "SLURMD?_", known)
    # Lightning takes an exported SLURM_NTASKS to mean that srun has started its workers.
    for name, value in (("SLURM_NTASKS", allocation.tasks), ("SLURM_SUBMIT_DIR", '"$PWD"')):
        if _SHELL.match(first) and draft.content.get("env", {}).pop(name, None):
            rest.insert(0, f"{name}={value}")
    if "SLURM_ARRAY_TASK_ID" in known:
        draft.variable("SLURM_ARRAY_TASK_ID", INDEX)
    draft.put("command", "\n".join([first, *rest]).rstrip() + "\n")


def _remove_srun(
    script: Script, match: re.Match[str], place: Place, allocation: Allocation, draft: JobDraft
) -> None:
    """A replica is what srun would start on a node, so its command is all that is left of it."""
    text = script.original
    found = list(re.finditer(_WORD, match[2].replace("\\\n", "  ")))
    words = deque((word[0], place) for word in found)
    options = list(take_options(words, _SRUN_VALUED))
    while words and (_assigned(words[0][0], text) or "").startswith("-"):
        options += [Option("", "", place.about(words.popleft()[0])), *take_options(words, _SRUN_VALUED)]
    if not words or words[0][0].startswith("-") or (len(words) > 1 and _assigned(words[0][0], text) == ""):
        draft.leave_out(place, "its options could not be told from its command: remove srun and its options")
        return
    if allocation.nodes > 1 and any(_picks_nodes(option, allocation) for option in options):
        draft.leave_out(place, "it runs on some of the nodes: test $FABRIC_REPLICA instead, and remove it")
        return
    for image in [option for option in options if option.name == "container-image"]:
        if "image" not in draft.content and carry_image(image, draft):
            options.remove(image)
    if options:
        draft.leave_out(place, f"was removed, with {' '.join(option.place.subject for option in options)}")
    if (tasks := allocation.tasks_per_node) > 1:
        how = f"started up to {tasks} tasks on each node, and its command now runs once there"
        draft.differs(place, f"{how}. torchrun, Lightning and Accelerate start a worker for each GPU")
    elif not options:
        draft.differs(place, "was removed, since each replica runs its command")
    script.splice(match.end(1), match.start(2) + found[len(found) - len(words)].start(), "")


def _picks_nodes(option: Option, allocation: Allocation) -> bool:
    is_fewer = option.value.isdecimal() and int(option.value[:9]) < allocation.nodes
    return option.name in ("nodelist", "exclude", "relative") or (
        option.name in ("nodes", "ntasks") and is_fewer
    )


def carry_image(option: Option, draft: JobDraft) -> bool:
    """Of Pyxis, which puts a # between the registry and the image. It may also name a file."""
    image = option.value.strip("\"'").removeprefix("docker://").replace("#", "/")
    if is_in_a_registry := bool(re.fullmatch(r"\w[\w./:@-]*(?<!\.sqsh)", image)):
        draft.put("image", image, option.place)
    return is_in_a_registry


def _assigned(word: str, text: str) -> str | None:
    """How the script's value for `$NAME` starts: empty if it gives none, and None for any other word."""
    if not (variable := re.fullmatch(r'"?\$\{?(\w+)(?:\[@\])?\}?"?', word)):
        return None
    value = re.search(rf"""\b{variable[1]}=(?:["'(][\s\\"']*)?([^\s"'$])""", text)
    return value[1] if value else ""


def _variables(allocation: Allocation, draft: JobDraft) -> dict[str, str]:
    indexes = draft.content.get("sweep", {}).get(INDEX_PARAM)
    values: dict[str, object] = {
        "SLURM_JOB_ID SLURM_JOBID": "$FABRIC_JOB_ID",
        "SLURM_JOB_NAME": literal(draft.content.get("name", "")),
        "SLURM_JOB_ACCOUNT": "$FABRIC_TEAM",
        "SLURM_SUBMIT_DIR": ".",
        "SLURM_TMPDIR": "$FABRIC_SCRATCH_DIR",
        "SLURMD_NODENAME": "$FABRIC_NODE",
        "SLURM_NNODES SLURM_JOB_NUM_NODES": "$FABRIC_REPLICAS",
        "SLURM_NODEID": "$FABRIC_REPLICA",
        "SLURM_LAUNCH_NODE_IPADDR": "$MASTER_ADDR",
        "SLURM_NTASKS SLURM_NPROCS": allocation.tasks,
        "SLURM_NTASKS_PER_NODE": allocation.tasks_per_node,
        "SLURM_CPUS_PER_TASK": allocation.cpus_per_task,
        "SLURM_CPUS_ON_NODE": allocation.cpus_per_node,
        "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE": allocation.gpus_per_node,
        "SLURM_GPUS": allocation.gpus_per_node * allocation.nodes,
        "SLURM_JOB_GPUS": "$FABRIC_GPUS",
    }
    if allocation.tasks_per_node == 1:
        values |= {"SLURM_PROCID": "$FABRIC_REPLICA", "SLURM_LOCALID": 0}
    if indexes:
        values |= {
            "SLURM_ARRAY_TASK_ID": INDEX,
            "SLURM_ARRAY_TASK_COUNT": len(indexes),
            "SLURM_ARRAY_TASK_MIN": indexes[0],
            "SLURM_ARRAY_TASK_MAX": indexes[-1],
        }
    return {name: str(value) for names, value in values.items() for name in names.split()}
