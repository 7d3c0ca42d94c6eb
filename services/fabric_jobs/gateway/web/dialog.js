// Carries out an action: asks first, shows that it is under way, and says how it ended.
//
// An action is `{name, label, run(form, prepared)}`. One that asks first also has `title`, `text` and `yes`, and may have
// `prepare()` and `fields(prepared)`. `run` may give an address to go to, or a list of things to tell the reader. The dialog
// is drawn from the page's latest actions, so that it never describes a job as it no longer is.

import { h, patch } from "./dom.js";
import { complaint } from "./parts.js";

const host = document.getElementById("dialog");
let redraw;
/** The action in hand, and how far it has come. */
let current;

export const redrawWith = (draw) => (redraw = draw);

export function actionButton(action, selector = "button") {
  const isBusy = current?.isBusy && current.action.name === action.name;
  const onclick = () => isBusy || begin(action);
  return h(selector, { "data-key": action.name, type: "button", "aria-disabled": isBusy && "true", onclick }, action.label);
}

export function dismiss() {
  current = null;
  host.firstChild?.close(); // which gives the focus back
  patch(host, null);
}

function begin(action) {
  current = { action, isReady: !action.prepare };
  if (action.title && !action.prepare) redraw();
  else advance(current);
}

async function advance(attempt, form) {
  const { action } = attempt;
  Object.assign(attempt, { isBusy: true, error: null });
  redraw();
  try {
    if (!attempt.isReady) Object.assign(attempt, { prepared: await action.prepare(), isReady: true });
    else {
      const outcome = await action.run(form, attempt.prepared);
      if (Array.isArray(outcome) && outcome.length) attempt.report = outcome;
      else if (attempt === current) {
        dismiss();
        if (typeof outcome === "string") location.hash = outcome;
      }
    }
  } catch (error) {
    Object.assign(attempt, { error, isUnsure: attempt.isReady && !action.isHarmless && [0, 500, 502, 503, 504].includes(error.status) });
  }
  attempt.isBusy = false;
  redraw();
}

export function drawDialog(offered, statusText) {
  const attempt = current;
  if (!attempt || !(attempt.action.title || attempt.error || host.firstChild)) return;
  const fresh = offered.find(({ name }) => name === attempt.action.name);
  attempt.action = fresh ?? attempt.action;
  const isMoot = !fresh && !attempt.isBusy && !attempt.action.isHarmless;
  const content = attempt.report ? notice("Done", attempt.report) : isMoot ? notice("Things have changed", [statusText]) : question(attempt);
  const onsubmit = (event) => {
    event.preventDefault();
    if (!attempt.isBusy && !isMoot && !attempt.report) advance(attempt, event.target);
  };
  const onclose = () => attempt === current && dismiss();
  patch(host, h("dialog.card", { "aria-labelledby": "asked", onclose }, h("form", { onsubmit }, content)));
  if (!host.firstChild.open) host.firstChild.showModal();
}

const notice = (title, lines) => [h("h2", { id: "asked" }, title), lines.map((line) => h("p", line)), buttons("Close")];

function question({ action, isReady, prepared, isBusy, error, isUnsure }) {
  const yes = error?.isPassing ? "Try again" : action.yes;
  return [
    h("h2", { id: "asked" }, action.title ?? (isUnsure ? "No answer came" : "That did not work")),
    h("p", action.text),
    h("div.fields", isReady && action.fields?.(prepared)),
    h(
      "div.problem",
      { role: "alert" },
      error && complaint(error),
      isUnsure && h("p", "It may have been done all the same. It is safe to try again: nothing is done twice."),
    ),
    buttons(error || isBusy ? "Close" : "Go back", isBusy ? "Working…" : yes, isBusy),
  ];
}

function buttons(no, yes, isBusy) {
  return h(
    "div.controls",
    { "data-key": "buttons" },
    h("button", { type: "button", onclick: dismiss }, no),
    yes && h("button.primary", { "aria-disabled": isBusy && "true" }, yes),
  );
}

export const field = (label, control, hint) => h("div.field", h("label", h("span", label), control), hint && h("small.dim", hint));
