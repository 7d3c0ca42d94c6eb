"""For the doctor: what only the services can see, from where they run."""

import asyncio

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.stalls import judge_quarantines, judge_waits
from fabric_jobs.runtime.questions import NobodyListens, Unanswered
from fabric_jobs.state.pool_health import judge_pools
from fabric_jobs.storage import StorageError
from fabric_schemas.findings import Checkup, CheckupQuestion, Finding, failed, ok, skipped
from fabric_schemas.model import ServiceName

_STORE_PATIENCE_S = 8
_SERVICE_PATIENCE_S = 25
_STORE_FIX = "Mend the store, or FABRIC_STORE and its keys. No job starts or publishes without it."


async def check_up(gateway: Gateway) -> Checkup:
    async def from_where_jobs_run() -> list[Finding]:
        executor = await _ask(gateway, "executor", "teams", CheckupQuestion())
        question = CheckupQuestion(helper_image=executor.helper_image)
        return [*executor.findings, *(await _ask(gateway, "preflight", "registry", question)).findings]

    store, of_jobs, of_cloud = await asyncio.gather(
        _check_store(gateway), from_where_jobs_run(), _ask(gateway, "provisioner", "cloud", CheckupQuestion())
    )
    state = gateway.state
    of_fleet = [*judge_pools(state, gateway.now_ms()), *judge_quarantines(state), *of_cloud.findings]
    return Checkup(findings=(store, *of_jobs, *of_fleet, *judge_waits(state)))


async def _check_store(gateway: Gateway) -> Finding:
    root = gateway.store.root
    try:
        async with asyncio.timeout(_STORE_PATIENCE_S):
            await asyncio.to_thread(gateway.store.check_writable)
    except TimeoutError:
        return failed("store", f"{root} gave no answer in {_STORE_PATIENCE_S}s", _STORE_FIX)
    except StorageError as error:
        return failed("store", str(error), _STORE_FIX)
    return ok("store", f"{root} takes a write")


async def _ask(gateway: Gateway, service: ServiceName, check: str, question: CheckupQuestion) -> Checkup:
    try:
        return await gateway.service.ask(service, "checkup", question, Checkup, _SERVICE_PATIENCE_S)
    except Unanswered as error:
        finding = failed(check, str(error), f"Start fabric-{service}. If it is running, read its log.")
        if isinstance(error, NobodyListens) and await gateway.service.leader_of(service):
            finding = skipped(check, f"the {service} is too old to be asked", "Upgrade it.")
        elif service == "provisioner" and not gateway.state.machines.supply.growth:
            return Checkup()
        return Checkup(findings=(finding,))
