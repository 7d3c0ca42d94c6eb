// Each team's use against its guarantee and limit, and where its waiting time went.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { choice, teamChoice } from "./controls.js";
import { h } from "./dom.js";
import { count, duration, gpuTime, number, percent, words } from "./format.js";
import { badge, card, empty, facts, heading, meter, table } from "./parts.js";
import { link } from "./route.js";

const PERIODS = [["15m", "Last 15 minutes"], ["1h", "Last hour"], ["", "Last day"], ["7d", "Last week"], ["30d", "Last 30 days"]];
const REASONS_SHOWN = 6;

// These totals read every job of the period.
export const everyMs = 30_000;

export async function load({ query }) {
  const asked = { team: query.team, since: query.since || "24h" };
  const [series, usage, waits] = await Promise.all([get("usage/series", asked), get("usage", asked), get("waits", asked)]);
  return series.map((each) => ({
    ...each,
    usage: usage.find((row) => row.team === each.team),
    waits: waits.filter((row) => row.team === each.team),
  }));
}

export function view(teams, { route, summary }) {
  return [
    heading(
      "Teams",
      "GPUs held against guarantee and limit, and where the waiting went",
      teamChoice(route, summary.teams),
      choice(route, "since", "Period", PERIODS),
    ),
    teams.length ? teams.map(teamCard) : h("section.card", empty(`There is no team called ${route.query.team}.`)),
  ];
}

function teamCard(team) {
  const { gpu_seconds: seconds = 0, runs = 0, cost = 0 } = team.usage ?? {};
  const used = [gpuTime(seconds), count(runs, "run"), cost > 0 && `$${cost.toFixed(2)}`].filter(Boolean).join(" · ");
  const to = (page, text, isRow) => h("a", { href: link(page, { team: team.team }), "data-row": isRow }, text);
  const entitled = facts([
    ["Holds now", h("strong", count(team.held, "GPU"))],
    ["Guaranteed", !team.is_removed && (team.guarantees.join(", ") || "nothing")],
    ["Limits", !team.is_removed && (team.limits.join(", ") || "none")],
  ]);
  return card(
    [team.team, h("span.dim", `${used} · `, to("queue", "its queue", true), " · ", to("jobs", "its jobs"))],
    team.is_removed && h("p", badge("bad", "removed"), " It is no longer in the operator's file. Its runs go on, and no more start."),
    h("div.columns", usageChart(team), h("div.stack", entitled, waits(team.waits))),
  );
}

function usageChart({ team, gpus, peaks, guaranteed, limit, end, step_seconds: stepSeconds }) {
  const stepMs = stepSeconds * 1000;
  const steps = gpus.map((value, step) => ({ startMs: Date.parse(end) - (gpus.length - step) * stepMs, value, peak: peaks[step] }));
  return chart({
    key: team,
    steps,
    endMs: Date.parse(end),
    write: (value) => count(value, "GPU"),
    summary: `Peak ${count(Math.max(...peaks), "GPU")}`,
    rules: [guaranteed > 0 && ["guarantee", guaranteed], limit !== null && ["limit", limit]],
  });
}

function waits(rows) {
  const total = rows.reduce((sum, row) => sum + row.seconds, 0);
  if (!total) return h("p.dim", "No job waited in this period.");
  const columns = [
    ["Layer", (row) => row.layer, "dim"],
    ["Waited for", (row) => words(row.code)],
    ["Jobs", (row) => number(row.jobs), "number titled"],
    ["Time", (row) => duration(row.seconds * 1000), "number"],
    ["Share", (row) => h("div.share", meter(row.seconds / total, "wait"), h("span", percent(row.seconds / total))), "wide"],
  ];
  const rest = rows.slice(REASONS_SHOWN).reduce((sum, row) => sum + row.seconds, 0);
  return h(
    "div.compact",
    table(columns, rows.slice(0, REASONS_SHOWN)),
    rest > 0 && h("p.dim", `And ${duration(rest * 1000)} for ${count(rows.length - REASONS_SHOWN, "other reason")}.`),
  );
}
