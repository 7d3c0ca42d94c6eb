"""A team's login to git hosts, as variables that only its own git commands get."""

import base64
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from fabric_jobs.preflight.outcomes import Refused

CREDENTIALS, SSH_KEY, KNOWN_HOSTS = KEYS = "git-credentials", "ssh-privatekey", "known_hosts"

_variables: ContextVar[Mapping[str, str]] = ContextVar("git_login")


def variables() -> Mapping[str, str]:
    return _variables.get({})


@contextmanager
def logged_in(secret: Mapping[str, bytes], private_folder: Path) -> Iterator[None]:
    """For the git commands of this task. No job can name `private_folder`."""
    with ExitStack() as stack:
        found = _headers(secret.get(CREDENTIALS, b""))
        if SSH_KEY in secret:
            private_folder.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(TemporaryDirectory(prefix="ssh-", dir=private_folder.absolute()))
            found["GIT_SSH_COMMAND"] = _ssh_command(secret, Path(folder))
        stack.callback(_variables.reset, _variables.set(found))
        yield


def _headers(credentials: bytes) -> dict[str, str]:
    """Headers, since git would hand a password that had worked to every helper, for the next team to find."""
    found: dict[str, str] = {}
    logins: dict[str, str] = {}
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, line in enumerate(credentials.decode("utf-8-sig", "replace").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            place, pair = _login(line.strip(), number)
            logins.setdefault(place, pair)
    # Git gathers the headers of every place that matches, so each first clears those of the wider ones.
    for place in sorted(logins, key=len):
        for value in ("", f"Authorization: Basic {base64.b64encode(logins[place].encode()).decode()}"):
            found |= {
                f"GIT_CONFIG_KEY_{count}": f"http.{place}.extraHeader",
                f"GIT_CONFIG_VALUE_{count}": value,
            }
            count += 1
    return found | {"GIT_CONFIG_COUNT": str(count)} if found else {}


def _login(line: str, number: int) -> tuple[str, str]:
    try:
        url = urlsplit(line)
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("https", "http") or not (url.username and url.hostname and line.isprintable()):
        raise Refused(f"line {number} of the team's {CREDENTIALS} is not https://USER:PASSWORD@HOST")
    place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    return place, f"{unquote(url.username)}:{unquote(url.password or '')}"


def _ssh_command(secret: Mapping[str, bytes], folder: Path) -> str:
    for name in (SSH_KEY, KNOWN_HOSTS):
        # ssh refuses a key that others can read, that has Windows's line ends, or that lacks its last.
        text = secret.get(name, b"").removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()
        (folder / name).touch(0o600)
        (folder / name).write_bytes(text + b"\n")
    # A shared connection would outlive the command, and carry the next team's.
    options = ["IdentitiesOnly=yes", "IdentityAgent=none", "ControlPath=none", "BatchMode=yes"]
    if KNOWN_HOSTS in secret:
        options.append(f'UserKnownHostsFile="{folder / KNOWN_HOSTS}"')
    return shlex.join(
        ["ssh", "-i", str(folder / SSH_KEY), *(word for each in options for word in ("-o", each))]
    )
