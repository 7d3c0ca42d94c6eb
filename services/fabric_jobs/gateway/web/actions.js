// What can be done to a job.

import { get, jobPath, post, postOnce, request } from "./api.js";
import { changeFields, changesIn, neededChanges, optionalChanges, timeoutField } from "./changes.js";
import { field } from "./dialog.js";
import { h } from "./dom.js";
import { isFinal, isStopping, isWaiting, mayChange, prose } from "./parts.js";
import { jobHref } from "./route.js";

export const AGE_RULE = "A job that asks for no more than before keeps its age in the queue. Otherwise its wait counts from now.";

export function actions({ job, why }, { caller, reload }) {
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
  const isBroken = ["failed", "rejected"].includes(job.phase) && !job.repaired_as && job.id.includes("-");
  return [
    ...updates(job, why, reload),
    waits && job.gpus !== null && priority(name, job.priority, (chosen) => setPriority(job.id, chosen).then(reload)),
    waits && (job.code === "held" ? change("release", "Release") : change("hold", "Hold")),
    isBroken && repair(job, reload),
    job.checkpoint && submit("rerun?resume=true", "Resume", `Resume ${name}?`, "It is a new job, which starts from the last checkpoint."),
    isFinal(job.phase) && !job.spec?.workload && submit("rerun", "Run again", `Run ${name} again?`, "It is a new job, with the same source and image."),
    !isFinal(job.phase) && job.phase !== "publishing" && !isCancelled && cancel,
  ].filter(Boolean);
}

function updates(job, why, reload) {
  const name = job.name || job.id;
  if (!job.spec || job.spec.workload || isFinal(job.phase) || isStopping(job) || job.phase === "publishing") return [];
  const update = async (body) => {
    const { notes } = await post(`${jobPath(job.id)}/update`, { body });
    await reload();
    return notes.map(prose);
  };
  const run = (form) => update(neededChanges(form));
  if (!isWaiting(job.phase)) {
    const text = "Give the whole timeout, counted from the command's start. It is refused if a job that has reserved the room would wait longer.";
    return [{ name: "extend", label: "Extend", title: `Give ${name} more time`, text, yes: "Extend it", fields: () => timeoutField(job.spec), run }];
  }
  const remedy = ({ text, changes }) => ({
    name: `remedy ${Object.keys(changes)}`,
    label: "Do it",
    beside: text,
    title: `Change ${name}?`,
    text: prose(text),
    yes: "Change it",
    run: () => update(changes),
  });
  return [
    { name: "update", label: "Change", title: `Change ${name}`, text: AGE_RULE, yes: "Change it", fields: () => changeFields(job.spec), run },
    ...why.remedies.map(remedy),
  ];
}

function repair(job, reload) {
  return {
    name: "repair",
    label: "Repair",
    title: `Repair ${job.name || job.id}?`,
    text: "A new attempt takes its place, and what came after it runs again.",
    yes: "Repair it",
    fields: () => optionalChanges(job.spec),
    async run(form) {
      const { jobs } = await post(`${jobPath(job.id)}/repair`, { body: changesIn(form) });
      return jobs.length ? jobHref(jobs[0]) : reload();
    },
  };
}

export const setPriority = (id, chosen) => request(`${jobPath(id)}/priority`, {}, { method: "PUT", body: { priority: chosen } });

export function priority(name, current, set) {
  const option = ([each]) => h("option", { value: each, selected: each === current }, each);
  return {
    name: "priority",
    label: "Priority",
    title: `Change the priority of ${name}`,
    text: "It keeps its age. The highest class is listed first.",
    yes: "Change it",
    prepare: async () => Object.entries((await get("policy")).settings.classes).sort(([, a], [, b]) => b.rank - a.rank),
    fields: (classes) => field("Class", h("select", { name: "priority", "aria-label": "Class" }, classes.map(option))),
    run: (form) => set(form.elements.priority.value),
  };
}
