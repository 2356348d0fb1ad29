// The resources that a transaction waits for and nobody serves, and the way to give one up.

import { transactionPath } from "../api.js";
import { h } from "../dom.js";
import { counted, database } from "../format.js";
import { confirmAction } from "./dialog.js";
import { outcome } from "./difference.js";
import { modeTag } from "./modes.js";
import { databaseName } from "./widgets.js";

/** @param {Overview} overview @param {string} xid @param {Unserved} unserved */
const ask = (overview, xid, { resource, branch_count, if_abandoned }) => confirmAction(overview, {
  verb: "Abandon the resource",
  effect: [
    h("p.notice", { "data-tone": "stuck" }, h("strong", {}, "This cannot be taken back. If its service is only down, start it instead.")),
    h("p", {}, `The transaction is finished without its ${counted(branch_count, "branch", "branches")} in `, h("code.value", {}, resource), "."),
    h("p", {}, if_abandoned),
    h("label.tick", {}, h("input", { type: "checkbox", required: true }), `I have checked that ${database(resource)} is gone for good.`),
  ],
  path: `${transactionPath(xid)}/actions`,
  body: { action: "abandon", resource },
  outcome,
});

/** @param {Overview} overview @param {Transaction} tx */
export const unservedViews = (overview, tx) => tx.unserved.map((it) =>
  h("div.notice.unserved", { "data-tone": "waited", "data-key": it.resource },
    h("span", {}, "No connected service serves ", modeTag(it.mode), h("strong", {}, databaseName(it.resource)),
      `, so ${counted(it.branch_count, "branch waits", "branches wait")}. Start one.`),
    it.may_abandon && h("button", { onclick: () => ask(overview, tx.xid, it) }, "Abandon…")));
