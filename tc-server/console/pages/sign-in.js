import { refresh, token } from "../api.js";
import { h, submitted } from "../dom.js";
import { capitalised } from "../format.js";

/** @param {string | null} refusal Why the last token was refused. */
export function signIn(refusal) {
  const onsubmit = submitted((fields) => {
    token.set(fields.token.trim());
    refresh();
  });
  // A header can hold nothing else.
  const shape = { pattern: "\\s*[!-~]+\\s*", title: "A token has only ASCII characters, and no spaces." };
  return h("form.card.sign-in", { onsubmit },
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "This coordinator needs a viewer's or an operator's token. It is kept until you close this tab."),
    h("label", {}, "Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off", ...shape })),
    h("p.refusal", { role: "alert" }, refusal && capitalised(refusal)),
    h("button.primary", {}, "Sign in"),
    h("small", {}, "Tokens are made with ", h("code", {}, "tutti token new"), "."));
}
