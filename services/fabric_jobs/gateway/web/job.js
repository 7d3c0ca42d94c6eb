// One job: where it stands and why, then how it got there.

import { actions } from "./actions.js";
import { get, jobPath, orError } from "./api.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { folderCard, readFolder } from "./folders.js";
import { capital, count, duration, elapsed, gpuTime, number, ranges } from "./format.js";
import { guideDetails, readGuide } from "./guide.js";
import { logCard, readLog } from "./log.js";
import { badge, card, facts, isFinal, isStopping, jobBadge, jobLink, labels, likelyStart, mayRead, nodeLink, prose, table, time, toneOf } from "./parts.js";
import { chosenReplica, roleOf } from "./replicas.js";
import { resultsCard } from "./results.js";
import { jobHref, link, sweepHref } from "./route.js";
import { specCard } from "./spec.js";
import { timelineCard } from "./timeline.js";
import { readUse, useCard } from "./use.js";

export { actions };

const NODES_NAMED = 4;
/** An id is `<request>[-<step>][-<member>][-r<attempt>]`, and a step's name starts with a letter. */
const STEP = /^([^-]+)-(?!r\d+$)[a-z]/;
const ENDINGS = { completed: "good", failed: "bad", stopped: "off", lost: "bad" };

export async function load(route, { caller, previous }) {
  const job = await get(jobPath(route.id)).catch((error) => {
    if (error.code !== "is_a_sweep") throw error;
  });
  if (!job) return { redirect: sweepHref(route.id) };
  // The start of an id may come to name several jobs.
  if (job.id !== route.id) return { redirect: jobHref(job.id, route.query) };
  const path = jobPath(job.id);
  const isReadable = mayRead(caller, job.team);
  const hasOutput = isReadable && job.runs.length > 0 && !job.spec?.workload;
  const isSame = previous?.job.revision === job.revision;
  if (isSame && isFinal(job.phase) && !isMoving(previous)) return { ...previous, job };
  const [guide, why, intervals, past, log, use, folder, manifest] = await Promise.all([
    readGuide(job, previous?.guide),
    get(`${path}/why`),
    isSame ? previous.intervals : get(`${path}/timeline`),
    previous?.past?.at ? previous.past : route.query.at && orError(get(`${path}/why`, { at: route.query.at })),
    hasOutput && readLog(job, route.query, previous?.log),
    hasOutput && readUse(job, route.query, previous?.use),
    hasOutput && isInside(job, route.query) && route.query.folder && readFolder(job, route.query, previous?.folder),
    job.manifest && orError(get(`${path}/manifest`)),
  ]);
  return { job, guide, why, intervals, past, log, use, folder, manifest, isReadable };
}

/** Whether the run that the page is about is there to be looked into. */
const isInside = (job, query) => job.phase === "running" && chosenReplica(job, query).run === job.runs.length;

export function isMoving({ job, log, use, manifest, past }) {
  return (Boolean(log) && !isFinal(job.phase)) || [log, use, manifest, past].some((part) => part?.error?.isPassing);
}

const phaseOf = (job) => (isStopping(job) ? "stopping" : job.phase);
export const title = ({ job }) => `${job.name || job.id}: ${phaseOf(job)}`;
export const statusText = ({ job }) => [`The phase of ${job.name || job.id} is now ${phaseOf(job)}. `, !isStopping(job) && prose(job.message)];

export function view(data, context) {
  const { job, why, intervals, past, log, use, folder, manifest, isReadable } = data;
  const offered = actions(data, context);
  const trace = /^https?:/.test(job.trace_url) && h("a.button", { href: job.trace_url, target: "_blank", rel: "noreferrer" }, "Trace ↗");
  const tone = isStopping(job) ? "wait" : toneOf(why.phase);
  return [
    h(
      "div.heading",
      h("div", h("h1", h("span.own", job.name || job.id), jobBadge(job)), byline(job), labels(job)),
      h("div.controls", trace, offered.map((action) => !action.beside && actionButton(action))),
    ),
    h(`section.card.answer.${tone}`, { "aria-label": "Why" }, answer(data, offered), steps(job, why, intervals)),
    log && logCard(job, log, context.route),
    use && useCard(job, use),
    timelineCard(job, intervals, past),
    job.runs.length > 0 && runsCard(job),
    h(
      "div.columns",
      { "data-key": "more" },
      log && isInside(job, context.route.query) && folderCard(job, folder, context.route),
      manifest && resultsCard(job, manifest, context.route),
      job.spec && specCard(job),
    ),
    !isReadable && h("p.dim", `Its command, log and results are shown only to team ${job.team}.`),
  ];
}

