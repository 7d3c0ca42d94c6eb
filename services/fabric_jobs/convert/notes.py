"""What a conversion has to say about a place in the original."""

from dataclasses import dataclass, replace
from typing import NoReturn

from fabric_schemas.files.errors import BadFile, FileProblem, printable


@dataclass(frozen=True)
class Place:
    """`subject` is what stands there, in the original's own terms: `--mail-type` or `spec.suspend`."""

    subject: str = ""
    line: int | None = None
    filename: str | None = None

    def about(self, subject: str) -> "Place":
        return replace(self, subject=subject)

    def refuse(self, message: str) -> NoReturn:
        raise BadFile([self.problem(message)]) from None

    def problem(self, message: str) -> FileProblem:
        subject, message = printable(self.subject, 200), printable(message, 1000)
        return FileProblem(
            code="not_convertible", message=message, path=subject, filename=self.filename, line=self.line
        )


@dataclass(frozen=True)
class Note:
    line: int | None
    subject: str
    message: str

    def __str__(self) -> str:
        """One line, whatever the original held, since it also becomes a comment."""
        parts = self.line and f"line {self.line}", printable(self.subject, 200), printable(self.message, 1000)
        return ": ".join(part for part in parts if part)
