"""Everything that programs and stored files may rely on, as lines of text that two releases can compare.

job.resources.gpu                  is offered: it must never go
job.resources.gpu : integer        so is each of its forms
job ! command                      is demanded: no new demand may fall on a thing that was offered
job.replicas ! maximum 4096        a bound may loosen, never tighten
"""

import importlib
import inspect
from typing import get_args

import typer.main

from fabric_jobs.cli.main import build_app as build_commands
from fabric_jobs.client.endpoints import Api
from fabric_jobs.gateway.app import build_app as build_routes
from fabric_jobs.runtime.settings import Settings
from fabric_schemas import export
from fabric_schemas.model import ServiceName

UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


def current():
    return {*_files_and_events(), *_routes(), *_commands(), *_client(), *_settings()}


def breaks(released, now):
    """What a user of the release would trip over."""
    gone = [f"gone: {line}" for line in released - now if " ! " not in line]
    demands = [line for line in now - released if " ! " in line and line.partition(" ! ")[0] in released]
    return sorted(gone + [f"newly demanded: {line}" for line in demands if not _loosens(line, released)])


def _loosens(line, released):
    start, _, value = line.rpartition(" ")
    sign = 1 if start.endswith(UPPER_BOUNDS) else -1 if start.endswith(LOWER_BOUNDS) else 0
    before = [float(old.rpartition(" ")[2]) for old in released if sign and old.startswith(f"{start} ")]
    return any(sign * float(value) >= sign * bound for bound in before)


def lines_of(schema, path, root, *, read=True, written=True, within=()):
    """`read`: Fabric reads it, so it may demand no more. `written`: others do, so what is required stays."""
    options = {"root": root, "read": read, "written": written, "within": within}
    yield path
    if (reference := schema.get("$ref")) and reference not in within:
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from lines_of(target, path, **options | {"within": (*within, reference)})
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from lines_of(choice, path, **options)
    for name, part in _parts(schema):
        yield from lines_of(part, f"{path}.{name}", **options)
    kinds = schema.get("type", [])
    yield from (f"{path} : {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    yield from (f"{path} = {value}" for value in values)
    if written:
        yield from (f"{path}.{name} : always" for name in schema.get("required", ()))
    if read:
        yield from (f"{path} ! {name}" for name in schema.get("required", ()))
        yield from (
            f"{path} ! {k} {schema[k]}" for k in (*UPPER_BOUNDS, *LOWER_BOUNDS, "pattern") if k in schema
        )


def _parts(schema):
    yield from schema.get("properties", {}).items()
    yield from enumerate(schema.get("prefixItems", ()))
    yield from (("*", part) for part in schema.get("patternProperties", {}).values())
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield "*", schema[key]


def _files_and_events():
    documents = export.documents()
    for name in ("job", "operator", "manifest"):
        schema = documents[f"{name}.schema.json"]
        yield from lines_of(schema, name, schema, written=name == "manifest")
    for kind in ("events", "reasons"):
        schema = documents[f"{kind}.schema.json"]
        for choice in schema["anyOf"]:
            yield from lines_of(choice, f"{kind} {choice['$ref'].rpartition('/')[2]}", schema)
    yield from (
        f"subject {channel['address']}" for channel in documents["asyncapi.json"]["channels"].values()
    )


def _routes():
    api = build_routes().openapi()
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            for parameter in operation.get("parameters", ()):
                yield from lines_of(parameter["schema"], f"{route} ?{parameter['name']}", api, written=False)
                yield from [f"{route} ! {parameter['name']}"] if parameter.get("required") else []
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from lines_of(body.get("schema", {}), f"{route} takes", api, written=False)
            answers = [answer for status, answer in operation["responses"].items() if status.startswith("2")]
            for body in (body for answer in answers for body in answer.get("content", {}).values()):
                yield from lines_of(body.get("schema", {}), f"{route} gives", api, read=False)


def _commands(command=None, path="fabctl"):
    command = command or typer.main.get_command(build_commands())
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        names = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        yield from (f"{path} {name}" for name in names)
        yield from [f"{path} ! {names[0]}"] if parameter.required else []
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _client():
    for name, endpoint in vars(Api).items():
        if not name.startswith("_"):
            yield (path := f"Client.{name}")
            parameters = list(inspect.signature(endpoint._describe).parameters.values())[1:]
            if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
                (keywords,) = get_args(parameters.pop().annotation)
                yield from (f"{path} {keyword}" for keyword in keywords.__annotations__)
                yield from (f"{path} ! {keyword}" for keyword in keywords.__required_keys__)
            for place, parameter in enumerate(parameters):
                yield f"{path} {parameter.name}"
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    yield f"{path} {parameter.name} : at {place}"
                if parameter.default is parameter.empty:
                    yield f"{path} ! {parameter.name}"


def _settings():
    for service in get_args(ServiceName):
        importlib.import_module(f"fabric_jobs.{service}.service")
    for settings in Settings.__subclasses__():
        if settings.__module__.startswith("fabric_jobs"):
            yield from (f"FABRIC_{name.upper()}" for name in settings.model_fields)
