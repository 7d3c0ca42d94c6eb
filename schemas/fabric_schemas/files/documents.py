"""YAML and JSON read into plain values, with the line of every key and a bound on every size.

A scalar becomes a number only when nothing is lost: `3` and `0.5` do, while `12.10`, `007`, `1e-3`,
`04:00:00` and `no` stay the text that was written, for the field that receives them to interpret.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml

from fabric_schemas.files.errors import BadFile, FileProblem, KeyPath, dotted, printable
from fabric_schemas.units import KIB, format_bytes

MAX_FILE_BYTES = 256 * KIB
MAX_DEPTH = 20
MAX_VALUES = 50_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,3})?")
_PASTED_SPACE = re.compile(r"^[ \t]*(?:[\w-]+:|-)?[ \t]*[\u00a0\u2007\u202f\u200b]", re.MULTILINE)
_CURLY_QUOTE = re.compile("^[\u201c\u2018].*[\u201d\u2019]$")
_MERGE = "<<"


class Numeral(str):
    """A number, kept as it was written."""

    __slots__ = ()


@dataclass
class Document:
    """A file's value, and the line on which each key or item of it stands."""

    value: Any = None
    filename: str | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def problem(self, code: str, path: KeyPath, message: str) -> FileProblem:
        """A problem at a key, or at its nearest parent when the key is not in the file."""
        parents = (path[:length] for length in range(len(path), -1, -1))
        line = next((self.lines[parent] for parent in parents if parent in self.lines), None)
        return FileProblem(code=code, message=message, path=dotted(path), filename=self.filename, line=line)

    def refuse(self, code: str, message: str, line: int | None = None) -> NoReturn:
        raise BadFile([FileProblem(code=code, message=message, filename=self.filename, line=line)]) from None


def load_yaml(data: bytes, filename: str | None = None, max_bytes: int = MAX_FILE_BYTES) -> Document:
    """Read one YAML or JSON document, or raise BadFile."""
    return _load(data, filename, max_bytes, several=False)


def load_yaml_stream(data: bytes, filename: str | None = None, max_bytes: int = MAX_FILE_BYTES) -> Document:
    """Read documents that `---` separates. The value is the list of those that are not empty."""
    return _load(data, filename, max_bytes, several=True)


def _load(data: bytes, filename: str | None, max_bytes: int, *, several: bool) -> Document:
    document = Document(filename=filename)
    text = decode(data, filename, max_bytes)
    if pasted := _PASTED_SPACE.search(text):
        message = "this line has a no-break or invisible space, as pasted text often does: retype its spaces"
        document.refuse("syntax", message, _line_at(text, pasted.end()))
    try:
        _YamlReader(document, yaml.parse(text, _LOADER), max_bytes).read(several)
    except yaml.MarkedYAMLError as error:
        # A few things are JSON but not YAML, such as an escaped surrogate pair.
        if text.lstrip().startswith('{"'):
            value = load_json(data, filename, max_bytes)
            return Document([value] if several else value, filename)
        document.refuse("syntax", *_explain(error, text))
    except yaml.reader.ReaderError as error:
        control = yaml.reader.Reader.NON_PRINTABLE.search(text)
        message = f"not a text file: it holds the control character {error.character:#04x}"
        document.refuse("encoding", message, _line_at(text, control.start()) if control else None)
    return document


def load_json(data: bytes, filename: str | None = None, max_bytes: int = MAX_FILE_BYTES) -> Any:
    """Read JSON by the same rules as a file: `12.10` keeps its zero, and a repeated key is refused."""
    document = Document(filename=filename)

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                document.refuse("repeated_key", f"'{printable(key)}' is given twice: keep one")
            result[key] = value
        return result

    try:
        return json.loads(
            decode(data, filename, max_bytes),
            object_pairs_hook=mapping,
            parse_float=_scalar,
            parse_int=_scalar,
            parse_constant=str,
        )
    except json.JSONDecodeError as error:
        document.refuse("syntax", f"not valid JSON: {error.msg} (column {error.colno})", error.lineno)
    except RecursionError:
        document.refuse("too_large", f"nested more than {MAX_DEPTH} levels deep")


