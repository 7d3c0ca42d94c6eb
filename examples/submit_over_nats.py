"""Submit a job and follow it to its end, with nothing but nats-py.

python examples/submit_over_nats.py nats://team-vision:PASSWORD@127.0.0.1:4222 vision
"""

import asyncio
import json
import sys
import uuid

import nats

JOB = {"name": "over-nats", "command": ["echo", "Hello over NATS"]}


async def main(url, team):
    # A team may hear replies only on its own inboxes.
    connection = await nats.connect(url.split(","), inbox_prefix=f"_INBOX.team-{team}")
    # Subscribe first, so that no event is missed.
    events = await connection.subscribe(f"fabric.facts.{team}.>")

    # Sending the same `source` and `id` again never makes a second job.
    request = {
        "specversion": "1.0",
        "type": "fabric.job.requested.v1",
        "source": "/examples/submit_over_nats",
        "id": str(uuid.uuid4()),
        "data": JOB,
    }
    reply = await connection.request(f"fabric.requests.{team}", json.dumps(request).encode(), timeout=30)
    answer = json.loads(reply.data)
    if "id" not in answer:
        sys.exit(f"refused: {answer['detail']}")
    print(f"{answer['id']} is in the log")

    while True:
        event = json.loads((await events.next_msg(timeout=None)).data)
        if event.get("subject") == answer["id"]:
            print(event["time"], event["type"])
            if event["type"] == "fabric.job.ended.v1":
                await connection.close()
                return event["data"]["outcome"]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    outcome = asyncio.run(main(*sys.argv[1:]))
    print(outcome)
    sys.exit(outcome != "succeeded")
