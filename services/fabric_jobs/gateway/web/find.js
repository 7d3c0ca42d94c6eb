// The search box's page. It leads on to the job, sweep or node that the text names, or else to the jobs that match it.

import { get, jobPath } from "./api.js";
import { jobHref, link, nodeHref, sweepHref } from "./route.js";

/** Among many jobs, a shorter word such as `gpt2` is often the start of some id by chance. */
const ID = /^[0-9a-z]{6}[\w-]*$/i;
const NODE = /^[\w.-]+$/;

export async function load({ query: { q = "" } }) {
  const [job, node] = await Promise.all([ID.test(q) && jobNamed(q), NODE.test(q) && nodeNamed(q)]);
  return { redirect: node || job || link("jobs", { q }) };
}

const jobNamed = (id) =>
  get(jobPath(id)).then(
    (job) => jobHref(job.id),
    (error) => (error.code === "is_a_sweep" ? sweepHref(id) : unlessPassing(error)),
  );

const nodeNamed = (node) => get("nodes", { node }).then(() => nodeHref(node), unlessPassing);

function unlessPassing(error) {
  if (error.isPassing || error.status === 401) throw error;
  return null;
}
