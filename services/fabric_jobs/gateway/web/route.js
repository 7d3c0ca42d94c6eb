// The address, and the reader's place at each entry of the browser's history.

import { search } from "./api.js";

export const link = (path, query = {}) => `#/${path}${search(query)}`;
export const jobHref = (id, query) => link(`jobs/${encodeURIComponent(id)}`, query);
export const sweepHref = (id, query) => link(`sweeps/${encodeURIComponent(id)}`, query);
export const nodeHref = (name, query) => link(`fleet/${encodeURIComponent(name)}`, query);

/** The same page with other choices. It starts again from its first rows, unless they say otherwise. */
export const relink = (route, changes) => link(route.path, { ...route.query, offset: "", cursor: "", ...changes });

export function readRoute() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [section, id] = (path || "queue").split("/");
  return { section, id: id && decoded(id), path: path || "queue", query: Object.fromEntries(new URLSearchParams(query)) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// The browser would restore the scroll at once, while the page is still loading and too short for it.
history.scrollRestoration = "manual";
const places = new Map();
let entry;

/** Notes the place on the entry that is being left. Gives that of the new one, if the reader has been there. */
export function changeEntry({ wasShown }) {
  if (wasShown) places.set(entry, { y: scrollY, href: document.activeElement.closest("main a")?.getAttribute("href") });
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  return places.get(entry);
}

export function returnTo({ y, href }) {
  const main = document.getElementById("main");
  const left = href && main.querySelector(`a[href="${CSS.escape(href)}"]`);
  (left || main).focus({ preventScroll: true });
  scrollTo(0, y);
}
