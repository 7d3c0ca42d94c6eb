// What is around every page: the top bar, the theme and the keys.

import { h } from "./dom.js";
import { capital, number } from "./format.js";
import { badge } from "./parts.js";
import { link } from "./route.js";
import { signOut } from "./session.js";

const THEME = "fabric-theme";
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = isDark ? "light" : "dark"));
}

function find(event) {
  event.preventDefault();
  const q = new FormData(event.target).get("q").trim();
  if (q) location.hash = link("find", { q });
  event.target.reset();
  document.getElementById("main").focus({ preventScroll: true });
}

export function topBar({ route, sections, caller, summary, isLive }) {
  const tab = (name) =>
    h(
      "a",
      { href: link(name), "aria-current": name === (route.section === "sweeps" ? "jobs" : route.section) && "page" },
      capital(name),
      name === "queue" && summary.waiting > 0 && h("span.count", number(summary.waiting)),
    );
  return [
    h("button.skip", { onclick: () => document.getElementById("main").focus() }, "Skip to the page"),
    h("a.brand", { href: link("queue") }, h("img", { src: "web/icon.svg", alt: "" }), "Fabric"),
    h("nav", { "aria-label": "Sections" }, sections.map(tab)),
    h(
      "form",
      { role: "search", onsubmit: find },
      h("input", { id: "find", name: "q", placeholder: "Job, label or node  ( / )", "aria-label": "Find", autocomplete: "off", autocapitalize: "none" }),
    ),
    isLive ? badge("run", "live") : badge("bad", "not live"),
    h("span.dim.caller", { title: caller.name }, caller.name),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  ];
}

/** `/` finds something, `1` to `5` change section, and `j` and `k` move between rows. */
export function listenForKeys(sections) {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("input, select, dialog")) return;
    if (key === "/") document.getElementById("find").focus();
    else if (key === "j" || key === "k") moveRow(key === "j" ? 1 : -1);
    else if (sections[key - 1]) location.hash = link(sections[key - 1]);
    else return;
    event.preventDefault();
  });
}

function moveRow(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const own = document.activeElement.closest("tr")?.querySelector("[data-row]") ?? document.activeElement;
  rows[Math.max(0, rows.indexOf(own) + step)]?.focus();
}
