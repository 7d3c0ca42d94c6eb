// Who waits, why, in what order, and until when.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { age, card, empty, heading, jobCell, likelyStart, link, offsetOf, pager, phaseBadge, table, teamChoice } from "./parts.js";

const SIZE = 50;
const FEW = 10;
const BESIDE_THE_QUEUE = ["admitted", "submitted"];

const COLUMNS = [
  ["#", (job) => number(job.position), "number dim"],
  ["Job", jobCell],
  ["Team", (job) => [job.team, h("div.dim", job.priority)]],
  ["GPUs", (job) => (job.gpus === null ? null : number(job.gpus)), "number"],
  ["Age", (job) => age(job.submitted), "number"],
  ["Phase", (job) => [phaseBadge(job.phase), job.layer && h("div.dim", job.layer)]],
  ["Why it waits", (job) => sentence(job.message), "wide"],
  ["Likely start", (job) => (job.estimate ? likelyStart(job.estimate) : h("span.dim", "no estimate"))],
];

export async function load(route) {
  const { team } = route.query;
  const beside = (offsetOf(route) ? [] : BESIDE_THE_QUEUE).map((phase) => get("jobs", { team, phase, limit: FEW }));
  const [queue, ...pages] = await Promise.all([get("queue", { team, offset: offsetOf(route), limit: SIZE }), ...beside]);
  return { ...queue, pages };
}

export function view({ items, total, order, note, pages }, { route, summary }) {
  const others = pages.flatMap((page) => page.items).filter((job) => !items.some(({ id }) => id === job.id));
  const more = pages.some((page) => page.next) && h("a", { href: link("jobs", { ...route.query, phase: "waiting" }) }, "All that wait");
  const running = h("a", { href: link("jobs", { phase: "running" }) }, `${number(summary.running)} running`);
  return [
    heading(
      "Queue",
      [`${count(total, "job")} queued${order === "policy" ? ", in the order that the policy takes them" : ""} · `, running],
      teamChoice(route, summary.teams),
    ),
    note && h("p.dim", sentence(note)),
    h(
      "section.card.flush",
      items.length ? table(COLUMNS, items, (job) => job.id) : empty(total ? "The queue ends before this page." : "Nothing is queued."),
    ),
    pager(route, total, SIZE),
    others.length > 0 && card(["Being checked or placed", more], table(COLUMNS.slice(1, -1), others, (job) => job.id)),
  ];
}
