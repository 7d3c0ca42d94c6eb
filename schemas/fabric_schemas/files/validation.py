"""A document checked against a model, with every fault worded for the file's author.

Models that travel in events ignore unknown fields, so keys are checked here, by walking the model's
annotations. The same walk forgives what is only spelling: `Max-Wait` and `maxWait` are `max_wait`.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Protocol, TypeVar, Union, get_args, get_origin, runtime_checkable

from pydantic import AliasChoices, BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fabric_schemas.extended import is_extended
from fabric_schemas.files.documents import MAX_DEPTH, Document
from fabric_schemas.files.errors import (
    MAX_PROBLEMS,
    BadFile,
    FileProblem,
    KeyPath,
    closest,
    dotted,
    printable,
)

ModelT = TypeVar("ModelT", bound=BaseModel)

_EXPECTED = {
    "dict": "keys with values",
    "model": "keys with values",
    "list": "a list, such as [a, b]",
    "tuple": "a list, such as [a, b]",
    "frozen": "a list, such as [a, b]",
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
}


@runtime_checkable
class _HasShorthand(Protocol):
    """A model that may also be written as a mapping whose keys are not its fields."""

    def is_shorthand(self, given: dict[Any, Any]) -> bool: ...


def validate(model: type[ModelT], document: Document, hints: Mapping[str, str] | None = None) -> ModelT:
    """Build the model, or raise BadFile. `hints` maps other tools' words to the keys that mean the same."""
    walk = _KeyWalk(model, document, hints or {})
    value = walk.conform({} if document.value is None else document.value, model, ())
    try:
        result = model.model_validate(value)
    except ValidationError as error:
        for details in _causes(error):
            path = _path_in(value, details)
            # A misspelt key is one fault, not an unknown key and a missing one.
            if not (details["type"] == "missing" and path in walk.suggested):
                code = "missing_key" if details["type"] == "missing" else "bad_value"
                walk.problems.append(document.problem(code, path, _word(details)))
        raise BadFile(dict.fromkeys(walk.problems)) from None
    if walk.problems:
        raise BadFile(walk.problems)
    return result


class _KeyWalk:
    def __init__(self, root: type[BaseModel], document: Document, hints: Mapping[str, str]) -> None:
        self._root = root
        self._document = document
        self._hints = hints
        self.problems: list[FileProblem] = []
        self.suggested: set[KeyPath] = set()

    def conform(self, value: Any, annotation: Any, path: KeyPath) -> Any:
        """The value with its keys and choices respelt, and its unknown keys reported and left out."""
        if len(path) > MAX_DEPTH:
            self._document.refuse("too_large", f"nested more than {MAX_DEPTH} levels deep")
        options = list(_alternatives(annotation))
        if isinstance(value, str):
            choices = (choice for option in options for choice in _choices(option))
            return next((choice for choice in choices if _fold(choice) == _fold(value)), value)
        for option in options:
            origin, arguments = get_origin(option), get_args(option)
            if isinstance(value, dict) and isinstance(option, _HasShorthand) and option.is_shorthand(value):
                break
            if _is_model(option) and (isinstance(value, dict) or (value is None and len(options) == 1)):
                return self._fields(value or {}, _best_model(options, value or {}), path)
            if isinstance(value, dict) and origin in (dict, Mapping):
                return {
                    key: self.conform(item, arguments[1], (*path, str(key))) for key, item in value.items()
                }
            if isinstance(value, list) and arguments and origin not in (dict, Mapping, Literal):
                return [self.conform(item, arguments[0], (*path, index)) for index, item in enumerate(value)]
        return value

    def _fields(self, given: dict[Any, Any], model: type[BaseModel], path: KeyPath) -> dict[str, Any]:
        known = _keys(model)
        respelt = {_fold(key): key for key in known}
        result: dict[str, Any] = {}
        for written, value in given.items():
            key = respelt.get(_fold(str(written)))
            if key is None:
                self._unknown(str(written), model, path)
            elif key in result:
                self._report("repeated_key", (*path, written), f"the same key as '{key}': keep one")
            elif value is not None or key in _switched_off_by_null(model):
                self._respell((*path, written), (*path, key))
                result[key] = self.conform(value, known[key], (*path, key))
        return result

    def _respell(self, written: KeyPath, proper: KeyPath) -> None:
        if written != proper:
            lines, depth = self._document.lines, len(written)
            lines.update({proper + at[depth:]: line for at, line in lines.items() if at[:depth] == written})

    def _unknown(self, key: str, model: type[BaseModel], path: KeyPath) -> None:
        # Compose's convention: a top-level `x-` key only holds anchors.
        if len(self.problems) >= MAX_PROBLEMS or (not path and key.startswith("x-")):
            return
        elsewhere = _homes(self._root).get(key)
        if "extended" in _keys(model) and is_extended(key) and not key.endswith("/gpu"):
            advice = "put it under `extended`"
        elif match := closest(key, _keys(model)):
            self.suggested.add((*path, match))
            advice = f"did you mean '{match}'?"
        elif meant := elsewhere or self._hints.get(_fold(key)):
            self.suggested.add(tuple(meant.split(".")))
            advice = f"did you mean '{meant}'?"
        else:
            advice = f"the keys here are {', '.join(_keys(model))}"
        self._report("unknown_key", (*path, key), f"unknown key; {advice}")

    def _report(self, code: str, path: KeyPath, message: str) -> None:
        self.problems.append(self._document.problem(code, path, message))


