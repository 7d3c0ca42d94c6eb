"""Requests to the API server.

The official client finds the credentials (kubeconfig, exec plugins, rotating service account tokens).
Its generated models are not used: they know no custom resource, and building them costs many times
what parsing the JSON does.
"""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import httpx
from kubernetes import config
from kubernetes.client import Configuration

from fabric_jobs.calls import calling
from fabric_jobs.kube.objects import Object, Resource

PAGE_SIZE = 500
MAX_IN_FLIGHT = 16
THROTTLED_TRIES = 5
REQUEST_TIMEOUT_S = 30.0
WATCH_TIMEOUT_S = 300


class KubeError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class KubeUnreachableError(KubeError):
    """The API server gave no verdict, so the request may or may not have had its effect."""


class KubeClient:
    def __init__(
        self, configuration: Configuration, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self._configuration = configuration
        self._tls = _tls_context(configuration)
        self._in_flight = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._http = httpx.AsyncClient(
            base_url=configuration.host,
            verify=self._tls,
            proxy=configuration.proxy,
            transport=transport,
            trust_env=False,
            timeout=REQUEST_TIMEOUT_S,
            headers={"User-Agent": "fabric"},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=MAX_IN_FLIGHT),
        )

    @classmethod
    def connect(cls, kubeconfig: Path | None = None) -> Self:
        """Use this kubeconfig; without one, the pod's service account or else kubectl's default."""
        configuration = Configuration()
        configuration.proxy = None
        try:
            if kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            else:
                file = str(kubeconfig) if kubeconfig else None
                config.load_kube_config(  # type: ignore[no-untyped-call]
                    file, client_configuration=configuration, persist_config=False
                )
        except config.ConfigException as error:
            raise KubeError(
                0, f"no Kubernetes credentials in {kubeconfig or 'KUBECONFIG'}: {error}"
            ) from None
        return cls(configuration)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        return await self._unless_absent("GET", resource.path(namespace, name))

    async def create(self, resource: Resource, item: Object, *, dry_run: bool = False) -> Object:
        path = resource.path(item["metadata"].get("namespace", ""))
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return await self.request("POST", path, json=item, params=params)

    async def ensure(self, resource: Resource, item: Object) -> None:
        """Create an object unless its name is taken, which makes it safe to repeat."""
        try:
            await self.create(resource, item)
        except KubeError as error:
            if error.reason != "AlreadyExists":
                raise

    async def patch(
        self, resource: Resource, name: str, namespace: str = "", *, changes: Object, strategic: bool = False
    ) -> Object | None:
        """Merge changes into an object if it exists. For its status, name it `NAME/status`."""
        media_type = f"application/{'strategic-' if strategic else ''}merge-patch+json"
        path = resource.path(namespace, name)
        return await self._unless_absent("PATCH", path, json=changes, headers={"Content-Type": media_type})

    async def delete(
        self, resource: Resource, name: str, namespace: str = "", *, grace_s: int | None = None
    ) -> Object | None:
        """Ask for an object's deletion. `None` if it does not exist."""
        params = {} if grace_s is None else {"gracePeriodSeconds": grace_s}
        return await self._unless_absent("DELETE", resource.path(namespace, name), params=params)

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "") -> list[Object]:
        pages = self.pages(resource, namespace, {"labelSelector": labels})
        return [item async for page in pages for item in page["items"]]

    async def pages(
        self, resource: Resource, namespace: str, selectors: Mapping[str, str], size: int = PAGE_SIZE
    ) -> AsyncIterator[Object]:
        """One consistent list, a page at a time."""
        params = {**selectors, "limit": size}
        while True:
            page = await self.request("GET", resource.path(namespace), params=params)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def watch(
        self, resource: Resource, namespace: str, selectors: Mapping[str, str], version: str
    ) -> AsyncIterator[tuple[str, Object]]:
        """Changes after `version`, until the server ends the watch. Status 410 means it is too old."""
        params = {
            **selectors,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_TIMEOUT_S),
        }
        pending = b""
        async for chunk in self.stream(resource.path(namespace), params, WATCH_TIMEOUT_S + REQUEST_TIMEOUT_S):
            # Split as bytes: text splitters also break at U+2028 and its kin, which JSON may hold.
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise _error(event["object"]["code"], event["object"])
                yield event["type"], event["object"]

    async def stream(
        self, path: str, params: Mapping[str, str], silence_s: float | None = None
    ) -> AsyncGenerator[bytes, None]:
        timeout = httpx.Timeout(REQUEST_TIMEOUT_S, read=silence_s)
        async with self._open("GET", path, params=params, timeout=timeout) as response:
            async for chunk in response.aiter_bytes():
                yield chunk

    def websocket_options(self, path: str) -> dict[str, Any]:
        """For aiohttp's `ws_connect`, since httpx has no WebSockets."""
        configuration = self._configuration
        return {
            "url": configuration.host.rstrip("/") + path,
            "headers": {"User-Agent": "fabric", **self._authorization()},
            "ssl": self._tls,
            "server_hostname": configuration.tls_server_name or None,
            "proxy": configuration.proxy,
        }

    def _authorization(self) -> dict[str, str]:
        token = self._configuration.auth_settings().get("BearerToken")
        return {"Authorization": token["value"]} if token and token["value"] else {}

    async def request(self, method: str, path: str, **options: Any) -> Object:
        try:
            return await self._request(method, path, **options)
        except KubeError as error:
            if error.status != httpx.codes.FORBIDDEN:
                raise
        # An API server that has just started refuses everybody until it has read its roles and policies.
        try:
            async with self._open("GET", "/readyz"):
                pass
        except KubeError as error:
            raise KubeUnreachableError(error.status, f"{self._configuration.host} is not ready") from error
        return await self._request(method, path, **options)

    async def _request(self, method: str, path: str, **options: Any) -> Object:
        with calling(f"kubernetes {method}", {"http.request.method": method, "url.path": path}, _is_answer):
            async with self._in_flight, self._open(method, path, **options) as response:
                answer: Object = json.loads(await response.aread())
                return answer

    async def _unless_absent(self, method: str, path: str, **options: Any) -> Object | None:
        try:
            return await self.request(method, path, **options)
        except KubeError as error:
            if error.status == httpx.codes.NOT_FOUND:
                return None
            raise

    @asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncIterator[httpx.Response]:
        """A successful response, after waiting as long as a throttling server asks."""
        if server_name := self._configuration.tls_server_name:
            options["extensions"] = {"sni_hostname": server_name}
        request = self._http.build_request(method, path, **options)
        try:
            for tries_left in reversed(range(THROTTLED_TRIES)):
                request.headers.update(self._authorization())
                response = await self._http.send(request, stream=True)
                try:
                    if response.is_success:
                        yield response
                        return
                    await response.aread()
                finally:
                    await response.aclose()
                if response.status_code != httpx.codes.TOO_MANY_REQUESTS or not tries_left:
                    raise _error(response.status_code, _status_of(response))
                pause = response.headers.get("Retry-After", "")
                await asyncio.sleep(int(pause) if pause.isdecimal() else 1)
        except (httpx.TransportError, ssl.SSLError) as error:
            cause = str(error) or type(error).__name__
            raise KubeUnreachableError(0, f"no answer from {self._configuration.host}: {cause}") from error


def _is_answer(error: Exception) -> bool:
    """That an object is absent, or is there already, is how a repeated request ends."""
    return isinstance(error, KubeError) and error.status in (httpx.codes.NOT_FOUND, httpx.codes.CONFLICT)


def _status_of(response: httpx.Response) -> Object:
    try:
        status = response.json()
    except ValueError:
        status = None
    return status if isinstance(status, dict) else {"message": response.text.strip()[:300]}


def _error(code: int, status: Object) -> KubeError:
    # An expired token or a lost race with another writer says nothing about the request itself.
    passing = code >= 500 or code in (401, 429) or status.get("reason") == "Conflict"
    kind = KubeUnreachableError if passing else KubeError
    return kind(code, status.get("message") or f"HTTP {code}", status.get("reason", ""))


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context
