// What stopped an undo or makes a handler fail, and the ways past it.

import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { capitalised, count, counted, database, label } from "../format.js";
import { confirmAction, toast } from "./dialog.js";
import { modeTag } from "./modes.js";
import { ago, databaseName } from "./widgets.js";

/** @typedef {"before" | "written" | "now"} Side */

/** The key is among the columns, so a row that exists has some value. @param {Row} row @param {Side} side */
const isMissing = (row, side) => row.columns.length > 0 && row.columns.every((column) => column[side] == null);

/** @param {Row} row @param {Column} column @param {Side} side */
function value(row, column, side) {
  if (isMissing(row, side)) return h("span.absent", {}, "no row");
  if (column[side] == null) return h("span.absent", {}, "NULL");
  return column[side] === "" ? h("span.absent", {}, "empty text") : h("code.value", {}, column[side]);
}

/** Users' own texts, by their titles. @param {Record<string, string | null>} all */
export const texts = (all) => Object.entries(all).map(([title, text]) =>
  text != null && h("dl.row.text", {}, h("dt", {}, title), h("dd", {}, h("code.value", {}, text))));

/** @param {Row} row @param {Child} [choice] */
export function rowView(row, choice) {
  const lines = row.columns.map((column) => {
    const isChanged = column.now !== column.written;
    return h("tr", {},
      h("th", { scope: "row" }, column.name),
      h("td", {}, value(row, column, "before")),
      h(`td.${column.written === column.before ? "" : "written"}`, {}, value(row, column, "written")),
      h(`td.${isChanged ? "changed" : ""}`, {}, value(row, column, "now"), isChanged && h("span.mark", {}, "changed")));
  });
  const titles = ["Column", "Before", "Written", "Now"].map((title) => h("th", { scope: "col" }, title));
  // A database's own error travels as a row, since it may quote a value.
  if (!row.key && lines.length === 0) return texts({ [row.table ? `The database says of ${row.table}` : "The database says"]: row.problem });
  return h("div.row", {},
    h(choice ? "label.caption" : "div.caption", {}, choice, h("strong", {}, row.table), row.key && h("code.value", {}, row.key), h("span.muted", {}, row.problem)),
    lines.length > 0 && h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)));
}

/** @param {Transaction} tx */
export function outcome(tx) {
  if (tx.state === "needs_attention") return `${tx.name} still needs attention: look at its difference now.`;
  return `${tx.name} is ${label(tx.state).toLowerCase()}.`;
}

/** @param {ActionKind} action @param {Difference} difference @param {number} rows How many it applies to. */
function effectOf(action, { resource, whole_branch }, rows) {
  const these = `${rows === 1 ? "this row" : `these ${count(rows)} rows`} in ${database(resource)}`;
  const ending = "The rest of the transaction is undone, and it ends as resolved, not as rolled back.";
  if (action === "retry") return "The undo runs again, and earlier choices are forgotten. It stops again if anything is still in its way.";
  if (action === "restore") return `The values under Before are put back in ${these}. The outside change to these columns is lost. ${ending}`;
  if (whole_branch) return `All of this branch's changes in ${database(resource)} stay in place, including any that are not shown. ${ending}`;
  return `The values under Now stay in ${these}. Nothing that this transaction did there is taken back. ${ending}`;
}

/** @type {Partial<Record<ActionKind, string>>} */
const VERBS = { retry: "Retry the undo", keep: "Keep the current data", restore: "Restore the old data" };

/** @param {Overview} overview @param {string} xid @param {Difference} difference @param {ActionKind} action @param {number[]} ticked */
function ask(overview, xid, difference, action, ticked) {
  const all = difference.rows ?? [];
  const isByRow = action !== "retry" && !difference.whole_branch;
  const wanted = ticked.length ? ticked : [...all.keys()];
  const rows = isByRow ? wanted.filter((at) => action === "keep" || all[at].restorable) : undefined;
  if (rows?.length === 0) return toast("None of the ticked rows can be restored.");
  const left = rows ? all.length - rows.length + difference.more_rows : 0;
  const doomed = action === "restore" ? (rows ?? []).filter((at) => isMissing(all[at], "before")).length : 0;
  const effect = [
    h("p", {}, effectOf(action, difference, rows?.length ?? 0)),
    doomed > 0 && h("strong", {}, `This deletes ${counted(doomed, "row")} that did not exist before.`),
    !rows && h("p.muted", {}, `What stopped it: ${difference.cause}`),
    rows && h(`div.rows.${action}`, {}, rows.map((at) => rowView(all[at]))),
    left > 0 && h("p", {}, `That leaves ${counted(left, "row")} to decide. Nothing is written until every row has a choice.`),
    rows && h("p.muted", {}, "If a row has changed again since it was read, nothing is written, and you get a new difference."),
  ];
  const [path, body] = [`${transactionPath(xid)}/actions`, { action, difference: difference.id, rows }];
  confirmAction(overview, { verb: VERBS[action] ?? label(action), effect, isHarmless: action === "retry", path, body, outcome });
}

