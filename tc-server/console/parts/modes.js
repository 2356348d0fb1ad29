// What each mode, and each state of its branches, is called.

import { h } from "../dom.js";
import { label } from "../format.js";

/** @type {Record<Mode, string>} */
const NAMES = { at: "AT", tcc: "TCC", saga: "Saga", xa: "XA", message: "Message" };

/** Where a mode has a better word than the API's. @type {Record<Mode, Record<string, string | undefined>>} */
const STATES = {
  at: {},
  tcc: { ready: "Tried", committing: "Confirming", committed: "Confirmed", undoing: "Cancelling", undone: "Cancelled", resolved: "Skipped" },
  saga: { ready: "Done", undoing: "Compensating", undone: "Compensated", resolved: "Skipped" },
  xa: { ready: "Prepared", undoing: "Rolling back", undone: "Rolled back", resolved: "Skipped" },
  message: { ready: "Scheduled", committing: "Delivering", committed: "Delivered", undoing: "Dropped", undone: "Dropped", resolved: "Skipped" },
};

/** @param {Mode} mode @param {string} state */
export const stateName = (mode, state) => STATES[mode][state] ?? label(state);

/** @param {Mode} mode */
export const modeTag = (mode) => h("span.mode", {}, NAMES[mode]);
