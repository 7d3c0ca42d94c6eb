"""A whole Fabric on a virtual clock."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.advice.advisor import Advisor
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.placement.rules import PlacementRules
from fabric_jobs.policy.permissions import IdleFleet, closed_pools, never_allowed
from fabric_jobs.provisioner.clouds.simulated import SimulatedCloud
from fabric_jobs.provisioner.rules import ProvisionerRules
from fabric_jobs.simulator.engine import Engine
from fabric_jobs.simulator.execution import Behaviour, Execution
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.config import Config
from fabric_schemas.config.pools import Slices
from fabric_schemas.events.control import ConfigApplied, UpgradeFinished
from fabric_schemas.events.jobs import Accepted, Rejected, Submitted
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.node import Node
from fabric_schemas.problems import Problem
from fabric_schemas.spec import JobSpec


class Simulation(Engine):
    """The services' own rules, with stand-ins only for what touches the world."""

    def __init__(self, start_ms: int = 0, *, may_grow: bool = True) -> None:
        super().__init__(start_ms)
        self.execution = Execution(self)
        self._idle: tuple[int, IdleFleet] | None = None
        self.add_service("admission", AdmissionRules)
        self.add_service("placement", PlacementRules)
        if may_grow:
            self.add_service("provisioner", ProvisionerRules)
            self.add_service("provisioner", SimulatedCloud)

    @property
    def advisor(self) -> Advisor:
        return Advisor(cast("AdmissionRules", self.rules_of("admission")).indexes)

    def open(self, config: Config, nodes: Iterable[Node]) -> None:
        self.write(UpgradeFinished(rules=NEWEST_RULES))
        cloud = config.cloud.model_copy(update={"provider": "simulated"})
        self.write(ConfigApplied(config=config.model_copy(update={"cloud": cloud})))
        for node in nodes:
            self.write(NodeReported(node=node))

    def check_in(
        self,
        job: str,
        team: str,
        spec: JobSpec,
        behaviour: Behaviour,
        submitter: str | None = None,
        name: str = "",
    ) -> None:
        """A job is submitted now. It is rejected if the file or the fleet could never let it run."""
        if problems := never_allowed(self.state.config, team, spec, submitter) or self._never_starts(
            team, submitter, spec
        ):
            self.write(Submitted(job=job, team=team, name=name), actor=submitter)
            self.write(Rejected(job=job, problems=tuple(problems)))
        else:
            self.arrive(job, team, spec, behaviour, submitter, name)

    def arrive(
        self,
        job: str,
        team: str,
        spec: JobSpec,
        behaviour: Behaviour,
        submitter: str | None = None,
        name: str = "",
    ) -> None:
        """A job is submitted now, and preflight accepts it."""
        self.execution.behaviours[job] = replace(behaviour)
        self.write(Submitted(job=job, team=team, name=name), actor=submitter)
        self.write(Accepted(job=job, spec=spec))

    def _never_starts(self, team: str, submitter: str | None, spec: JobSpec) -> list[Problem]:
        state = self.state
        pools: Collection[str] = spec.pools
        if closed := closed_pools(state.config, team, spec):
            pools = [
                name for name in pools or (pool.name for pool in state.config.pools) if name not in closed
            ]
        if (pools or not closed) and (
            fits_when_idle(state.ledger, spec, pools)
            or state.machines.supply.could_hold(spec, self.now_ms, pools)
            or state.ledger.closed
        ):
            return self._idle_fleet().problems(team, submitter, spec, pools)
        return [Problem(code="no_pool_fits", message="no pool could ever hold it")]

    def _idle_fleet(self) -> IdleFleet:
        ledger, supply = self.state.ledger, self.state.machines.supply
        if self._idle is None or self._idle[0] != ledger.revision:
            shapes = Counter(
                node.shape for node in ledger.nodes.values() if node.node.pool not in supply.growth
            )
            kinds = [(shape.node, count) for shape, count in shapes.items()]
            kinds += [each for pool in supply.growth for each in supply.shapes(pool)]
            idle = [(_at_its_best(node, ledger.slices_of(node.pool)), count) for node, count in kinds]
            self._idle = ledger.revision, IdleFleet(self.state.config, idle)
        return self._idle[1]


def _at_its_best(node: Node, slices: Slices) -> NodeState:
    return NodeState(node, slices=slices, fenced=slices.share)
