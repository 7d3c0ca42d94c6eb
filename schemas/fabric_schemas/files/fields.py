"""The kinds of value that a job file is made of."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
)

from fabric_schemas.files.errors import printable
from fabric_schemas.images import ImageReference

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_STORE_SCHEMES = ("s3", "gs", "az", "abfs", "abfss")
TEAM_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SCP_LIKE = re.compile(r"[\w.-]+@\w[\w.-]*:[^-].*")


class Section(BaseModel):
    """A part of a job file. A key that is not understood could be a requirement, so it is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


def _as_text(value: Any) -> Any:
    """A number or a truth value, where text is wanted, is the text that was written."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _one_line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must be one line, without control characters")
    return text


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a whole number, not {str(value).lower()}")
    return value


def listed(value: Any) -> Any:
    """`a` and `a, b` are the lists that they look like."""
    value = _as_text(value)
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def matching(pattern: str, expected: str, fold: Callable[[str], str] = str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(fold(text)):
            raise ValueError(f"'{printable(text)}' is not {expected}")
        return fold(text)

    return AfterValidator(check)


def _location(text: str) -> str:
    scheme = _SCHEME.match(text)
    if scheme is None:
        if mistyped := re.match(rf"({'|'.join(_STORE_SCHEMES)}):[/\\]*", text, re.IGNORECASE):
            raise ValueError(f"write {mistyped[1].lower()}://{text[mistyped.end() :]}")
        return text
    kind, rest = scheme[1].lower(), text[scheme.end() :]
    if kind == "file":
        return rest
    if kind not in _STORE_SCHEMES:
        raise ValueError(
            f"{kind}:// is not a kind of location that Fabric knows: use a path, s3://, gs:// or az://"
        )
    bucket, *steps = rest.removesuffix("/").split("/")
    if not re.fullmatch(r"[\w.-]+(@[\w.-]+)?", bucket) or any(step in ("", ".", "..") for step in steps):
        raise ValueError(f"expected {kind}://bucket/path, with no credentials, '..' or empty step")
    return f"{kind}://{rest}"


def _git_url(text: str) -> str:
    scheme = _SCHEME.match(text)
    if scheme is None and not _SCP_LIKE.fullmatch(text) and (":" in text or text.startswith("-")):
        raise ValueError(
            "expected a git URL such as https://host/team/repo.git, git@host:team/repo.git or a path"
        )
    if scheme is not None:
        if scheme[1] not in ("https", "http", "ssh", "git", "file"):
            raise ValueError(f"git cannot be read over {scheme[1]}://: use https://, ssh:// or a path")
        user = text[scheme.end() :].partition("/")[0].rpartition("@")[0]
        if ":" in user or (user and scheme[1] != "ssh"):
            raise ValueError(
                "a job is kept in the log, so its URL must hold no login: ask the operator to add one"
            )
    return text


def _image(text: str) -> str:
    ImageReference.parse(text)
    return text


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]}, mode="validation")

Text = Annotated[
    str, StringConstraints(max_length=65_536), BeforeValidator(_as_text), AfterValidator(_no_nul), _SCALAR
]
_Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1024)]
Line = Annotated[_Trimmed, BeforeValidator(_as_text), AfterValidator(_one_line)]
Word = Annotated[
    Annotated[_Trimmed, Field(max_length=200)], BeforeValidator(_as_text), AfterValidator(_one_line)
]
Count = Annotated[int, BeforeValidator(_not_a_truth_value)]

TeamName = Annotated[
    Word,
    matching(TEAM_NAME.pattern, "a team's name (up to 63 letters, digits, '-' and '_')", str.lower),
]
JobId = Annotated[Word, matching(r"[a-z0-9][a-z0-9_-]{0,62}", "a job's id", str.lower)]
Identifier = Annotated[
    Word, matching(r"\w[\w.-]{0,62}", "a name (up to 63 letters, digits, '_', '-' and '.')")
]
ParamName = Annotated[
    Word, matching(r"[A-Za-z_][A-Za-z0-9_.-]{0,62}", "a parameter's name (letters, digits, '_', '-' and '.')")
]
VariableName = Annotated[
    Word, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name (letters, digits and '_')")
]
ObjectName = Annotated[
    Word,
    matching(
        r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name (lower-case letters, digits, '-' and '.')"
    ),
]
Version = Annotated[
    Word,
    matching(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", "a version such as 12.4", lambda text: text.lstrip(">=vrVR ")),
    _SCALAR,
]
Digest = Annotated[Word, matching(r"sha256:[0-9a-f]{64}", "a digest such as sha256:<64 hex digits>")]
Location = Annotated[Line, AfterValidator(_location)]
GitUrl = Annotated[Line, AfterValidator(_git_url)]
Image = Annotated[Line, AfterValidator(_image)]
