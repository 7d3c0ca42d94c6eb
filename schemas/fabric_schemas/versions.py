"""Which parts of a model a version of the rules does not have."""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from fabric_schemas.model import Since


def newer_than(rules: int, value: object, path: str = "") -> Iterator[str]:
    """The fields in use, such as `teams.vision.max_queued`, that a release with these rules would drop."""
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            inner, where = getattr(value, name), f"{path}.{field.alias or name}".removeprefix(".")
            if not any(isinstance(mark, Since) and mark.rules > rules for mark in field.metadata):
                yield from newer_than(rules, inner, where)
            elif inner != field.get_default(call_default_factory=True):
                yield where
    elif isinstance(value, Mapping | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from newer_than(rules, inner, f"{path}.{key}")


def awaiting_upgrade(rules: int, value: BaseModel) -> str | None:
    """Why this cannot be used yet, and the fix."""
    if fields := ", ".join(newer_than(rules, value)):
        return (
            f"{fields} cannot be used while version {rules} of the rules is in force: "
            "an operator must upgrade every service and run `fabctl upgrade --finish`"
        )
    return None
