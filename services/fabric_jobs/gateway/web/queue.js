// Who waits, why, in what order, and until when.

import { get } from "./api.js";
import { offsetOf, pager, teamChoice } from "./controls.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { age, card, empty, heading, jobCell, likelyStart, phaseBadge, prose, table } from "./parts.js";
import { link, relink } from "./route.js";

const SIZE = 50;
const FEW = 10;
const BESIDE_THE_QUEUE = ["admitted", "submitted"];

const COLUMNS = [
  ["#", (job) => number(job.position), "number dim rank"],
  ["Job", jobCell, "lead"],
  ["Team", (job) => [job.team, h("div.dim", job.priority)], "pair"],
  ["GPUs", (job) => (job.gpus === null ? null : number(job.gpus)), "number titled"],
  ["Age", (job) => age(job.submitted), "number titled"],
  ["Phase", (job) => [phaseBadge(job.phase), job.layer && h("div.dim", job.layer)], "pair"],
  ["Why it waits", (job) => prose(job.message), "wide"],
  ["Likely start", (job) => (job.estimate ? likelyStart(job.estimate) : h("span.dim", "no estimate")), "pair titled"],
];

export async function load(route) {
  const { team } = route.query;
  const offset = offsetOf(route, Number.MAX_SAFE_INTEGER, SIZE);
  const beside = (offset ? [] : BESIDE_THE_QUEUE).map((phase) => get("jobs", { team, phase, limit: FEW }));
  const [queue, ...pages] = await Promise.all([get("queue", { team, offset, limit: SIZE }), ...beside]);
  const last = offsetOf(route, queue.total, SIZE);
  return last < offset ? { redirect: relink(route, { offset: last || "" }) } : { ...queue, pages };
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
      { "data-key": "queued" },
      items.length ? table(COLUMNS, items, (job) => job.id) : empty(`Nothing is queued${route.query.team ? ` for team ${route.query.team}` : ""}.`),
    ),
    pager(route, total, SIZE),
    others.length > 0 && card(["Being checked or placed", more], table(COLUMNS.slice(1, -1), others, (job) => job.id)),
  ];
}
