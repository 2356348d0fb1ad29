import { refresh } from "../api.js";
import { h } from "../dom.js";
import { counted, database } from "../format.js";
import { confirmAction } from "../parts/dialog.js";
import { ago, badge, card, empty, heading, mayAct, stacked, table, transactionLink } from "../parts/widgets.js";

/** @type {Page} */
export async function orphans({ query: { resource = "" }, overview, get }) {
  /** @type {OrphanList} */
  const list = await get("orphans", { resource });
  const discard = (/** @type {Orphan} */ { branch, xid, undone }) => confirmAction(overview, {
    verb: "Discard the undo rows",
    effect: [
      h("p", {}, `The undo rows of branch ${branch}, of transaction ${xid}, are deleted from ${database(resource)}. No other row changes.`),
      !undone && h("p", {}, "The branch's changes stay in place, and their old values are lost for good. Reconcile its operation first."),
    ],
    path: "orphans/discard",
    body: { resource, branch },
    outcome: () => "The undo rows are discarded.",
  });
  return [
    heading("Orphaned undo rows", "They belong to no open transaction: a store was lost, or the database was restored or copied.", h("button", { onclick: refresh }, "Look again")),
    card(database(resource), `${counted(list.orphans.length, "orphan")}${list.more ? ", and there may be more" : ""}`, table(list.orphans, (orphan) => orphan.branch, {
      "Transaction and branch": (orphan) => stacked(transactionLink(orphan.xid, ""), h("code", {}, orphan.branch)),
      Written: (orphan) => ago(orphan.created_ms, overview),
      "Its changes": (orphan) => (orphan.undone ? badge("undone") : badge("waited", "In place")),
      ...(mayAct(overview) && { "#Action": (orphan) => h("button", { onclick: () => discard(orphan) }, "Discard…") }),
    }, empty("No orphans", "Every undo row in this database belongs to an open transaction."))),
  ];
}
