"""Writes the JSON Schemas and the AsyncAPI document: `python -m fabric_schemas.export [--check]`."""

import argparse
import inspect
import json
import sys
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fabric_schemas import subjects
from fabric_schemas.api.errors import ProblemDetails
from fabric_schemas.api.jobs import Submission
from fabric_schemas.config import Config
from fabric_schemas.events import EVENTS, JobEvent
from fabric_schemas.events.envelope import CONTENT_TYPE
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.events.runs import Exited, Placed
from fabric_schemas.files.job import JobFile
from fabric_schemas.files.pipeline import PipelineFile
from fabric_schemas.manifest import Manifest
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import REASONS, Reason
from fabric_schemas.records import Phase
from fabric_schemas.requests import ACTION_TYPES, STREAM_TYPE, SUBMISSION_TYPE, TeamStream

Json = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_COMPONENTS = "#/components/schemas/{model}"
_TEXT = {"type": "string"}


def documents() -> dict[str, Json]:
    """By file name."""
    return {
        "job.schema.json": _of(JobFile),
        "pipeline.schema.json": _of(PipelineFile),
        "operator.schema.json": _of(Config),
        "manifest.schema.json": _of(Manifest),
        "events.schema.json": _events(),
        "reasons.schema.json": _reasons(),
        "asyncapi.json": _asyncapi(),
    }


def _of(model: type[BaseModel]) -> Json:
    return {"$schema": _DIALECT, **model.model_json_schema()}


def _definitions(models: list[Any], template: str = "#/$defs/{model}") -> tuple[dict[Any, Json], Json]:
    """A reference to each model, and all that those references need."""
    references, top = models_json_schema([(model, "validation") for model in models], ref_template=template)
    return {model: reference for (model, _), reference in references.items()}, top["$defs"]


def _cloudevent(event_type: str, data: Json, required: tuple[str, ...] = (), **more: Json) -> Json:
    return {
        "type": "object",
        "properties": {
            "specversion": {"const": "1.0"},
            "id": _TEXT,
            "source": _TEXT,
            "type": {"const": event_type},
            "traceparent": {**_TEXT, "description": "W3C trace context."},
            **more,
            "data": data,
        },
        "required": ["specversion", "id", "source", "type", *required, "data"],
    }


def _logged(event_type: str, data: Json) -> Json:
    return _cloudevent(
        event_type,
        data,
        ("time",),
        source={"enum": [f"/fabric/{service}" for service in EVENTS[event_type].writers]},
        time={**_TEXT, "format": "date-time"},
        subject={**_TEXT, "description": "The job's id."},
        epoch={"type": "integer", "description": "Of the writer's lease."},
        actor={**_TEXT, "description": "The person or system that asked for it."},
        rules={"type": "integer", "description": "The newest version of the rules that its writer knows."},
    )


def _fact(event_type: str, data: Json) -> Json:
    event, envelope = EVENTS[event_type], _logged(event_type, data)
    added: Json = {"sequence": {**_TEXT, "description": f"Of the event, in the stream {subjects.STREAM}."}}
    if issubclass(event, JobEvent):
        added["team"] = _TEXT
        added["phase"] = {"enum": [phase.value for phase in Phase], "description": "The job's, afterwards."}
    if event is Placed:
        added["usdmicroperhour"] = {**_TEXT, "description": "The run's price, if it has one."}
    if event is Exited:
        added["outcome"] = {"enum": list(get_args(Outcome)), "description": "Absent if it is queued again."}
        added["notbefore"] = {**_TEXT, "format": "date-time", "description": "The end of its back-off."}
    required = [*envelope["required"], "sequence"]
    return envelope | {"properties": envelope["properties"] | added, "required": required}


def _events() -> Json:
    references, definitions = _definitions(list(EVENTS.values()))
    envelopes = {name: _logged(name, references[event]) for name, event in sorted(EVENTS.items())}
    return {
        "$schema": _DIALECT,
        "title": "An event of Fabric's log",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in envelopes],
        "$defs": envelopes | definitions,
    }


def _layer_of(reason: type[Reason]) -> Json:
    return {"const": reason.layer} if isinstance(reason.layer, str) else {"enum": list(get_args(ServiceName))}


def _reasons() -> Json:
    references, definitions = _definitions(list(REASONS.values()))
    coded = {
        code: {
            "type": "object",
            "properties": {"code": {"const": code}, "layer": _layer_of(reason), "message": _TEXT},
            "required": ["code", "layer", "message"],
            "allOf": [references[reason]],
        }
        for code, reason in sorted(REASONS.items())
    }
    return {
        "$schema": _DIALECT,
        "title": "Why a job waits, or why it ended",
        "anyOf": [{"$ref": f"#/$defs/{code}"} for code in coded],
        "$defs": coded | definitions,
    }


