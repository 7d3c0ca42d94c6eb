"""NATS as the services see it, with all that it may do: delay, loss, lost answers and second copies."""

import asyncio
import itertools
from types import SimpleNamespace

from nats import errors

from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import ANSWER_TIMEOUT_S, Extent, LogUnavailable
from fabric_schemas import subjects


class Broker:
    def __init__(self, scheduler, on_stored):
        self.scheduler = scheduler
        self.log = []
        self.readers = []
        self.subscriptions = []
        self.trouble = 0.0
        """The chance that a message is slow, and that a write or its answer is lost."""
        self.is_down = False
        self._on_stored = on_stored
        self._recent_ids = {}

    def store(self, message, context):
        if message.id not in self._recent_ids:
            self.log.append(Stored(len(self.log) + 1, message.subject, message.payload))
            self._recent_ids[message.id] = len(self.log)
            self._on_stored(self.log[-1], message, context)
            for reader in self.readers:
                reader.notify()
        return self._recent_ids[message.id]

    def forget_ids(self):
        """The duplicate window passes."""
        self._recent_ids.clear()

    def goes_wrong(self):
        return self.trouble and self.scheduler.random.random() < self.trouble

    def delay_s(self):
        return self.scheduler.random.uniform(0, 3 if self.goes_wrong() else 0.004)


class Connection:
    """Stands in for `runtime.bus.Bus`, and for its client. What one connection sends arrives in order."""

    def __init__(self, broker, process):
        self.broker, self.process, self.client = broker, process, self
        self.is_cut_off = False
        self.max_payload = 16 * 1024  # so that verdicts come in several batches, and large ones in pieces
        self.archive = SimpleNamespace(store=None)
        self.on_write = lambda: None
        self.contexts = {}
        """By id, what a message's writer knew when it decided. This travels with it, for the checks."""
        self._sent_until_s = 0.0
        self._inboxes = itertools.count()

    @property
    def is_connected(self):
        return self.process.is_alive and not self.is_cut_off and not self.broker.is_down

    def check_sizes(self, messages):
        assert all(len(message.payload) < 2**20 for message in messages)

    async def append(self, messages, *, unconfirmed=()):
        self.on_write()
        answer = await self._call(ANSWER_TIMEOUT_S, self._store, messages, unconfirmed)
        if answer is None:
            raise LogUnavailable("the log did not confirm a write")
        return answer

    async def extent(self, timeout_s=ANSWER_TIMEOUT_S):
        if answer := await self._call(timeout_s, lambda: Extent(1, len(self.broker.log))):
            return answer
        raise LogUnavailable("JetStream does not answer")

    def _store(self, messages, unconfirmed):
        broker = self.broker
        for message in unconfirmed:
            if not broker.goes_wrong():
                broker.store(message, self.contexts.get(message.id))
        if broker.goes_wrong():
            for message in messages[: broker.scheduler.random.randint(0, len(messages))]:
                broker.store(message, self.contexts.get(message.id))
            if broker.scheduler.random.random() < 0.5:
                broker.forget_ids()
            return None
        return [broker.store(message, self.contexts.get(message.id)) for message in messages]

    async def _call(self, timeout_s, serve, *arguments):
        if not self.is_connected:
            return None
        answer, scheduler = self.process.create_future(), self.broker.scheduler

        def settle(value):
            if not answer.done():
                answer.set_result(value)

        def arrive():
            value = None if self.broker.is_down else serve(*arguments)
            scheduler.after(self.broker.delay_s(), settle, value)

        def send():
            if self.is_connected:
                self._sent_until_s = max(self._sent_until_s, scheduler.now_s + self.broker.delay_s())
                scheduler.at(self._sent_until_s, arrive)
            else:
                settle(None)
            if self.broker.trouble:
                scheduler.after(timeout_s, settle, None)

        # A step of its own, so that a process can be stopped between deciding and sending.
        self.process.call_soon(send)
        return await answer

    async def request(self, subject, payload, timeout_s):
        if not self.is_connected:
            raise errors.ConnectionReconnectingError
        hearers = [each for each in self.broker.subscriptions if each.subject == subject and each.is_open()]
        if not hearers:
            raise errors.NoRespondersError
        reply = self.process.create_future()

        async def receive(message):
            if not reply.done():
                reply.set_result(message)

        inbox = await self.subscribe(f"_INBOX.{self.process.name}.{next(self._inboxes)}", receive)
        try:
            await self.publish(subject, payload, inbox.subject)
            async with asyncio.timeout(timeout_s):
                return await reply
        except TimeoutError:
            raise errors.TimeoutError from None
        finally:
            await inbox.unsubscribe()

    async def publish(self, subject, payload=b"", reply="", headers=None):
        message = SimpleNamespace(data=payload, reply=reply, headers=headers)
        for subscription in self.broker.subscriptions if self.is_connected else ():
            if subscription.subject == subject:
                self.broker.scheduler.after(self.broker.delay_s(), subscription.deliver, message)

    async def subscribe(self, subject, cb):
        return _Subscription(self, subject, cb)


class _Subscription:
    def __init__(self, connection, subject, callback):
        self.subject, self._connection, self._callback = subject, connection, callback
        connection.broker.subscriptions.append(self)

    def is_open(self):
        return self._connection.process.is_alive

    def deliver(self, message):
        if self._connection.is_connected:
            self._connection.process.create_task(self._callback(message))

    async def unsubscribe(self):
        self._connection.broker.subscriptions.remove(self)


class Reader:
    """Stands in for `runtime.reader.Reader`: in order and without gaps, but late and in pieces."""

    def __init__(self, connection, position, deliver, subject=subjects.ALL_EVENTS):
        self._connection, self.position, self._deliver = connection, position, deliver
        self._prefix, self._looked_at = subject[:-1], position
        self.exhausted = asyncio.Event()
        self._broken = None
        self._is_due = False

    def resume(self):
        """No simulated log is long enough for a pause."""

    async def run(self):
        readers = self._connection.broker.readers
        readers.append(self)
        try:
            self._broken = self._connection.process.create_future()
            self.notify()
            await self._broken
        finally:
            readers.remove(self)

    def notify(self):
        if not self._is_due:
            self._is_due, connection = True, self._connection
            connection.process.call_later(
                connection.broker.delay_s() if connection.is_connected else 0.5, self._read
            )

    def _read(self):
        self._is_due, broker = False, self._connection.broker
        if self._broken.done():
            return
        if self._connection.is_connected:
            most = broker.scheduler.random.randint(1, 4) if broker.goes_wrong() else len(broker.log)
            for stored in broker.log[self._looked_at : self._looked_at + most]:
                self._looked_at = stored.sequence
                if stored.subject.startswith(self._prefix):
                    self.position = stored.sequence
                    try:
                        self._deliver(stored)
                    except Exception as error:
                        self._broken.set_exception(error)
                        return
        if self._looked_at < len(broker.log) or not self._connection.is_connected:
            self.notify()
        else:
            self.exhausted.set()

    def restart_if_idle(self, for_s):
        pass
