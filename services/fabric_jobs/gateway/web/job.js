// One job: where it stands and why, then how it got there.

import { actions } from "./actions.js";
import { get, jobPath, orError } from "./api.js";
import { h } from "./dom.js";
import { bytes, capital, count, duration, elapsed, gpuTime, number, sentence } from "./format.js";
import { logCard, readLog } from "./log.js";
import { badge, card, facts, isFinal, jobLink, likelyStart, link, phaseBadge, table, time, toneOf } from "./parts.js";
import { resultsCard } from "./results.js";
import { timelineCard } from "./timeline.js";

const NODES_NAMED = 4;
const ENDINGS = { completed: "good", failed: "bad", stopped: "off", lost: "bad" };

export async function load(route, { caller, previous }) {
  const job = await get(jobPath(route.id));
  const path = jobPath(job.id);
  const mayRead = caller.is_operator || caller.reads.includes(job.team);
  const isSame = previous?.job.revision === job.revision;
  if (isSame && isFinal(job.phase) && !previous.log?.error && !previous.manifest?.error) return previous;
  const [why, intervals, past, log, manifest] = await Promise.all([
    get(`${path}/why`),
    isSame ? previous.intervals : get(`${path}/timeline`),
    previous?.past ?? (route.query.at && orError(get(`${path}/why`, { at: route.query.at }))),
    mayRead && job.runs.length > 0 && readLog(job, route.query, previous?.log),
    job.manifest && orError(get(`${path}/manifest`)),
  ]);
  return { job, why, intervals, past, log, manifest, mayRead };
}

export const isMoving = ({ job, log }) => Boolean(log) && !isFinal(job.phase);
export const title = ({ job }) => `${job.name || job.id}: ${job.phase}`;

export function view({ job, why, intervals, past, log, manifest, mayRead }, context) {
  return [
    h(
      "div.heading",
      h("div", h("h1", h("span", job.name || job.id), phaseBadge(job.phase)), byline(job)),
      actions(job, context),
    ),
    h(`section.card.answer.${toneOf(why.phase)}`, { "aria-label": "Why" }, answer(job, why, intervals), steps(job, why, intervals)),
    timelineCard(job, intervals, past),
    job.runs.length > 0 && runsCard(job),
    log && logCard(job, log, context.route),
    h("div.columns", manifest && resultsCard(job, manifest), job.spec && specCard(job)),
    !mayRead && h("p.dim", `Its command, log and results are shown only to team ${job.team}.`),
  ];
}

function byline(job) {
  const parts = [
    h("span.id", job.id),
    ["team ", h("a", { href: link("jobs", { team: job.team }) }, job.team)],
    job.gpus !== null && count(job.gpus, "GPU"),
    job.priority && `${job.priority} priority`,
    ["submitted ", time(job.submitted), job.submitter && ` by ${job.submitter}`],
    job.sweep && h("a", { href: link("jobs", { sweep: job.sweep }) }, "part of a sweep"),
    job.rerun_of && ["rerun of ", jobLink(job.rerun_of)],
  ];
  return h("p.byline.dim", parts.filter(Boolean).map((part) => h("span", part)));
}

function answer(job, why, intervals) {
  const hasEnded = isFinal(why.phase);
  const phaseStart = intervals[intervals.findLastIndex((each) => each.phase !== why.phase) + 1]?.start ?? why.since;
  const lasted = duration(hasEnded ? elapsed(job.submitted, why.since) : elapsed(phaseStart));
  const problems = why.reason?.problems?.map((problem) => problem.message) ?? [];
  const used = job.runs.reduce((sum, run) => sum + run.gpu_seconds, 0);
  const metered = why.metered ? `Running: ${gpuTime(used)} so far` : job.runs.length ? `Stopped at ${gpuTime(used)}` : "Nothing is metered";
  return h(
    "div",
    h("h2", `${capital(why.phase)} ${hasEnded ? "after" : "for"} ${lasted}`),
    (problems.length ? problems : [why.message]).map((text) => h("p.reason", linked(sentence(text)))),
    facts([
      ["Likely start", why.estimate ? likelyStart(why.estimate) : why.no_estimate && sentence(why.no_estimate)],
      ["What ends the wait", why.frees && linked(sentence(why.frees))],
      ["Ahead of it", why.ahead !== null && h("a", { href: link("queue") }, count(why.ahead, "job"))],
      ["To start sooner", why.sooner.length > 0 && why.sooner.map((text) => h("div", sentence(text)))],
      ["Notes", why.notes.length > 0 && why.notes.map((text) => h("div", sentence(text)))],
      ["Meter", metered],
    ]),
  );
}

