"""An image's digest, platforms and environment, read through the OCI distribution API."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.request import parse_http_list, parse_keqv_list

import httpx
from pydantic import BaseModel, Field, ValidationError

from fabric_jobs.calls import calling
from fabric_jobs.preflight.logins.docker_config import DockerConfig, Login
from fabric_jobs.preflight.logins.teams import PullSecrets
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
_DOCKER_HUB_API = "registry-1.docker.io"
_REMEMBERED_IMAGES = 1024
_SHA256 = re.compile("sha256:[0-9a-f]{64}")
_NO_SECRETS = PullSecrets()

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
    size: int = Field(0, ge=0, le=2**53)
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


class _Denied(Refused):
    """Another login may do."""


class Registries:
    """Resolves references. `auth_file` is a Docker `config.json`, read each time, so it can rotate."""

    def __init__(
        self, http: httpx.AsyncClient, auth_file: Path | None = None, insecure: tuple[str, ...] = ()
    ) -> None:
        self._http = http
        self._auth_file = auth_file
        self._insecure = insecure
        self._images: dict[tuple[str, str], ResolvedImage] = {}
        """By name and digest. One is given out only after the registry has accepted the asker's login."""

    async def resolve(self, image: ImageReference, own: PullSecrets = _NO_SECRETS) -> ResolvedImage:
        host = _DOCKER_HUB_API if image.registry == DOCKER_HUB else image.registry
        try:
            plain = host in self._insecure or httpx.URL(f"//{host}").host in _LOOPBACK
            base = httpx.URL(f"{'http' if plain else 'https'}://{host}/v2/{image.repository}/")
            async for login in self._logins(image, own):
                with suppress(_Denied):
                    return await self._resolve(_Session(self._http, base, image, login), image)
        except httpx.InvalidURL as error:
            raise Refused(f"{image.registry} is not a registry's address: {error}") from error
        except httpx.HTTPError as error:
            raise Unavailable(f"registry {image.registry}: {str(error) or type(error).__name__}") from error
        fix = "; ".join(own.faults) or "for a private image, ask the operator to give the team a login"
        raise Refused(f"{image.registry} denies access, or has no such repository. Check the name; {fix}")

    async def _resolve(self, session: "_Session", image: ImageReference) -> ResolvedImage:
        digest = await session.look_up()
        if digest is None or (found := self._images.pop((image.name, digest), None)) is None:
            found = await session.read(digest or image.digest or image.tag or "")
        self._images[image.name, found.digest] = found
        if len(self._images) > _REMEMBERED_IMAGES:
            del self._images[next(iter(self._images))]
        return found

    async def _logins(self, image: ImageReference, own: PullSecrets) -> AsyncIterator[Login]:
        """The team's, then the operator's. Like the kubelet, it goes without only if there is none."""
        logins = [login for config in own.configs for login in config.logins_for(image)]
        for login in logins:
            yield login
        shared = await asyncio.to_thread(self._operators_config)
        helped = await shared.ask_helper(image)
        others = [helped] if helped else shared.logins_for(image)
        for login in others if others or logins else [Login()]:
            yield login

    def _operators_config(self) -> DockerConfig:
        with suppress(OSError):
            if found := DockerConfig.read(self._auth_file.read_bytes() if self._auth_file else b"{}"):
                return found
        raise Unavailable("preflight cannot read FABRIC_REGISTRY_AUTH_FILE as a Docker config.json")


class _Session:
    """The requests for one image with one login, which share a token."""

    def __init__(self, http: httpx.AsyncClient, base: httpx.URL, image: ImageReference, login: Login) -> None:
        self._http = http
        self._base = base
        self._image = image
        self._login = login
        self._authorization: str | None = None

    async def look_up(self) -> str | None:
        """Its digest, if the registry tells it to a HEAD request, which Docker Hub counts as no pull."""
        response, _ = await self._request("HEAD", "manifests", self._image.digest or self._image.tag or "")
        if response.status_code in (httpx.codes.METHOD_NOT_ALLOWED, httpx.codes.NOT_IMPLEMENTED):
            return None
        self._check_status(response)
        told = response.headers.get("docker-content-digest", "")
        return self._image.digest or (told if _SHA256.fullmatch(told) else None)

    async def read(self, reference: str) -> ResolvedImage:
        body = await self._get("manifests", reference)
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
        response, body = await self._request("GET", kind, name)
        self._check_status(response)
        if name.startswith("sha256:") and _digest(body) != name:
            raise Unavailable(f"registry {self._image.registry} sent content that does not match {name}")
        return body

    async def _request(self, method: str, kind: str, name: str) -> tuple[httpx.Response, bytes]:
        url = self._base.join(f"{kind}/{name}")
        response, body = await self._fetch(method, url, self._authorization)
        if response.status_code != httpx.codes.UNAUTHORIZED:
            return response, body
        self._authorization = await self._answer(response.headers.get("www-authenticate", ""))
        return await self._fetch(method, url, self._authorization)

    async def _answer(self, challenge: str) -> str | None:
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            return self._login.basic
        fields = parse_keqv_list([field for field in parse_http_list(rest) if "=" in field.rstrip("=")])
        realm = httpx.URL(fields.get("realm", ""))
        if realm.scheme not in ("https", self._base.scheme):
            raise Refused(f"registry {self._image.registry} asks for a login at an address without TLS")
        query = {"service": fields.get("service", ""), "scope": f"repository:{self._image.repository}:pull"}
        if token := self._login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "fabric"}
            response, body = await self._fetch("POST", realm, None, query | grant)
        else:
            response, body = await self._fetch("GET", realm.copy_merge_params(query), self._login.basic)
        self._check_status(response)
        granted = _parse(_Token, body)
        return f"Bearer {granted.token or granted.access_token}"

    async def _fetch(
        self, method: str, url: httpx.URL, authorization: str | None, form: dict[str, str] | None = None
    ) -> tuple[httpx.Response, bytes]:
        headers = {"Accept": _ACCEPT} | ({"Authorization": authorization} if authorization else {})
        body = bytearray()
        # Blobs redirect to a CDN, and httpx drops the Authorization header on the way. It keeps a form.
        exchange = self._http.stream(method, url, headers=headers, data=form, follow_redirects=not form)
        with calling(f"registry {method}", {"server.address": url.host, "url.path": url.path}) as call:
            async with exchange as response:
                call.attributes["http.response.status_code"] = response.status_code
                call.error = response.reason_phrase if response.is_server_error else None
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_BODY_BYTES:
                        raise Refused("the registry's answer is too large to be an image's description")
        return response, bytes(body)

    def _check_status(self, response: httpx.Response) -> None:
        status, registry = response.status_code, self._image.registry
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise _Denied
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
