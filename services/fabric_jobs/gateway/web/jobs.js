// Every job, the newest first, and the search among them.

import { ApiError, get } from "./api.js";
import { choice, searchBox, teamChoice } from "./controls.js";
import { h } from "./dom.js";
import { capital, number, sentence } from "./format.js";
import { age, empty, heading, jobBadge, jobCell, PHASES, table, time } from "./parts.js";
import { link, relink, sweepHref } from "./route.js";

const SIZE = 50;
const FILTERS = [["", "All"], ["live", "Not ended"], ...["waiting", ...PHASES].map((phase) => [phase, capital(phase)])];
const PERIODS = [["", "Any time"], ["1h", "In the last hour"], ["24h", "In the last day"], ["7d", "In the last week"], ["30d", "In the last 30 days"]];

const COLUMNS = [
  ["Job", jobCell, "lead"],
  ["Team", (job) => [job.team, h("div.dim.caller", { title: job.submitter }, job.submitter)], "pair"],
  ["GPUs", (job) => (job.gpus === null ? null : number(job.gpus)), "number titled"],
  ["Phase", jobBadge],
  ["Since", (job) => age(job.since), "number titled"],
  ["What is happening", (job) => h("div.clamp", { title: sentence(job.message) }, sentence(job.message)), "wide"],
  ["Submitted", (job) => time(job.submitted), "titled"],
];

export async function load({ query: { team, phase = "", sweep, cursor, q = "", mine, since } }) {
  if (!FILTERS.some(([value]) => value === phase)) {
    throw new ApiError(422, { detail: `There is no phase called '${phase}'. The phases are ${PHASES.join(", ")}.` });
  }
  return get("jobs", { team, phase, sweep, cursor, mine, since, ...filtersIn(q), limit: SIZE });
}

/** `key=value` is a label, `user:ada` a submitter and `node:h100-*` a node. The other words are parts of the name, in order. */
function filtersIn(text) {
  const filters = { label: [] };
  const parts = [];
  for (const term of (text.match(/(?:"[^"]*"?|[^\s"])+/g) ?? []).map((each) => each.replaceAll('"', ""))) {
    const [, kind, value] = /^(?:(user|node|name|label):)?(.*)$/s.exec(term);
    if (kind === "user" || kind === "node") filters[kind] = value;
    else if (kind === "label" || (!kind && /^[\w./-]+=/.test(value))) filters.label.push(value.replace(/^([^=]*)=$/, "$1"));
    else if (value) parts.push(value);
  }
  return { ...filters, name: parts.length ? `*${parts.join("*")}*` : null };
}

export function view({ items, next }, { route, summary }) {
  const to = (text, cursor) => h("a.button", { "data-key": text, href: relink(route, { cursor }) }, text);
  const { sweep, cursor, ...filters } = route.query;
  const isFiltered = Object.keys(filters).length > 0;
  const nothing = empty(cursor ? "There are no older jobs." : isFiltered ? ["No job matches. ", h("a", { href: link("jobs") }, "Show all jobs")] : "No job has been submitted.");
  return [
    heading("Jobs", sweep ? ["Every attempt of the jobs of ", h("a.id", { href: sweepHref(sweep) }, sweep)] : "The newest first"),
    h(
      "div.controls.filters",
      searchBox(route, "q", "Search jobs", "Name, label=value, user:name, node:name"),
      choice(route, "mine", "Of", [["", "Anyone"], ["true", "Me"]]),
      teamChoice(route, summary.teams),
      choice(route, "phase", "Phase", FILTERS),
      choice(route, "since", "Submitted", PERIODS),
    ),
    h("section.card.flush", items.length ? table(COLUMNS, items, (job) => job.id) : nothing),
    h("nav.pager", { "aria-label": "Pages" }, cursor && to("Newest", ""), next && to("Older", next)),
  ];
}
