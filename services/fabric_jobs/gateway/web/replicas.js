// Which run and which replica a job's page is about. Its log, its use and its files all follow the choice.

import { choice } from "./controls.js";

const culpritOf = (run) => run.reason?.replica;

/** Those that the address names: by default the last run, and the replica that ended it. */
export function chosenReplica(job, query) {
  const run = job.runs[query.run - 1] ?? job.runs.at(-1);
  return { run: run.run, replica: run.slots[query.replica] ? Number(query.replica) : (culpritOf(run) ?? 0) };
}

export function roleOf({ spec }, replica) {
  return spec?.roles?.find((role) => (replica -= role.replicas) < 0)?.name;
}

export const replicaName = (job, replica) => (roleOf(job, replica) ? `${replica} (${roleOf(job, replica)})` : String(replica));

export function replicaChoices(job, route) {
  const chosen = chosenReplica(job, route.query);
  const run = job.runs[chosen.run - 1];
  const runs = [["", "Latest"], ...job.runs.map((each) => [each.run, each.run])];
  const replicas = run.slots.map((_, index) => [index, replicaName(job, index) + (index === culpritOf(run) ? ", which failed" : "")]);
  return [
    job.runs.length > 1 && choice(route, "run", "Run", runs),
    replicas.length > 1 && choice({ ...route, query: { ...route.query, replica: String(chosen.replica) } }, "replica", "Replica", replicas),
  ];
}
