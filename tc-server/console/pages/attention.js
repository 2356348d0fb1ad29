import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { differenceViews } from "../parts/difference.js";
import { unservedViews } from "../parts/unserved.js";
import { ago, empty, heading, pager, transactionLink } from "../parts/widgets.js";

/** Each may have a thousand rows. */
const PAGE_SIZE = 5;

/** @type {Page} */
export async function attention(visit) {
  const { query, overview, get } = visit;
  /** @type {TransactionList} */
  const list = await get("transactions", { state: "needs_attention", oldest: true, after: query.after, limit: PAGE_SIZE });
  /** @type {Transaction[]} */
  const stuck = await Promise.all(list.transactions.map(({ xid }) => get(transactionPath(xid))));
  const articles = stuck.map((tx) => h("article", { "data-key": tx.xid },
    h("p.byline", {}, transactionLink(tx.xid, tx.name), h("code", {}, tx.xid), h("span", {}, "began ", ago(tx.began_ms, overview))),
    differenceViews(overview, tx),
    unservedViews(overview, tx)));
  const none = empty("Nothing needs attention", "A transaction shows here if its undo would overwrite somebody else's change, or a handler of it keeps failing.");
  return [
    heading("Needs attention", list.matched > 0 && `${counted(list.matched, "transaction is", "transactions are")} stuck or failing. The oldest is first.`),
    list.matched ? articles : h("section.card", {}, none),
    pager(visit, list.next),
  ];
}
