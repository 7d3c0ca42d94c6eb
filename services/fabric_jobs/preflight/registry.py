"""An image's digest, platforms and environment, read through the OCI distribution API."""

import asyncio
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.request import parse_http_list, parse_keqv_list

import httpx
from pydantic import BaseModel, Field, ValidationError

from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_schemas.images import DOCKER_HUB, ImageReference
from fabric_schemas.units import MIB

_ACCEPT = ", ".join(
    (
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    )
)
_MAX_BODY_BYTES = 4 * MIB
_MAX_PLATFORMS = 16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DOCKER_HUB_HOSTS = ("index.docker.io", "registry-1.docker.io")

ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass(frozen=True)
class Variant:
    """The image as it is for one architecture."""

    arch: str
    env: dict[str, str]
    size_bytes: int
    """Its layers, compressed."""
    entrypoint: tuple[str, ...] = ()


@dataclass(frozen=True)
class ResolvedImage:
    digest: str
    variants: tuple[Variant, ...]


class _Platform(BaseModel):
    os: str = ""
    architecture: str = ""


class _Descriptor(BaseModel):
    digest: str = Field(pattern=r"^[a-z0-9]+:[0-9a-f]+$")
    size: int = Field(0, ge=0)
    platform: _Platform | None = None


class _Manifest(BaseModel):
    """An index, which lists manifests, or one image's manifest."""

    manifests: list[_Descriptor] = []
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []


class _Container(BaseModel):
    env: list[str] | None = Field(None, alias="Env")
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")


class _ImageConfig(_Platform):
    config: _Container | None = None


class _Token(BaseModel):
    token: str = ""
    access_token: str = ""


class _Login(BaseModel):
    auth: str = ""


class _DockerConfig(BaseModel):
    auths: dict[str, _Login] = {}


class Registries:
    """Resolves references. `auth_file` is a Docker `config.json`, read each time, so it can rotate."""

    def __init__(
        self, http: httpx.AsyncClient, auth_file: Path | None = None, insecure: tuple[str, ...] = ()
    ) -> None:
        self._http = http
        self._auth_file = auth_file
        self._insecure = insecure

    async def resolve(self, image: ImageReference) -> ResolvedImage:
        host = _DOCKER_HUB_HOSTS[1] if image.registry == DOCKER_HUB else image.registry
        try:
            plain = host in self._insecure or httpx.URL(f"//{host}").host in _LOOPBACK
            base = httpx.URL(f"{'http' if plain else 'https'}://{host}/v2/{image.repository}/")
            return await _Session(self._http, base, image, self._login(image.registry)).resolve()
        except httpx.InvalidURL as error:
            raise Refused(f"{image.registry} is not a registry's address: {error}") from error
        except httpx.HTTPError as error:
            raise Unavailable(f"registry {image.registry}: {str(error) or type(error).__name__}") from error

    def _login(self, registry: str) -> str | None:
        if self._auth_file is None:
            return None
        try:
            logins = _DockerConfig.model_validate_json(self._auth_file.read_bytes()).auths
        except (OSError, ValidationError):
            # The error's text could quote the credentials.
            raise Unavailable(
                "preflight cannot read FABRIC_REGISTRY_AUTH_FILE as a Docker config.json"
            ) from None
        for address, login in logins.items():
            host = address.rpartition("://")[2].partition("/")[0]
            if login.auth and registry == (DOCKER_HUB if host in _DOCKER_HUB_HOSTS else host):
                return f"Basic {login.auth}"
        return None


class _Session:
    """The requests for one image, which share a token."""

    def __init__(
        self, http: httpx.AsyncClient, base: httpx.URL, image: ImageReference, login: str | None
    ) -> None:
        self._http = http
        self._base = base
        self._image = image
        self._login = login
        self._authorization: str | None = None

    async def resolve(self) -> ResolvedImage:
        body = await self._get("manifests", self._image.digest or self._image.tag or "")
        top = _parse(_Manifest, body)
        # An index also lists attestations, whose platform is unknown/unknown.
        listed = [entry for entry in top.manifests if entry.platform is None or entry.platform.os == "linux"]
        bodies = await asyncio.gather(
            *(self._get("manifests", entry.digest) for entry in listed[:_MAX_PLATFORMS])
        )
        manifests = [_parse(_Manifest, child) for child in bodies] if top.manifests else [top]
        variants = tuple(filter(None, await asyncio.gather(*map(self._variant, manifests))))
        if not variants:
            raise Refused("it is not a Linux container image")
        return ResolvedImage(_digest(body), variants)

    async def _variant(self, manifest: _Manifest) -> Variant | None:
        if manifest.config is None:
            return None
        config = _parse(_ImageConfig, await self._get("blobs", manifest.config.digest))
        if config.os != "linux":
            return None
        pairs = (entry.partition("=") for entry in (config.config and config.config.env) or [])
        env = {name: value for name, _, value in pairs}
        entrypoint = tuple((config.config and config.config.entrypoint) or ())
        return Variant(config.architecture, env, sum(layer.size for layer in manifest.layers), entrypoint)

    async def _get(self, kind: str, name: str) -> bytes:
        url = self._base.join(f"{kind}/{name}")
        response, body = await self._fetch(url, self._authorization)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            self._authorization = await self._answer(response.headers.get("www-authenticate", ""))
            response, body = await self._fetch(url, self._authorization)
        self._check_status(response)
        if name.startswith("sha256:") and _digest(body) != name:
            raise Unavailable(f"registry {self._image.registry} sent content that does not match {name}")
        return body

    async def _answer(self, challenge: str) -> str | None:
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            return self._login
        fields = parse_keqv_list([field for field in parse_http_list(rest) if "=" in field.rstrip("=")])
        realm = httpx.URL(fields.get("realm", ""))
        if realm.scheme not in ("https", self._base.scheme):
            raise Refused(f"registry {self._image.registry} asks for a login at an address without TLS")
        query = {"service": fields.get("service", ""), "scope": f"repository:{self._image.repository}:pull"}
        response, body = await self._fetch(realm.copy_merge_params(query), self._login)
        self._check_status(response)
        granted = _parse(_Token, body)
        return f"Bearer {granted.token or granted.access_token}"

    async def _fetch(self, url: httpx.URL, authorization: str | None) -> tuple[httpx.Response, bytes]:
        headers = {"Accept": _ACCEPT} | ({"Authorization": authorization} if authorization else {})
        body = bytearray()
        # Blobs redirect to a CDN, and httpx drops the Authorization header on the way.
        async with self._http.stream("GET", url, headers=headers, follow_redirects=True) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_BODY_BYTES:
                    raise Refused("the registry's answer is too large to be an image's description")
        return response, bytes(body)

    def _check_status(self, response: httpx.Response) -> None:
        status, registry = response.status_code, self._image.registry
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise Refused(
                f"{registry} denies access, or has no such repository. "
                "Check the name; for a private image, ask the operator to give Fabric a login"
            )
        if status == httpx.codes.NOT_FOUND:
            raise Refused(f"{registry} has no such {'digest' if self._image.digest else 'tag'} or repository")
        if response.is_server_error or status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
            raise Unavailable(f"registry {registry} answers {status} {response.reason_phrase}")
        if not response.is_success:
            raise Refused(f"{registry} answers {status} {response.reason_phrase}")


def _digest(body: bytes) -> str:
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def _parse(model: type[ModelT], body: bytes) -> ModelT:
    try:
        return model.model_validate_json(body)
    except ValidationError:
        raise Refused("the answer is not that of a container registry") from None
