"""Processes on a virtual clock. Each has its own event loop, which a seed steps one callback at a time."""

import asyncio
import heapq
import itertools
from collections import deque

from tests.faults import releases


class Scheduler:
    def __init__(self, random):
        self.random = random
        self.now_s = 0.0
        self.runnable = []
        self._timers = []
        self._order = itertools.count()

    def at(self, time_s, action, *arguments):
        heapq.heappush(self._timers, (max(time_s, self.now_s), next(self._order), action, arguments))

    def after(self, delay_s, action, *arguments):
        self.at(self.now_s + delay_s, action, *arguments)

    def run_until(self, end_s, done=lambda: False):
        runnable, timers = self.runnable, self._timers
        while True:
            while runnable:
                runnable[0 if len(runnable) == 1 else self.random.randrange(len(runnable))].step()
            if done() or not timers or timers[0][0] > end_s:
                return
            self.now_s, _, action, arguments = heapq.heappop(timers)
            action(*arguments)


class Process(asyncio.AbstractEventLoop):
    """Just enough of an event loop for tasks, futures and timeouts."""

    def __init__(self, scheduler, name, release=releases.THIS):
        self.name, self.release = name, release
        self.is_alive = True
        self.is_paused = False
        self.countdown = None
        """[steps, action]: a fault that strikes after that many more steps."""
        self._scheduler = scheduler
        self._ready = deque()
        self._tasks = {}
        self._failure = None

    def step(self):
        handle = self._ready.popleft()
        if not self._ready:
            self._scheduler.runnable.remove(self)
        self._run(handle)
        if self._failure:
            raise self._failure
        if self.countdown:
            self.countdown[0] -= 1
            if self.countdown[0] < 0:
                (_, strike), self.countdown = self.countdown, None
                strike()

    def pause(self):
        if self._ready and self.is_alive and not self.is_paused:
            self._scheduler.runnable.remove(self)
        self.is_paused = True

    def resume(self):
        if self._ready and self.is_alive and self.is_paused:
            self._scheduler.runnable.append(self)
        self.is_paused = False

    def kill(self):
        """From here nothing that it does is heard. Its tasks are unwound only to free them."""
        self.pause()
        self.is_alive = False
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            while self._ready:
                self._run(self._ready.popleft())

    def _run(self, handle):
        if not handle.cancelled():
            asyncio._set_running_loop(self)
            releases.act_as(self.release)
            try:
                handle._run()
            finally:
                asyncio._set_running_loop(None)
                releases.act_as(releases.NEXT)  # the checks know every version

    def _make_ready(self, handle):
        if not handle.cancelled():
            if not self._ready and not self.is_paused:
                self._scheduler.runnable.append(self)
            self._ready.append(handle)
        return handle

    def call_soon(self, callback, *arguments, context=None):
        return self._make_ready(asyncio.Handle(callback, arguments, self, context))

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        self._scheduler.at(when, self._make_ready, handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def run_in_executor(self, _executor, work, *arguments):
        future = self.create_future()

        def run():
            if not future.done():
                try:
                    future.set_result(work(*arguments))
                except Exception as error:
                    future.set_exception(error)

        self.call_later(self._scheduler.random.uniform(0, 0.05), run)
        return future

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **{key: value for key, value in options.items() if value})
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def create_future(self):
        return asyncio.Future(loop=self)

    def call_exception_handler(self, context):
        if self.is_alive:
            self._failure = context.get("exception") or AssertionError(context["message"])

    def time(self):
        return self._scheduler.now_s

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass
