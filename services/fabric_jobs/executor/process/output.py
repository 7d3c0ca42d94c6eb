"""Carries what a replica prints to its log.

Through a pipe, since `echo > /dev/stderr` opens a file anew and would empty it.
"""

import os
import threading
import time
from contextlib import suppress

_PIECE_BYTES = 1 << 16
_LAST_WORDS_S = 5


class Output:
    def __init__(self, log: str, echo_to: int | None) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._sinks = [self._log] if echo_to is None else [self._log, echo_to]
        self._source, self.descriptor = os.pipe()
        self.last_heard_s = 0.0
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Once its processes are gone. One that got away may hold the pipe open for ever."""
        os.close(self.descriptor)
        self._thread.join(_LAST_WORDS_S)

    def _carry(self) -> None:
        while piece := os.read(self._source, _PIECE_BYTES):
            self.last_heard_s = time.monotonic()
            for sink in self._sinks:
                with suppress(OSError):  # a full disk must not block the job
                    os.write(sink, piece)
        os.close(self._source)
        os.close(self._log)
