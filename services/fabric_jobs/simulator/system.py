"""A whole Fabric on a virtual clock."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.placement.rules import PlacementRules
from fabric_jobs.policy.permissions import closed_pools, never_allowed
from fabric_jobs.provisioner.clouds.simulated import SimulatedCloud
from fabric_jobs.provisioner.rules import ProvisionerRules
from fabric_jobs.simulator.engine import Engine
from fabric_jobs.simulator.execution import Behaviour, Execution
from fabric_schemas.config import Config
from fabric_schemas.events.control import ConfigApplied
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
        self.add_service("admission", AdmissionRules)
        self.add_service("placement", PlacementRules)
        if may_grow:
            self.add_service("provisioner", ProvisionerRules)
            self.add_service("provisioner", SimulatedCloud)

    def open(self, config: Config, nodes: Iterable[Node]) -> None:
        cloud = config.cloud.model_copy(update={"provider": "simulated"})
        self.write(ConfigApplied(config=config.model_copy(update={"cloud": cloud})))
        for node in nodes:
            self.write(NodeReported(node=node))

    def check_in(self, job: str, team: str, spec: JobSpec, behaviour: Behaviour) -> None:
        """A job is submitted now. It is rejected if the file or the fleet could never let it run."""
        state = self.state
        problems = never_allowed(state.config, team, spec)
        if not problems and not self._could_ever_fit(team, spec):
            problems = [Problem(code="no_pool_fits", message="no pool could ever hold it")]
        if problems:
            self.write(Submitted(job=job, team=team))
            self.write(Rejected(job=job, problems=tuple(problems)))
        else:
            self.arrive(job, team, spec, behaviour)

    def _could_ever_fit(self, team: str, spec: JobSpec) -> bool:
        state = self.state
        pools: Collection[str] = spec.pools
        if closed := closed_pools(state.config, team, spec):
            pools = [
                name for name in pools or (pool.name for pool in state.config.pools) if name not in closed
            ]
            if not pools:
                return False
        return (
            fits_when_idle(state.ledger, spec, pools)
            or state.machines.supply.could_hold(spec, self.now_ms, pools)
            or bool(state.ledger.closed)
        )

    def arrive(self, job: str, team: str, spec: JobSpec, behaviour: Behaviour) -> None:
        """A job is submitted now, and preflight accepts it."""
        self.execution.behaviours[job] = replace(behaviour)
        self.write(Submitted(job=job, team=team))
        self.write(Accepted(job=job, spec=spec))
