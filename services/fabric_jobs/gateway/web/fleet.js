// Every GPU and what it is doing, each node's fence, and the machines on their way.

import { get } from "./api.js";
import { h } from "./dom.js";
import { bytes, capital, count, number, sentence } from "./format.js";
import { machinesCard, limitsCard } from "./machines.js";
import { badge, card, choice, empty, heading, jobLink, meter, offsetOf, pager, table } from "./parts.js";

const SIZE = 50;
const JOBS_NAMED = 3;
/** A GPU's tone and letter, and what the state means. */
const STATES = {
  held: ["run", "H", "by a run"],
  free: ["good", "", "for the next job"],
  reserved: ["wait", "R", "for a waiting job"],
  stranded: ["bad", "S", "idle, but of no use"],
  unavailable: ["off", "U", "out of service, or not ours"],
};
const FENCES = {
  verified: ["good", "verified"],
  mig: ["good", "MIG"],
  probing: ["work", "probing"],
  not_enforced: ["bad", "not enforced"],
  inconclusive: ["wait", "inconclusive"],
};
const STATUS_TONES = { ready: "good", down: "bad", draining: "wait", quarantined: "bad" };

export async function load() {
  const [nodes, fences, capacity] = await Promise.all([get("nodes"), get("fences"), get("capacity")]);
  return { nodes, fences: new Map(fences.map((fence) => [fence.node, fence])), capacity };
}

export function view({ nodes: all, fences, capacity }, { route }) {
  const { pool, show } = route.query;
  const nodes = all.filter((node) => !pool || node.pool === pool);
  const listed = nodes.filter((node) => !show || amounts(node)[show] > 0);
  const pools = [...new Set(all.map((node) => node.pool))];
  const gpus = nodes.reduce((sum, node) => sum + node.gpus.length, 0);
  const standIns = nodes.some((node) => node.stand_in) ? ". Stand-ins are declared, not real: their jobs run as local processes." : "";
  const columns = [
    ["Node", (node) => [h("strong", node.name), h("div.dim", hardware(node))]],
    ["Status", (node) => [badge(STATUS_TONES[node.status] ?? "off", node.status), node.stand_in && h("div.dim", "stand-in")]],
    ["GPUs", (node) => (node.gpus.length ? h("div.gpus", node.gpus.map(gpuCell)) : null)],
    ["In use", inUse],
    ["Fence", (node) => fenceCell(fences.get(node.name))],
    ["Jobs and notes", notes, "wide"],
  ];
  const offset = offsetOf(route);
  return [
    heading(
      "Fleet",
      `${count(gpus, "GPU")} on ${count(nodes.length, "node")}${standIns}`,
      choice(route, "pool", "Pool", [["", "All"], ...pools.map((name) => [name, name])]),
      choice(route, "show", "Nodes", [["", "All"], ...Object.keys(STATES).map((state) => [state, `With ${state} GPUs`])]),
    ),
    tiles(nodes),
    machinesCard(capacity),
    card("Nodes", listed.length ? h("div.nodes.compact", table(columns, listed.slice(offset, offset + SIZE), (node) => node.name)) : empty("There are no such nodes.")),
    pager(route, listed.length, SIZE),
    limitsCard(capacity),
  ];
}

const heldMilli = (gpu) => gpu.holders.reduce((sum, holder) => sum + holder.milli, 0);

/** In thousandths of a GPU, by state. They add up to the node's GPUs. */
function amounts(node) {
  const held = node.gpus.reduce((sum, gpu) => sum + heldMilli(gpu), 0);
  const { free_gpu_milli: free, reserved_gpu_milli: reserved, stranded_gpu_milli: stranded } = node;
  return { held, free, reserved, stranded, unavailable: Math.max(0, node.gpus.length * 1000 - held - free - reserved - stranded) };
}

function tiles(nodes) {
  const all = nodes.map(amounts);
  const tile = ([state, [tone, letter, meaning]]) =>
    h(
      "div.card.tile",
      { "data-key": state },
      h(
        "div",
        h("span.label", square(tone, letter, { "aria-hidden": "true" }), capital(state)),
        h("strong", number(all.reduce((sum, each) => sum + each[state], 0) / 1000)),
        h("small", meaning),
      ),
    );
  return h("div.tiles", Object.entries(STATES).map(tile));
}

const square = (tone, letter, attributes) => h(`span.gpu.fill.${tone}`, attributes, letter && h("b", letter));

function gpuCell(gpu) {
  const [tone, letter] = STATES[gpu.state] ?? STATES.unavailable;
  const holders = gpu.holders.map(({ job, team, milli }) => `${job} (${team}${milli < 1000 ? `, ${number(milli / 1000)}` : ""})`);
  const whose = holders.length ? ` by ${holders.join(", ")}` : gpu.reserved_for ? ` for ${gpu.reserved_for}` : "";
  const title = `GPU ${gpu.index}: ${gpu.state}${whose}`;
  return square(tone, letter, { role: "img", "aria-label": title, title, style: `--held: ${heldMilli(gpu) / 10}%` });
}

function hardware({ gpus: [gpu], pool }) {
  return gpu ? `${gpu.model}${gpu.memory_bytes ? ` ${bytes(gpu.memory_bytes)}` : ""}` : `pool ${pool}`;
}

function inUse(node) {
  const line = (all, free, write, noun) => h("div.share", meter((all - free) / (all || 1)), `${write(all - free)} of ${write(all)}${noun}`);
  return [
    line(node.cpu_milli, node.free_cpu_milli, (milli) => number(milli / 1000), " cores"),
    line(node.memory_bytes, node.free_memory_bytes, (size) => (size ? bytes(size) : "0"), ""),
  ];
}

function fenceCell(fence) {
  if (!fence) return null;
  const [tone, text] = FENCES[fence.status] ?? ["off", fence.status.replaceAll("_", " ")];
  return h("details.fence", h("summary", badge(tone, text)), h("p.dim", sentence(fence.message)));
}

function notes(node) {
  const reservedFor = [...new Set(node.gpus.map((gpu) => gpu.reserved_for).filter(Boolean))];
  const jobs = (ids) => [ids.slice(0, JOBS_NAMED).map((id) => [jobLink(id), " "]), ids.length > JOBS_NAMED && `and ${ids.length - JOBS_NAMED} more`];
  return [
    node.jobs.length > 0 && h("div.ids", jobs(node.jobs)),
    reservedFor.length > 0 && h("div.ids", "Reserved for ", jobs(reservedFor)),
    node.quarantine && h("div", `Quarantined: ${node.quarantine.message}.`),
    node.quarantine?.evidence.length > 0 && h("div.ids", "Failed here: ", jobs(node.quarantine.evidence.map((run) => run.job))),
    ...node.restrictions.map((restriction) => h("div", sentence(restriction))),
    node.stranded_why && h("div", `Stranded: ${node.stranded_why}.`),
    node.outside?.pods.length > 0 && h("div", `Used by pods that Fabric did not start: ${node.outside.pods.join(", ")}.`),
    node.gpus.some((gpu) => gpu.state === "unhealthy") && h("div", "It has an unhealthy GPU."),
    node.blind && h("div", "Its GPU telemetry is missing."),
    node.note && h("div", sentence(node.note)),
  ];
}
