// The form by which a job is changed, or run again with changes. Only what the reader has altered is sent.

import { field } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, duration } from "./format.js";
import { NO_TIMEOUT_MS } from "./spec.js";

const input = (name, value, attributes) =>
  h("input", { name, value: value || "", autocomplete: "off", autocapitalize: "none", ...attributes });

/** Without a spec, as for a sweep, the fields start empty. */
export function timeoutField(spec) {
  const value = spec && spec.timeout_ms !== NO_TIMEOUT_MS && duration(spec.timeout_ms);
  return field("Timeout", input("timeout", value), "Such as 58m or 1d12h");
}

export function changeFields(spec) {
  const { claim } = spec ?? {};
  const isWhole = claim && !claim.mig_profile && !claim.slice_bytes;
  const option = (value, text) => h("option", { value, selected: String(spec?.preemptible ?? "") === value }, text);
  const preemptible = [!spec && option("", "As it is"), option("true", "Yes"), option("false", "No")];
  const resources = [
    field("GPUs", input("count", isWhole && String(claim.gpu_milli / 1000)), "Of each replica"),
    field("GPU models", input("models", claim?.gpu_models.join(", ")), "Such as A100, H100, or any"),
    field("Cores", input("cpu", claim && String(claim.cpu_milli / 1000))),
    field("Memory", input("memory", claim && bytes(claim.memory_bytes)), "Such as 32Gi"),
    field("Scratch", input("scratch", claim?.scratch_bytes && bytes(claim.scratch_bytes))),
  ];
  return [
    timeoutField(spec),
    !spec?.roles?.length && resources,
    field("Preemptible", h("select", { name: "preemptible", "aria-label": "Preemptible" }, preemptible)),
    field("Deadline", input("deadline", spec?.deadline_ms && localTime(spec.deadline_ms), { type: "datetime-local" })),
  ];
}

/** A new job has no deadline unless it is given one. */
export const optionalChanges = (spec) =>
  h("details", h("summary", "With changes"), h("div.fields", changeFields(spec && { ...spec, deadline_ms: null })));

const localTime = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

/** As keys of a job file. A field that was emptied is null, which gives the key its default again. */
export function changesIn({ elements }) {
  const altered = (name, read = (text) => text) => {
    const control = elements[name];
    const first = control?.defaultValue ?? control?.querySelector("[selected]").value;
    const text = control?.value.trim();
    return text === first ? undefined : text ? read(text) : null;
  };
  const models = (text) => (text.toLowerCase() === "any" ? null : text.split(/[\s,]+/).filter(Boolean));
  const gpu = given({ count: altered("count"), models: altered("models", models) });
  return given({
    timeout: altered("timeout"),
    resources: given({ gpu, cpu: altered("cpu"), memory: altered("memory"), scratch: altered("scratch") }),
    preemptible: altered("preemptible", (text) => text === "true"),
    deadline: altered("deadline", (text) => new Date(text).toISOString()),
  });
}

export function neededChanges(form) {
  const changes = changesIn(form);
  if (!changes) throw new Error("Nothing has been altered yet.");
  return changes;
}

function given(values) {
  const entries = Object.entries(values).filter(([, value]) => value !== undefined);
  return entries.length ? Object.fromEntries(entries) : undefined;
}
