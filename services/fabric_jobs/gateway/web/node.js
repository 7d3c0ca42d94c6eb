// One node: who has each GPU, what keeps work off it, and the evidence for that.

import { get, nodePath, request } from "./api.js";
import { actionButton, field } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { fenceBadge, GPU_TONES, hardware, inUse, jobLines, namedJob, remarks, shareOf, stateOf, statusBadge } from "./hardware.js";
import { badge, card, facts, jobLink, prose, table, time } from "./parts.js";
import { link } from "./route.js";
import { pairs } from "./spec.js";

export const filtersByItself = true;

export async function load({ id }) {
  const [[node], [fence]] = await Promise.all([get("nodes", { node: id }), get("fences", { node: id })]);
  return { node, fence };
}

export const title = ({ node }) => `${node.name}: ${node.status}`;
export const statusText = ({ node }) => `${node.name} is now ${node.status}.`;

export function actions({ node }, { caller, reload }) {
  if (!caller.is_operator) return [];
  const path = nodePath(node.name);
  const close = (verb, label, text) => ({
    name: verb,
    label,
    title: `${label} ${node.name}?`,
    text,
    yes: `${label} it`,
    fields: () => field("Why", h("input", { name: "note", value: node.note, autocomplete: "off" }), "For whoever looks at the node."),
    run: (form) => request(`${path}/${verb}`, {}, { method: "PUT", body: { note: form.elements.note.value.trim() || null } }).then(reload),
  });
  const open = (name, label, question) => ({ name, label, run: () => request(`${path}/cordon`, {}, { method: "DELETE" }).then(reload), ...question });
  const isDrained = ["draining", "drained"].includes(node.status);
  const isCordoned = isDrained || node.status === "cordoned";
  return [
    isCordoned ? open("uncordon", "Uncordon") : close("cordon", "Cordon", "It takes no new work. Its runs go on."),
    !isDrained && close("drain", "Drain", `It takes no new work, and the runs of ${count(node.jobs.length, "job")} are stopped and queued again.`),
    !isCordoned && node.quarantine && open("clear", "End quarantine", { title: `End the quarantine of ${node.name}?`, text: "It takes work at once.", yes: "End it" }),
  ].filter(Boolean);
}

export function view(data, context) {
  const { node, fence } = data;
  const [notes, jobs] = [remarks(node), jobLines(node)];
  const byline = [hardware(node), node.stand_in && "a stand-in", h("a", { href: link("jobs", { q: `node:${node.name}` }) }, "every job that ran here")];
  return [
    h(
      "div.heading",
      h("div", h("h1", node.name, statusBadge(node)), h("p.byline.dim", byline.filter(Boolean).map((part) => h("span", part)))),
      h("div.controls", actions(data, context).map((action) => actionButton(action))),
    ),
    node.quarantine && quarantineCard(node.quarantine),
    notes.length > 0 && card("Notes", notes),
    node.gpus.length > 0 && gpusCard(node, context.route.query.gpu),
    h(
      "div.columns",
      card(
        "Its resources",
        facts([
          ["In use", inUse(node, { withScratch: true })],
          ["Jobs", jobs.length > 0 && jobs],
          ["Labels", pairs(node.labels)],
          ["Taints", node.taints.join(", ")],
        ]),
      ),
      fence && fenceCard(fence),
    ),
  ];
}

function quarantineCard({ message, since, evidence }) {
  const columns = [
    ["Failed here", (run) => jobLink(run.job), "lead"],
    ["Run", (run) => run.run, "number titled"],
    ["Team", (run) => run.team],
    ["At", (run) => time(new Date(run.at_ms).toISOString(), { seconds: true })],
    ["Elsewhere", (run) => (run.worked_elsewhere ? badge("good", "worked elsewhere") : null), "wide"],
  ];
  return card(
    ["Quarantined", h("span.dim", "since ", time(since))],
    h("p", prose(message)),
    evidence.length > 0 && h("div.compact", table(columns, evidence)),
  );
}

function gpusCard(node, chosen) {
  const holder = (each) => h("div", namedJob(node, each.job), h("span.dim", ` ${[each.team, shareOf(each)].filter(Boolean).join(", ")}`));
  const whose = (gpu) => [gpu.holders.map(holder), gpu.reserved_for && h("div", namedJob(node, gpu.reserved_for), h("span.dim", " is next"))];
  const columns = [
    ["GPU", (gpu) => h("strong", { "aria-current": String(gpu.index) === chosen && "true", "data-row": true, tabindex: -1 }, gpu.index), "titled"],
    ["Model", (gpu) => `${gpu.model}${gpu.memory_bytes ? ` ${bytes(gpu.memory_bytes)}` : ""}`],
    ["State", (gpu) => badge(GPU_TONES[gpu.state] ?? "off", stateOf(node, gpu))],
    ["Jobs", whose, "wide"],
  ];
  return card("GPUs", h("div.compact", table(columns, node.gpus)));
}

function fenceCard(fence) {
  const columns = [
    ["Needs", (line) => line.needs, "wide"],
    ["Has", (line) => (line.passed ? badge("good", line.found) : badge("off", line.found ?? "not found"))],
  ];
  const isLacking = fence.status === "audit_failed";
  return card(
    ["Sharing its GPUs", fenceBadge(fence) ?? badge("off", "whole GPUs only")],
    h("p", isLacking ? "It lacks the software that keeps slices apart, so a job that asks for a slice gets a card to itself." : prose(fence.message)),
    isLacking && h("details", h("summary.dim", "What sharing needs"), h("div.compact", table(columns, fence.audit))),
    fence.expires && h("p.dim", "Its evidence counts until ", time(fence.expires), "."),
  );
}
