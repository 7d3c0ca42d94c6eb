// What several pages are made of.

import { h } from "./dom.js";
import { clock, duration, elapsed, now, number, sentence } from "./format.js";
import { jobHref, link, nodeHref } from "./route.js";

/** Each phase has a tone, and each tone a colour, a sign and a texture. */
const TONES = {
  submitted: "work",
  queued: "wait",
  admitted: "wait",
  provisioning: "buy",
  pulling: "work",
  preparing: "work",
  running: "run",
  publishing: "work",
  succeeded: "good",
  failed: "bad",
  rejected: "bad",
  cancelled: "off",
};
export const PHASES = Object.keys(TONES);
export const toneOf = (phase) => TONES[phase] ?? "off";
export const isFinal = (phase) => ["succeeded", "failed", "cancelled", "rejected"].includes(phase);

export const isWaiting = (phase) => ["submitted", "queued", "admitted", "provisioning"].includes(phase);
/** Its run has been told to stop, and has not yet. */
export const isStopping = (job) => Boolean(job.runs.at(-1)?.reason) && !job.runs.at(-1).ended;
export const mayRead = (caller, team) => caller.is_operator || caller.reads.includes(team);
export const mayChange = (caller, team) => caller.is_operator || caller.submits_to.includes(team);

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const phaseBadge = (phase) => badge(toneOf(phase), phase);
export const jobBadge = (job) => (isStopping(job) ? badge("wait", "stopping") : phaseBadge(job.phase));
export const jobLink = (id, name) => h(name ? "a.own" : "a.id", { href: jobHref(id), title: name && id }, name || id);
export const nodeLink = (name) => h("a", { href: nodeHref(name) }, name);
export const time = (moment, options) => h("time", { datetime: moment, title: moment }, clock(moment, options));
export const age = (moment) => h("time", { datetime: moment, title: moment }, duration(Math.max(1000, elapsed(moment))));
export const none = () => h("span.dim.none", "–");
export const empty = (...text) => h("p.empty", text);

export const jobCell = (job) => [
  h("a.name", { href: jobHref(job.id), title: job.name || null, "data-row": true }, job.name || job.id),
  job.name && h("div.id.dim", job.id),
  labels(job),
].filter(Boolean);

export function labels({ labels: all = {} }) {
  const tags = Object.entries(all).map(([key, value]) => `${key}=${value}`);
  return tags.length > 0 && h("div.labels", tags.map((tag) => h("a", { href: link("jobs", { q: /\s/.test(tag) ? `"${tag}"` : tag }) }, tag)));
}

const MARKED = /`([^`]+)`|(\d{4}-\d\d-\d\dT[\d:.]+Z)|(?<![\w/-])((?=[a-z]*\d)[0-9a-hjkmnp-tv-z]{14}(?:-[a-z0-9]+)*)(?![\w/-])/;

/** One of Fabric's messages as a sentence, with its code set off, its times in the reader's zone and its jobs as links. */
export function prose(message) {
  const kinds = [(text) => text, (code) => h("code", code), (moment) => (Date.parse(moment) ? time(moment) : moment), (id) => jobLink(id)];
  return sentence(message).split(MARKED).map((piece, index) => (piece ? kinds[index % kinds.length](piece) : null));
}

export function complaint({ message, problems = [] }) {
  const untold = problems.filter((problem) => !message.includes(problem.message));
  return [h("p.lines", message), untold.length > 0 && h("ul", untold.map((problem) => h("li", problem.path && `${problem.path}: `, problem.message)))];
}

export function heading(title, summary, ...controls) {
  return h("div.heading", h("div", h("h1", title), h("p.dim", summary)), h("div.controls", controls));
}

export function card(title, ...content) {
  const [name, ...beside] = [title].flat();
  return h("section.card", { "data-key": name }, h("header", h("h2", name), beside), content);
}

/** Pairs of a label and a value. A pair without a value is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", given.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

/** `columns` are [title, cell(row), class, the title's attributes]. On a narrow screen a row wraps, and a cell that is `titled` repeats its title. */
export function table(columns, rows, keyOf) {
  const cells = (row) =>
    columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": kind?.includes("titled") && title }, cell(row) ?? none()));
  return h(
    "div.scroll",
    h(
      "table",
      h("thead", h("tr", columns.map(([title, , kind, more]) => h("th", { scope: "col", class: kind, ...more }, title)))),
      h("tbody", rows.map((row) => h("tr", { "data-key": keyOf?.(row) }, cells(row)))),
    ),
  );
}

export function likelyStart({ low, likely, high, too_wide }) {
  const ahead = Date.parse(likely) - now();
  return [
    h("strong", time(likely)),
    ahead < 1000 ? ", any moment" : `, in ${duration(ahead)}`,
    clock(low) !== clock(high) && h("div.dim", "between ", time(low), " and ", time(high), too_wide && ": too wide to plan by"),
  ];
}

export function meter(part, tone = "run") {
  return h("span.meter", { "aria-hidden": "true" }, h(`span.fill.${tone}`, { style: `width: ${Math.min(1, part) * 100}%` }));
}
