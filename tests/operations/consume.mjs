// Follows a team's facts with npm's `nats`, in each of the ways that its own guide teaches.
import { createRequire } from "node:module";

const { connect, AckPolicy } = createRequire(import.meta.url)("nats");
const [servers, user, pass, stream] = process.argv.slice(2);

const connection = await connect({ servers, user, pass, inboxPrefix: `_INBOX.${user}` });
const manager = await connection.jetstreamManager();
await manager.consumers.add(stream, { durable_name: "from-node", ack_policy: AckPolicy.Explicit });

const durable = await connection.jetstream().consumers.get(stream, "from-node");
const pulled = await durable.next();
const acknowledged = await pulled.ackAck();

const ordered = await connection.jetstream().consumers.get(stream);
const replayed = [];
for await (const message of await ordered.consume()) {
  replayed.push(message.subject);
  if (message.subject.endsWith("job.ended")) break;
}

const deleted = await durable.delete();
console.log(JSON.stringify({ pulled: pulled.subject, acknowledged, replayed, deleted }));
await connection.close();
