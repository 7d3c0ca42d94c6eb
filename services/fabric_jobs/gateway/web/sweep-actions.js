// What can be done to all the jobs of a sweep or a pipeline.

import { AGE_RULE, priority, setPriority } from "./actions.js";
import { jobPath, post, postOnce, sweepPath } from "./api.js";
import { changeFields, changesIn, neededChanges, optionalChanges } from "./changes.js";
import { count } from "./format.js";
import { isFinal, isWaiting, mayChange } from "./parts.js";
import { sweepHref } from "./route.js";

const AT_ONCE = 4;

export function actions({ sweep, member, results, name }, { caller, reload }) {
  if (!mayChange(caller, sweep.team)) return [];
  const { id } = sweep;
  const live = results.rows.filter((row) => !isFinal(row.phase));
  const waiting = live.filter((row) => isWaiting(row.phase));
  const held = waiting.filter((row) => row.code === "held");
  const broken = results.rows.filter((row) => ["failed", "rejected"].includes(row.phase));
  const bulk = (verb, label) => ({ name: verb, label, run: () => post(`bulk/${verb}`, { body: { ids: [id] } }).then(reload) });
  const update = {
    name: "update",
    label: "Change",
    title: `Change the jobs of ${name}`,
    text: `What you fill in holds for the ${count(live.length, "job")} that ${live.length > 1 ? "have" : "has"} not ended. ${AGE_RULE}`,
    yes: "Change them",
    fields: () => changeFields(),
    async run(form) {
      const { changed, unchanged } = await post(`${sweepPath(id)}/update`, { body: neededChanges(form) });
      await reload();
      const left = [...Map.groupBy(unchanged, (job) => job.message)].map(([why, jobs]) => `${count(jobs.length, "job")} left alone: ${why}.`);
      return left.length ? [`${count(changed.length, "job")} changed.`, ...left] : [];
    },
  };
  const repair = {
    name: "repair",
    label: "Repair",
    title: `Repair ${name}?`,
    text: `${count(broken.length, "job")} failed. Each gets a new attempt, and so does what came after it. What succeeded is left alone.`,
    yes: "Repair it",
    fields: () => optionalChanges(),
    run: (form) => post(`${jobPath(id)}/repair`, { body: changesIn(form) }).then(reload),
  };
  const rerun = {
    name: "rerun",
    label: "Run again",
    title: `Run all of ${name} again?`,
    text: `It is submitted under a new id, with all ${count(results.rows.length, "job")}.`,
    yes: "Submit it",
    fields: () => optionalChanges(),
    run: async (form) => sweepHref((await postOnce(`${jobPath(id)}/rerun`, changesIn(form))).id),
  };
  const cancel = {
    name: "cancel",
    label: "Cancel",
    title: `Cancel ${name}?`,
    text: `This ends ${count(live.length, "job")}: ${waiting.length} waiting and ${live.length - waiting.length} started. What they have written is kept.`,
    yes: "Cancel them",
    run: () => post(`${sweepPath(id)}/cancel`).then(reload),
  };
  return [
    live.length > 0 && update,
    waiting.length > 0 && priority(`the waiting jobs of ${name}`, member.priority, (chosen) => setEach(waiting, chosen).then(reload)),
    waiting.length > held.length && bulk("hold", "Hold"),
    held.length > 0 && bulk("release", "Release"),
    broken.length > 0 && repair,
    live.length > 0 ? cancel : rerun,
  ].filter(Boolean);
}

/** A job that has started meanwhile keeps its class. */
async function setEach(jobs, chosen) {
  const set = (job) =>
    setPriority(job.id, chosen).catch((error) => {
      if (error.code !== "not_waiting") throw error;
    });
  for (let start = 0; start < jobs.length; start += AT_ONCE) await Promise.all(jobs.slice(start, start + AT_ONCE).map(set));
}
