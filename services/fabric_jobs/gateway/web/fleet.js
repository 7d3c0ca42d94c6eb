// Every GPU and what it is doing, the nodes that are or will be away, and the machines on their way.

import { get } from "./api.js";
import { choice, matches, pageOf, pager, searchBox } from "./controls.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { fenceBadge, GPU_TONES, gpuSquares, hardware, heldMilli, inUse, jobLines, remarks, stateOf, statusBadge, windowName, windowSpan } from "./hardware.js";
import { limitsCard, machinesCard } from "./machines.js";
import { age, card, empty, heading, nodeLink, prose, table } from "./parts.js";
import { nodeHref, relink } from "./route.js";

const SIZE = 50;
const FEW = 5;
/** Each state's name, and what it means. */
const STATES = {
  held: ["Held", "by a run"],
  free: ["Free", "for the next job"],
  reserved: ["Reserved", "for a waiting job"],
  stranded: ["Stranded", "idle, but of no use"],
  unavailable: ["Out of service", "cordoned, down or faulty"],
  outside: ["In outside use", "by pods that are not Fabric's"],
};
const SHOWN = new Map([
  ...Object.entries(STATES).map(([state, [name]]) => [state, [`With GPUs ${name.toLowerCase()}`, (node) => amounts(node)[state] > 0]]),
  ["quarantined", ["Quarantined", (node) => node.quarantine]],
  ["planned", ["With a window or a reservation", (node) => node.windows.length > 0]],
]);

export const filtersByItself = true;

export async function load() {
  const [nodes, fences, capacity] = await Promise.all([get("nodes"), get("fences"), get("capacity")]);
  return { nodes, fences: new Map(fences.map((fence) => [fence.node, fence])), capacity };
}

export function view({ nodes: all, fences, capacity }, { route }) {
  const { pool, show, q } = route.query;
  const nodes = all.filter((node) => !pool || node.pool === pool);
  const listed = nodes.filter((node) => (!show || SHOWN.get(show)?.[1](node)) && (!q || isFound(node, q)));
  const pools = [...new Set(all.map((node) => node.pool))];
  const gpus = nodes.reduce((sum, node) => sum + node.gpus.length, 0);
  const standIns = nodes.some((node) => node.stand_in) ? ". Stand-ins are declared, not real: their jobs run as local processes." : "";
  const columns = [
    ["Node", (node) => [h("a.name", { href: nodeHref(node.name), "data-row": true }, node.name), h("div.dim", hardware(node))], "lead"],
    ["Status", (node) => [statusBadge(node), node.stand_in && h("div.dim", "stand-in"), h("div", fenceBadge(fences.get(node.name)))], "pair"],
    ["GPUs", gpuSquares],
    ["In use", inUse],
    ["Jobs and notes", (node) => [h("div.holders-of", jobLines(node)), remarks(node)], "wide"],
  ];
  const nothing = pool && !nodes.length ? `Pool ${pool} has no nodes now. ` : "No node matches. ";
  const everything = h("a", { href: relink(route, { pool: "", show: "", q: "" }) }, "Show all nodes");
  const isNarrowed = Boolean(q || show);
  return [
    heading("Fleet", `${count(gpus, "GPU")} on ${count(nodes.length, "node")}${standIns}`),
    tiles(nodes, route),
    h(
      "div.controls.filters",
      { "data-key": "filters" },
      searchBox(route, "q", "Find a node", "Node, GPU model, or a job on it"),
      choice(route, "pool", "Pool", [["", "All"], ...pools.map((name) => [name, name])]),
      choice(route, "show", "Nodes", [["", "All"], ...[...SHOWN].map(([value, [text]]) => [value, text])]),
    ),
    (!isNarrowed || show === "quarantined") && quarantineCard(listed, route),
    !isNarrowed && [windowsCard(nodes, route), machinesCard(capacity)],
    card(
      ["Nodes", listed.length < nodes.length && h("span.dim", `${number(listed.length)} of ${number(nodes.length)}`)],
      listed.length > 0 && h("div.nodes.compact", table(columns, pageOf(route, listed, SIZE), (node) => node.name)),
      !listed.length && empty(all.length ? [nothing, everything] : "There are no nodes. A pool that grows has none until a job needs one."),
    ),
    pager(route, listed.length, SIZE),
    limitsCard(capacity),
  ];
}

