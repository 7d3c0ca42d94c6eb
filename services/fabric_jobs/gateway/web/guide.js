// What a reason means in general, and whose move it is.

import { get, orError } from "./api.js";
import { h } from "./dom.js";
import { prose } from "./parts.js";

const MOVES = { submitter: "It is the submitter's move.", operator: "It is an operator's move.", nobody: "Nobody has to act." };

/** A job without a reason has its phase for a code. */
export function readGuide({ code, phase }, previous) {
  return code !== phase && (previous?.code === code ? previous : orError(get(`reasons/${encodeURIComponent(code)}`)));
}

export function guideDetails(guide) {
  const sentences = [guide.meaning, MOVES[guide.move], guide.remedy].map((text) => [prose(text), " "]);
  return h("details.guide", h("summary.dim", "What this means"), h("p", sentences));
}
