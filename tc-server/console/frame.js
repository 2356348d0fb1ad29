// What surrounds every page: the side bar, the theme and the keyboard's shortcuts.

import { refresh, token } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { count } from "./format.js";
import { openDialog } from "./parts/dialog.js";

/** Each one's route, name and icon. */
const SECTIONS = [
  ["", "Overview", "M2 10h3l2.5-6 5 12 2.5-6h3"],
  ["attention", "Needs attention", "M10 3l8 14H2zM10 8.5v3.5M10 14.5v0"],
  ["transactions", "Transactions", "M3 6.5h14l-3.5-3.5M17 13.5H3l3.5 3.5"],
  ["locks", "Locks", "M4.5 9h11v8h-11zM7 9V6a3 3 0 016 0v3"],
  ["services", "Services", "M3 3.5h14v5H3zM3 11.5h14v5H3zM6 6v0M6 14v0"],
  ["audit", "Audit", "M5 2.5h10v15H5zM8 7h4M8 10h4M8 13h2"],
];
const THEME = "tutti.theme";
const THEMES = ["system", "light", "dark"];
const HELP = [
  ["1 – 6", "Go to a page"],
  ["/", "Search"],
  ["j, k", "Go to the next or the previous row"],
  ["p", "Pause or resume updates"],
  ["t", "Change the theme"],
  ["Esc", "Leave a field, a list or a dialog"],
  ["?", "Show this"],
];

const root = document.documentElement;
let paused = false;
let redraw = () => {};

/** A list that changes every second holds still while the keyboard is in it. */
export const isPaused = () => paused || Boolean(document.activeElement?.closest(".moving"));

/** @param {string} path @param {Overview | undefined} overview */
export function drawSide(path, overview) {
  redraw = () => patch(byId("side"), side(path === "orphans" ? "services" : path, overview));
  redraw();
}

/** @param {string} current @param {Overview | undefined} overview */
function side(current, overview) {
  const stuck = overview?.stats.needs_attention ?? 0;
  const links = SECTIONS.map(([path, name, d]) =>
    h("a", { href: `#/${path}`, "aria-current": path === current && "page" },
      h("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d })),
      name,
      path === "attention" && stuck > 0 && h("span.tally", {}, count(stuck))));
  const who = overview && (overview.role === "unchecked" ? "No sign-in is required" : `${overview.caller} · ${overview.role}`);
  return [
    h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), "Tutti", h("small", {}, overview?.version)),
    h("nav", { "aria-label": "Pages", hidden: !overview }, links),
    h("div.tools", {},
      h("button", { onclick: togglePause, hidden: !overview }, h(`i.pulse.${isPaused() ? "" : "live"}`), isPaused() ? "Paused" : "Live updates"),
      h("button", { onclick: nextTheme }, `Theme: ${root.dataset.theme}`),
      h("button", { onclick: help }, "Shortcuts", h("kbd", {}, "?")),
      overview && token.get() && h("button", { onclick: signOut }, "Sign out"),
      who && h("small", {}, who)),
  ];
}

function togglePause() {
  paused = !paused;
  redraw();
}

function nextTheme() {
  root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length];
  localStorage.setItem(THEME, root.dataset.theme);
  redraw();
}

function signOut() {
  token.forget();
  byId("main").replaceChildren();
  refresh();
}

function help() {
  const keys = HELP.map(([key, meaning]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, meaning)]);
  const dialog = openDialog("Keyboard shortcuts", h("dl.keys", {}, keys), h("footer", {}, h("button", { onclick: () => dialog.close() }, "Close")));
}

/** @param {number} by */
function step(by) {
  const rows = [...byId("main").querySelectorAll("tbody tr:has(a)")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(at + by, 0)]?.querySelector("a")?.focus();
}

function search() {
  const field = byId("main").querySelector("search input");
  if (field instanceof HTMLElement) field.focus();
  else location.hash = "#/transactions";
}

/** @type {Record<string, (() => unknown) | undefined>} */
const SHORTCUTS = {
  ...Object.fromEntries(SECTIONS.map(([path], at) => [at + 1, () => (location.hash = `#/${path}`)])),
  "/": search, j: () => step(1), k: () => step(-1), p: togglePause, t: nextTheme, "?": help,
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  const shortcut = SHORTCUTS[event.key];
  if (event.key === "Escape") byId("main").focus({ preventScroll: true });
  else if (shortcut && !document.activeElement?.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    shortcut();
  }
});
addEventListener("focusin", () => redraw());
// Following the link would change the route.
byId("skip").onclick = (event) => {
  event.preventDefault();
  byId("main").focus();
};
root.dataset.theme = localStorage.getItem(THEME) ?? THEMES[0];
