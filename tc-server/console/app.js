// Follows the route, and keeps its page up to date.

import { Failure, call, token, withQuery } from "./api.js";
import { byId, h, patch, spelled } from "./dom.js";
import { capitalised, clock } from "./format.js";
import { drawSide, isPaused } from "./frame.js";
import { attention } from "./pages/attention.js";
import { audit } from "./pages/audit.js";
import { locks } from "./pages/locks.js";
import { orphans } from "./pages/orphans.js";
import { overview } from "./pages/overview.js";
import { services } from "./pages/services.js";
import { signIn } from "./pages/sign-in.js";
import { transaction } from "./pages/transaction.js";
import { transactions } from "./pages/transactions.js";
import { empty, heading, link } from "./parts/widgets.js";

const PAGES = new Map(Object.entries({ "": overview, attention, transactions, locks, services, orphans, audit }));
const [MIN_PAUSE_MS, MAX_PAUSE_MS] = [1000, 10_000];
/** The pause, in lengths of the last poll, so that a coordinator with much to search is asked less often. */
const PAUSE_FACTOR = 10;
/** The overview needs no store, so it comes quickly unless the coordinator is away. */
const OVERVIEW_PATIENCE_MS = 10_000;
const KEPT_SAMPLES = 900;

const main = byId("main");
let polling = new AbortController();
let timer = 0;
/** The last overview, with all the samples so far. @type {Overview | undefined} */
let known;
/** The hash whose page is on show. @type {string | undefined} */
let shown;
/** When that page was read. @type {number | undefined} */
let shownMs;

/** @param {string} hash */
function routeOf(hash) {
  const [, path, rest, search] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  // Unlike decodeURIComponent, this never throws.
  const argument = new URLSearchParams(`_=${rest}`).get("_") ?? "";
  return { path, argument, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** @param {string} title @param {string} cause */
const mishap = (title, cause) => [heading(title), empty(capitalised(cause), link("", {}, "Go to the overview"))];

/** @param {string} hash @param {Child} content */
function show(hash, content) {
  const [focused, before] = [document.activeElement, shown];
  const placeOf = (/** @type {string} */ text) => text.split("?")[0];
  patch(main, h("div.page", { "data-key": placeOf(hash) }, content));
  document.title = spelled(`${main.querySelector("h1")?.textContent} · Tutti`);
  [shown, shownMs] = [hash, known?.now_ms];
  if (before === undefined) return;
  const hasMoved = placeOf(before) !== placeOf(hash);
  if (before !== hash) for (const form of main.querySelectorAll("form")) form.reset();
  if (hasMoved) scrollTo(0, 0);
  if (hasMoved || !focused?.isConnected) main.focus({ preventScroll: true });
}

/** @param {Failure} [outage] */
function showOutage(outage) {
  document.body.classList.toggle("stale", Boolean(outage));
  const age = shownMs ? ` What you see is from ${clock(shownMs)}.` : "";
  patch(byId("banner"), outage && [h("strong", {}, "The coordinator cannot be reached: "), `${outage.message}.${age} Trying again…`]);
}

/** @param {AbortSignal} signal */
async function learn(signal) {
  const samples = known?.samples ?? [];
  const limit = AbortSignal.any([signal, AbortSignal.timeout(OVERVIEW_PATIENCE_MS)]);
  /** @type {Overview} */
  const fresh = await call(withQuery("overview", { since_ms: samples.at(-1)?.at_ms }), { signal: limit });
  return (known = { ...fresh, samples: [...samples, ...fresh.samples].slice(-KEPT_SAMPLES) });
}

/** @param {boolean} isAsked By the user, and not by the timer. */
async function poll(isAsked) {
  clearTimeout(timer);
  polling.abort();
  if (document.hidden) return;
  const { signal } = (polling = new AbortController());
  const [hash, started] = [location.hash, performance.now()];
  const route = routeOf(hash);
  const page = route.path === "transactions" && route.argument ? transaction : PAGES.get(route.path);
  // Nothing changes under a dialog. Listing orphans makes a service read its database, so it is done only when asked.
  const isWanted = () =>
    !signal.aborted && (shown !== hash || (!document.querySelector("dialog") && (isAsked || !(isPaused() || page === orphans))));
  try {
    /** @type {Visit} */
    const visit = { ...route, overview: await learn(signal), get: (path, query) => call(withQuery(path, query), { signal }) };
    drawSide(route.path, known);
    const content = isWanted() && (page ? await page(visit) : mishap("Not found", "the console has no such page"));
    if (content && isWanted()) show(hash, content);
    showOutage();
  } catch (error) {
    if (signal.aborted) return;
    const failure = error instanceof Failure ? error : new Failure(500, `the console failed: ${error}`);
    showOutage(failure.isOutage ? failure : undefined);
    if (failure.status === 401) return askForToken(failure);
    drawSide(route.path, known);
    if (failure.isOutage && shown !== hash) main.replaceChildren();
    else if (!failure.isOutage && isWanted()) show(hash, mishap(failure.status === 404 ? "Not found" : "Cannot show this", failure.message));
    if (!main.hasChildNodes()) shown = undefined;
  }
  if (signal.aborted) return;
  const pause = Math.min(Math.max((performance.now() - started) * PAUSE_FACTOR, MIN_PAUSE_MS), MAX_PAUSE_MS);
  timer = setTimeout(poll, pause, false);
}

/** Polling stops until a token is given. @param {Failure} refusal */
function askForToken(refusal) {
  closeDialog();
  known = undefined;
  drawSide("", undefined);
  show("sign-in", signIn(token.get() && refusal.message));
  if (token.get()) main.querySelector("form")?.reset();
  token.forget();
  main.querySelector("input")?.focus();
}

const closeDialog = () => document.querySelector("dialog")?.close();

addEventListener("hashchange", () => {
  closeDialog();
  poll(true);
});
addEventListener("refresh", () => poll(true));
document.addEventListener("visibilitychange", () => poll(false));
poll(true);
