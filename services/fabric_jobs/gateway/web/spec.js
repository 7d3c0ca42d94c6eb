// What a job asked for.

import { h } from "./dom.js";
import { amountOf, bytes, count, duration, written } from "./format.js";
import { card, facts, jobLink, time } from "./parts.js";

const NAMED = 4;
/** What stands for none, as for a workload that serves until it is stopped. */
export const NO_TIMEOUT_MS = 36_500 * 86_400_000;

export function specCard({ spec }) {
  const { source, workload } = spec;
  const limits = [
    spec.timeout_ms === NO_TIMEOUT_MS ? "no timeout" : `timeout ${duration(spec.timeout_ms)}`,
    !workload && (spec.retries ? count(spec.retries, "retry", "retries") : "no retries"),
    spec.preemptible ? "preemptible" : "not preemptible",
  ];
  const roles = spec.roles?.length > 0 && spec.roles.map((role) => h("div", h("strong", role.name), `: ${resources(role)}`));
  return card(
    "What it runs",
    facts([
      ["Workload", workload && [`${workload.kind} `, h("code", `${workload.namespace}/${workload.name}`), ", on Kubernetes"]],
      ["Its output", workload && ["Fabric keeps no logs or results of it. ", h("code", `kubectl logs -n ${workload.namespace} POD`), " shows what a pod prints."]],
      ["Setup", command(spec.setup)],
      ["Command", command(spec.command)],
      ["Resources", roles || resources(spec)],
      ["Limits", limits.filter(Boolean).join(", ")],
      ["Pools", spec.pools.join(", ")],
      ["Deadline", spec.deadline_ms && time(new Date(spec.deadline_ms).toISOString())],
      ["After", spec.after.length > 0 && earlier(spec.after)],
      ["Image", spec.image && h("code", spec.image)],
      ["Source", source && h("code", source.git ? `${source.git} at ${source.commit}` : source.digest)],
      ["Parameters", pairs(spec.params)],
      ["Inputs", pairs(spec.inputs)],
      ["Results go to", spec.outputs && !workload && h("code", spec.outputs)],
    ]),
  );
}

function earlier(ids) {
  const lines = ids.map((id) => h("div", jobLink(id)));
  return ids.length > NAMED ? h("details", h("summary", count(ids.length, "job")), lines) : lines;
}

function resources({ claim, replicas }) {
  const gpu = claim.mig_profile ?? (claim.slice_bytes ? `${bytes(claim.slice_bytes)} of a GPU` : claim.gpu_milli && count(claim.gpu_milli / 1000, "GPU"));
  const parts = [
    gpu && gpu + (claim.gpu_models.length ? ` (${claim.gpu_models.join(" or ")})` : ""),
    claim.gpu_memory_bytes && `${bytes(claim.gpu_memory_bytes)} of GPU memory`,
    count(claim.cpu_milli / 1000, "core"),
    `${bytes(claim.memory_bytes)} of memory`,
    claim.scratch_bytes && `${bytes(claim.scratch_bytes)} of scratch`,
    ...(claim.extended ?? []).map(([name, amount]) => `${amountOf(name, amount)} of ${name}`),
  ];
  return (replicas > 1 ? `${replicas} replicas, each with ` : "") + parts.filter(Boolean).join(", ");
}

function command(all = []) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const isScript = all.length === 3 && all[0] === "sh" && all[1] === "-c";
  return all.length > 0 && h("code.command", isScript ? all[2] : all.map(quoted).join(" "));
}

export function pairs(values) {
  const lines = Object.entries(values).map(([name, value]) => h("div", h("code", `${name} = ${written(value)}`)));
  return lines.length > 0 && lines;
}
