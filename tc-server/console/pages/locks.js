import { h } from "../dom.js";
import { count, counted, duration } from "../format.js";
import { PAGE_SIZE, ago, badge, card, databaseName, empty, filters, heading, lockName, rowFields, stacked, table, transactionLink } from "../parts/widgets.js";

const SHOWN_PARTIES = 5;

/** @param {Party[]} some @param {number} total @param {Overview} overview */
const parties = (some, total, { now_ms }) => [
  some.slice(0, SHOWN_PARTIES).map(({ xid, name, state, shared, since_ms }) =>
    h("div.line", {},
      xid ? transactionLink(xid, name) : "A local write",
      h("span.muted", {}, ` ${duration(now_ms - since_ms)}${shared ? ", shared" : ""} `),
      state && state !== "active" && badge(state))),
  total > SHOWN_PARTIES && h("small", {}, `${count(total)} in all`),
  total === 0 && h("span.muted", {}, "Nobody"),
];

/** @param {HeldLock | HotRow} row */
const keyOf = (row) => JSON.stringify([row.resource, row.table, row.space, row.key]);

/** @param {HeldLock | HotRow} row */
const rowName = (row) => stacked(lockName(row), databaseName(row.resource));

/** @type {Page} */
export async function locks(visit) {
  const { query, overview, get } = visit;
  /** @type {LockList} */
  const list = await get("locks", { ...query, limit: PAGE_SIZE });
  const most = Math.max(...list.hottest.map((row) => row.waits));
  const extent = list.matched > list.locks.length ? `The ${PAGE_SIZE} most wanted of ${count(list.matched)}; search for others` : counted(list.matched, "lock");
  const none = Object.keys(query).length
    ? empty("No lock matches", "A row is found by its key, or by one whole value of it.")
    : empty("No row is locked", "A transaction locks the rows that it writes, until it commits or is undone.");
  return [
    heading("Locks", "Who holds each row, and who waits for it."),
    filters(visit, rowFields(overview)),
    card("Held now", extent, h("div.moving", {}, table(list.locks, keyOf, {
      Row: rowName,
      "Held by": (lock) => parties(lock.holders, lock.holder_count, overview),
      Waiting: (lock) => parties(lock.waiters, lock.waiter_count, overview),
    }, none))),
    card("Hottest rows", "Forgotten after five minutes without a wait", table(list.hottest, keyOf, {
      Row: rowName,
      Waits: (row) => h("div.meter", {}, h("span", {}, count(row.waits)), h("i", { style: `width: ${(row.waits / most) * 12}rem` })),
      "#Time waited": (row) => duration(row.waited_ms),
      "#Last wait": (row) => ago(row.last_ms, overview),
    }, empty("Nobody has had to wait", "Rows that transactions compete for show here."))),
  ];
}
