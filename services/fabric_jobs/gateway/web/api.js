// The gateway's HTTP API. Paths are relative, so the page also works under a proxy's prefix.

import { token } from "./session.js";

/** How long an answer may take, beyond any `wait` that was asked for. */
const PATIENCE_S = 30;
const LONG_POLL_PATIENCE_S = 5;

export class ApiError extends Error {
  constructor(status, { detail = `The gateway answered ${status}.`, code, problems = [] }) {
    super(detail);
    Object.assign(this, { status, code, problems });
  }

  /** Asking again may help. If it was a change, it may have been made. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const get = (path, query, options) => request(path, query, options);
export const post = (path, options) => request(path, {}, { method: "POST", ...options });
export const jobPath = (id) => pathOf("jobs", id);
export const sweepPath = (id) => pathOf("sweeps", id);
export const nodePath = (name) => pathOf("nodes", name);

/** For a part of a page that may fail without taking the rest along. */
export const orError = (answer) => answer.catch((error) => ({ error }));

function pathOf(kind, id) {
  // A browser resolves dots, even escaped ones, and a server an escaped slash: either would ask for another route.
  if (/^\.*$|\//.test(id)) throw new ApiError(404, { code: "not_found", detail: `Nothing is called '${id}'.` });
  return `${kind}/${encodeURIComponent(id)}`;
}

/** A submission. Its key is kept until an answer has come, so trying again, even after a reload, makes no second job. */
export async function postOnce(path, body) {
  const slot = `fabric-key ${path} ${JSON.stringify(body)}`;
  const key = sessionStorage.getItem(slot) ?? `web-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  sessionStorage.setItem(slot, key);
  const answer = await post(path, { body, headers: { "Idempotency-Key": key } });
  sessionStorage.removeItem(slot);
  return answer;
}

export async function request(path, query = {}, { method = "GET", bearer = token(), body, headers, asFile = false } = {}) {
  const patienceS = query.wait === undefined ? PATIENCE_S : query.wait + LONG_POLL_PATIENCE_S;
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), patienceS * 1000);
  try {
    const response = await fetch(`v1/${path}${search(query)}`, {
      method,
      headers: { Authorization: `Bearer ${bearer}`, ...(body && { "Content-Type": "application/json" }), ...headers },
      body: body && JSON.stringify(body),
      signal: limit.signal,
      cache: "no-store",
    });
    if (!response.ok) throw new ApiError(response.status, await response.json().catch(() => ({})));
    if (!asFile) return response.status === 204 ? null : await response.json();
    clearTimeout(timer); // a file takes as long as it takes
    return await response.blob();
  } catch (error) {
    if (error instanceof ApiError) throw error;
    throw new ApiError(0, { detail: limit.signal.aborted ? "The gateway has not answered in time." : "The gateway does not answer." });
  } finally {
    clearTimeout(timer);
  }
}

export async function download(path, query, name) {
  const href = URL.createObjectURL(await request(path, query, { asFile: true }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** `?a=1`, without the values that are empty. A list repeats its name. */
export function search(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const given = pairs.filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