/** The text with each job id in it as a link. */
function linked(text) {
  const pieces = text.split(/(?<![\w/-])((?=[a-z]*\d)[0-9a-hjkmnp-tv-z]{14}(?:-\d+)?)(?![\w/-])/);
  return pieces.map((piece, index) => (index % 2 ? jobLink(piece) : piece));
}

/** The five things that must come true for a job, and the one that it is at. */
function steps(job, why, intervals) {
  const run = job.runs.at(-1);
  const hasEnded = isFinal(job.phase);
  const isPlaced = Boolean(run) && (!run.ended || hasEnded || job.phase === "publishing");
  const phase = hasEnded ? intervals.at(-2).phase : job.phase;
  const isAdmitted = isPlaced || ["admitted", "provisioning"].includes(phase);
  const all = [
    ["Possible here", "preflight", job.gpus !== null],
    ["Admitted", !isAdmitted && why.layer === "placement" ? "needs room first" : "admission", isAdmitted],
    ["Placed on a node", phase === "provisioning" ? "provisioner" : "placement", isPlaced],
    ["Application finished", "executor", isPlaced && run.ending === "completed"],
    [job.unpublished ? "Results incomplete" : "Results durable", "publisher", job.phase === "succeeded"],
  ];
  const current = all.findIndex(([, , isDone]) => !isDone);
  const step = ([text, layer], index) => {
    const state = index === current ? (hasEnded ? "stopped" : "now") : index < current || current < 0 ? "done" : "later";
    return h(`li.${state}`, { "aria-current": index === current && "step" }, h("span.hidden", `${state}: `), text, h("small", layer));
  };
  return h("ol.steps", all.map(step));
}

function runsCard(job) {
  const outcome = (run) => [
    run.ending ? badge(ENDINGS[run.ending] ?? "off", run.ending) : badge("run", "holds compute"),
    run.reason ? [" ", linked(sentence(run.reason.message))] : run.exit_code !== null && ` Exit code ${run.exit_code}.`,
  ];
  const columns = [
    ["Run", (run) => run.run],
    ["Where", where],
    ["Placed", (run) => time(run.placed, { seconds: true })],
    ["Held for", (run) => duration(elapsed(run.placed, run.ended)), "number"],
    ["Metered", (run) => gpuTime(run.gpu_seconds), "number"],
    ["Outcome", outcome, "wide"],
  ];
  return card("Runs", table(columns, job.runs));
}

function where({ slots }) {
  const devices = (slot) => {
    const share = slot.mig_profile ?? (slot.device_milli < 1000 && number(slot.device_milli / 1000));
    return slot.devices.length > 0 && h("span.dim", ` ${share ? `${share} of ` : ""}GPU ${slot.devices.join(", ")}`);
  };
  return [
    slots.slice(0, NODES_NAMED).map((slot) => h("div", slot.node, devices(slot))),
    slots.length > NODES_NAMED && h("div.dim", `and ${count(slots.length - NODES_NAMED, "more replica")}`),
  ];
}

function specCard({ spec }) {
  const { claim, source } = spec;
  const gpu = claim.mig_profile ?? (claim.slice_bytes ? `${bytes(claim.slice_bytes)} of a GPU` : claim.gpu_milli && count(claim.gpu_milli / 1000, "GPU"));
  const resources = [
    gpu && [gpu, claim.gpu_models.join(" or ")].join(" ").trim(),
    claim.gpu_memory_bytes && `${bytes(claim.gpu_memory_bytes)} of GPU memory`,
    count(claim.cpu_milli / 1000, "core"),
    `${bytes(claim.memory_bytes)} of memory`,
    claim.scratch_bytes && `${bytes(claim.scratch_bytes)} of scratch`,
  ];
  const pairs = (values) =>
    Object.keys(values).length > 0 &&
    Object.entries(values).map(([name, value]) => h("div", h("code", `${name} = ${typeof value === "string" ? value : JSON.stringify(value)}`)));
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return card(
    "What it runs",
    facts([
      ["Command", h("code.command", spec.command.map(quoted).join(" "))],
      ["Resources", (spec.replicas > 1 ? `${spec.replicas} replicas, each with ` : "") + resources.filter(Boolean).join(", ")],
      ["Limits", `timeout ${duration(spec.timeout_ms)}, ${spec.retries} retries, ${spec.preemptible ? "" : "not "}preemptible`],
      ["Pools", spec.pools.join(", ")],
      ["Deadline", spec.deadline_ms && time(new Date(spec.deadline_ms).toISOString())],
      ["After", spec.after.length > 0 && spec.after.map((id) => h("div", jobLink(id)))],
      ["Image", spec.image && h("code", spec.image)],
      ["Source", source && h("code", source.git ? `${source.git} at ${source.commit}` : source.digest)],
      ["Parameters", pairs(spec.params)],
      ["Inputs", pairs(spec.inputs)],
      ["Results go to", h("code", spec.outputs)],
    ]),
  );
}
