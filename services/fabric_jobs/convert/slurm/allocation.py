"""What a script asks of each node. Slurm counts by job, node, task, CPU and GPU, and Fabric by replica."""

import math
from dataclasses import dataclass
from typing import Any

from fabric_jobs.convert.draft import Draft
from fabric_jobs.convert.rendering import size
from fabric_jobs.convert.slurm.directives import Directives, parsed
from fabric_jobs.convert.slurm.options import Option
from fabric_jobs.convert.slurm.units import parse_count, parse_size
from fabric_schemas.accelerators import built_in_vendors
from fabric_schemas.files.gpu_notation import as_keys


@dataclass(frozen=True)
class Allocation:
    nodes: int
    tasks: int
    cpus_per_task: int
    cpus_per_node: int
    gpus_per_node: int

    @property
    def tasks_per_node(self) -> int:
        return math.ceil(self.tasks / self.nodes)


@dataclass(frozen=True)
class _Gpus:
    """`[type:]count`, for whatever the option counts by."""

    count: int
    type: str
    option: Option


def carry_allocation(given: Directives, draft: Draft) -> Allocation:
    gpus = _gpu_options(given, draft)
    nodes, tasks = _nodes_and_tasks(given, gpus, draft)
    tasks_per_node = max(math.ceil(tasks / nodes), 1)
    gpus_per_node = _carry_gpus(given, gpus, nodes, tasks_per_node, draft)

    cpus_per_task = given.parsed("cpus-per-task", parse_count) or 1
    cpus = max(
        tasks_per_node * cpus_per_task,
        gpus_per_node * (given.parsed("cpus-per-gpu", parse_count) or 0),
        given.parsed("mincpus", parse_count) or 0,
    )
    if exclusive := given.get("exclusive"):
        draft.leave_out(exclusive.place, "nodes are shared: to fill one, ask for all of its GPUs and cores")
    # With the whole node, a script need not say how many cores it uses.
    if not exclusive or cpus > tasks_per_node:
        draft.put("resources.cpu", cpus)
    _carry_memory(given, {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus_per_node}, draft)
    draft.put("resources.scratch", size(given.parsed("tmp", parse_size)))
    if nodes > 1:
        draft.put("replicas", nodes, option.place if (option := given.get("nodes")) else None)
        draft.put("topology.one_per_node", True)
    return Allocation(nodes, tasks, cpus_per_task, cpus, gpus_per_node)


def _gpu_options(given: Directives, draft: Draft) -> dict[str, _Gpus]:
    """By what they count for: `job`, `node` or `task`."""
    found = {}
    for name, per in (("gpus", "job"), ("gpus-per-node", "node"), ("gpus-per-task", "task")):
        if option := given.get(name):
            found[per] = _gpus(option, option.value.split(","))
    if (gres := given.get("gres")) and gres.value.lower() != "none":
        entries = [entry.removeprefix("gres:").removeprefix("gres/") for entry in gres.value.split(",")]
        of_gpus = [entry for entry in entries if entry.partition(":")[0] == "gpu"]
        if of_gpus:
            found["node"] = _gpus(gres, [entry.removeprefix("gpu").removeprefix(":") for entry in of_gpus])
        for other in (entry for entry in entries if entry not in of_gpus):
            advice = "only GPUs are converted: see `resources.extended`, `resources.scratch` and GPU slices"
            draft.leave_out(gres.place.about(f"--gres={other}"), advice)
    return {per: each for per, each in found.items() if each.count}


def _gpus(option: Option, entries: list[str]) -> _Gpus:
    if len(entries) > 1:
        option.place.refuse("asks for several kinds of GPU at once, and a replica's are of one: keep one")
    kind, _, count = entries[0].rpartition(":")
    if not kind and not count.isdigit():
        kind, count = count, "1"
    return _Gpus(parsed(option, lambda _: parse_count(count)), kind, option)


def _nodes_and_tasks(given: Directives, gpus: dict[str, _Gpus], draft: Draft) -> tuple[int, int]:
    count = {per: each.count for per, each in gpus.items()}
    tasks = given.parsed("ntasks", parse_count) or 0
    tasks_per_node = given.parsed("ntasks-per-node", parse_count) or 0
    tasks_per_gpu = given.parsed("ntasks-per-gpu", parse_count) or 0
    if not tasks and "job" in count:
        tasks = count["job"] // count["task"] if "task" in count else count["job"] * tasks_per_gpu

    nodes = _stated_nodes(given, draft)
    if tasks and tasks_per_node:
        nodes = max(nodes, math.ceil(tasks / tasks_per_node))
    if not nodes and "job" in count and "node" in count:
        nodes = math.ceil(count["job"] / count["node"])
    if not nodes and (tasks > 1 or count.get("job", 0) > 1):
        draft.differs(draft.whole, "it gives no --nodes, so Slurm could spread it. Here it is on one node")
    # Slurm leaves no node without a task.
    nodes = min(nodes or 1, tasks or nodes or 1)
    return nodes, tasks or nodes * (tasks_per_node or tasks_per_gpu * count.get("node", 0) or 1)


def _stated_nodes(given: Directives, draft: Draft) -> int:
    if not (option := given.get("nodes")):
        return 0
    counts = parsed(option, lambda text: list(map(parse_count, text.replace(",", "-").split("-"))))
    if len(set(counts)) > 1:
        draft.differs(option.place, f"a gang has one size, so it has {min(counts)}")
    return min(counts)


def _carry_gpus(given: Directives, gpus: dict[str, _Gpus], nodes: int, node_tasks: int, draft: Draft) -> int:
    if "node" in gpus:
        count = gpus["node"].count
    elif "task" in gpus:
        count = gpus["task"].count * node_tasks
    elif "job" in gpus:
        count = math.ceil(gpus["job"].count / nodes)
        if gpus["job"].count % nodes:
            draft.differs(gpus["job"].option.place, f"replicas are alike, so each of {nodes} has {count}")
    else:
        return 0
    typed = max(gpus.values(), key=lambda each: bool(each.type))
    keys: dict[str, Any] = parsed(typed.option, lambda _: as_keys(typed.type)) if typed.type else {}
    keys["models"] = keys.get("models") or _models_among_features(given, draft)
    keys = {"count": count} | {key: value for key, value in keys.items() if value}
    draft.put("resources.gpu", keys if len(keys) > 1 else count, typed.option.place)
    return count


def _models_among_features(given: Directives, draft: Draft) -> list[str]:
    """Many sites name a node's GPU as a feature."""
    constraint = next((option for option in given.unread() if option.name == "constraint"), None)
    names = constraint.value.strip("[]()").split("|") if constraint else []
    vendors = built_in_vendors().values()
    if constraint and all(name.isalnum() and any(v.product(name) for v in vendors) for name in names):
        given.get("constraint")
        draft.differs(constraint.place, "is taken to name the GPU's model")
        return names
    return []


def _carry_memory(given: Directives, multiples: dict[str, int], draft: Draft) -> None:
    options = [option for name in multiples if (option := given.get(name))]
    if len(options) > 1:
        options[1].place.refuse(f"sbatch refuses it beside --{options[0].name}, too: keep one")
    for option in options:
        if memory_bytes := parsed(option, parse_size) * multiples[option.name]:
            draft.put("resources.memory", size(memory_bytes), option.place)
        else:
            draft.leave_out(option.place, "it names no amount, so the job gets its share of a node's memory")
