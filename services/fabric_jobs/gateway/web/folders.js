// A running replica's files. A listing starts a process beside the job, so none is made until the reader asks.

import { get, jobPath, orError } from "./api.js";
import { matches, pageOf, pager, searchBox } from "./controls.js";
import { h } from "./dom.js";
import { bytes } from "./format.js";
import { card, empty, table, time } from "./parts.js";
import { chosenReplica } from "./replicas.js";
import { MOST_SAVED_BYTES, saveButton } from "./results.js";
import { relink } from "./route.js";

const SIZE = 25;
const EVERY_MS = 10_000;

export async function readFolder(job, query, previous) {
  if (previous && performance.now() - previous.readAt < EVERY_MS) return previous;
  const steps = query.folder.split("/").filter(Boolean);
  const { replica } = chosenReplica(job, query);
  const listing = await orError(get(`${jobPath(job.id)}/live/files`, { path: steps.join("/"), replica }));
  return { ...listing, steps, replica, readAt: performance.now() };
}

export function folderCard(job, folder, route) {
  const to = (text, steps) => h("a.own", { href: relink(route, { folder: `/${steps.join("/")}`, file: "", files: "" }) }, text);
  if (!folder) return card("Files", h("p", to("Look at its outputs so far", ["outputs"])));
  const { steps, replica, entries = [], error } = folder;
  const parent = folder.is_file ? steps.slice(0, -1) : steps;
  const name = (entry) => {
    const path = [...parent, entry.name];
    if (entry.kind === "folder") return to(`${entry.name}/`, path);
    const isSavable = entry.kind === "file" && entry.size_bytes <= MOST_SAVED_BYTES;
    return isSavable ? saveButton(entry.name, `${jobPath(job.id)}/live/file`, { path: path.join("/"), replica }, entry.name) : entry.name;
  };
  const columns = [
    ["File", name, "wide"],
    ["Size", (entry) => (entry.kind === "file" ? bytes(entry.size_bytes) : null), "number"],
    ["Changed", (entry) => time(entry.modified, { seconds: true }), "dim"],
  ];
  const rows = entries.filter((entry) => matches(entry.name, route.query.file));
  const trail = [to("top", []), steps.map((step, index) => [" / ", to(step, steps.slice(0, index + 1))])];
  return card(
    ["Files", h("nav.lines", { "aria-label": "Folder" }, trail)],
    entries.length > SIZE && searchBox(route, "file", "Find a file"),
    error && h("p.problem", error.message),
    rows.length > 0 && h("div.compact", table(columns, pageOf(route, rows, SIZE, "files"))),
    !error && !rows.length && empty(entries.length ? "There are no such files." : "It is empty so far."),
    pager(route, rows.length, SIZE, "files"),
    folder.has_more && h("p.dim", "The folder holds more than is listed."),
  );
}