def decode(data: bytes, filename: str | None, max_bytes: int) -> str:
    """A file's text, with plain line ends. Or raise BadFile."""
    document = Document(filename=filename)
    if len(data) > max_bytes:
        document.refuse("too_large", f"larger than the limit of {format_bytes(max_bytes)}")
    try:
        # Whatever the format, this reads a byte order mark or the zero bytes of UTF-16.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        document.refuse(
            "encoding", f"byte {data[error.start]:#04x} is not UTF-8: save the file as UTF-8", line
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        value = _WORDS[text.lower()]
        # `True` stays text, so that a command or a variable receives what was written.
        return value if value is None or text.islower() else text
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match.lastindex else int(text)
        return number if repr(number) == text else Numeral(text)
    return text


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[str, int]:
    lines = text.rstrip("\n").split("\n")
    mark = error.problem_mark or error.context_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    if lines[index].lstrip(" ").startswith("\t"):
        return "YAML does not allow a tab in indentation: use spaces", index + 1
    if lines[index].startswith("```"):
        return "``` is Markdown, not YAML: remove the lines that have it", index + 1
    message = f"not valid YAML: {error.problem}"
    if error.context_mark is not None and error.context_mark.line < index:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if "mapping values" in message:
        message += "; check the indentation, and put quotes around a value that holds ': '"
    return message, index + 1


class _YamlReader:
    """Builds values from the parser's events, so that a limit stops the parse as soon as it is passed."""

    def __init__(self, document: Document, events: Iterator[Any], max_bytes: int) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._problems: list[FileProblem] = []
        self._values_left = MAX_VALUES
        self._text_left = 2 * max_bytes

    def read(self, several: bool) -> None:
        values: list[Any] = []
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self._value(event, (len(values),) if several else ())
            if value is None:
                continue
            if values and not several:
                self._refuse("syntax", "a second document starts here: keep one in each file", event)
            if several and event.start_mark:
                self._document.lines[(len(values),)] = event.start_mark.line + 1
            values.append(value)
        self._document.value = values if several else next(iter(values), None)
        if self._problems:
            raise BadFile(self._problems)

    def _value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"*{event.anchor} names no anchor above it: put quotes around it if it is text"
                self._refuse("syntax", message, event)
            return self._copy(self._anchors[event.anchor], len(path), event)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            self._refuse(
                "syntax", "YAML tags are not read: put quotes around text that starts with '!'", event
            )
        self._spend(len(path), getattr(event, "value", ""), event)
        if isinstance(event, yaml.MappingStartEvent):
            value: Any = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        elif event.style or event.tag:
            value = event.value
        elif _CURLY_QUOTE.match(event.value):
            self._refuse("syntax", 'curly quotes are not quotes in YAML: use " or leave them out', event)
        else:
            value = _scalar(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._document.lines[*path, len(items)] = event.start_mark.line + 1
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(
                    "syntax", "a key must be plain text: put quotes around a value with braces", event
                )
            key, here = event.value, (*path, event.value)
            earlier = self._document.lines.get(here)
            self._document.lines[here] = event.start_mark.line + 1 if event.start_mark else 1
            if key in own:
                message = f"given twice (first on line {earlier}): keep one"
                self._problems.append(self._document.problem("repeated_key", here, message))
            value = self._value(next(self._events), here)
            if key != _MERGE:
                own[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    self._refuse("syntax", "only a mapping can be merged with <<", event)
                inherited = parent | inherited
        return inherited | own

    def _copy(self, value: Any, depth: int, event: Any) -> Any:
        """Expand an alias at full cost, so that a small file cannot stand for a huge value."""
        self._spend(depth, value if isinstance(value, str) else "", event)
        if isinstance(value, dict):
            return {
                self._copy(key, depth, event): self._copy(item, depth + 1, event)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._copy(item, depth + 1, event) for item in value]
        return value

    def _spend(self, depth: int, text: str, event: Any) -> None:
        self._values_left -= 1
        self._text_left -= len(text)
        if depth > MAX_DEPTH:
            self._refuse("too_large", f"nested more than {MAX_DEPTH} levels deep", event)
        if self._values_left < 0:
            self._refuse("too_large", f"more than {MAX_VALUES:,} values, with aliases expanded", event)
        if self._text_left < 0:
            self._refuse("too_large", "too much text, with aliases expanded", event)

    def _refuse(self, code: str, message: str, event: Any) -> NoReturn:
        self._document.refuse(code, message, event.start_mark.line + 1)
