"""nats-py's client, with a short way for the log's events and their acknowledgements."""

import re
from collections.abc import Callable

from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.protocol.parser import Parser

Shortcut = Callable[[bytes, bytes, bytes], bool]
"""Is offered a message's subject, reply subject and payload, and says whether it has taken it."""

# MSG <subject> <sid> [reply] <bytes>, and HMSG with the size of its headers before that.
_MESSAGE = re.compile(rb"(?:MSG|(H)MSG) +(\S+) +(\d+) +(?:(\S+) +)?(?(1)(\d+) +)(\d+)\r\n")


class Connection(Client):
    """Every service reads every event, and nats-py's way there takes longer than decoding it does.

    This replaces a private attribute. If nats-py stops using it, messages reach their subscriptions as usual.
    """

    def __init__(self) -> None:
        super().__init__()
        self._ps = self._parser = _Parser(self)

    def add_shortcut(self, subscription: Subscription, shortcut: Shortcut) -> None:
        """Offer it each message as that is read. What it does not take goes to the subscription."""
        self._parser.shortcuts[subscription._id] = shortcut

    def remove_shortcut(self, subscription: Subscription) -> None:
        self._parser.shortcuts.pop(subscription._id, None)


class _Parser(Parser):
    """Cuts messages out of what is read, and leaves every other line of the protocol to nats-py."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.shortcuts: dict[int, Shortcut] = {}

    def reset(self) -> None:
        super().reset()
        self._unread = b""

    async def parse(self, data: bytes = b"") -> None:
        data = self._unread = self._unread + data
        at, size = 0, len(data)
        while at < size:
            if message := _MESSAGE.match(data, at):
                _, subject, sid, reply, header_bytes, all_bytes = message.groups(b"")
                start = message.end()
                body, end = start + int(header_bytes or 0), start + int(all_bytes)
                if end + 2 > size:
                    break
                at, shortcut = end + 2, self.shortcuts.get(int(sid))
                if shortcut and shortcut(subject, reply, data[body:end]):
                    continue
                await self.nc._process_msg(int(sid), subject, reply, data[body:end], data[start:body])
            elif (end := data.find(b"\r\n", at)) >= 0:
                line, at = data[at : end + 2], end + 2
                await super().parse(line)
            else:
                break
            if self._unread is not data:
                return  # the connection has broken meanwhile
        self._unread = data[at:]
