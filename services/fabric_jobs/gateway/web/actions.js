// What can be done to a job.

import { jobPath, post } from "./api.js";
import { h } from "./dom.js";
import { isFinal, jobHref } from "./parts.js";

export function actions(job, { caller, reload }) {
  const mayChange = caller.is_operator || caller.submits_to.includes(job.team);
  const isWaiting = ["submitted", "queued", "admitted", "provisioning"].includes(job.phase);
  const name = job.name || job.id;

  const button = (text, verb, question) => {
    async function onclick() {
      if (question && !(await ask(...question))) return;
      try {
        const { id } = await post(`${jobPath(job.id)}/${verb}`);
        if (id === job.id) await reload();
        else location.hash = jobHref(id);
      } catch (error) {
        await ask("That did not work", error.message);
      }
    }
    return h("button", { "data-key": verb, onclick }, text);
  };
  const loss = isWaiting ? "It loses its place in the queue." : "Its run is stopped, and what it has written is kept.";
  return h(
    "div.controls",
    /^https?:/.test(job.trace_url) && h("a.button", { href: job.trace_url, target: "_blank", rel: "noreferrer" }, "Trace ↗"),
    mayChange && [
      isWaiting && (job.code === "held" ? button("Release", "release") : button("Hold", "hold")),
      job.checkpoint &&
        button("Resume", "rerun?resume=true", [`Resume ${name}?`, "It is a new job, which starts from the last checkpoint.", "Submit it"]),
      isFinal(job.phase)
        ? button("Run again", "rerun", [`Run ${name} again?`, "It is a new job, with the same source and image.", "Submit it"])
        : button("Cancel", "cancel", [`Cancel ${name}?`, loss, "Cancel the job"]),
    ],
  );
}

/** Gives true if the reader chose `yes`. */
export function ask(title, text, yes) {
  const dialog = h(
    "dialog.card",
    { "aria-label": title },
    h("h2", title),
    h("p", text),
    h(
      "div.controls",
      h("button", { onclick: () => dialog.close() }, "Go back"),
      yes && h("button.primary", { onclick: () => dialog.close("yes") }, yes),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
