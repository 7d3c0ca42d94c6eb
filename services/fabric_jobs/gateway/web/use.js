// What a replica uses, against what it asked for.

import { get, jobPath, orError } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { bytes, count, percent } from "./format.js";
import { card, prose } from "./parts.js";
import { chosenReplica, replicaName } from "./replicas.js";

const EVERY_MS = 4000;
const RESOURCES = {
  gpu: ["GPUs kept busy", (value) => count(value, "GPU")],
  gpu_memory: ["Memory of its fullest GPU", bytes],
  cpu: ["CPU", (value) => count(value, "core")],
  memory: ["Memory", bytes],
};

export async function readUse(job, query, previous) {
  const which = chosenReplica(job, query);
  const isRecent = previous?.revision === job.revision && (previous.live === false || performance.now() - previous.readAt < EVERY_MS);
  if (isRecent) return previous;
  return { ...(await orError(get(`${jobPath(job.id)}/use`, which))), revision: job.revision, readAt: performance.now() };
}

export function useCard(job, use) {
  if (use.error) return card("Use", h("p.problem", use.error.message));
  const whose = [job.runs.length > 1 && `run ${use.run}`, use.replicas > 1 && `replica ${replicaName(job, use.replica)}`];
  const startMs = Date.parse(job.runs[use.run - 1].started);
  const charts = Object.keys(RESOURCES).filter((name) => use[name]).map((name) => resourceChart(name, use, startMs));
  return card(
    ["Use", h("span.dim", whose.filter(Boolean).join(", "))],
    use.advice.length > 0 && h("div.advice", h("strong", "Next time"), use.advice.map((text) => h("p", prose(text)))),
    charts.length > 0 && h("div.columns", charts),
    use.note && h("p.dim", prose(use.note)),
  );
}

function resourceChart(name, use, startMs) {
  const [title, write] = RESOURCES[name];
  const { asked, latest, mean, peak, samples } = use[name];
  // A sample bears the time at which it ends.
  const ends = samples.map((sample) => Date.parse(sample.time));
  const steps = samples.map(({ value }, index) => ({ startMs: ends[index - 1] ?? Math.min(startMs || Infinity, ends[0] - 1), value }));
  const summary = `Peak ${write(peak)}${asked ? `, ${percent(peak / asked)} of what it has` : ""}`;
  return h(
    "div",
    { "data-key": name },
    h("div.axis", h("h3", title), h("span.dim", `${use.live ? `now ${write(latest)}, ` : ""}mean ${write(mean)}`)),
    chart({ key: name, steps, endMs: ends.at(-1), write, summary, rules: [asked > 0 && ["asked", asked]] }),
  );
}
