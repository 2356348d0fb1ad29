// Dialogs, and the confirmation that every action goes through.

import { Failure, call, refresh } from "../api.js";
import { byId, h, patch, submitted } from "../dom.js";
import { capitalised } from "../format.js";

const NAME = "tutti.name";
const TOAST_MS = 8000;
let toastTimer = 0;

/** @param {Child} text */
export function toast(text) {
  patch(byId("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** @param {string} title @param {Child[]} children */
export function openDialog(title, ...children) {
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title }, h("h2", {}, title), children));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Says what an action will do, and posts it once that is confirmed. What it posts is fixed when it opens.
 * @template T
 * @param {Overview} overview
 * @param {object} action
 * @param {string} action.verb
 * @param {Child} action.effect
 * @param {boolean} [action.isHarmless]
 * @param {string} action.path
 * @param {object} action.body
 * @param {(answer: T) => Child} action.outcome
 */
export function confirmAction({ role }, { verb, effect, isHarmless, path, body, outcome }) {
  const name = localStorage.getItem(NAME);
  const asksName = role === "unchecked";
  const refusal = h("p.refusal", { role: "alert" });
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const confirm = h(`button.${isHarmless ? "primary" : "danger"}`, { type: "submit" }, verb);

  const onsubmit = submitted(async ({ by, note }) => {
    if (by) localStorage.setItem(NAME, by);
    confirm.toggleAttribute("disabled", true);
    // From here on, closing the dialog calls nothing back.
    patch(cancel, "Close");
    try {
      toast(outcome(await call(path, { body: { ...body, by, note: note || undefined } })));
      dialog.close();
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      const doubt = "The coordinator did not confirm this. It may have been stored, so look at the audit trail.";
      const text = error.isOutage ? doubt : capitalised(error.message);
      if (dialog.open) patch(refusal, text);
      else toast(text);
      // After a conflict, the same request can only fail again.
      confirm.toggleAttribute("disabled", error.status === 409);
      cancel.focus();
    }
    refresh();
  });

  const dialog = openDialog(`${verb}?`, h("form", { onsubmit },
    effect,
    asksName && h("label", {}, "Your name", h("input", { name: "by", value: name, required: true, autofocus: !name })),
    h("label", {}, "Note for the audit trail (optional; viewers see it)", h("textarea", { name: "note", rows: 2, autofocus: true })),
    refusal,
    h("footer", {}, cancel, confirm)));
  dialog.addEventListener("close", refresh);
}
