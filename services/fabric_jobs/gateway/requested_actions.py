"""The actions of the HTTP API on a job or a sweep, asked for by a CloudEvent."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.routes import actions, bulk, reruns, sweeps, traces, updates
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import PriorityChange
from fabric_schemas.api.selection import BulkRequest
from fabric_schemas.requests import Action

_OF_ONE_JOB = {"cancel": actions.cancel, "hold": actions.hold, "release": actions.release}


async def perform(
    gateway: Gateway, action: Action, name: str, data: dict[str, Any], caller: Caller, key: str
) -> BaseModel:
    """Through the routes themselves, so that both ways in have the same rules and answers."""
    whole = await gateway.find(name)
    is_sweep = bool(await gateway.view.members(whole))
    changes, resume = {k: v for k, v in data.items() if k != "resume"}, data.get("resume") is True
    match action:
        case "cancel" | "hold" | "release" if is_sweep:
            return await bulk.bulk(action, BulkRequest(ids=(whole,)), gateway, caller)
        case "cancel" | "hold" | "release":
            return await _OF_ONE_JOB[action](await gateway.job(whole), gateway, caller)
        case "update" if is_sweep:
            return await updates.update_sweep(
                await sweeps.named(whole, gateway, caller), data, gateway, caller
            )
        case "update":
            return await updates.update(await gateway.job(whole), data, gateway, caller)
        case "rerun":
            return await reruns.rerun(whole, changes, gateway, caller, Response(), key, resume)
        case "repair":
            return await reruns.repair(whole, changes, gateway, caller, Response(), resume)
        case "priority":
            return await actions.set_priority(await gateway.job(whole), _priority(data), gateway, caller)
        case "trace":
            return await traces.rebuild_trace(await gateway.job(whole), gateway, caller)


def _priority(data: dict[str, Any]) -> PriorityChange:
    try:
        return PriorityChange.model_validate(data)
    except ValueError:
        raise Refusal(422, "invalid", 'Name the class in `data`, such as {"priority": "high"}.') from None
