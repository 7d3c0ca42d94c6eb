"""What goes wrong. Each fault undoes itself after a while."""

from functools import partial

from fabric_schemas.events.control import ConfigApplied, UpgradeFinished
from fabric_schemas.events.jobs import CancelRequested, Held, Released, Reprioritised
from fabric_schemas.events.nodes import NodeCordoned, NodeUncordoned
from tests.faults import releases, story

LONGEST_S = 12
"""No fault lasts longer."""


def _later(world, action, *arguments):
    world.scheduler.after(world.random.uniform(0, LONGEST_S), action, *arguments)


def _strike(world, instance, fault):
    """Now, or between any two of the steps that follow its next write, which is where harm is likeliest."""
    if world.random.random() < 0.3:
        fault()
    else:
        instance.on_next_write = [world.random.randint(0, 12), fault]


def _victim(world, among):
    """The arbiter's host as often as all the others."""
    hosts = [each for each in among if each.candidate.arbiter]
    return world.random.choice(hosts if hosts and world.random.random() < 0.5 else among)


def crash(world):
    instance = _victim(world, world.instances)

    def fault():
        world.crash(instance)
        world.scheduler.after(world.random.uniform(0, 3), world.start, instance.name)

    _strike(world, instance, fault)


def pause_leader(world):
    """A standby is started, takes over if the pause is long enough, and one of the two goes again."""
    instance = _victim(world, [each for each in world.instances if each.name != "gateway"])

    def retire_one():
        twins = [each for each in world.instances if each.name == instance.name]
        if len(twins) > 1:
            world.crash(world.random.choice(twins))

    def wake():
        instance.process.resume()
        world.scheduler.after(2, retire_one)

    def fault():
        instance.process.pause()
        world.start(instance.name)
        world.scheduler.after(world.random.uniform(3, LONGEST_S), wake)

    _strike(world, instance, fault)


def cut_off(world):
    connection = _victim(world, world.instances).bus
    connection.is_cut_off = True
    _later(world, setattr, connection, "is_cut_off", False)


def stop_nats(world):
    world.broker.is_down = True
    world.broker.forget_ids()
    _later(world, setattr, world.broker, "is_down", False)


def redeliver(world):
    world.broker.forget_ids()
    effective = world.checker.effective
    for message in world.random.sample(effective, min(len(effective), 8)):
        world.broker.store(message, world.checker.state.config)


def skew_clock(world):
    instance = world.random.choice(world.instances)
    instance.skew_ms = world.random.randint(-8000, 8000)
    _later(world, setattr, instance, "skew_ms", 0)


def cut_off_store(world):
    world.disk.is_down = True
    _later(world, setattr, world.disk, "is_down", False)


def harm_node(world):
    node = world.random.choice(list(world.machines.nodes))
    world.machines.set_trouble(node, world.random.choice(["gone", "gone", "unready", "bad_gpu"]))
    _later(world, world.machines.set_trouble, node, None)


def silence_node(world):
    """It looks ready, and fails every run."""
    node = world.random.choice(list(world.machines.nodes))
    world.machines.set_trouble(node, "silent")
    world.scheduler.after(LONGEST_S, world.machines.set_trouble, node, None)


def upgrade_node(world):
    world.machines.upgrade(world.random.choice(list(world.machines.nodes)))


def cordon(world):
    node = world.random.choice([*world.machines.nodes, *world.checker.state.ledger.nodes])
    world.users.ask(NodeCordoned(name=node, drain=world.random.random() < 0.5))
    _later(world, world.users.ask, NodeUncordoned(name=node))


def change_config(world):
    changed = world.file | {"teams": story.teams(world.random)}
    if world.random.random() < 0.2:
        changed["pools"] = world.file["pools"][:2]
    world.users.ask(ConfigApplied(config=story.config_of(changed)))
    _later(world, world.users.ask, ConfigApplied(config=story.config_of(world.file)))


def change_job(world):
    if live := [job for job in world.checker.state.jobs if job.startswith("j")]:
        job = world.random.choice(live)
        change = world.random.choice([CancelRequested, Held, partial(Reprioritised, priority="high")])
        world.users.ask(change(job=job))
        if change is Held:
            _later(world, world.users.ask, Released(job=job))


def swap_release(world):
    """One service goes forward or back, whether or not the upgrade has been finished."""
    instance = _victim(world, world.instances)
    other = releases.THIS + releases.NEXT - instance.process.release
    _strike(world, instance, partial(world.deploy, instance.name, other))


def roll_out(world):
    """Every service in any order, with an operator who tries to finish both too early and afterwards."""
    for name in world.deployed:
        world.scheduler.after(world.random.uniform(0, 3), world.deploy, name, releases.NEXT)
    for _ in range(3):
        _later(world, world.users.ask, UpgradeFinished(rules=releases.NEXT))


def tidy_up(world):
    """A request that a dying gateway sent can land after the one that undid it, so undo it again."""
    state, config = world.checker.state, story.config_of(world.file)
    for name, node in state.ledger.nodes.items():
        if node.cordon:
            world.users.ask(NodeUncordoned(name=name))
    for job in state.jobs.values():
        if job.hold:
            world.users.ask(Released(job=job.id))
    if state.config != config:
        world.users.ask(ConfigApplied(config=config))


FAULTS = (
    *(crash, crash, crash, pause_leader, pause_leader, cut_off, stop_nats, redeliver, skew_clock),
    *(cut_off_store, harm_node, harm_node, upgrade_node, cordon, change_config, change_job, change_job),
    *(swap_release, roll_out, silence_node, silence_node),
)
