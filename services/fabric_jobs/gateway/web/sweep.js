// A sweep or a pipeline: how its jobs stand, its steps, and the table of their parameters and results.

import { get, sweepPath } from "./api.js";
import { choice, pageOf, pager } from "./controls.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { capital, count, duration, figure, number, sentence, written } from "./format.js";
import { card, empty, isFinal, labels, mayRead, phaseBadge, PHASES, table, time, toneOf } from "./parts.js";
import { saveButton } from "./results.js";
import { jobHref, link, relink, sweepHref } from "./route.js";
import { actions } from "./sweep-actions.js";

export { actions };

const SIZE = 50;
const OWN_COLUMNS = ["id", "phase", "run_seconds"];
const LABELLED_FROM = 0.12;
const REPAIR = /-r\d+$/;

export const everyMs = 2000;

export async function load({ id, query }, { caller, previous }) {
  const sweep = await get(sweepPath(id)).catch((error) => {
    if (error.code !== "not_a_sweep") throw error;
  });
  if (!sweep) return { redirect: jobHref(id) };
  if (sweep.id !== id) return { redirect: sweepHref(sweep.id, query) };
  // Its newest job, which a repair changes.
  const [member] = (await get("jobs", { sweep: id, limit: 1 })).items;
  if (previous?.member.id === member.id && [previous.sweep, sweep].every(({ phase }) => isFinal(phase))) return previous;
  const results = mayRead(caller, sweep.team) && (await get(`${sweepPath(id)}/table`, orderIn(query)));
  return { sweep, member, results, name: nameOf(sweep, member) };
}

const orderIn = ({ sort, descending }) => ({ sort, descending });
const sizeOf = ({ counts }) => Object.values(counts).reduce((sum, jobs) => sum + jobs, 0);
const phasesOf = ({ counts }) => PHASES.filter((phase) => counts[phase]);
const tally = (group) => phasesOf(group).map((phase) => `${number(group.counts[phase])} ${phase}`).join(", ");

/** The jobs of a pipeline bear its name, and after it their step's. */
function nameOf({ id, steps }, member) {
  if (!steps.length) return member.name || id;
  const step = steps.find((each) => [member.id, member.sweep].some((own) => own?.replace(REPAIR, "") === each.id));
  return member.name.endsWith(`-${step?.name}`) ? member.name.slice(0, -step.name.length - 1) : id;
}

export const title = ({ sweep, name }) => `${name}: ${sweep.phase}`;
export const statusText = ({ sweep, name }) => `${name} now has ${tally(sweep)}.`;

export function view(data, context) {
  const { sweep, member, results, name } = data;
  const [request] = sweep.id.split("-");
  const byline = [
    h("span.id", sweep.id),
    `a ${sweep.steps.length ? "pipeline" : "sweep"} of ${count(sizeOf(sweep), "job")}`,
    request !== sweep.id && h("a", { href: sweepHref(request) }, "a step of a pipeline"),
    ["team ", h("a", { href: link("jobs", { team: sweep.team }) }, sweep.team)],
    [REPAIR.test(member.id) ? "last repaired " : "submitted ", time(member.submitted), member.submitter && ` by ${member.submitter}`],
    h("a", { href: link("jobs", { sweep: sweep.id }) }, "every attempt"),
  ];
  return [
    h(
      "div.heading",
      h(
        "div",
        h("h1", h("span.own", name), phaseBadge(sweep.phase)),
        h("p.byline.dim", byline.filter(Boolean).map((part) => h("span", part))),
        labels(member),
      ),
      h("div.controls", actions(data, context).map((action) => actionButton(action))),
    ),
    card(["Progress", h("span.dim", tally(sweep))], progress(sweep), sweep.steps.length > 0 && stepsTable(sweep.steps)),
    results ? tableCard(sweep, results, context.route) : h("p.dim", `Its parameters and results are shown only to team ${sweep.team}.`),
  ];
}

function progress(group) {
  const segment = (phase) => {
    const text = `${number(group.counts[phase])} ${phase}`;
    const isLabelled = group.counts[phase] / sizeOf(group) >= LABELLED_FROM;
    return h(`span.fill.${toneOf(phase)}`, { style: `flex-grow: ${group.counts[phase]}`, title: text }, isLabelled && h("b", text));
  };
  return h("div.bar", { role: "img", "aria-label": tally(group) }, phasesOf(group).reverse().map(segment));
}

function stepsTable(steps) {
  const columns = [
    ["Step", (step) => h("a.name", { href: (sizeOf(step) > 1 ? sweepHref : jobHref)(step.id), "data-row": true }, step.name), "lead"],
    ["Phase", (step) => phaseBadge(step.phase)],
    ["Jobs", tally, "wide"],
  ];
  return h("div.compact", table(columns, steps, (step) => step.id));
}

function tableCard(sweep, { params, metrics, rows: all }, route) {
  const { phase, sort, descending } = route.query;
  const rows = all.filter((row) => !phase || row.phase === phase);
  const sortable = (key, text, cell, kind) => {
    const order = sort === key && (descending ? "descending" : "ascending");
    const href = relink(route, { sort: key, descending: order === "ascending" ? "true" : "" });
    return [h("a.sort", { href }, text), cell, kind, { "aria-sort": order }];
  };
  // The gateway's names for them: one that would stand twice has a prefix.
  const paramKey = (name) => (OWN_COLUMNS.includes(name) ? `params.${name}` : name);
  const metricKey = (name) => (OWN_COLUMNS.includes(name) || params.includes(name) ? `metrics.${name}` : name);
  const own = (values, name, write) => (Object.hasOwn(values, name) ? write(values[name]) : null);
  const param = (value) => h("span.param", { title: written(value) }, written(value));
  const metric = (value) => h("span", { title: value }, figure(value));
  const remark = (row) => (["running", "succeeded"].includes(row.code) ? "" : h("div.clamp", { title: row.message }, sentence(row.message)));
  const columns = [
    ["Job", (row) => h("a.name", { href: jobHref(row.id), "data-row": true }, row.id.slice(sweep.id.length + 1))],
    sortable("phase", "Phase", (row) => phaseBadge(row.phase)),
    sortable("run_seconds", "Ran", (row) => (row.run_seconds === null ? null : duration(row.run_seconds * 1000)), "number"),
    ...params.map((name) => sortable(paramKey(name), name, (row) => own(row.params, name, param))),
    ...metrics.map((name) => sortable(metricKey(name), name, (row) => own(row.metrics, name, metric), "number metric")),
    ["Why", remark, "wide"],
  ];
  const csv = saveButton("Save as CSV", `${sweepPath(sweep.id)}/table`, { ...orderIn(route.query), format: "csv" }, `${sweep.id}.csv`, "button");
  const phases = [["", "All"], ...phasesOf(sweep).map((each) => [each, `${capital(each)} (${number(sweep.counts[each])})`])];
  return card(
    ["Jobs", h("div.controls", choice(route, "phase", "Phase", phases), csv)],
    rows.length ? h("div.grid.compact", table(columns, pageOf(route, rows, SIZE), (row) => row.id)) : empty(`None of its jobs is ${phase} now.`),
    pager(route, rows.length, SIZE),
    !metrics.length && h("p.dim", "The numbers that a job leaves in ", h("code", "$FABRIC_OUTPUT_DIR/metrics.json"), " become columns here."),
  );
}
