import { h } from "../dom.js";
import { counted, date } from "../format.js";
import { rowView, texts } from "../parts/difference.js";
import { PAGE_SIZE, badge, databaseName, empty, filters, heading, pager, stacked, table, transactionLink } from "../parts/widgets.js";

/** @param {AuditEntry} entry */
const details = ({ note, cause, resource, payload, rows }) => [
  h("div", {}, note),
  resource && h("small", {}, "In ", databaseName(resource), cause && `: ${cause}`),
  payload != null && h("details", {}, h("summary", {}, "What was skipped"), texts({ Payload: payload })),
  rows?.length ? h("details", {}, h("summary", {}, `${counted(rows.length, "row")}, as shown then`), rows.map((row) => rowView(row))) : null,
];

/** @type {Page} */
export async function audit(visit) {
  const { query, get } = visit;
  /** @type {AuditList} */
  const list = await get("audit", { ...query, limit: PAGE_SIZE });
  const none = query.xid
    ? empty("No operator has acted on it", "Clear the search to see every action.")
    : empty("No operator has acted yet", "Each rollback, retry, keep, restore, skip, abandonment and discard is stored here, with who did it and when.");
  return [
    heading("Audit", "What operators have done. The newest is first."),
    filters(visit, { xid: "XID" }),
    h("section.card", {}, table(list.entries, (entry) => `${entry.at_ms} ${entry.xid}`, {
      "Who and when": (entry) => stacked(entry.operator, h("time", {}, date(entry.at_ms))),
      Action: (entry) => (entry.skipped ? badge(entry.action, "Skip") : badge(entry.action)),
      Transaction: (entry) => stacked(transactionLink(entry.xid, entry.name), h("code", {}, entry.xid)),
      Details: details,
    }, none), pager(visit, list.next)),
  ];
}
