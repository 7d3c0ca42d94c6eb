"""S3, Google Cloud Storage and Azure, through obstore.

Endpoints and credentials come from each provider's usual environment variables.
"""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, lru_cache
from http.client import HTTPException, responses
from itertools import chain
from threading import BoundedSemaphore
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import obstore
from obstore import exceptions
from obstore.store import ObjectStore, from_url

from fabric_jobs.calls import calling
from fabric_jobs.storage.errors import Missing, Refused, StorageError, Unavailable
from fabric_jobs.storage.store import CHUNK_BYTES, Entry, Store

PART_BYTES = 8 << 20
PARTS_IN_FLIGHT = 2
MAX_PARTS = 9_000  # S3 allows 10,000
GLOBAL_S3 = "https://s3.amazonaws.com"
_PAGE = 1_000
_UPLOADS_IN_PARTS = 4

_PERMANENT = (
    exceptions.InvalidPathError,
    exceptions.NotSupportedError,
    exceptions.PermissionDeniedError,
    exceptions.UnauthenticatedError,
    exceptions.UnknownConfigurationKeyError,
    ValueError,
)
_AWS_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_SKIP_SIGNATURE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)
NO_CREDENTIALS = "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_OTHER_PARTITIONS = ("cn-", "us-gov-", "us-iso", "eusc-")
_STATUS = re.compile(r"status code: (\d{3}) ")
_ODD_KEY = re.compile(r'[Pp]ath "(.*?)"(?: contained empty path segment|: Encountered illegal)', re.DOTALL)
_SERVER_CODE = re.compile(r"<Code>(\w+)</Code>")


def error_for_status(location: str, status: int, server_code: str | None) -> StorageError:
    detail = f"{status} {responses.get(status, '')}".strip() + (f" ({server_code})" if server_code else "")
    if status == 404:
        return Missing(location, detail)
    transient = status >= 500 or status in (408, 409, 429) or "RequestTimeout" in detail
    return (Unavailable if transient else Refused)(location, detail)


def _sorted(location: str, error: Exception) -> StorageError:
    """obstore reports most failures as one generic error, so the HTTP status is read from its text."""
    text = str(error)
    if status := _STATUS.search(text):
        code = _SERVER_CODE.search(text)
        return error_for_status(location, int(status[1]), code[1] if code else None)
    if odd := _ODD_KEY.search(text):
        return Refused(
            location,
            f"the key {odd[1][:200]!r} has an empty, '.' or '..' step or a control character: "
            "rename the object, or name a folder without it",
        )
    summary = text.partition("\n")[0].rpartition(" - ")[2][:200]
    if isinstance(error, FileNotFoundError):
        return Missing(location, "no such object")
    if "redirect without LOCATION" in text:
        return Unavailable(
            location, f"the bucket is not in AWS_REGION, and {GLOBAL_S3} has not said where it is"
        )
    if isinstance(error, _PERMANENT) or "BadScheme" in text:
        return Refused(location, summary)
    for sign, detail in (("ConnectionRefused", "connection refused"), ("TimedOut", "timed out")):
        if sign in text:
            return Unavailable(location, detail)
    return Unavailable(location, summary)


@contextmanager
def _errors(location: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, OSError, ValueError) as error:
        raise _sorted(location, error) from error


@contextmanager
def _request(operation: str, location: str) -> Iterator[None]:
    attributes: dict[str, str | int] = {"url.full": location}
    with (
        calling(f"store {operation}", attributes, lambda error: isinstance(error, Missing)),
        _errors(location),
    ):
        yield


@lru_cache(maxsize=64)
def _client(bucket_url: str, environment: tuple[tuple[str, str], ...], region: str | None) -> ObjectStore:
    """One connection pool per bucket. Callers retry for as long as they like, so the client gives up soon."""
    settings = dict(environment)
    no_metadata = settings.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if bucket_url.startswith("s3") and no_metadata and not any(map(settings.get, _AWS_CREDENTIALS)):
        raise Refused(bucket_url, NO_CREDENTIALS)
    options: Any = {
        "allow_http": any("ENDPOINT" in name and value.startswith("http://") for name, value in environment),
        "connect_timeout": timedelta(seconds=5),
        "read_timeout": timedelta(seconds=120),
        "timeout": timedelta(hours=24),  # covers a whole download, so a stall is left to read_timeout
    }
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=15)}
    config: Any = {"region": region} if region else None
    return from_url(bucket_url, config=config, client_options=options, retry_config=retries)


