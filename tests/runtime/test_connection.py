"""Fabric's short way through the NATS protocol reads what nats-py's own parser reads."""

import random

import pytest
from nats.errors import ProtocolError
from nats.protocol.parser import Parser

from fabric_jobs.runtime.connection import _Parser

HEADERS = b"NATS/1.0\r\nNats-Msg-Id: a\r\n\r\n"
PAYLOADS = (b"", b"{}", b"PING\r\n", b"MSG a 1 2\r\nhi\r\n", bytes(range(256)))


class Heard(list):
    """Stands in for the client."""

    async def _process_msg(self, sid, subject, reply, payload, headers):
        self.append((sid, subject, reply, payload, headers or None))

    async def _process_ping(self):
        self.append("ping")

    async def _process_info(self, info):
        self.append(info)


def frame(draw):
    subject, reply = draw.choice((b"a.b", b"7")), draw.choice((b"", b" ", b"12 ", b"$JS.ACK.x "))
    head, payload = b"%s %d %s" % (subject, draw.randint(1, 2), reply), draw.choice(PAYLOADS)
    return draw.choice(
        (
            b"MSG %s%d\r\n%s\r\n" % (head, len(payload), payload),
            b"HMSG %s%d %d\r\n%s\r\n" % (head, len(HEADERS), len(HEADERS + payload), HEADERS + payload),
            draw.choice((b"PING\r\n", b"+OK\r\n", b'INFO {"ldm":true}\r\n')),
        )
    )


async def fed(parser, data, draw):
    while data:
        size = draw.choice((1, 2, 7, 50, 4000))
        await parser.parse(data[:size])
        data = data[size:]
    return parser.nc


@pytest.mark.parametrize("seed", range(10))
async def test_any_cut_of_the_bytes_gives_the_same_messages(seed):
    draw = random.Random(seed)
    data = b"".join(frame(draw) for _ in range(200))
    expected = await fed(Parser(Heard()), data, draw)
    assert len(expected) > 150
    assert await fed(_Parser(Heard()), data, draw) == expected


async def test_a_shortcut_takes_only_what_it_wants_of_its_own_subscription():
    parser, taken = _Parser(Heard()), []
    parser.shortcuts[1] = lambda subject, reply, payload: bool(reply) and not taken.append(payload)
    await parser.parse(b"MSG a 1 r 1\r\nx\r\nMSG a 1 1\r\ny\r\nMSG a 2 r 1\r\nz\r\n")
    assert (taken, [message[3] for message in parser.nc]) == ([b"x"], [b"y", b"z"])


async def test_half_a_message_does_not_outlive_its_connection():
    parser = _Parser(Heard())
    await parser.parse(b"MSG a 1 10\r\nhalf")
    parser.reset()
    await parser.parse(b"PING\r\n")
    assert parser.nc == ["ping"]


async def test_an_unknown_line_is_an_error():
    with pytest.raises(ProtocolError):
        await _Parser(Heard()).parse(b"MSG\r\n")