function isFound(node, sought) {
  return [node.name, node.gpus[0]?.model ?? "", ...Object.values(node.job_names)].some((text) => matches(text, sought)) || node.jobs.includes(sought);
}

/** In thousandths of a GPU, by state. They add up to the node's GPUs. */
function amounts(node) {
  const sum = (gpus, milliOf) => gpus.reduce((total, gpu) => total + milliOf(gpu), 0);
  const { free_gpu_milli: free, reserved_gpu_milli: reserved, stranded_gpu_milli: stranded } = node;
  const held = sum(node.gpus, heldMilli);
  const outside = sum(node.gpus, (gpu) => (gpu.state === "outside" ? 1000 - gpu.free_milli : 0));
  const unavailable = Math.max(0, node.gpus.length * 1000 - held - free - reserved - stranded - outside);
  return { held, free, reserved, stranded, outside, unavailable };
}

function tiles(nodes, route) {
  const all = nodes.map(amounts);
  const tile = ([state, [name, meaning]]) => {
    const total = all.reduce((sum, each) => sum + each[state], 0) / 1000;
    const isChosen = route.query.show === state;
    return (
      (total > 0 || state !== "outside") &&
      h(
        "a.card.tile",
        { "data-key": state, href: relink(route, { show: isChosen ? "" : state }), "aria-current": isChosen && "true" },
        h("span.label", h(`span.gpu.fill.${GPU_TONES[state]}`), name),
        h("strong", number(total)),
        h("small", (state === "unavailable" && causes(nodes)) || meaning),
      )
    );
  };
  return h("div.tiles", Object.entries(STATES).map(tile));
}

/** Such as `8 cordoned, 1 unhealthy`. */
function causes(nodes) {
  const idle = nodes.flatMap((node) => node.gpus.filter((gpu) => ["unavailable", "unhealthy"].includes(gpu.state)).map((gpu) => stateOf(node, gpu)));
  return [...Map.groupBy(idle, (cause) => cause)].map(([cause, each]) => `${number(each.length)} ${cause}`).join(", ");
}

function quarantineCard(nodes, route) {
  const all = nodes.filter((node) => node.quarantine);
  const shown = route.query.show ? pageOf(route, all, SIZE) : all.slice(0, FEW);
  const evidence = ({ name, quarantine }) =>
    quarantine.evidence.length ? h("a", { href: nodeHref(name) }, count(quarantine.evidence.length, "failed run")) : null;
  const columns = [
    ["Node", (node) => nodeLink(node.name), "lead"],
    ["For", (node) => age(node.quarantine.since), "number titled"],
    ["Why, and its way back", (node) => prose(node.quarantine.message), "wide"],
    ["Evidence", evidence, "titled"],
  ];
  const more = !route.query.show && all.length > FEW && h("a", { href: relink(route, { show: "quarantined" }) }, `All ${number(all.length)}`);
  return all.length > 0 && card(["Quarantined", more], h("div.compact", table(columns, shown, (node) => node.name)));
}

function windowsCard(nodes, route) {
  const pairs = nodes.flatMap((node) => node.windows.map((window) => ({ window, name: node.name })));
  const rows = [...Map.groupBy(pairs, ({ window }) => JSON.stringify(window)).values()]
    .map((each) => ({ ...each[0].window, names: each.map(({ name }) => name) }))
    .sort((a, b) => Date.parse(a.starts) - Date.parse(b.starts));
  const where = ({ names }) =>
    names.length > FEW ? h("a", { href: relink(route, { show: "planned" }) }, count(names.length, "node")) : names.map((name, index) => [index > 0 && ", ", nodeLink(name)]);
  const columns = [
    ["What", windowName, "lead"],
    ["When", (window) => h("span", windowSpan(window))],
    ["Nodes", where],
    ["Note", (window) => window.note && h("span.own", window.note), "wide"],
  ];
  const rule = h("span.dim", "A job starts on these nodes only if its timeout ends first, or the reservation is its team's");
  return rows.length > 0 && card(["Maintenance and reservations", rule], h("div.compact", table(columns, rows)));
}
