// Small pieces that the pages share.

import { transactionPath, withQuery } from "../api.js";
import { h, submitted } from "../dom.js";
import { database, date, duration, label } from "../format.js";

/** The most lines on a page. */
export const PAGE_SIZE = 50;

/** Whether the caller may see row values and act, in some resources at least. @param {Overview} overview */
export const mayAct = ({ role }) => role === "operator" || role === "unchecked";

/** @param {string} path @param {Query} query @param {Child[]} children */
export const link = (path, query, ...children) => h("a", { href: `#/${withQuery(path, query)}` }, children);

/** @param {string} xid @param {string} name */
export const transactionLink = (xid, name) => link(transactionPath(xid), {}, name || xid);

/** @param {Child} title @param {Child} [subtitle] @param {Child} [tools] */
export const heading = (title, subtitle, tools) =>
  h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, subtitle)), h("div.buttons", {}, tools));

/** @param {string} title @param {Child} aside @param {Child[]} children */
export const card = (title, aside, ...children) =>
  h("section.card", { "data-key": title }, h("header", {}, h("h2", {}, title), h("span.muted", {}, aside)), children);

/** @param {string} title @param {Child} advice */
export const empty = (title, advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

/** @param {string} word A state or an action. @param {string} [text] */
export const badge = (word, text = label(word)) => h("span.badge", { "data-tone": word }, text);

/** A commit stands, even while it needs attention. @param {Summary} tx */
export const stateBadges = ({ state, committed }) => [committed && state !== "committed" && [badge("committed"), " "], badge(state)];

/** A main line, and a lesser one below. @param {Child} first @param {Child} second */
export const stacked = (first, second) => [h("div", {}, first), h("small", {}, second)];

/** @param {number | null} ms @param {Overview} overview */
export const ago = (ms, { now_ms }) =>
  ms == null ? "–" : h("time", { title: date(ms) }, now_ms - ms < 1000 ? "just now" : `${duration(now_ms - ms)} ago`);

/** @param {string} resource */
export const databaseName = (resource) => h("bdi", { title: resource }, database(resource));

/** @param {LockName} name */
export const lockName = ({ table: within, space, key }) => [
  h("bdi", {}, within), space && h("span.muted", {}, ` (${space})`), " ",
  key == null ? h("span.absent", { title: "Row values need an operator's token" }, "hidden") : h("code.value", {}, key),
];

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string | number} keyOf
 * @param {Record<string, (item: T) => Child>} columns By title. One that starts with `#` holds numbers.
 * @param {Child} otherwise What to show if there are no items.
 */
export function table(items, keyOf, columns, otherwise) {
  const kindOf = (/** @type {string} */ title) => (title.startsWith("#") ? "number" : "");
  const titles = Object.keys(columns).map((title) => h(`th.${kindOf(title)}`, { scope: "col" }, title.replace("#", "")));
  const rows = items.map((item) =>
    h("tr", { "data-key": keyOf(item) }, Object.entries(columns).map(([title, cell]) => h(`td.${kindOf(title)}`, {}, cell(item)))));
  return items.length ? h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows))) : otherwise;
}

/** @param {Summary[]} transactions @param {Overview} overview @param {Child} otherwise */
export const summaries = (transactions, overview, otherwise) =>
  h("div.moving", {}, table(transactions, (tx) => tx.xid, {
    Transaction: (tx) => stacked(transactionLink(tx.xid, tx.name), h("code", {}, tx.xid)),
    State: stateBadges,
    Service: (tx) => tx.application ?? "–",
    Began: (tx) => ago(tx.began_ms, overview),
    "#Decided in": (tx) => (tx.decided_ms && tx.began_ms ? duration(tx.decided_ms - tx.began_ms) : "–"),
    "#Branches": (tx) => tx.branch_count,
    Problem: (tx) => h("div.problem", {}, tx.problem),
  }, otherwise));

/** @param {Visit} visit @param {number | null} next */
export function pager({ path, query }, next) {
  const first = query.after && link(path, { ...query, after: null }, "← First page");
  const following = next != null && link(path, { ...query, after: next }, "Next page →");
  if (following) following.dataset.key = "next";
  return (first || following) && h("nav.pager", { "aria-label": "More" }, first, following);
}

/**
 * A form that sets the route's query.
 * @param {Visit} visit
 * @param {Record<string, string>} fields Each text field's title, by its name.
 * @param {Child} [more] Other controls, which apply at once.
 */
export function filters({ path, query }, fields, more) {
  const inputs = Object.entries(fields).map(([name, title]) =>
    h("label", {}, title, h("input", { name, value: query[name], autocomplete: "off", spellcheck: "false" })));
  const onsubmit = submitted((values) => (location.hash = `#/${withQuery(path, values)}`));
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => target.type !== "text" && target.form?.requestSubmit();
  const clear = Object.keys(query).length > 0 && link(path, {}, "Clear");
  return h("search", {}, h("form", { onsubmit, onchange }, inputs, more, h("button", {}, "Search"), clear));
}

/** The fields that find a row. @param {Overview} overview */
export const rowFields = (overview) => ({ resource: "Resource", table: "Table", ...(mayAct(overview) && { key: "Row key" }) });