function byline(job) {
  const [, pipeline] = STEP.exec(job.id) ?? [];
  const parts = [
    h("span.id", job.id),
    ["team ", h("a", { href: link("jobs", { team: job.team }) }, job.team)],
    job.gpus !== null && count(job.gpus, "GPU"),
    job.priority && `${job.priority} priority`,
    ["submitted ", time(job.submitted), job.submitter && ` by ${job.submitter}`],
    job.sweep && h("a", { href: sweepHref(job.sweep) }, "part of a sweep"),
    pipeline && h("a", { href: sweepHref(pipeline) }, "part of a pipeline"),
    job.repaired_as && h("strong", "repaired as ", jobLink(job.repaired_as)),
    job.rerun_of && ["rerun of ", jobLink(job.rerun_of)],
    job.resumes && ["from the checkpoint of ", jobLink(job.resumes)],
  ];
  return h("p.byline.dim", parts.filter(Boolean).map((part) => h("span", part)));
}

function answer({ job, guide, why, intervals }, offered) {
  const hasEnded = isFinal(why.phase);
  const phaseStart = intervals[intervals.findLastIndex((each) => each.phase !== why.phase) + 1]?.start ?? why.since;
  const lasted = duration(hasEnded ? elapsed(job.submitted, why.since) : elapsed(phaseStart));
  const problems = why.reason?.problems?.map((problem) => problem.message) ?? [];
  const used = job.runs.reduce((sum, run) => sum + run.gpu_seconds, 0);
  const metered = why.metered ? `Running: ${gpuTime(used)} so far` : job.runs.length ? `Stopped at ${gpuTime(used)}` : "Nothing is metered";
  const sooner = (text) => h("div", prose(text), " ", offered.map((action) => action.beside === text && actionButton(action, "button.small")));
  const [headline, messages] = isStopping(job)
    ? stopping(why)
    : [`${capital(why.phase)} ${hasEnded ? "after" : "for"} ${lasted}`, problems.length ? problems : [why.message]];
  return h(
    "div",
    h("h2", headline),
    messages.map((text) => h("p.reason", prose(text))),
    guide?.code === why.code && guideDetails(guide),
    facts([
      ["Likely start", why.estimate ? likelyStart(why.estimate) : why.no_estimate && prose(why.no_estimate)],
      ["What ends the wait", why.frees && prose(why.frees)],
      ["Ahead of it", why.ahead === 0 ? "No job" : why.ahead && h("a", { href: link("queue") }, count(why.ahead, "job"))],
      ["To start sooner", why.sooner.length > 0 && why.sooner.map(sooner)],
      ["Notes", why.notes.length > 0 && why.notes.map((text) => h("div", prose(text)))],
      ["Meter", metered],
    ]),
  );
}

function stopping({ since, message }) {
  const outlook = "it has been told to stop, and is killed if it outlasts its grace period. Until then it holds its compute";
  return [`Stopping for ${duration(elapsed(since))}`, [message, outlook]];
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
  ].slice(0, job.spec?.workload ? -1 : undefined); // a workload publishes nothing
  const current = all.findIndex(([, , isDone]) => !isDone);
  const step = ([text, layer], index) => {
    const state = index === current ? (hasEnded ? "stopped" : "now") : index < current || current < 0 ? "done" : "later";
    return h(`li.${state}`, { "aria-current": index === current && "step" }, h("span.hidden", `${state}: `), text, h("small", layer));
  };
  return h("ol.steps", all.map(step));
}

function runsCard(job) {
  const outcome = (run) => [
    run.ending ? badge(ENDINGS[run.ending] ?? "off", run.ending) : run.reason ? badge("wait", "stopping") : badge("run", "holds compute"),
    run.reason ? [" ", prose(run.reason.message)] : run.exit_code !== null && ` Exit code ${run.exit_code}.`,
  ];
  const columns = [
    ["Run", (run) => run.run, "titled"],
    ["Where", (run) => where(job, run)],
    ["Placed", (run) => time(run.placed, { seconds: true }), "titled"],
    ["Held for", (run) => duration(elapsed(run.placed, run.ended)), "number titled"],
    ["Metered", (run) => gpuTime(run.gpu_seconds), "number titled"],
    ["Outcome", outcome, "wide"],
  ];
  return card("Runs", table(columns, job.runs));
}

function where(job, { slots }) {
  const devices = (slot) => {
    const share = slot.mig_profile ?? (slot.device_milli < 1000 && number(slot.device_milli / 1000));
    return slot.devices.length > 0 && h("span.dim", ` ${share ? `${share} of ` : ""}GPU ${ranges(slot.devices)}`);
  };
  const lines = slots.map((slot, replica) => h("div", roleOf(job, replica) && `${roleOf(job, replica)} on `, nodeLink(slot.node), devices(slot)));
  return [
    lines.slice(0, NODES_NAMED),
    slots.length > NODES_NAMED && h("details", h("summary.dim", count(slots.length - NODES_NAMED, "more replica")), lines.slice(NODES_NAMED)),
  ];
}
