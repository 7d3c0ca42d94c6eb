"""The operator's file. The same models travel in `config.applied`."""

from typing import Annotated

from fabric_schemas.config.cloud import Cloud
from fabric_schemas.config.health import AdvanceReservation, Health, Maintenance
from fabric_schemas.config.jobs import Allowed, JobDefaults
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.config.policy import Policy
from fabric_schemas.config.pools import DEFAULT_LEVELS, Levels, Pool
from fabric_schemas.config.retention import Retention
from fabric_schemas.config.teams import Department, Team
from fabric_schemas.files.fields import Location
from fabric_schemas.model import Model, Since


class Config(Model):
    pools: tuple[Pool, ...] = ()
    topology: Levels = DEFAULT_LEVELS
    """The levels that nodes stand in, from the tightest to the widest. `host` is always the first."""
    teams: dict[str, Team] = {"default": Team()}
    departments: dict[str, Department] = {}
    """Groups of teams, which share among themselves as teams share the fleet."""
    policy: Policy = Policy()
    defaults: JobDefaults = JobDefaults()
    allowed: Allowed = Allowed()
    retention: Retention = Retention()
    data_regions: dict[Location, str] = {}
    """Where each bucket, or folder of one, is. A job that names it runs only in that region's pools."""
    cloud: Cloud = Cloud()
    """Where growing pools buy their machines."""
    kubernetes: KubernetesConfig = KubernetesConfig()
    health: Annotated[Health, Since(2)] = Health()
    """What is done about nodes that fail."""
    maintenance: Annotated[tuple[Maintenance, ...], Since(2)] = ()
    reservations: Annotated[tuple[AdvanceReservation, ...], Since(2)] = ()
    """Nodes that are held for a team, for a time."""
