// What can be done to a job.

import { get, jobPath, post, postOnce, request } from "./api.js";
import { changesIn, optionalChanges } from "./changes.js";
import { field } from "./dialog.js";
import { h } from "./dom.js";
import { isFinal, isStopping, isWaiting, mayChange } from "./parts.js";
import { jobHref } from "./route.js";

export function actions({ job }, { caller, reload }) {
  if (!mayChange(caller, job.team)) return [];
  const [path, name, waits] = [jobPath(job.id), job.name || job.id, isWaiting(job.phase)];
  const change = (verb, label, question) => ({ name: verb, label, run: () => post(`${path}/${verb}`).then(reload), ...question });
  const submit = (verb, label, title, text) => ({
    name: verb,
    label,
    title,
    text,
    yes: "Submit it",
    fields: () => optionalChanges(job.spec),
    run: async (form) => jobHref((await postOnce(`${path}/${verb}`, changesIn(form))).id),
  });
  const cancel = change("cancel", "Cancel", {
    title: `Cancel ${name}?`,
    text: waits ? "It loses its place in the queue." : "It has started. Its run is stopped, and what it has written is kept.",
    yes: "Cancel the job",
  });
  const isCancelled = isStopping(job) && job.runs.at(-1).reason?.code === "cancelled";
  return [
    waits && job.gpus !== null && priority(job, reload),
    waits && (job.code === "held" ? change("release", "Release") : change("hold", "Hold")),
    job.checkpoint && submit("rerun?resume=true", "Resume", `Resume ${name}?`, "It is a new job, which starts from the last checkpoint."),
    isFinal(job.phase) && !job.spec?.workload && submit("rerun", "Run again", `Run ${name} again?`, "It is a new job, with the same source and image."),
    !isFinal(job.phase) && job.phase !== "publishing" && !isCancelled && cancel,
  ].filter(Boolean);
}

function priority(job, reload) {
  const option = ([name]) => h("option", { value: name, selected: name === job.priority }, name);
  return {
    name: "priority",
    label: "Priority",
    title: `Change the priority of ${job.name || job.id}`,
    text: "It keeps its age. The highest class is listed first.",
    yes: "Change it",
    prepare: async () => Object.entries((await get("policy")).settings.classes).sort(([, a], [, b]) => b.rank - a.rank),
    fields: (classes) => field("Class", h("select", { name: "priority", "aria-label": "Class" }, classes.map(option))),
    run: (form) => request(`${jobPath(job.id)}/priority`, {}, { method: "PUT", body: { priority: form.elements.priority.value } }).then(reload),
  };
}
