"""Secrets and signatures. Each team has a secret for each origin, so no receiver can forge to another."""

import asyncio
import hmac
import secrets
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable

from pydantic import ValidationError

from fabric_jobs.publisher.webhooks.files import Files
from fabric_jobs.storage import StorageError
from fabric_schemas.model import Model
from fabric_schemas.units import DAY_MS

OLD_KEY_SIGNS_FOR_MS = DAY_MS


class _Key(Model):
    current: str
    previous: str | None = None
    rotated_ms: int = 0


class Keyring:
    """Only the leader has one, so what it has read stays true."""

    def __init__(self, files: Files, now_ms: Callable[[], int]) -> None:
        self._files, self._now_ms = files, now_ms
        self._keys: dict[str, _Key] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def secret(self, team: str, origin: str, *, rotate: bool = False) -> str:
        """As a receiver's library takes it."""
        key = await self._key(team, rotate=rotate)
        return f"whsec_{b64encode(_derived(key.current, origin)).decode()}"

    async def headers(self, team: str, origin: str, message: str, body: bytes) -> dict[str, str]:
        key, now_ms = await self._key(team), self._now_ms()
        previous = key.previous if now_ms < key.rotated_ms + OLD_KEY_SIGNS_FOR_MS else None
        signed = f"{message}.{now_ms // 1000}.".encode() + body
        digests = (
            hmac.digest(_derived(each, origin), signed, "sha256") for each in (key.current, previous) if each
        )
        return {
            "webhook-id": message,
            "webhook-timestamp": str(now_ms // 1000),
            "webhook-signature": " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests),
        }

    async def _key(self, team: str, *, rotate: bool = False) -> _Key:
        name = f"webhooks/keys/{team}"
        async with self._locks[team]:
            try:
                key = self._keys.pop(team, None) or await self._files.read(team, name, _Key)
            except ValidationError:
                if not rotate:
                    raise StorageError(name, "the team's key is damaged: rotate its secret") from None
                key = None
            if key is None or rotate:
                previous = key.current if key else None
                key = _Key(current=secrets.token_hex(32), previous=previous, rotated_ms=self._now_ms())
                await self._files.write(team, name, key)
            self._keys[team] = key
            return key


def _derived(key: str, origin: str) -> bytes:
    return hmac.digest(key.encode(), origin.encode(), "sha256")
