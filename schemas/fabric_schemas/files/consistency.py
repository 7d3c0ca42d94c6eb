"""What can be wrong with an operator's file when each of its parts is right."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fabric_schemas.claim import WHOLE_GPU, model_matches
from fabric_schemas.config import Config
from fabric_schemas.config.cloud import TypeGpu, matches
from fabric_schemas.config.pods import PodAllowance
from fabric_schemas.config.pools import MachineGpu, Pool
from fabric_schemas.config.teams import Quota
from fabric_schemas.files.errors import KeyPath, closest, printable
from fabric_schemas.files.fields import TEAM_NAME
from fabric_schemas.units import format_bytes, format_cpu, format_gpu

Inconsistency = tuple[KeyPath, str]
_Amounts = Counter[KeyPath]
"""By the path of a key within a quota: `("gpu",)`, `("models", "H100")`."""

_UNITS = {"cpu": ("cores", format_cpu), "memory": ("of memory", format_bytes)}


def inconsistencies(config: Config) -> Iterator[Inconsistency]:
    for check in (
        _names,
        _team_references,
        _kubernetes_references,
        _pool_references,
        _window_references,
        _department_promises,
        _fleet_promises,
    ):
        yield from check(config)


def _names(config: Config) -> Iterator[Inconsistency]:
    if not config.teams:
        yield ("teams",), "no job could be submitted without a team: add one, or leave `teams` out"
    for team in config.teams:
        if not TEAM_NAME.fullmatch(team):
            yield ("teams", team), "a team's name is up to 63 lower-case letters, digits, '-' and '_'"
    seen = set()
    for index, pool in enumerate(config.pools):
        if pool.name in seen:
            yield ("pools", index, "name"), f"there is already a pool called '{pool.name}': rename one"
        seen.add(pool.name)


def _team_references(config: Config) -> Iterator[Inconsistency]:
    classes = config.policy.classes
    yield from _refers(("defaults", "priority"), config.defaults.priority, "priority class", classes)
    unset = [name for name, team in config.teams.items() if not team.defaults.priority]
    if unset and not config.defaults.priority and "normal" not in classes:
        yield (
            ("policy", "classes"),
            "a job's priority defaults to normal: add that class, or set defaults.priority",
        )
    for name, team in config.teams.items():
        at = ("teams", name)
        yield from _refers((*at, "department"), team.department, "department", config.departments)
        yield from _refers((*at, "defaults", "priority"), team.defaults.priority, "priority class", classes)
        for limited in team.class_limits:
            yield from _refers((*at, "class_limits", limited), limited, "priority class", classes)


def _kubernetes_references(config: Config) -> Iterator[Inconsistency]:
    settings = config.kubernetes
    for section, names in (("namespaces", settings.namespaces), ("teams", settings.teams)):
        for name in names:
            yield from _refers(("kubernetes", section, name), name, "team", config.teams)
    allowances: dict[KeyPath, PodAllowance] = {("kubernetes",): settings.allow}
    allowances |= {("kubernetes", "teams", name): team.allow for name, team in settings.teams.items()}
    for at, allowance in allowances.items():
        for name in allowance.templates:
            yield from _refers((*at, "allow", "templates"), name, "template", settings.templates)
    for index, pool in enumerate(config.pools):
        vendor = pool.machine.gpu.vendor if pool.machine and pool.machine.gpu else None
        yield from _refers(("pools", index, "machine", "gpu", "vendor"), vendor, "vendor", settings.vendors)
    for index, each in enumerate(config.cloud.catalogue):
        vendor = each.gpu.vendor if each.gpu else None
        yield from _refers(("cloud", "catalogue", index, "gpu", "vendor"), vendor, "vendor", settings.vendors)


def _pool_references(config: Config) -> Iterator[Inconsistency]:
    levels, types = [level.name for level in config.topology], [each.name for each in config.cloud.catalogue]
    for index, pool in enumerate(config.pools):
        for level in pool.topology:
            yield from _refers(("pools", index, "topology", level), level, "level", levels)
        if pool.grow and not types:
            yield ("pools", index, "grow"), "a pool that grows needs machine types: add cloud.catalogue"
        for pattern in pool.grow.types if pool.grow and types else ():
            if not any(matches(name, (pattern,)) for name in types):
                yield from _refers(("pools", index, "grow", "types"), pattern, "machine type", types)
    pools = [pool.name for pool in config.pools]
    for name in config.kubernetes.pools if pools else ():
        yield from _refers(("kubernetes", "pools", name), name, "pool", pools)
    for name in config.cloud.karpenter.node_classes:
        yield from _refers(("cloud", "karpenter", "node_classes", name), name, "pool", pools)


def _window_references(config: Config) -> Iterator[Inconsistency]:
    pools = {pool.name: pool for pool in config.pools}
    for section, windows in (("maintenance", config.maintenance), ("reservations", config.reservations)):
        for index, window in enumerate(windows if pools else ()):
            yield from _refers((section, index, "pool"), window.pool, "pool", pools)
    for index, held in enumerate(config.reservations):
        yield from _refers(("reservations", index, "team"), held.team, "team", config.teams)
        pool = pools.get(held.pool or "")
        if (
            pool
            and pool.machine
            and not pool.grow
            and isinstance(held.nodes, int)
            and held.nodes > pool.nodes
        ):
            yield ("reservations", index, "nodes"), f"pool {pool.name} has only {pool.nodes}: lower this"


def _refers(path: KeyPath, name: str | None, kind: str, known: Collection[str]) -> Iterator[Inconsistency]:
    if name is not None and name not in known:
        match = closest(name, known)
        advice = f"did you mean '{match}'?" if match else f"the file has {', '.join(known) or 'none'}"
        yield path, f"there is no {kind} '{printable(name)}'; {printable(advice, 300)}"


def _department_promises(config: Config) -> Iterator[Inconsistency]:
    for name, department in config.departments.items():
        promised = _promised_to_teams(config, name)
        for section, quota in (("guaranteed", department.guaranteed), ("limit", department.limit)):
            for key, own in _stated(quota).items():
                if promised[key] > own:
                    yield (
                        ("departments", name, section, *key),
                        f"its teams are guaranteed {_said(key, promised[key])}, which is more than this: "
                        "raise it, or lower their guarantees",
                    )


def _fleet_promises(config: Config) -> Iterator[Inconsistency]:
    # Nodes that report their own shape are not known until they do.
    if not config.pools or not all(pool.machine or pool.grow for pool in config.pools):
        return
    promised = _promised_to_teams(config, None)
    for name, department in config.departments.items():
        promised += _promised_to_teams(config, name) | _promise(department.guaranteed)
    for key, amount in promised.items():
        if amount > (most := sum(_most(config, pool, key) for pool in config.pools)):
            grown = " when fully grown" if any(pool.grow for pool in config.pools) else ""
            yield (
                ("teams",),
                f"the guarantees add up to {_said(key, amount)}, and the fleet has {_said(key, most)}"
                f"{grown}: lower them, or add nodes",
            )


def _promised_to_teams(config: Config, department: str | None) -> _Amounts:
    members = (team for team in config.teams.values() if team.department == department)
    return sum((_promise(team.guaranteed) for team in members), _Amounts())


def _stated(quota: Quota) -> _Amounts:
    plain = {"gpu": quota.gpu_milli, "cpu": quota.cpu_milli, "memory": quota.memory_bytes}
    amounts = _Amounts({(key,): amount for key, amount in plain.items() if amount is not None})
    amounts.update({("models", printable(model).upper()): milli for model, milli in quota.models.items()})
    return amounts


def _promise(quota: Quota) -> _Amounts:
    """GPUs of one model are GPUs too."""
    return _stated(quota) | _Amounts({("gpu",): sum(quota.models.values())})


def _most(config: Config, pool: Pool, key: KeyPath) -> int:
    machines: Sequence[tuple[int, int, TypeGpu | MachineGpu | None]]
    if pool.grow:
        types = filter(pool.grow.lists, config.cloud.catalogue)
        count, machines = pool.grow.max_machines, [(t.vcpus * 1000, t.memory_bytes, t.gpu) for t in types]
    else:
        count, machines = pool.nodes, [(m.cpu_milli, m.memory_bytes, m.gpu) for m in (pool.machine,) if m]
    most = 0
    for cpu_milli, memory_bytes, gpu in machines:
        counted = gpu and (key[0] == "gpu" or model_matches(str(key[-1]), gpu.model))
        gpu_milli = gpu.count * WHOLE_GPU if gpu and counted else 0
        most = max(most, {"cpu": cpu_milli, "memory": memory_bytes}.get(str(key[0]), gpu_milli))
    return count * most


def _said(key: KeyPath, amount: int) -> str:
    noun, write = _UNITS.get(str(key[0])) or (" ".join([*map(str, key[1:]), "GPUs"]), format_gpu)
    return f"{write(amount)} {noun}"
