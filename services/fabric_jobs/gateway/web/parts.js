// What several pages are made of.

import { search } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, elapsed, now, number } from "./format.js";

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

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const phaseBadge = (phase) => badge(toneOf(phase), phase);
export const link = (path, query = {}) => `#/${path}${search(query)}`;
export const jobHref = (id, query) => link(`jobs/${encodeURIComponent(id)}`, query);
export const jobLink = (id) => h("a.id", { href: jobHref(id) }, id);
export const time = (moment, options) => h("time", { datetime: moment, title: moment }, clock(moment, options));
export const age = (moment) => h("time", { datetime: moment, title: moment }, duration(Math.max(1000, elapsed(moment))));
export const none = () => h("span.dim", "–");
export const empty = (...text) => h("p.empty", text);

export const jobCell = (job) => [
  h("a.name", { href: jobHref(job.id), "data-row": true }, job.name || job.id),
  h("div.id.dim", job.id),
];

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

/** `columns` are [title, cell(row), class]. */
export function table(columns, rows, keyOf) {
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row) ?? none()));
  return h(
    "div.scroll",
    h(
      "table",
      h("thead", h("tr", columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)))),
      h("tbody", rows.map((row) => h("tr", { "data-key": keyOf?.(row) }, cells(row)))),
    ),
  );
}

/** A choice that lives in the address. `options` are [value, text]; the empty value is the default. */
export function choice(route, name, label, options) {
  const onchange = ({ target }) => {
    location.hash = link(route.path, { ...route.query, offset: "", cursor: "", [name]: target.value });
  };
  const chosen = route.query[name] ?? "";
  const items = options.map(([value, text]) => h("option", { value, selected: String(value) === chosen }, text));
  return h("label.choice", h("span", label), h("select", { onchange, "aria-label": label }, items));
}

export function teamChoice(route, teams) {
  return choice(route, "team", "Team", [["", "All"], ...teams.map((team) => [team, team])]);
}

export const offsetOf = (route) => Math.max(0, Number.parseInt(route.query.offset) || 0);

export function pager(route, total, size) {
  const offset = offsetOf(route);
  if (!offset && total <= size) return null;
  const last = Math.floor(Math.max(0, total - 1) / size) * size;
  const to = (text, target, isPossible) =>
    isPossible && h("a.button", { "data-key": text, href: link(route.path, { ...route.query, offset: target || "" }) }, text);
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.dim", `${number(Math.min(total, offset + 1))}–${number(Math.min(total, offset + size))} of ${number(total)}`),
    to("First", 0, offset > size),
    to("Previous", Math.min(last, Math.max(0, offset - size)), offset > 0),
    to("Next", offset + size, offset < last),
    to("Last", last, offset + size < last),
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
