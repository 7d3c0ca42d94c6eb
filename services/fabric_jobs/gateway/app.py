"""The HTTP application: lists the routes, and answers every failure as problem+json."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fabric_jobs.gateway.errors import EXPECTED, Refusal, as_refusal
from fabric_jobs.gateway.limits import MAX_BODY_BYTES, too_large
from fabric_jobs.gateway.routes import (
    accounts,
    actions,
    bulk,
    capacity,
    config,
    events,
    fleet,
    gc,
    inside,
    jobs,
    logs,
    policy,
    queue,
    reasons,
    reruns,
    results,
    submissions,
    sweeps,
    system,
    traces,
    updates,
    upgrade,
    use,
    web,
    webhooks,
)
from fabric_schemas.api.errors import MEDIA_TYPE, ProblemDetails
from fabric_schemas.config import Config
from fabric_schemas.files.errors import BadFile, FileProblem, dotted
from fabric_schemas.files.job import JobFile

_UPLOADS = "/v1/sources"
_ROUTERS = (
    accounts.router,
    actions.router,
    bulk.router,
    capacity.router,
    config.router,
    events.router,
    fleet.router,
    gc.router,
    inside.router,
    upgrade.router,
    jobs.router,
    logs.router,
    policy.router,
    queue.router,
    reasons.router,
    reruns.router,
    updates.router,
    webhooks.router,
    results.router,
    submissions.router,
    sweeps.router,
    system.router,
    traces.router,
    use.router,
    web.router,
)


def build_app() -> FastAPI:
    """The application, which serves once `app.state.gateway` and `app.state.doorkeeper` are set."""
    app = FastAPI(
        title="Fabric",
        summary="Batch jobs on a shared GPU fleet, with every wait explained.",
        version=version("fabric-jobs"),
        # Both pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=_operation_id,
        separate_input_output_schemas=False,
        responses={status: _problem_response() for status in ("4XX", "5XX")},
    )
    for router in _ROUTERS:
        app.include_router(router)
    for kind in (*EXPECTED, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _answer_failure)
    app.add_middleware(_BodyLimit)
    app.openapi = functools.cache(functools.partial(_with_documents, app.openapi))  # type: ignore[method-assign]
    return app


def _with_documents(describe: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """FastAPI does not see the models of bodies that are read as files are."""
    api = describe()
    for model in (JobFile, Config):
        schema = model.model_json_schema(ref_template=f"#/components/schemas/{model.__name__}.{{model}}")
        parts = {f"{model.__name__}.{name}": part for name, part in schema.pop("$defs").items()}
        api["components"]["schemas"] |= {model.__name__: schema, **parts}
    return api


def _operation_id(route: APIRoute) -> str:
    return route.name


def _problem_response() -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{ProblemDetails.__name__}"}
    return {"model": ProblemDetails, "description": "Refused.", "content": {MEDIA_TYPE: {"schema": schema}}}


async def _answer_failure(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            problems = [
                FileProblem(code="bad_value", message=fault["msg"], path=dotted(tuple(fault["loc"][1:])))
                for fault in error.errors()
            ]
            refusal = as_refusal(BadFile(problems))
        case HTTPException(__cause__=Refusal() as cause):
            refusal = cause
        case HTTPException():
            detail = f"{request.method} {request.url.path}: {error.detail}. The API is at /openapi.json."
            refusal = Refusal(error.status_code, "bad_request", detail, headers=error.headers)
        case _:
            refusal = as_refusal(error)
    details = refusal.details
    return Response(details.model_dump_json(), details.status, refusal.headers, MEDIA_TYPE)


class _BodyLimit:
    """Refuses a body as soon as it passes the limit. Source archives have a limit of their own."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        seen = 0

        async def counted() -> Message:
            nonlocal seen
            message = await receive()
            seen += len(message.get("body", b""))
            if seen > MAX_BODY_BYTES:
                raise too_large(MAX_BODY_BYTES)
            return message

        is_limited = scope["type"] == "http" and not scope["path"].startswith(_UPLOADS)
        await self._app(scope, counted if is_limited else receive, send)