def _asyncapi() -> Json:
    references, definitions = _definitions(
        [*EVENTS.values(), JobFile, Submission, TeamStream, ProblemDetails], _COMPONENTS
    )
    messages = {
        name: {"name": name, "summary": _summary(event), "payload": _logged(name, references[event])}
        for name, event in sorted(EVENTS.items())
    }
    of_jobs = [name for name in messages if issubclass(EVENTS[name], JobEvent)]
    of_fleet = [name for name in messages if name not in of_jobs]
    for name, event in sorted(EVENTS.items()):
        messages[f"fact.{name}"] = messages[name] | {"payload": _fact(name, references[event])}
    messages[SUBMISSION_TYPE] = {
        "name": SUBMISSION_TYPE,
        "summary": "Asks for a job. Its `source` and `id` make a resend harmless.",
        "payload": _cloudevent(SUBMISSION_TYPE, references[JobFile]),
    }
    for name, action in ACTION_TYPES.items():
        payload = _cloudevent(
            name, {"type": "object"}, subject={**_TEXT, "description": "A job's or a sweep's id."}
        )
        messages[name] = {
            "name": name,
            "summary": f"Asks for what the HTTP API's `/jobs/{{job}}/{action}` does.",
            "payload": payload | {"required": ["specversion", "id", "source", "type", "subject"]},
        }
    messages[STREAM_TYPE] = {
        "name": STREAM_TYPE,
        "summary": "Asks for a stream of the team's own facts, which is made unless it exists.",
        "payload": _cloudevent(STREAM_TYPE, {}) | {"required": ["specversion", "id", "source", "type"]},
    }
    for name, model in (("accepted", Submission), ("stream", TeamStream), ("refused", ProblemDetails)):
        messages[name] = {"contentType": "application/json", "payload": references[model]}
    team, job = {"description": "The team's name."}, {"description": "The job's id."}
    service = {"description": "The service that wrote the event."}
    kind = {"description": "The event's type without `fabric.` and `.v1`, such as `run.placed`."}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Fabric",
            "version": "1",
            "description": f"The JetStream stream {subjects.STREAM} keeps every event that a service "
            f"proposed, and {subjects.FACTS_STREAM} those that took effect, in order. Readers must ignore "
            "fields and types that they do not know.",
        },
        "defaultContentType": CONTENT_TYPE,
        "channels": {
            "requests": _channel(
                "fabric.requests.{team}", [SUBMISSION_TYPE, *ACTION_TYPES, STREAM_TYPE], team=team
            ),
            "replies": _channel(None, ["accepted", "stream", "refused"]),
            "jobEvents": _channel(
                "fabric.events.{team}.{job}.{service}", of_jobs, team=team, job=job, service=service
            ),
            "fleetEvents": _channel("fabric.events._.fleet.{service}", of_fleet, service=service),
            "jobFacts": _channel(
                "fabric.facts.{team}.{job}.{kind}",
                [f"fact.{n}" for n in of_jobs],
                team=team,
                job=job,
                kind=kind,
            ),
            "fleetFacts": _channel("fabric.facts._.fleet.{kind}", [f"fact.{n}" for n in of_fleet], kind=kind),
        },
        "operations": {
            "takeRequest": _operation("receive", "requests") | {"reply": {"channel": _to_channel("replies")}},
            "recordJobEvent": _operation("send", "jobEvents"),
            "recordFleetEvent": _operation("send", "fleetEvents"),
            "relayJobFact": _operation("send", "jobFacts"),
            "relayFleetFact": _operation("send", "fleetFacts"),
        },
        "components": {"messages": messages, "schemas": definitions},
    }


def _summary(model: type[BaseModel]) -> str:
    return " ".join(inspect.cleandoc(model.__doc__ or "").split("\n\n")[0].split())


def _channel(address: str | None, messages: list[str], **parameters: Json) -> Json:
    channel = {"address": address, "messages": {n: {"$ref": f"#/components/messages/{n}"} for n in messages}}
    return channel | {"parameters": parameters} if parameters else channel


def _to_channel(name: str) -> Json:
    return {"$ref": f"#/channels/{name}"}


def _operation(action: str, channel: str) -> Json:
    return {"action": action, "channel": _to_channel(channel)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent.parent)
    options = parser.parse_args()
    for name, document in documents().items():
        path, text = options.folder / name, json.dumps(document, indent=1, ensure_ascii=False) + "\n"
        if not options.check:
            path.write_text(text, "utf-8")
        elif not path.exists() or json.loads(path.read_text("utf-8")) != json.loads(text):
            sys.exit(f"{path} is stale: run `make schemas`.")


if __name__ == "__main__":
    main()
