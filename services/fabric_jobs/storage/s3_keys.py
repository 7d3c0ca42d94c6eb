"""Reads S3 by its keys exactly as they are, through botocore.

obstore trims a key's outer slashes, and fails on an empty, `.` or `..` step or a control character.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.session import Session

from fabric_jobs.storage.bucket import NO_CREDENTIALS, error_for_status
from fabric_jobs.storage.errors import Refused, Unavailable
from fabric_jobs.storage.parallel import SMALL_AT_ONCE
from fabric_jobs.storage.store import CHUNK_BYTES, Entry

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# obstore reads no profile, and both must act as the same identity.
_NO_PROFILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class S3Keys:
    """The objects under one prefix."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.partition("://")[2].rstrip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        self._payer = {"RequestPayer": "requester"} if _is_on(dict(settings), "AWS_REQUEST_PAYER") else {}
        with self._errors():
            self._client = _client(self._bucket, settings)

    def walk(self) -> Iterator[Entry]:
        """Every object, folder markers included. The prefix's own marker has an empty key."""
        with self._errors():
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix, **self._payer):
                for item in page.get("Contents", ()):
                    yield Entry(item["Key"].removeprefix(self._prefix), item["Size"])

    def download(self, key: str, destination: Path) -> None:
        with self._errors():
            answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **self._payer)
            with closing(answer["Body"]) as body, destination.open("wb") as file:
                file.writelines(body.iter_chunks(CHUNK_BYTES))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code")
            raise error_for_status(self._url, status, code) from error
        except exceptions.NoCredentialsError as error:
            # A metadata service that did not answer looks the same as none.
            raise Unavailable(self._url, NO_CREDENTIALS) from error
        except (exceptions.ParamValidationError, exceptions.PartialCredentialsError, ValueError) as error:
            raise Refused(self._url, " ".join(str(error).split())[:200]) from error
        except exceptions.EndpointConnectionError as error:
            raise Unavailable(self._url, "connection refused") from error
        except exceptions.BotoCoreError as error:
            raise Unavailable(self._url, " ".join(str(error).split())[:200]) from error


@lru_cache(maxsize=64)
def _client(bucket: str, environment: tuple[tuple[str, str], ...]) -> Any:
    """Set up from the variables that obstore reads, some of which botocore knows by other names."""
    settings = dict(environment)
    endpoint = next(filter(None, map(settings.get, _ENDPOINT_VARIABLES)), None)
    virtual = _is_on(settings, "AWS_VIRTUAL_HOSTED_STYLE_REQUEST")
    if endpoint and virtual:
        # For obstore such an endpoint holds the bucket's name already.
        endpoint = endpoint.replace(f"://{bucket}.", "://", 1)
    config = Config(
        signature_version=UNSIGNED if _is_on(settings, "AWS_SKIP_SIGNATURE") else None,
        s3={"addressing_style": "virtual" if virtual else "path" if endpoint else "auto"},
        connect_timeout=5,
        read_timeout=120,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=SMALL_AT_ONCE,
    )
    region = settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION") or "us-east-1"
    session = Session(session_vars=_NO_PROFILES)
    return session.create_client("s3", region_name=region, endpoint_url=endpoint, config=config)


def _is_on(settings: dict[str, str], name: str) -> bool:
    return settings.get(name, "").lower() in ("1", "true", "on", "yes", "y")
