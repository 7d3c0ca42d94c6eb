// The end of what a replica has printed, followed as it grows.

import { get, jobPath } from "./api.js";
import { h } from "./dom.js";
import { card } from "./parts.js";
import { chosenReplica, replicaChoices } from "./replicas.js";

const PIECE_BYTES = 256 * 1024;
const KEPT_CHARACTERS = 100_000;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export async function readLog(job, query, previous) {
  const which = chosenReplica(job, query);
  const log = previous?.run === which.run && previous.replica === which.replica ? previous : { ...which, text: "", offset: 0, isCut: false };
  const read = (offset) => get(`${jobPath(job.id)}/logs`, { ...which, offset });
  try {
    const { start, piece } = await lastPiece(read, log.offset);
    const isSkipped = start > log.offset;
    const text = (isSkipped ? "" : log.text) + piece.text;
    const isCut = log.isCut || isSkipped || text.length > KEPT_CHARACTERS;
    return { ...which, text: text.slice(-KEPT_CHARACTERS), offset: piece.next_offset, isCut };
  } catch (error) {
    return { ...log, error };
  }
}

/** A log's length is not known, so its end is found by doubling and halving: few reads, however long it is. */
async function lastPiece(read, offset) {
  const isFull = (start, piece) => piece.next_offset - start > PIECE_BYTES - 4;
  let piece = await read(offset);
  if (!isFull(offset, piece)) return { start: offset, piece };
  let [within, beyond] = [offset, Infinity];
  while (beyond - within > PIECE_BYTES) {
    const probe = beyond === Infinity ? 2 * within - offset + PIECE_BYTES : Math.floor((within + beyond) / 2);
    piece = await read(probe);
    if (isFull(probe, piece)) within = probe;
    else if (piece.text) within = beyond = piece.next_offset;
    else beyond = probe;
  }
  const start = Math.max(offset, beyond - PIECE_BYTES);
  return { start, piece: await read(start) };
}

export function logCard(job, log, route) {
  // A progress bar redraws its line after a carriage return, and only its last state matters.
  const lines = log.text.replace(ESCAPES, "").split("\n");
  const text = lines.map((line) => line.replace(/\r+$/, "").split("\r").at(-1)).join("\n");
  return card(
    [
      "Log",
      h(
        "div.controls",
        log.isCut && h("span.dim", "Only its end is shown. ", h("code", `fabctl logs ${job.id}`), " prints it all."),
        replicaChoices(job, route),
      ),
    ],
    log.error && h("p.problem", log.error.message),
    h("div.log", { tabindex: 0, role: "region", "aria-label": "Output" }, h("pre", text || (!log.error && h("span.dim", "It has printed nothing.")))),
  );
}
