// Every request to the server. The token leaves this module only in an Authorization header.

import { parse } from "./exact.js";

const TOKEN = "espresso.token";
const READ_TIMEOUT_MS = 15_000; // Longer than a router holds a request through a failover.

export const session = new EventTarget();

/** `status` is 0 when no answer came. */
export class Problem extends Error {
  constructor(status, code, detail) {
    super(detail);
    this.status = status;
    this.code = code;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export function path(...parts) {
  // The browser would resolve such a segment, and send the request to another resource.
  if (parts.some((part) => ["", ".", ".."].includes(part))) {
    throw new Problem(400, "invalid_key", "A key part cannot be empty, “.” or “..”.");
  }
  return `/${parts.map(encodeURIComponent).join("/")}`;
}

/** Returns the response if it is a success, and throws a Problem if not. */
export async function send(method, url, { body, headers, signal } = {}) {
  const authorization = hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  let response;
  try {
    response = await fetch(url, {
      method,
      body,
      signal,
      cache: "no-store",
      headers: { ...authorization, ...headers },
    });
  } catch {
    const doubt = method === "GET" ? "" : " The request may have been applied.";
    throw new Problem(0, "unreachable", `The node does not answer.${doubt}`);
  }
  if (response.ok) return response;
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  const { code, detail } = await response.json().catch(() => ({}));
  throw new Problem(response.status, code, detail ?? `The server answered ${response.status}.`);
}

export async function get(url, signal, timeout = READ_TIMEOUT_MS) {
  const signals = [signal, AbortSignal.timeout(timeout)].filter(Boolean);
  const response = await send("GET", url, { signal: AbortSignal.any(signals) });
  return parse(await response.text());
}

/** The lines of a JSON Lines answer, as they come. */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const whole = chunk.value.split("\n");
    whole[0] = rest + whole[0];
    rest = whole.pop();
    yield* whole.filter(Boolean).map(parse);
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `step` until the signal, one at a time, and not while the tab is hidden. */
export async function repeat(signal, ms, step) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await step();
    await pause(ms);
  }
}