def _fold(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).casefold()


def _is_model(annotation: Any) -> bool:
    return (
        get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    )


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif origin in (Union, UnionType):
        for argument in get_args(annotation):
            yield from _alternatives(argument)
    else:
        yield annotation


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation if isinstance(member.value, str)]
    return []


def _best_model(options: list[Any], given: dict[Any, Any]) -> type[BaseModel]:
    models: list[type[BaseModel]] = [option for option in options if _is_model(option)]
    return max(models, key=lambda model: len(given.keys() & _keys(model).keys()))


@cache
def _keys(model: type[BaseModel]) -> dict[str, Any]:
    """The keys that may be written for a model, each with its annotation."""
    keys = {}
    for name, info in model.model_fields.items():
        alias = info.validation_alias or name
        for key in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            keys[str(key)] = info.annotation
    return keys


@cache
def _switched_off_by_null(model: type[BaseModel]) -> set[str]:
    """The keys for which null is not the default. For any other, null is the same as leaving it out."""
    return {
        str(info.validation_alias or name)
        for name, info in model.model_fields.items()
        if info.default is not None and NoneType in _alternatives(info.annotation)
    }


@cache
def _homes(root: type[BaseModel]) -> dict[str, str]:
    """Where each key belongs, nearest the top first: `cpu` is at `resources.cpu`."""
    homes: dict[str, str] = {}
    pending: list[tuple[KeyPath, type[BaseModel]]] = [((), root)]
    for path, model in pending:
        for key, annotation in _keys(model).items():
            if key not in homes:
                homes[key] = dotted((*path, key))
                pending += [
                    ((*path, key), option) for option in _alternatives(annotation) if _is_model(option)
                ]
    return homes


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """Pydantic also calls a list too short when it has only dropped the bad items."""
    errors = error.errors(include_url=False)[: 2 * MAX_PROBLEMS]
    parents = {details["loc"][:-1] for details in errors}
    return [details for details in errors if details["type"] != "too_short" or details["loc"] not in parents]


def _path_in(value: Any, details: ErrorDetails) -> KeyPath:
    """The error's location without the steps that are not in the file, such as a union member's name."""
    path: list[str | int] = []
    for step in details["loc"]:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return (*path, details["loc"][-1]) if details["type"] == "missing" else tuple(path)


def _word(details: ErrorDetails) -> str:
    kind = details["type"]
    if kind == "missing":
        return "this key is required"
    if kind == "value_error":
        return printable(details["msg"].removeprefix("Value error, "), longest=600)
    if kind == "string_unicode":
        return "holds a character that is not valid Unicode"
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected and kind.endswith(("_type", "_parsing", "_from_float")):
        return f"expected {expected}, not {_describe(details['input'])}"
    message = re.sub(r"^\w+ should ", "must ", details["msg"]).replace(" after validation", "")
    if kind in ("too_short", "too_long", "string_too_long"):
        return message
    return f"{message}, not {_describe(details['input'])}"


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return "keys with values (put quotes around text that holds ': ' or braces)"
    if isinstance(value, list | tuple):
        return "a list"
    return "an empty value" if value is None else f"'{printable(str(value))}'"
