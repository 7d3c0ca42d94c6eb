// The rules in force, what each team is entitled to, and how start estimates have fared.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, number, percent, sentence, words } from "./format.js";
import { badge, card, empty, facts, heading, meter, table } from "./parts.js";
import { link } from "./route.js";

export const everyMs = 5000;
export const load = () => get("policy");

export function view({ rules, teams, shortfalls, estimates, note }) {
  const rule = ({ name, text }) => h("li", h("strong", `${capital(words(name))}. `), text);
  return [
    heading("Policy", "The rules in force. Each admission names the one that decided it."),
    shortfalls.map(({ resource, message }) => card([`Shortfall of ${resource}`, badge("bad", "overpromised")], h("p", sentence(message)))),
    card("Rules", note ? empty(sentence(note)) : h("ol.rules", rules.map(rule))),
    card("Entitlements", table(COLUMNS, teams)),
    card("Start estimates", estimates ? record(estimates) : empty("No job with a start estimate has started yet.")),
  ];
}

const name = (row) => h("strong", row.is_department ? row.name : h("a", { href: link("teams", { team: row.name }), "data-row": true }, row.name));

const COLUMNS = [
  ["Team", (row) => [name(row), h("span.dim", row.is_department ? " department" : row.department && ` in ${row.department}`)], "lead"],
  ["Weight", (row) => number(row.weight), "number titled"],
  ["Guaranteed", (row) => row.guaranteed.join(", ") || null, "wraps titled"],
  ["Limits", (row) => row.limits.join(", ") || null, "wraps titled"],
  ["GPUs held", (row) => number(row.gpus_held), "number titled"],
  ["Recent use", (row) => h("div.share", meter(row.recent_share), h("span", percent(row.recent_share))), "wide titled"],
];

const record = (estimates) =>
  facts([
    ["Judged", number(estimates.estimates)],
    ["Started within their range", `${number(estimates.in_range_percent)}%, of an intended 80%`],
    ["Median error", `a factor of ${number(estimates.median_error_factor)}`],
    ["Median width", `a factor of ${number(estimates.median_width_factor)}`],
  ]);