/** @param {Overview} overview @param {string} xid @param {Difference} difference */
function undoView(overview, xid, difference) {
  const { rows, more_rows, whole_branch, actions } = difference;
  const hasChoice = !whole_branch && actions.includes("keep") && (rows?.length ?? 0) > 1;
  const shown = rows?.map((row, at) => rowView(row, hasChoice && [
    h("input", { type: "checkbox", value: at }),
    actions.includes("restore") && !row.restorable && h("span.badge", {}, "Cannot be restored"),
  ]));
  const buttons = actions.map((action) => {
    const onclick = (/** @type {{currentTarget: Element}} */ { currentTarget }) => {
      const boxes = currentTarget.closest(".difference")?.querySelectorAll("input") ?? [];
      ask(overview, xid, difference, action, [...boxes].filter((box) => box.checked).map((box) => Number(box.value)));
    };
    return h("button", { onclick, "data-key": action }, `${VERBS[action] ?? label(action)}…`);
  });
  const advice = hasChoice ? "Tick rows to decide only those." : "The branch keeps its locks until you decide.";
  return [
    h("div.rows", {}, shown),
    more_rows > 0 && h("p.muted", {}, `And ${counted(more_rows, "more row")}, shown once these are decided.`),
    footer(rows ? advice : "Row values and actions need the token of an operator of this database.", buttons),
  ];
}

/** A branch that is not AT has no rows: it is retried or skipped. @param {Overview} overview @param {Transaction} tx @param {Difference} difference */
function handlerView(overview, tx, { id, work, if_skipped, retrying, error, payload, rows, actions }) {
  const shown = () => h("div.rows", {}, texts({ Error: error, Payload: payload }));
  const buttons = actions.map((action) => {
    const isHarmless = action === "retry";
    const verb = `${isHarmless ? "Retry" : "Skip"} ${work}`;
    const effect = () => (isHarmless ? h("p", {}, `${capitalised(work)} is tried again at once.`) : [
      h("p", {}, if_skipped),
      (error ?? payload) != null && shown(),
      retrying && h("p.muted", {}, "An attempt that is under way may still take effect."),
    ]);
    const request = { verb, isHarmless, path: `${transactionPath(tx.xid)}/actions`, body: { action, difference: id }, outcome };
    return h("button", { onclick: () => confirmAction(overview, { ...request, effect: effect() }), "data-key": action }, `${verb}…`);
  });
  const decision = tx.committed ? "The transaction has committed, and that stands." : "The transaction is rolling back.";
  const course = retrying ? "This is still retried, and clears by itself once it succeeds." : "This waits until you decide.";
  const limit = rows ? "" : " Its error, its payload and actions need the token of an operator of this resource.";
  return [shown(), footer(`${decision} ${course}${limit}`, buttons)];
}

/** @param {string} advice @param {Child} buttons */
const footer = (advice, buttons) => h("footer", {}, h("span.muted", {}, advice), h("div.buttons", {}, buttons));

/** @param {Overview} overview @param {Transaction} tx */
export const differenceViews = (overview, tx) => tx.differences.map((difference) => {
  const { id, branch, mode, work, retrying, resource, cause, seen_ms } = difference;
  // A new difference is a new element, so that no tick carries over to another row.
  return h("section.difference", { "data-key": id },
    h("header", {},
      h("h2", {}, `${capitalised(work)} ${retrying ? "keeps failing" : "stopped"}: ${cause}`),
      h("span.muted", {}, `Branch ${branch} · `, mode !== "at" && modeTag(mode), databaseName(resource), " · seen ", ago(seen_ms, overview))),
    mode === "at" ? undoView(overview, tx.xid, difference) : handlerView(overview, tx, difference));
});
