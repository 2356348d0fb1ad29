import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { capitalised, count, counted, date, duration } from "../format.js";
import { confirmAction } from "../parts/dialog.js";
import { differenceViews, outcome } from "../parts/difference.js";
import { modeTag, stateName } from "../parts/modes.js";
import { timeline } from "../parts/timeline.js";
import { unservedViews } from "../parts/unserved.js";
import { ago, badge, card, databaseName, empty, heading, link, lockName, mayAct, stacked, stateBadges, table } from "../parts/widgets.js";

/** @param {Transaction} tx @param {Overview} overview */
function actions(tx, overview) {
  /** @param {ActionKind} action @param {string} verb @param {string} effect */
  const button = (action, verb, effect) => {
    const request = { path: `${transactionPath(tx.xid)}/actions`, body: { action }, isHarmless: action === "retry" };
    const onclick = () => confirmAction(overview, { verb, effect: h("p", {}, effect), outcome, ...request });
    return h("button", { onclick, "data-key": action }, `${verb}…`);
  };
  const isFailing = tx.timeline.some(({ kind, branch }) =>
    kind === "failed" && tx.branches.some((it) => it.number === branch && !it.finished_ms && !["stuck", "failing"].includes(it.state)));
  return [
    isFailing && button("retry", "Retry now", "The orders that have failed are sent again at once, without waiting out their pause."),
    tx.state === "active" && button("roll_back", "Roll back",
      `Everything that ${tx.name} has done is undone, its messages are dropped, and its locks are freed. Its owner can no longer commit it, and is told your name and note.`),
  ];
}

/** @param {Transaction} tx @param {Overview} overview */
function facts(tx, overview) {
  const skipped = tx.committed ? tx.branches.filter((branch) => branch.state === "resolved").length : 0;
  const all = {
    Service: tx.application,
    Began: tx.began_ms && ago(tx.began_ms, overview),
    "Decided in": tx.decided_ms && tx.began_ms && duration(tx.decided_ms - tx.began_ms),
    "Times out in": tx.deadline_ms && duration(tx.deadline_ms - overview.now_ms),
    "Why it rolls back": !tx.committed && tx.reason,
    "An operator skipped": skipped && counted(skipped, "branch", "branches"),
    Note: tx.committed && tx.reason,
  };
  return h("dl.facts", {}, Object.entries(all).map(([name, value]) => value ? h("div", {}, h("dt", {}, name), h("dd", {}, value)) : null));
}

/** @param {Transaction} tx */
const branches = (tx) => table(tx.branches, (branch) => branch.number, {
  Branch: (branch) => stacked([`${branch.number} · `, databaseName(branch.resource)], h("code", {}, branch.id)),
  Mode: (branch) => modeTag(branch.mode),
  State: (branch) => badge(branch.state, stateName(branch.mode, branch.state)),
  Service: (branch) => branch.application ?? "–",
  Locks: ({ locks, lock_count }) => [
    lock_count === 0 && "–",
    locks.map((lock) => h("div.line", {}, lockName(lock))),
    lock_count > locks.length && h("small", {}, `${count(lock_count)} in all`),
  ],
}, empty("No branches", "It has written to no database, called no action and scheduled no message."));

/** @param {Transaction} tx @param {number} began */
const events = (tx, began) => h("ol.events", {}, tx.timeline.map(({ at_ms, until_ms, kind, branch, text }) =>
  h("li", { "data-tone": kind },
    h("time", { title: date(at_ms) }, `+${duration(at_ms - began)}`),
    h("span", {}, branch && h("span.muted", {}, `Branch ${branch}: `), kind === "acted" || branch ? text : capitalised(text),
      until_ms && h("span.muted", {}, ` (${duration(until_ms - at_ms)})`)))));

/** @type {Page} */
export async function transaction({ argument, overview, get }) {
  /** @type {Transaction} */
  const tx = await get(transactionPath(argument));
  const isCut = tx.branch_count > tx.branches.length;
  return [
    heading([h("bdi", {}, tx.name || "Transaction"), " ", stateBadges(tx)], h("code", {}, tx.xid),
      [link("audit", { xid: tx.xid }, "Audit trail"), mayAct(overview) && actions(tx, overview)]),
    facts(tx, overview),
    tx.problem && !tx.differences.length && !tx.unserved.length && h("p.notice", { "data-tone": "waited" }, capitalised(tx.problem), tx.state === "active" && link("locks", {}, "See the locks →")),
    differenceViews(overview, tx),
    unservedViews(overview, tx),
    tx.began_ms == null
      ? empty("Only its outcome is remembered", "It settled before a restart, or too many others have settled since.")
      : [
        card("Timeline", date(tx.began_ms), timeline(tx, overview.now_ms), events(tx, tx.began_ms)),
        card("Branches", `${isCut ? `The first ${count(tx.branches.length)} of ` : ""}${counted(tx.branch_count, "branch", "branches")}`, branches(tx)),
      ],
  ];
}
