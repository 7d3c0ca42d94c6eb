// The rules in force, what each team is entitled to, and how start estimates have fared.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, number, percent, sentence } from "./format.js";
import { badge, card, empty, facts, heading, meter, table } from "./parts.js";

export const everyMs = 5000;
export const load = () => get("policy");

export function view({ rules, teams, shortfalls, estimates, note }) {
  const rule = ({ name, text }) => h("li", h("strong", `${capital(name.replaceAll("_", " "))}. `), text);
  return [
    heading("Policy", "The rules in force. Each admission names the one that decided it."),
    shortfalls.map(({ resource, message }) => card([`Shortfall of ${resource}`, badge("bad", "overpromised")], h("p", sentence(message)))),
    card("Rules", note ? empty(sentence(note)) : h("ol.rules", rules.map(rule))),
    card("Entitlements", table(COLUMNS, teams)),
    card("Start estimates", estimates ? record(estimates) : empty("No job with a start estimate has started yet.")),
  ];
}

const COLUMNS = [
  ["Team", (row) => [h("strong", row.name), h("span.dim", row.is_department ? " department" : row.department && ` in ${row.department}`)]],
  ["Weight", (row) => number(row.weight), "number"],
  ["Guaranteed", (row) => row.guaranteed.join(", ") || null],
  ["Limits", (row) => row.limits.join(", ") || null],
  ["GPUs held", (row) => number(row.gpus_held), "number"],
  ["Recent use", (row) => h("div.share", meter(row.recent_share), h("span", percent(row.recent_share))), "wide"],
];

const record = (estimates) =>
  facts([
    ["Judged", number(estimates.estimates)],
    ["Started within their range", `${number(estimates.in_range_percent)}%, of an intended 80%`],
    ["Median error", `a factor of ${number(estimates.median_error_factor)}`],
    ["Median width", `a factor of ${number(estimates.median_width_factor)}`],
  ]);
