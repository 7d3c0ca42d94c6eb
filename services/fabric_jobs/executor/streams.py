"""The executor's end of each visit to a run. It buffers a little output; beyond that the writer waits."""

import asyncio
import json
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from fabric_jobs.executor.backend import Assignment, Inside, Passage
from fabric_jobs.executor.process import frames
from fabric_jobs.executor.process.frames import HEADER, RefusedError
from fabric_jobs.runtime.pacing import Pacer
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import first_of, wait_for
from fabric_schemas import streams
from fabric_schemas.api.inside import IDLE_S, Input, Output, Piece, Taken
from fabric_schemas.model import Model
from fabric_schemas.streams import OpenQuestion, ReadQuestion, StreamAnswer, StreamQuestion, WriteQuestion

MOST_OF_A_JOB = 64
MOST_OF_A_TEAM = 256
WINDOW_BYTES = 256 * 1024
"""In each direction: how much may be on its way before the sender waits."""
_MOST_PIECES = 1024
_STARTING_MS = 20_000
_KNOCK_AGAIN_S = 0.25
_BROKEN = (OSError, EOFError, ValueError)


class Stream:
    def __init__(self, team: str, job: str, owner: str) -> None:
        self.team, self.job, self.owner = team, job, owner
        self.asked_at_s = time.monotonic()
        self.closed = asyncio.Event()
        self.passage: Passage
        self._changed = asyncio.Condition()
        self._pieces: deque[Piece] = deque()
        self._passed = self._held_bytes = 0
        self._end: dict[str, Any] = {}
        self._sent_bytes = self._taken_bytes = 0
        self._input_has_ended = False
        self._writing = asyncio.Lock()

    async def receive(self) -> tuple[bytes, bytes]:
        """A job can put anything in its supervisor's place, so nothing that comes is trusted."""
        kind, length = HEADER.unpack(await self.passage.read(HEADER.size))
        if length > frames.PIECE_BYTES:
            raise ValueError("a frame is too long")
        return kind, await self.passage.read(length)

    async def carry(self) -> None:
        end: dict[str, Any] = {"state": "broken"}
        with suppress(*_BROKEN):
            while (received := await self.receive())[0] != frames.EXITED:
                async with self._changed:
                    self._note(*received)
                    self._changed.notify_all()
                    await self._changed.wait_for(self._has_room)
                await asyncio.sleep(0)  # reading what has arrived already gives no other task a turn
            end = {"state": "exited", "exit_code": int(received[1]) % 256}
        async with self._changed:
            self._end = end
            self._changed.notify_all()

    def _note(self, kind: bytes, content: bytes) -> None:
        if kind == frames.TAKEN:
            self._taken_bytes = min(self._sent_bytes, self._taken_bytes + int(content))
        elif kind in (frames.STDOUT, frames.STDERR):
            self._pieces.append(Piece(kind="stdout" if kind == frames.STDOUT else "stderr", data=content))
            self._held_bytes += len(content)

    def _has_room(self) -> bool:
        return self._held_bytes < WINDOW_BYTES and len(self._pieces) < _MOST_PIECES

    async def read(self, after: int, wait_s: float) -> Output:
        async with self._changed:
            if not self._passed <= after <= self._passed + len(self._pieces):
                raise RefusedError("bad_position", "Pass the last answer's `next` as `after`.")
            while self._passed < after:
                self._held_bytes -= len(self._pieces.popleft().data)
                self._passed += 1
            self._changed.notify_all()
            await self._until(lambda: self._pieces, wait_s)
            return Output(pieces=tuple(self._pieces), next=self._passed + len(self._pieces), **self._end)

    async def write(self, given: Input, wait_s: float) -> Taken:
        if given.data and given.offset > self._sent_bytes:
            raise RefusedError(
                "bad_position", f"The stream has had {self._sent_bytes} bytes: go on from there."
            )
        last = given.offset + len(given.data)
        if given.data:
            async with self._changed:
                await self._until(lambda: last - self._taken_bytes <= WINDOW_BYTES, wait_s)
        async with self._writing:
            with suppress(*_BROKEN):
                if not self._end and (content := self._frames(given, last)):
                    await self.passage.write(content)
        return Taken(offset=self._sent_bytes, is_over=bool(self._end))

    def _frames(self, given: Input, last: int) -> bytes:
        content = b""
        if given.size:
            content += frames.frame(frames.RESIZE, b"[%d,%d]" % (given.size.rows, given.size.columns))
        if self._input_has_ended:
            return content
        if given.data and self._sent_bytes < last <= self._taken_bytes + WINDOW_BYTES:
            content += frames.frame(frames.INPUT, given.data[self._sent_bytes - given.offset :])
            self._sent_bytes = last
        if given.end and self._sent_bytes == last:
            content += frames.frame(frames.END_OF_INPUT)
            self._input_has_ended = True
        return content

    async def _until(self, condition: Callable[[], object], wait_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await self._changed.wait_for(lambda: self._end or condition())

    async def until_left(self) -> None:
        while not self.closed.is_set() and (left_s := self.asked_at_s + IDLE_S - time.monotonic()) > 0:
            await wait_for(self.closed, left_s)

    async def hang_up(self) -> None:
        async with self._changed:
            self._end = self._end or {"state": "broken"}
            self._changed.notify_all()


class Streams:
    def __init__(self, inside: Inside | None, find: Callable[[str, int], Assignment | None]) -> None:
        self._inside, self._find = inside, find
        self._streams: dict[str, Stream] = {}
        self._of_job: Counter[str] = Counter()
        self._of_team: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._pacer = Pacer(streams.TEAM_BYTES_PER_S)

    @asynccontextmanager
    async def answering(self, service: Service) -> AsyncIterator[None]:
        table: list[tuple[str, type[Model], Callable[[Any], Awaitable[object]]]] = [
            (streams.OPEN, OpenQuestion, self.open),
            (streams.READ, ReadQuestion, self.read),
            (streams.WRITE, WriteQuestion, self.write),
            (streams.CLOSE, StreamQuestion, self.close),
        ]
        async with AsyncExitStack() as stack:
            stack.callback(lambda: [task.cancel() for task in self._tasks])
            for name, question, handle in table:
                await stack.enter_async_context(service.answering(name, question, partial(_answer, handle)))
            yield

    async def open(self, question: OpenQuestion) -> str:
        while True:
            try:
                return await self._open(question)
            except RefusedError as error:
                assignment = self._find(question.job, question.run)
                if error.args[0] != "not_running" or not _has_just_started(assignment):
                    raise
            await asyncio.sleep(_KNOCK_AGAIN_S)

    async def _open(self, question: OpenQuestion) -> str:
        if not (self._inside and (assignment := self._find(question.job, question.run))):
            raise RefusedError("not_running", f"Run {question.run} of {question.job} is not running.")
        stream, name = Stream(assignment.job.team, question.job, question.owner), secrets.token_hex(16)
        for whose, count, most in (
            (f"Job {stream.job}", self._of_job[stream.job], MOST_OF_A_JOB),
            (f"Team {stream.team}", self._of_team[stream.team], MOST_OF_A_TEAM),
        ):
            if count >= most:
                raise RefusedError("too_many_streams", f"{whose} has {most} streams open. Close some.")
        self._of_job[stream.job] += 1
        self._of_team[stream.team] += 1
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        passage = self._inside.passage(assignment, question.replica)
        task = asyncio.create_task(self._see_through(name, stream, passage, question.request, opened))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await opened
        return name

    async def _see_through(
        self,
        name: str,
        stream: Stream,
        passage: AbstractAsyncContextManager[Passage],
        request: dict[str, Any],
        opened: asyncio.Future[None],
    ) -> None:
        async def carry(stack: AsyncExitStack) -> None:
            await stream.carry()
            await stack.aclose()
            await stream.closed.wait()  # what it said is yet to be read

        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(streams.OPENING_S):
                    stream.passage = await stack.enter_async_context(passage)
                    await _request(stream, request)
                self._streams[name], stream.asked_at_s = stream, time.monotonic()
                opened.set_result(None)
                await first_of(carry(stack), stream.until_left())
        except Exception as error:
            if not opened.done():
                opened.set_exception(_no_way_in(error) if isinstance(error, _BROKEN) else error)
        finally:
            opened.cancel()
            self._streams.pop(name, None)
            self._of_job -= Counter([stream.job])
            self._of_team -= Counter([stream.team])
            await stream.hang_up()

    async def read(self, question: ReadQuestion) -> Output:
        stream = self._named(question)
        output = await stream.read(question.after, question.wait_s)
        await self._pacer.before_sending(stream.team, sum(len(piece.data) for piece in output.pieces))
        return output

    async def write(self, question: WriteQuestion) -> Taken:
        return await self._named(question).write(question.input, question.wait_s)

    async def close(self, question: StreamQuestion) -> bool:
        self._named(question).closed.set()
        return True

    def _named(self, question: StreamQuestion) -> Stream:
        stream = self._streams.get(question.stream)
        if stream is None or (stream.job, stream.owner) != (question.job, question.owner):
            raise RefusedError(
                "no_such_stream",
                f"You have no such stream. One ends after {IDLE_S} s unused, or when the executor restarts.",
            )
        stream.asked_at_s = time.monotonic()
        return stream


async def _request(stream: Stream, request: dict[str, Any]) -> None:
    await stream.passage.write(frames.frame(frames.REQUEST, json.dumps(request).encode()))
    kind, content = await stream.receive()
    if kind != frames.OPENED:
        code, detail = json.loads(content)
        raise RefusedError(str(code), str(detail))


def _has_just_started(assignment: Assignment | None) -> bool:
    """A pod counts as running a moment before its launcher takes visitors."""
    if assignment is None or assignment.run.started_ms is None or assignment.stop.is_set():
        return False
    return Service.now_ms() - assignment.run.started_ms < _STARTING_MS


def _no_way_in(error: Exception) -> RefusedError:
    if isinstance(error, EOFError | FileNotFoundError | ConnectionResetError | ConnectionRefusedError):
        detail = "The run cannot be entered: it has yet to start, is ending, or was started by release 0.1.0."
        return RefusedError("not_running", detail)
    return RefusedError("no_way_in", f"The run cannot be reached: {str(error) or 'it did not answer'}.")


async def _answer(handle: Callable[[Any], Awaitable[object]], question: Model) -> StreamAnswer[object]:
    try:
        return StreamAnswer(result=await handle(question))
    except RefusedError as error:
        return StreamAnswer(refusal=error.args)