@lru_cache(maxsize=1024)
def _region_of(bucket: str) -> str | None:
    """obstore follows no redirect to another region. S3 names a bucket's region even to a stranger."""
    try:
        answer = urlopen(Request(f"{GLOBAL_S3}/{bucket}", method="HEAD"), timeout=5)
    except HTTPError as refusal:
        if refusal.code >= 500:
            raise
        answer = refusal
    with answer:
        region: str | None = answer.headers.get("x-amz-bucket-region")
    return region


def _is_on_aws(bucket_url: str, environment: tuple[tuple[str, str], ...]) -> bool:
    """In its public partition, and with no endpoint of the operator's, which would serve one region."""
    return bucket_url.startswith("s3") and not any(
        (name.startswith("AWS_ENDPOINT") and value)
        or ("REGION" in name and value.startswith(_OTHER_PARTITIONS))
        for name, value in environment
    )


@lru_cache(maxsize=1024)
def _uploads_in_parts(bucket: str) -> BoundedSemaphore:
    """Bounds their memory. It is for each bucket, so that one which hangs holds up no other."""
    return BoundedSemaphore(_UPLOADS_IN_PARTS)


class Bucket(Store):
    def __init__(self, url: str) -> None:
        super().__init__(url.rstrip("/"))
        scheme, _, rest = self.root.partition("://")
        bucket, _, self._prefix = rest.partition("/")
        if not bucket:
            raise Refused(url, f"names no bucket; write it as {scheme}://BUCKET/PATH")
        self._uploads_in_parts = _uploads_in_parts(bucket)
        environment = [
            item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_", "AZURE_"))
        ]
        self._bucket, self._settings = bucket, (f"{scheme.lower()}://{bucket}", tuple(environment))
        with _errors(url):
            self._in_default_region = _client(*self._settings, None)

    @cached_property
    def _client(self) -> ObjectStore:
        with suppress(OSError, HTTPException, ValueError):
            if _is_on_aws(*self._settings) and (region := _region_of(self._bucket)):
                return _client(*self._settings, region)
        return self._in_default_region

    def write(self, key: str, data: bytes | Iterable[bytes], *, size_bytes: int = 0) -> None:
        path = self._path(key)
        part_bytes = max(PART_BYTES, size_bytes // MAX_PARTS)
        chunks = iter([data] if isinstance(data, bytes) else data)
        head = bytearray()
        for chunk in chunks:
            head += chunk
            if len(head) > part_bytes:
                self._write_parts(key, chain([bytes(head)], chunks), part_bytes)
                return
        with _request("write", self.url(key)):
            obstore.put(self._client, path, bytes(head), use_multipart=False)

    def _write_parts(self, key: str, chunks: Iterator[bytes], part_bytes: int) -> None:
        # obstore panics if it is called while it pulls a chunk, and the chunks may come from another bucket.
        with self._uploads_in_parts, _request("write", self.url(key)), ThreadPoolExecutor(1) as aside:
            pulled = iter(lambda: aside.submit(next, filter(None, chunks), b"").result(), b"")
            obstore.put(
                self._client, self._path(key), pulled, chunk_size=part_bytes, max_concurrency=PARTS_IN_FLIGHT
            )

    def stream(self, key: str, offset: int = 0) -> Iterator[bytes]:
        options: Any = {"range": {"offset": offset}} if offset else {}
        if offset and offset == self.size(key):
            return  # HTTP has no empty range
        with _request("read", self.url(key)):
            for chunk in obstore.get(self._client, self._path(key), options=options).stream(CHUNK_BYTES):
                yield bytes(chunk)

    def size(self, key: str) -> int | None:
        with suppress(Missing), _request("size", self.url(key)):
            return obstore.head(self._client, self._path(key))["size"]
        return None

    def walk(self, prefix: str = "") -> Iterator[Entry]:
        start = len(self._prefix) + 1 if self._prefix else 0
        for page in self._pages(prefix):
            yield from (Entry(path[start:], size) for path, size in page if path[start:])

    def delete(self, key: str) -> None:
        with suppress(Missing), _request("delete", self.url(key)):
            obstore.delete(self._client, self._path(key))

    def delete_tree(self, prefix: str) -> None:
        for page in self._pages(self._checked(prefix)):
            with _request("delete", self.url(prefix)):
                obstore.delete(self._client, [path for path, _ in page])

    def _pages(self, prefix: str) -> Iterator[list[tuple[str, int]]]:
        folder = self._path(prefix) if prefix else self._prefix
        with _request("list", self.url(prefix)):
            for page in obstore.list(self._client, folder or None, chunk_size=_PAGE):
                yield [(meta["path"], meta["size"]) for meta in page]

    def _path(self, key: str) -> str:
        return f"{self._prefix}/{self._checked(key)}" if self._prefix else self._checked(key)
