// Signing in: with the ticket in a link from `fabctl web`, with another tab's token, or by pasting one.

import { get, post } from "./api.js";
import { h, patch } from "./dom.js";
import * as session from "./session.js";

const TICKET = /[?&]ticket=([\w=%-]+)/;
const AGAIN_AFTER_MS = 2000;

/** Gives the caller, once there is one. */
export async function signedIn(main) {
  // A link that is opened in a tab which already shows the page does not load it again.
  addEventListener("hashchange", () => TICKET.test(location.hash) && location.reload());
  let problem;
  try {
    await redeemTicket(main);
  } catch (error) {
    problem = error.message;
  }
  await session.borrow();
  try {
    if (session.token()) return await persistently(main, () => get("whoami"));
  } catch (error) {
    problem = error.status === 401 ? "You were signed out: your token has been revoked, or has expired." : error.message;
    session.forget();
  }
  return new Promise((resolve) => ask(main, resolve, problem));
}

/** For what the page cannot start without. It says what is wrong, and asks until the token is refused or an answer comes. */
export async function persistently(main, request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error.status === 401) throw error;
      patch(main, h("div.card.failure", { role: "alert" }, h("h1", "Fabric cannot be reached"), h("p", `${error.message} Trying again.`)));
      await new Promise((resolve) => setTimeout(resolve, AGAIN_AFTER_MS));
    }
  }
}

async function redeemTicket(main) {
  const [found, ticket] = TICKET.exec(location.hash) ?? [];
  if (!found) return;
  history.replaceState(null, "", location.hash.replace(found, ""));
  const bearer = decodeURIComponent(ticket);
  session.keep((await persistently(main, () => post("web/sign-in", { bearer }))).token);
}

function ask(main, resolve, problem) {
  async function onsubmit(event) {
    event.preventDefault();
    const token = new FormData(event.target).get("token").trim();
    try {
      if (!/^[!-~]+$/.test(token)) throw new Error("A token has no spaces or accents. Paste it again.");
      const caller = await get("whoami", {}, { bearer: token });
      session.keep(token);
      resolve(caller);
    } catch (error) {
      ask(main, resolve, error.status === 401 ? "Fabric does not know this token." : error.message);
    }
  }
  patch(
    main,
    h(
      "form.card.signin",
      { onsubmit },
      h("h1.brand", h("img", { src: "web/icon.svg", alt: "" }), "Sign in to Fabric"),
      h("p", "Run ", h("code", "fabctl web"), " to open this page signed in, or paste a token."),
      h("label", "Token", h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" })),
      h("p.problem", { role: "alert" }, problem),
      h("button.primary", "Sign in"),
      h("p.dim", "The token is forgotten when you close Fabric's last tab."),
    ),
  );
  main.querySelector("input").focus();
}
