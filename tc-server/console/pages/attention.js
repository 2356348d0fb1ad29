import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { differenceView } from "../parts/difference.js";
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
    tx.differences.map((difference) => differenceView(overview, tx.xid, difference))));
  const none = empty("Nothing needs attention", "A rollback shows here if it stops, rather than overwrite somebody else's change.");
  return [
    heading("Needs attention", list.matched > 0 && `${counted(list.matched, "rollback waits", "rollbacks wait")} for a decision. The oldest is first.`),
    list.matched ? articles : h("section.card", {}, none),
    pager(visit, list.next),
  ];
}
