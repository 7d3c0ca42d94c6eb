"""Holds each team's traffic to a rate, so that its bursts wait for each other and for nobody else's."""

import asyncio
import time


class Pacer:
    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._free_at_s: dict[str, float] = {}

    async def before_sending(self, team: str, size_bytes: int) -> None:
        now_s = time.monotonic()
        turn_s = max(now_s, self._free_at_s.get(team, now_s))
        self._free_at_s[team] = turn_s + size_bytes / self._bytes_per_s
        if size_bytes and turn_s > now_s:
            await asyncio.sleep(turn_s - now_s)
