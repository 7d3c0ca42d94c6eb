// A node's GPUs, jobs and troubles, as the fleet's page and the node's own both show them.

import { h } from "./dom.js";
import { amountOf, bytes, now, number, ranges } from "./format.js";
import { badge, jobLink, meter, time } from "./parts.js";
import { jobHref, nodeHref } from "./route.js";

export const GPU_TONES = { held: "run", free: "good", reserved: "wait", stranded: "bad", outside: "buy", unhealthy: "off", unavailable: "off" };
const STATUS_TONES = { ready: "good", down: "bad", draining: "wait", quarantined: "bad" };
const FENCES = {
  verified: ["good", "can share GPUs"],
  mig: ["good", "MIG"],
  probing: ["work", "fence being probed"],
  not_enforced: ["bad", "fence not enforced"],
  inconclusive: ["wait", "fence inconclusive"],
};

export const statusBadge = (node) => badge(STATUS_TONES[node.status] ?? "off", node.status);
/** Nothing for a node that gives only whole GPUs, as most do: that is no fault. */
export const fenceBadge = (fence) => FENCES[fence?.status] && badge(...FENCES[fence.status]);
export const heldMilli = (gpu) => gpu.holders.reduce((sum, holder) => sum + holder.milli, 0);
export const namedJob = (node, id) => jobLink(id, node.job_names[id]);

export function hardware({ gpus: [gpu], pool }) {
  return `${gpu ? `${gpu.model}${gpu.memory_bytes ? ` ${bytes(gpu.memory_bytes)}` : ""}, ` : ""}pool ${pool}`;
}

/** What a GPU is doing, with the cause if it is out of service. */
export function stateOf(node, gpu) {
  return { unavailable: node.status, outside: "in outside use" }[gpu.state] ?? gpu.state;
}

export const shareOf = ({ milli, mig_profile: profile }) => profile ?? (milli < 1000 ? `${number(milli / 1000)} of it` : null);

/** Each leads to its job. One that has several, or none, leads to its row on the node's page. */
export function gpuSquares(node) {
  const square = (gpu) => {
    const jobs = gpu.holders.length ? gpu.holders.map((holder) => holder.job) : [gpu.reserved_for].filter(Boolean);
    const names = jobs.map((id) => node.job_names[id] ?? id).join(", ");
    const title = `GPU ${gpu.index}: ${stateOf(node, gpu)}${names && (gpu.holders.length ? ` by ${names}` : ` for ${names}`)}`;
    const href = new Set(jobs).size === 1 ? jobHref(jobs[0]) : nodeHref(node.name, { gpu: gpu.index });
    const attributes = { href, title, "aria-label": title, style: `--held: ${heldMilli(gpu) / 10}%` };
    return h(`a.gpu.fill.${GPU_TONES[gpu.state] ?? "off"}`, attributes, h("b", gpu.index));
  };
  return node.gpus.length ? h("div.gpus", node.gpus.map(square)) : null;
}

/** A line for each job: in the order of their GPUs, then those without any, then those that wait for some. */
export function jobLines(node) {
  const cards = (isOf) => node.gpus.filter(isOf).map((gpu) => gpu.index);
  const teams = new Map(node.gpus.flatMap((gpu) => gpu.holders.map(({ job, team }) => [job, team])));
  const line = (indexes, id, remark) =>
    h("div.holder", h("span.dim", indexes.length ? `GPU ${ranges(indexes)}` : "no GPU"), h("span", namedJob(node, id), remark && h("span.dim", ` ${remark}`)));
  return [
    [...new Set([...teams.keys(), ...node.jobs])].map((id) => line(cards((gpu) => gpu.holders.some(({ job }) => job === id)), id, teams.get(id))),
    [...new Set(node.gpus.map((gpu) => gpu.reserved_for).filter(Boolean))].map((id) => line(cards((gpu) => gpu.reserved_for === id), id, "is next")),
  ].flat();
}

export function inUse(node, { withScratch = false } = {}) {
  const line = (all, free, write, noun) => h("div.share.use", meter((all - free) / (all || 1)), `${write(all - free)} of ${write(all)} ${noun}`);
  const size = (amount) => (amount ? bytes(amount) : "0");
  return [
    line(node.cpu_milli, node.free_cpu_milli, (milli) => number(milli / 1000), "cores"),
    line(node.memory_bytes, node.free_memory_bytes, size, "memory"),
    withScratch && node.scratch_bytes > 0 && line(node.scratch_bytes, node.free_scratch_bytes, size, "scratch"),
    Object.entries(node.extended).map(([name, { total, free }]) => line(total, free, (amount) => amountOf(name, amount), name)),
  ];
}

export const windowName = ({ team }) => (team ? `Reserved for team ${team}` : "Maintenance");

export function windowSpan({ starts, ends }) {
  return [Date.parse(starts) <= now() ? "now" : ["from ", time(starts)], " until ", time(ends)];
}

/** Whatever keeps work off the node or off some of its GPUs, but for a quarantine. */
export function remarks(node) {
  const unhealthy = node.gpus.filter((gpu) => gpu.state === "unhealthy").map((gpu) => gpu.index);
  return [
    node.note && ["Operator's note: ", h("span.own", node.note)],
    ...node.windows.map((window) => [`${windowName(window)} `, windowSpan(window), window.note && ` (${window.note})`, "."]),
    node.is_spare && "A spare for large gangs.",
    node.stranded_why && `Stranded: ${node.stranded_why}.`,
    node.outside?.pods.length > 0 && `Used by pods that Fabric did not start: ${node.outside.pods.join(", ")}.`,
    unhealthy.length > 0 && `Unhealthy: GPU ${ranges(unhealthy)}.`,
    node.blind && "Its GPU telemetry is missing.",
  ]
    .filter(Boolean)
    .map((remark) => h("div", remark));
}
