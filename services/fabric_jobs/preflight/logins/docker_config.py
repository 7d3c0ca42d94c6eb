"""The logins that a Docker `config.json` has for an image.

Docker's SDK runs the credential helpers. It does not match entries as the kubelet does, by path and with
wildcards, so that is done here.
"""

import asyncio
import base64
import json
import re
import warnings
from fnmatch import fnmatchcase

from pydantic import BaseModel, Field

from fabric_jobs.preflight.outcomes import Unavailable
from fabric_schemas.images import DOCKER_HUB, ImageReference

_DOCKER_HUB_HOSTS = ("index.docker.io", "registry-1.docker.io")


class Login(BaseModel, frozen=True):
    auth: str = Field("", repr=False)
    username: str = ""
    password: str = Field("", repr=False)
    identity_token: str = Field("", alias="identitytoken", repr=False)
    """An OAuth 2 refresh token, in place of a password."""

    @property
    def basic(self) -> str | None:
        """As an Authorization header."""
        pair = f"{self.username}:{self.password}".encode()
        encoded = "".join(self.auth.split()) or (self.username and base64.b64encode(pair).decode())
        return f"Basic {encoded}" if encoded and encoded.isascii() else None


class DockerConfig(BaseModel, frozen=True):
    auths: dict[str, Login] = {}
    helpers: dict[str, str] = Field({}, alias="credHelpers")
    store: str = Field("", alias="credsStore")

    @classmethod
    def read(cls, data: bytes) -> "DockerConfig | None":
        """Also the older `.dockercfg`. None if it is neither: an error's text could quote a password."""
        try:
            found = json.loads(data)
            is_legacy = all(
                isinstance(each, dict) and {"auth", "username"} & each.keys() for each in found.values()
            )
            return cls.model_validate({"auths": found} if is_legacy else found)
        except (ValueError, AttributeError, RecursionError):
            return None

    def logins_for(self, image: ImageReference) -> list[Login]:
        """Those that are written in it, the most specific first."""
        places = {address: _place(address) for address in self.auths}
        matching = [address for address, place in places.items() if _covers(*place, image)]
        logins = (self.auths[address] for address in sorted(matching, key=places.__getitem__, reverse=True))
        return [each for each in logins if each.basic or each.identity_token]

    async def ask_helper(self, image: ImageReference) -> Login | None:
        """A helper acts with this process's identity, so only the operator's file may name one."""
        if not (self.helpers or self.store):
            return None
        # Imported late: most installations have no helper.
        from docker.auth import AuthConfig
        from docker.errors import DockerException

        warnings.filterwarnings("ignore", module="docker.credentials")  # a missing helper is an error below
        sdk = AuthConfig({"credHelpers": self.helpers, "credsStore": self.store})
        try:
            found = await asyncio.to_thread(sdk.resolve_authconfig, image.registry)
        except (DockerException, ValueError, KeyError) as error:
            helper = f"docker-credential-{sdk.get_credential_store(image.registry)}"
            cause = error.__cause__ or "its answer cannot be read"
            raise Unavailable(f"{helper} gave preflight no login: {cause}") from None
        return Login.model_validate({key.lower(): value for key, value in found.items()}) if found else None


def _place(address: str) -> tuple[str, str]:
    host, _, path = address.rpartition("://")[2].partition("/")
    host = host.lower()
    return DOCKER_HUB if host in _DOCKER_HUB_HOSTS else host, re.sub("^v[12](/|$)", "", path)


def _covers(host: str, path: str, image: ImageReference) -> bool:
    """`*` stands for one part of a host's name, and never for its port."""
    (pattern, _, port), (name, _, wanted_port) = host.partition(":"), image.registry.partition(":")
    same_host = host == image.registry or (
        port == wanted_port and pattern.count(".") == name.count(".") and fnmatchcase(name, pattern)
    )
    return same_host and image.repository.startswith(path)
