import { h } from "../dom.js";
import { count, counted, duration, rough } from "../format.js";
import { chart } from "../parts/chart.js";
import { card, empty, heading, link, summaries } from "../parts/widgets.js";

const PERIODS = [1, 5, 15];
const HELD_UP = { problem: true, oldest: true };

/** @type {import("../parts/chart.js").Chart[]} */
const CHARTS = [
  {
    title: "Rate", unit: (value) => `${rough(value)}/s`,
    series: [{ field: "committed", name: "Commits", tone: "committed" }, { field: "rolled_back", name: "Rollbacks", tone: "failed" }],
  },
  {
    title: "Time to a decision", unit: duration,
    series: [{ field: "latency_p50_ms", name: "Median", tone: "active" }, { field: "latency_p99_ms", name: "p99", tone: "waited" }],
  },
  { title: "Lock waits", unit: (value) => `${rough(value)}/s`, series: [{ field: "lock_waits", name: "Ended", tone: "waited" }] },
  { title: "Length of lock waits", unit: duration, series: [{ field: "lock_wait_p99_ms", name: "p99", tone: "waited" }] },
];

/** @type {Page} */
export async function overview({ query, overview: state, get }) {
  const { stats, samples, now_ms, started_ms } = state;
  /** @type {TransactionList} */
  const held = await get("transactions", { ...HELD_UP, limit: 5 });
  const minutes = PERIODS.find((period) => String(period) === query.minutes) ?? 5;
  const periods = PERIODS.map((period) => h("a", { href: `#/?minutes=${period}`, "aria-current": period === minutes && "true" }, `${period} min`));
  /** @param {string} title @param {number} number @param {string} href @param {string} [tone] */
  const figure = (title, number, href, tone) => h("a.card.figure", { href, "data-tone": number > 0 && tone }, title, h("b", {}, count(number)));
  const quiet = stats.sessions
    ? empty("Nothing is held up", "A transaction shows here while it waits for a lock, a service or an operator.")
    : empty("No service is connected yet", ["Connect one with ", h("code", {}, `Client::connect("${location.origin}")`), "."]);
  return [
    heading("Overview", `The coordinator has run for ${duration(now_ms - started_ms)}.`, h("nav.periods", { "aria-label": "Period" }, periods)),
    h("div.notices", {},
      stats.needs_attention > 0 && h("p.notice", { "data-tone": "stuck" },
        `${counted(stats.needs_attention, "transaction needs", "transactions need")} attention: a branch has stopped, or keeps failing.`, link("attention", {}, "Review →")),
      stats.unserved_orders > 0 && h("p.notice", { "data-tone": "waited" },
        `${counted(stats.unserved_orders, "branch waits", "branches wait")} for a service to connect.`, link("services", {}, "See which →"))),
    h("div.figures", {},
      figure("Open transactions", stats.open_transactions, "#/transactions?state=open"),
      figure("Need attention", stats.needs_attention, "#/attention", "stuck"),
      figure("Locks", stats.locks, "#/locks"),
      figure("Waiting for locks", stats.waiters, "#/locks"),
      figure("Connected services", stats.sessions, "#/services")),
    h("div.charts", {}, CHARTS.map((spec) => chart(spec, samples, now_ms - minutes * 60_000, now_ms))),
    card("Held up", held.next != null && link("transactions", { state: "problem", oldest: true }, `All ${count(held.matched)} →`), summaries(held.transactions, state, quiet)),
  ];
}
