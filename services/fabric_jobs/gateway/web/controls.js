// Choices, search boxes and pages. Each lives in the address, so that Back and a shared link keep it.

import { h } from "./dom.js";
import { number } from "./format.js";
import { link, readRoute, relink } from "./route.js";

const TYPING_MS = 250;
let typing;

/** `options` are [value, text]; the empty value is the default. What the address names is shown even if it is none of them. */
export function choice(route, name, label, options) {
  const chosen = route.query[name] ?? "";
  const all = options.some(([value]) => String(value) === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) => h("option", { value, selected: String(value) === chosen }, text));
  const onchange = ({ target }) => (location.hash = relink(route, { [name]: target.value }));
  return h("label.choice", { "data-key": name }, h("span", label), h("select", { onchange, "aria-label": label }, items));
}

export function teamChoice(route, teams) {
  return choice(route, "team", "Team", [["", "All"], ...teams.map((team) => [team, team])]);
}

export function searchBox(route, name, label, placeholder = label) {
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && location.replace(relink(readRoute(), { [name]: target.value.trim() })), TYPING_MS);
  }
  const attributes = { type: "search", value: route.query[name] ?? "", autocomplete: "off", autocapitalize: "none" };
  return h("input.search", { "data-key": name, "aria-label": label, placeholder, oninput, ...attributes });
}

export const matches = (text, sought = "") => text.toLowerCase().includes(sought.toLowerCase());

const lastOffset = (total, size) => Math.floor(Math.max(0, total - 1) / size) * size;

/** Where the asked page starts, or the last one if the rows now end before it. */
export function offsetOf(route, total, size, name = "offset") {
  return Math.min(lastOffset(total, size), Math.max(0, Number.parseInt(route.query[name]) || 0));
}

export function pageOf(route, rows, size, name) {
  const offset = offsetOf(route, rows.length, size, name);
  return rows.slice(offset, offset + size);
}

export function pager(route, total, size, name = "offset") {
  if (total <= size) return null;
  const [offset, last] = [offsetOf(route, total, size, name), lastOffset(total, size)];
  const to = (text, target, isPossible) =>
    isPossible && h("a.button", { "data-key": text, href: link(route.path, { ...route.query, [name]: target || "" }) }, text);
  return h(
    "nav.pager",
    { "aria-label": "Pages", "data-key": name },
    h("span.dim", `${number(offset + 1)}–${number(Math.min(total, offset + size))} of ${number(total)}`),
    to("First", 0, offset > size),
    to("Previous", Math.max(0, offset - size), offset > 0),
    to("Next", offset + size, offset < last),
    to("Last", last, offset + size < last),
  );
}
