// Shows the page that the address names, and keeps it up with the log.
//
// A page is a module with `load(route, {caller, previous})`, which gives its data, and `view(data, context)`. It may have:
//   title(data)             for the tab
//   actions(data, context)  what can be done now, and `statusText(data)`, which says why one of them no longer can
//   everyMs                 the least time between two loads
//   isMoving(data)          to be loaded though the log is still
//   filtersByItself         if its data does not depend on the query

import { get } from "./api.js";
import { dismiss, drawDialog, redrawWith } from "./dialog.js";
import { h, patch } from "./dom.js";
import * as find from "./find.js";
import * as fleet from "./fleet.js";
import { capital, setClock } from "./format.js";
import { listenForKeys, topBar } from "./frame.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import * as node from "./node.js";
import { complaint } from "./parts.js";
import * as policy from "./policy.js";
import * as queue from "./queue.js";
import { changeEntry, link, readRoute, returnTo } from "./route.js";
import { persistently, signedIn } from "./signin.js";
import * as sweep from "./sweep.js";
import * as teams from "./teams.js";

const SECTIONS = { queue, jobs, fleet, teams, policy };
const PAGES = new Map(Object.entries({ ...SECTIONS, find, "jobs/": job, "sweeps/": sweep, "fleet/": node }));
const TICK_MS = 1000;
const POLL_S = 10;
/** A page rests this many times as long as it took to load, so that a large fleet is asked less often. */
const REST = 10;
const LONGEST_REST_MS = 15_000;
const TOP = { y: 0 };
const [top, notice, main] = ["top", "notice", "main"].map((id) => document.getElementById(id));

let caller;
let summary;
let trouble;
/** What is on screen. */
let shown;

function navigate() {
  const [route, before] = [readRoute(), shown];
  const page = PAGES.get(route.section + (route.id ? "/" : ""));
  if (!page) return location.replace(link("queue"));
  dismiss();
  const isSamePage = before?.route.path === route.path;
  const isOtherRows = ["offset", "cursor"].some((name) => route.query[name] !== before?.route.query[name]);
  const isChoosing = isSamePage && document.activeElement.matches("main :is(input, select, th a)");
  const place = changeEntry({ wasShown: before?.data && !before.place }) ?? ((!isSamePage || (isOtherRows && !isChoosing)) && TOP);
  if (isSamePage && page.filtersByItself) Object.assign(shown, { route, place });
  else {
    // The last rows stand in until the new ones come, so that a search box keeps its focus.
    shown = { route, page, place, standIn: isSamePage && (before.data ?? before.standIn) };
    load(shown);
  }
  draw();
}

async function load(screen) {
  const turn = (screen.turn = Symbol());
  const began = performance.now();
  Object.assign(screen, { isLoading: true, seen: summary?.sequence, seenAt: began });
  const outcome = await screen.page.load(screen.route, { caller, previous: screen.data }).then(
    (data) => ({ data, error: null }),
    (error) => ({ error }),
  );
  if (screen.turn !== turn || screen !== shown) return;
  if (outcome.error?.status === 401) return location.reload();
  if (outcome.data?.redirect) return location.replace(outcome.data.redirect);
  if (outcome.error?.status === 404) outcome.data = null;
  const restMs = outcome.error ? 2 * TICK_MS : Math.max(screen.page.everyMs ?? 0, Math.min(REST * (performance.now() - began), LONGEST_REST_MS));
  Object.assign(screen, outcome, { isLoading: false, standIn: null, dueAt: performance.now() + restMs });
  draw();
}

function draw() {
  const screen = shown;
  const { route, page, error, standIn, place } = screen;
  const data = screen.data || standIn;
  const problem = trouble ?? (data && error);
  const context = { route, caller, summary, reload: () => load(screen) };
  patch(top, topBar({ route, sections: Object.keys(SECTIONS), caller, summary, isLive: !problem }));
  patch(notice, problem && h("p", `${problem.message} What you see may be out of date. Trying again.`));
  const content = data ? page.view(data, context) : error ? failure(error, context) : h("p.empty.loading", "Loading…");
  patch(main, h("div.page", { "data-key": route.path, "aria-busy": !screen.data && !error && "true" }, content));
  drawDialog(data ? (page.actions?.(data, context) ?? []) : [], data ? page.statusText?.(data) : error?.message);
  document.title = `${(data && page.title?.(data)) || capital(route.section)} · Fabric`;
  if (place && (screen.data || error)) {
    screen.place = null;
    returnTo(place);
  }
}

function failure(error, { route, reload }) {
  const isFiltered = Object.keys(route.query).length > 0 && [404, 422].includes(error.status);
  return h(
    "div.card.failure",
    { role: "alert" },
    h("h1", error.status === 404 ? "Not found" : "This page cannot be shown"),
    complaint(error),
    h(
      "div.controls",
      error.isPassing !== false && h("button", { onclick: reload }, "Try again"),
      isFiltered && h("a.button", { href: link(route.path) }, "Clear the filters"),
    ),
  );
}

function tick() {
  if (document.hidden) return;
  const { page, data, error, seen, seenAt, isLoading, dueAt } = shown;
  // Estimates and totals move with the clock alone.
  const isOld = seen !== summary.sequence || performance.now() - seenAt > 2 * LONGEST_REST_MS;
  const isStale = isOld || (error && error.isPassing !== false) || (data && page.isMoving?.(data));
  if (isStale && !isLoading && performance.now() >= dueAt) load(shown);
  draw();
}

/** One long poll tells of any change, and by its lateness of a gateway that hangs. */
async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, TICK_MS));
    if (document.hidden) continue;
    try {
      await readSummary({ after: summary.sequence, wait: trouble ? 0 : POLL_S });
      trouble = null;
    } catch (error) {
      trouble = error;
      if (error.status === 401) return location.reload(); // signing in says why
    }
  }
}

async function readSummary(query) {
  summary = await get("summary", query);
  setClock(summary.now);
}

caller = await signedIn(main);
await persistently(main, readSummary).catch(() => location.reload());
redrawWith(draw);
addEventListener("hashchange", navigate);
listenForKeys(Object.keys(SECTIONS));
navigate();
setInterval(() => shown && tick(), TICK_MS);
follow();
