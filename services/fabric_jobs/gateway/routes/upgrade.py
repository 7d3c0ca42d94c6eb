"""The versions that run, and the end of an upgrade."""

from typing import get_args

from fastapi import APIRouter

from fabric_jobs.gateway.configuring import apply_at_start
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Live, Operator
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.runtime.instances import ask_instances
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.api.instances import UpgradeView
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.model import ServiceName

router = APIRouter(prefix="/v1/upgrade", tags=["config"])


@router.get("")
async def upgrade(_: Operator, gateway: Live) -> UpgradeView:
    """Each running process with its release, and the versions of the rules in force and to be had."""
    return await _view(gateway)


@router.post("")
async def finish_upgrade(caller: Operator, gateway: Live) -> UpgradeView:
    """Put the newest rules in force. After that, a release which lacks them cannot run."""
    found = await _view(gateway)
    newest = max([NEWEST_RULES, *(each.rules for each in found.instances)])
    if newest == found.rules_in_force:
        return found
    older = [f"{each.service} on {each.holder}" for each in found.instances if each.rules < newest]
    running = {each.service for each in found.instances}
    # One that is down would come back as the release that last led.
    older += [
        f"{service}, which is not running"
        for service in get_args(ServiceName)
        if service not in running and gateway.state.rules_known.get(service, newest) < newest
    ]
    if older or not await gateway.record(UpgradeFinished(rules=newest), caller):
        who = "; ".join(older) or "the last leader of a service"
        detail = f"Version {newest} of the rules is unknown to {who}. Upgrade that, and ask again."
        raise Refusal(409, "upgrade_incomplete", detail)
    await apply_at_start(gateway)
    return await _view(gateway)


async def _view(gateway: Gateway) -> UpgradeView:
    instances = await ask_instances(gateway.bus)
    return UpgradeView(
        rules_in_force=gateway.state.rules_version,
        rules_available=min([NEWEST_RULES, *(each.rules for each in instances)]),
        instances=tuple(instances),
    )
