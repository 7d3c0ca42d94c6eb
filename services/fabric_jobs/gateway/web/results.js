// The files that a job published.

import { download, jobPath } from "./api.js";
import { matches, pageOf, pager, searchBox } from "./controls.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, count, figure, words } from "./format.js";
import { badge, card, empty, facts, table } from "./parts.js";

const SIZE = 25;
// A download passes through the page's memory.
export const MOST_SAVED_BYTES = 256 * 1024 ** 2;
const WHY_SKIPPED = {
  link_leaves_outputs: "a link that leads out of the run's folders",
  not_a_file: "a pipe, socket, device or loop of links",
  unsafe_name: "its name is not UTF-8, or its path is too long or too deep",
  unreadable: "a broken link, or not readable",
  too_many_files: "the run left too many files",
};

export const saveButton = (label, path, query, name, selector = "button.link") =>
  actionButton({ name: `save ${path} ${name}`, label, isHarmless: true, run: () => download(path, query, name) }, selector);

export function resultsCard(job, manifest, route) {
  if (manifest.error) return card("Results", h("p.problem", manifest.error.message));
  const { files, partial, skipped, logs } = manifest;
  const kept = [...files, ...partial];
  const all = [...skipped, ...kept, ...logs];
  const rows = route.query.file ? all.filter((file) => matches(file.path, route.query.file)) : all;
  const name = (file) => {
    if (file.reason) return [file.path, " ", badge("bad", "not published"), h("div.dim", WHY_SKIPPED[file.reason] ?? words(file.reason))];
    const steps = file.path.split("/");
    const isSavable = file.size_bytes <= MOST_SAVED_BYTES && !file.path.includes("\n");
    return [
      isSavable ? saveButton(file.path, `${jobPath(job.id)}/files/${steps.map(encodeURIComponent).join("/")}`, {}, steps.at(-1)) : file.path,
      partial.includes(file) && [" ", badge("off", "partial")],
    ];
  };
  const columns = [
    ["File", name, "wide"],
    ["Size", (file) => file.sha256 && bytes(file.size_bytes), "number"],
    ["SHA-256", (file) => file.sha256 && h("span.id", { title: file.sha256 }, file.sha256.slice(0, 12)), "dim"],
  ];
  const size = bytes(kept.reduce((sum, file) => sum + file.size_bytes, 0));
  const summary = [kept.length ? `${count(kept.length, "output file")}, ${size}` : "no output files", skipped.length > 0 && `${skipped.length} not published`];
  return card(
    ["Results", h("span.dim", summary.filter(Boolean).join(" · "))],
    Object.keys(job.metrics).length > 0 && facts(Object.entries(job.metrics).map(([key, value]) => [key, h("strong", { title: value }, figure(value))])),
    all.length > SIZE && searchBox(route, "file", "Find a file"),
    rows.length ? h("div.compact", table(columns, pageOf(route, rows, SIZE, "files"))) : all.length > 0 && empty("There are no such files."),
    pager(route, rows.length, SIZE, "files"),
    h(
      "p.dim",
      saveButton("The manifest", `${jobPath(job.id)}/manifest`, {}, "manifest.json"),
      " lists everything. ",
      h("code", `fabctl download ${job.id}`),
      " fetches and verifies it all, large files too.",
    ),
  );
}
