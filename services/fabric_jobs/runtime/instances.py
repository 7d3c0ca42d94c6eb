"""What each process says of itself to `fabctl doctor` and `fabctl upgrade`."""

import asyncio
from typing import get_args

from nats import errors

from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.lease import ask_leader
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_jobs.state.digest import digests
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas import subjects
from fabric_schemas.api.instances import Instance
from fabric_schemas.model import Model, ServiceName

QUESTION = "instance"
_PATIENCE_S = 1.0


class InstanceQuestion(Model):
    view_at_batch: int | None = None
    """Add the view as of this batch of verdicts or, if that is past or does not come soon, as of now."""


async def describe(service: Service, question: InstanceQuestion) -> Instance:
    follower, wanted = service.follower, question.view_at_batch
    found, arrived = list[Instance](), asyncio.Event()

    def look() -> None:
        if follower.chain.number == wanted and not found:
            found.append(_instance(service, with_view=True))
            arrived.set()

    if wanted and follower.chain.number < wanted and not follower.stuck:
        follower.after_batch.append(look)
        try:
            await wait_for(arrived, _PATIENCE_S)
        finally:
            follower.after_batch.remove(look)
    return found[0] if found else _instance(service, with_view=wanted is not None)


def _instance(service: Service, *, with_view: bool) -> Instance:
    state, follower, candidate = service.state, service.follower, service.candidate
    obstacle = [f"it cannot host the arbiter: {candidate.obstacle}"] if candidate.obstacle else []
    return Instance(
        service=service.name,
        holder=service.lease.holder,
        version=service.lease.version,
        rules=NEWEST_RULES,
        rules_in_force=state.rules_version,
        leads=service.lease.is_held and not follower.stuck,
        hosts_arbiter=candidate.arbiter is not None,
        sequence=state.sequence,
        batch=follower.chain.number,
        stuck=follower.stuck,
        troubles=(*obstacle, *service.troubles.values()),
        view=digests(state) if with_view and not follower.stuck else {},
    )


async def ask_instances(bus: Bus, view_at_batch: int | None = None) -> list[Instance]:
    """Every process that answers, leading or not. Of 0.1.0 only a leader does, and says less."""
    payload = InstanceQuestion(view_at_batch=view_at_batch).model_dump_json().encode()
    wait_s = _PATIENCE_S * (2 if view_at_batch else 1)

    async def of(service: ServiceName) -> list[Instance]:
        answers, leader = await asyncio.gather(
            bus.ask_all(subjects.question(service, QUESTION), payload, wait_s),
            ask_leader(bus, service),
            return_exceptions=True,
        )
        if isinstance(answers, errors.Error):
            raise LogUnavailable(f"NATS does not answer ({answers})")
        if isinstance(answers, BaseException):
            raise answers
        found = [Instance.model_validate_json(answer) for answer in answers]
        if not isinstance(leader, BaseException) and all(each.holder != leader.holder for each in found):
            said = {"holder": leader.holder, "version": leader.version, "sequence": leader.sequence}
            found.append(
                Instance.model_validate(said | {"service": service, "rules": leader.rules, "leads": True})
            )
        return sorted(found, key=lambda each: each.holder)

    return [each for found in await asyncio.gather(*map(of, get_args(ServiceName))) for each in found]
