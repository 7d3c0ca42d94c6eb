"""What the doctor reports, and the question by which it has each service look at what only that one can."""

from typing import Literal

from fabric_schemas.model import Model


class Finding(Model):
    check: str
    status: Literal["ok", "skipped", "warning", "failed"]
    message: str
    fix: str | None = None


class CheckupQuestion(Model):
    """`checkup`, to preflight, the provisioner and the executor: is all that you need in place?"""

    helper_image: str | None = None
    """As the executor has just answered."""


class Checkup(Model):
    findings: tuple[Finding, ...] = ()
    helper_image: str | None = None
    """The executor's, which every pod pulls."""


def ok(check: str, message: str) -> Finding:
    return Finding(check=check, status="ok", message=message)


def skipped(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, status="skipped", message=message, fix=fix)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, status="warning", message=message, fix=fix)


def failed(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, status="failed", message=message, fix=fix)


def or_ok(problems: list[Finding], check: str, message: str) -> list[Finding]:
    return problems or [ok(check, message)]
