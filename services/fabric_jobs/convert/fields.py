"""A YAML original that remembers which of its fields were read, so that none is dropped in silence."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

from fabric_jobs.convert.draft import NO_COUNTERPART, Draft
from fabric_jobs.convert.notes import Place
from fabric_schemas.files.documents import Document
from fabric_schemas.files.errors import KeyPath, dotted

T = TypeVar("T")

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Field:
    """A value and its place. One that is absent has the value None, and so have all within it."""

    value: Any
    _document: Document
    _path: KeyPath = ()
    _shown: KeyPath = ()
    _read: set[KeyPath] = field(default_factory=set)

    @classmethod
    def root(cls, document: Document) -> "Field":
        return cls(document.value, document)

    def called(self, *name: str) -> "Field":
        """The same field, with paths in messages starting here."""
        return replace(self, _shown=name)

    @property
    def place(self) -> Place:
        line = self._document.problem("", self._path, "").line
        return Place(dotted(self._shown), line, self._document.filename)

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    def __getitem__(self, key: str) -> "Field":
        return self._child(key, self._as(dict, "keys and values").get(key))

    def entries(self) -> dict[str, "Field"]:
        return {key: self[key] for key in self._as(dict, "keys and values")}

    def elements(self) -> list["Field"]:
        return [self._child(index, item) for index, item in enumerate(self._as(list, "a list"))]

    def take(self) -> Any:
        """Count it, and all within it, as dealt with."""
        self._read.add(self._path)
        return self.value

    def peek(self) -> str:
        """Its text, without counting it as read."""
        if isinstance(self.value, dict | list):
            self.refuse("expected a single value")
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return "" if self.value is None else str(self.value)

    def text(self) -> str:
        self.take()
        return self.peek()

    def parsed(self, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(text) if (text := self.text()) else None
        except ValueError as error:
            self.refuse(str(error))

    def count(self, default: int = 0) -> int:
        text = self.text()
        if text and not (text.isascii() and text.isdigit() and len(text) < 12):
            self.refuse(f"'{text}' is not a whole number")
        return int(text or default)

    def is_true(self) -> bool:
        if (text := self.text().lower() or "false") not in _TRUTHS:
            self.refuse(f"'{text}' is neither true nor false")
        return _TRUTHS[text]

    def skip(self, *keys: str) -> None:
        """For keys that ask for nothing, such as a status."""
        for key in keys:
            self[key].take()

    def skip_usual(self, **values: object) -> None:
        """For keys that ask for what Fabric does anyway."""
        self.skip(*(key for key, value in values.items() if self[key].value == value))

    def refuse(self, message: str) -> NoReturn:
        self.place.refuse(message)

    def leave_out(self, draft: Draft, why: str) -> None:
        self.take()
        draft.leave_out(self.place, why)

    def leave_out_unread(self, draft: Draft, advice: Mapping[str, str]) -> None:
        """`advice` is by key, and holds for all within that key."""
        for unread in self._unread({path[:n] for path in self._read for n in range(len(path))}):
            keys = (str(key) for key in reversed(unread._shown))
            draft.leave_out(unread.place, next((advice[k] for k in keys if k in advice), NO_COUNTERPART))

    def _unread(self, partly_read: set[KeyPath]) -> Iterator["Field"]:
        if self._path in self._read or not self:
            return
        if self._path not in partly_read:
            yield self
            return
        for child in self.elements() if isinstance(self.value, list) else self.entries().values():
            yield from child._unread(partly_read)

    def _child(self, key: str | int, value: Any) -> "Field":
        return replace(self, value=value, _path=(*self._path, key), _shown=(*self._shown, key))

    def _as(self, kind: type[Any], expected: str) -> Any:
        if self.value is not None and not isinstance(self.value, kind):
            self.refuse(f"expected {expected}")
        return self.value or kind()
