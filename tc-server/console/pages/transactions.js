import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { counted, label } from "../format.js";
import { PAGE_SIZE, empty, filters, heading, link, pager, rowFields, summaries } from "../parts/widgets.js";

const STATES = ["active", "committed", "rolling_back", "rolled_back", "needs_attention", "resolved"];
/** Offered among the states, though each is a flag of the API's. */
const FLAGS = { open: "Not settled", problem: "Held up" };

/** @type {Page} */
export async function transactions(visit) {
  const { query, overview, get } = visit;
  const { state = "", ...rest } = query;
  const xid = query.xid?.trim();
  /** @type {TransactionList} */
  const list = await get("transactions", { ...rest, xid, ...(state in FLAGS ? { [state]: true } : { state }), limit: PAGE_SIZE });
  const choices = [["", "Any"], ...Object.entries(FLAGS), ...STATES.map((word) => [word, label(word)])];
  const none = Object.keys(query).length
    ? empty("No transaction matches", [
      "A row is found by its key, or by one whole value of it. Of those that have settled, only the latest are listed. ",
      xid && link(transactionPath(xid), {}, "Look up this XID's outcome"),
    ])
    : empty("No transactions yet", "They show here as soon as a service begins one.");
  return [
    heading("Transactions", `${counted(list.matched, "transaction")}, open or lately settled.`),
    filters(visit, { xid: "XID", name: "Name", ...rowFields(overview) }, [
      h("label", {}, "State", h("select", { name: "state" }, choices.map(([value, text]) => h("option", { value, selected: value === state }, text)))),
      h("label.tick", {}, h("input", { type: "checkbox", name: "oldest", value: "true", checked: "oldest" in query }), "Oldest first"),
    ]),
    h("section.card", {}, summaries(list.transactions, overview, none), pager(visit, list.next)),
  ];
}
