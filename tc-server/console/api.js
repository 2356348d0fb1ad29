// Calls the coordinator.

const TOKEN = "tutti.token";
const PATIENCE_MS = 60_000;

/** A call that failed. */
export class Failure extends Error {
  /** @param {number} status Zero if the coordinator gave no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The coordinator is away, so an action may or may not have been stored. */
  get isOutage() {
    return this.status === 0 || this.status === 503;
  }
}

/** It lasts as long as the tab. Unlike a cookie, it is never sent for another page. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ text) => sessionStorage.setItem(TOKEN, text),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** A path and its query, without the empty fields. @param {string} path @param {Query} query */
export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : path;
}

/** The same in the API and in the console's routes. @param {string} xid */
export const transactionPath = (xid) => `transactions/${encodeURIComponent(xid).replaceAll("%3A", ":")}`;

/**
 * Gets `path`, or posts `body` to it.
 * @param {string} path @param {{body?: object, signal?: AbortSignal}} options
 * @returns {Promise<any>}
 */
export async function call(path, { body, signal }) {
  const headers = new Headers(body && { "content-type": "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const limits = [AbortSignal.timeout(PATIENCE_MS), signal ?? []].flat();
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.any(limits) };
  const response = await fetch(`api/v1/${path}`, request).catch(() => {
    throw new Failure(0, "it does not answer");
  });
  const answer = await response.json().catch(() => {
    throw new Failure(0, `its address answers ${response.status}, without JSON`);
  });
  if (!response.ok) throw new Failure(response.status, answer.error);
  return answer;
}

/** Has the page drawn again at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));
