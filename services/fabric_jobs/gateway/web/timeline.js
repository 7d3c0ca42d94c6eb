// A job's life as a bar, and as the intervals that tile it.

import { h } from "./dom.js";
import { count, duration, elapsed, percent } from "./format.js";
import { card, isFinal, jobLink, phaseBadge, prose, table, time, toneOf } from "./parts.js";
import { jobHref } from "./route.js";

const MOST_ROWS = 200;
const LABELLED_FROM = 0.09;
const WAITS = ["queued", "admitted", "provisioning"];

export function timelineCard(job, intervals, past) {
  const spans = intervals.map((each) => ({ ...each, ms: elapsed(each.start, each.end) }));
  const lived = spans.filter((span) => !isFinal(span.phase));
  const totalMs = Math.max(1, total(lived));
  const segment = (span) =>
    h(
      `span.fill.${toneOf(span.phase)}`,
      { style: `flex-grow: ${(1000 * span.ms) / totalMs}`, title: `${span.phase} for ${duration(span.ms)}: ${span.message}` },
      span.ms / totalMs >= LABELLED_FROM && h("b", `${span.phase} ${duration(span.ms)}`),
    );
  const waitedMs = total(lived.filter((span) => WAITS.includes(span.phase)));
  const ranMs = total(lived.filter((span) => span.phase === "running"));
  const summary = `waited ${duration(waitedMs)} (${percent(waitedMs / totalMs)})${ranMs ? `, ran ${duration(ranMs)}` : ""}`;
  const columns = [
    ["From", (span) => time(span.start, { seconds: true }), "dim"],
    ["Phase", (span) => phaseBadge(span.phase)],
    ["Lasted", (span) => (isFinal(span.phase) ? null : duration(span.ms)), "number"],
    ["Layer", (span) => span.layer, "dim"],
    ["Reason", (span) => reason(job, span, past), "wide"],
  ];
  return card(
    ["Timeline", h("span.dim", summary)],
    h("div.bar", { role: "img", "aria-label": summary }, lived.map(segment)),
    h("div.axis.dim", time(job.submitted, { seconds: true }), isFinal(job.phase) ? time(job.since, { seconds: true }) : h("span", "now")),
    spans.length > MOST_ROWS && h("p.dim", `The last ${MOST_ROWS} of ${spans.length} intervals. fabctl timeline lists them all.`),
    past?.error && h("p.problem", `Who held the GPUs cannot be shown. ${past.error.message}`),
    h("div.compact", table(columns, spans.slice(-MOST_ROWS))),
  );
}

const total = (spans) => spans.reduce((sum, span) => sum + span.ms, 0);

function reason(job, span, past) {
  if (!WAITS.includes(span.phase) || span.ms < 1000 || !span.end) return prose(span.message);
  const middle = new Date(Date.parse(span.start) + span.ms / 2);
  const isAsked = past && Date.parse(past.at) === middle.getTime();
  return [
    prose(span.message),
    " ",
    isAsked ? holders(past) : h("a", { href: jobHref(job.id, { at: middle.toISOString() }) }, "Who held the GPUs?"),
  ];
}

function holders({ holders: largest, other_holders: others, at }) {
  return h(
    "div.holders",
    h("div.dim", "At ", time(at, { seconds: true }), largest.length ? ":" : " no job held any."),
    largest.map((each) => h("div", jobLink(each.job), ` of team ${each.team} held ${count(each.gpus, "GPU")} on ${each.nodes.join(", ")}`)),
    others > 0 && h("div.dim", `and ${count(others, "smaller job")}`),
  );
}
