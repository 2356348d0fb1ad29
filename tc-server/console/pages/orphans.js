import { refresh } from "../api.js";
import { h } from "../dom.js";
import { counted, database } from "../format.js";
import { confirmAction } from "../parts/dialog.js";
import { ago, badge, card, empty, heading, mayAct, stacked, table, transactionLink } from "../parts/widgets.js";

const UNDO = {
  rows: "undo rows", column: "Its changes", done: "Undone", open: "In place",
  loss: "The branch's changes stay in place, and their old values are lost for good.",
};
const FENCE = {
  rows: "fence rows", column: "Phase two", done: "Done", open: "Not done",
  loss: "The branch stays as phase one left it, and Tutti can never finish it.",
};
const XA = {
  rows: FENCE.rows, column: UNDO.column, done: "Committed", open: "Prepared, holding locks",
  loss: "While the branch is prepared this is refused, with the statements that commit it or roll it back by hand.",
};
const WORDS = { at: UNDO, tcc: FENCE, saga: FENCE, xa: XA, message: FENCE };

/** @type {Page} */
export async function orphans({ query: { resource = "" }, overview, get }) {
  /** @type {OrphanList} */
  const list = await get("orphans", { resource });
  const words = WORDS[list.mode];
  const discard = (/** @type {Orphan} */ { branch, xid, undone }) => confirmAction(overview, {
    verb: `Discard the ${words.rows}`,
    effect: [
      h("p", {}, `The ${words.rows} of branch ${branch}, of transaction ${xid}, are deleted from ${database(resource)}. No other row changes.`),
      !undone && h("p", {}, `${words.loss} Reconcile its operation first.`),
    ],
    path: "orphans/discard",
    body: { resource, branch },
    outcome: () => `The ${words.rows} are discarded.`,
  });
  return [
    heading(`Orphaned ${words.rows}`, "They belong to no open transaction: a store was lost, or the database was restored, copied or abandoned.", h("button", { onclick: refresh }, "Look again")),
    card(database(resource), `${counted(list.orphans.length, "orphan")}${list.more ? ", and there may be more" : ""}`, table(list.orphans, (orphan) => orphan.branch, {
      "Transaction and branch": (orphan) => stacked(transactionLink(orphan.xid, ""), h("code", {}, orphan.branch)),
      Written: (orphan) => ago(orphan.created_ms, overview),
      [words.column]: (orphan) => (orphan.undone ? badge("undone", words.done) : badge("waited", words.open)),
      ...(mayAct(overview) && { "#Action": (orphan) => h("button", { onclick: () => discard(orphan) }, "Discard…") }),
    }, empty("No orphans", `All of its ${words.rows} belong to open transactions.`))),
  ];
}
