// A transaction and its branches as bars on a time axis.

import { h } from "../dom.js";
import { capitalised, database, duration } from "../format.js";
import { modeTag, stateName } from "./modes.js";

/** @typedef {{tone: keyof typeof MEANINGS, from: number, to: number, text?: string}} Bar */

const MEANINGS = {
  active: "Phase one",
  ready: "Ready, and waiting",
  waited: "Waiting for a lock",
  committed: "Finishing the commit",
  rolled_back: "Undoing",
  failed: "Retrying",
  stuck: "Needing attention",
  acted: "Operator",
};
/** Their changes show only after their commit orders, so messages wait for those. */
const COMMITS_LATE = ["tcc", "xa"];
/** A pause this long may be drawn short, if it also dwarfs the usual one. */
const LONG_PAUSE_MS = 1000;
const DWARFING = 20;
/** In percent of the axis. */
const TICK_SPACING = 9;

/**
 * Milliseconds of work may be followed by hours of waiting, so the axis is linear but for breaks in long pauses.
 * @param {number[]} moments
 */
function axisOf(moments) {
  const times = [...new Set(moments)].sort((a, b) => a - b);
  const gaps = times.slice(1).map((time, at) => time - times[at]);
  const usual = gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) / 3)];
  const isBreak = (/** @type {number} */ gap) => gap > Math.max(LONG_PAUSE_MS, usual * DWARFING);
  const breakWidth = gaps.filter((gap) => !isBreak(gap)).reduce((sum, gap) => sum + gap, 0) / 4;
  let width = 0;
  const offsets = [0, ...gaps.map((gap) => (width += isBreak(gap) ? breakWidth : gap))];
  const places = new Map(times.map((time, at) => [time, (offsets[at] / (width || 1)) * 100]));
  const breaks = gaps.flatMap((gap, at) => (isBreak(gap) ? [{ from: times[at], to: times[at + 1] }] : []));
  return { times, breaks, place: (/** @type {number} */ time) => places.get(time) ?? 0 };
}

/** The ordinary course of a branch, or of the whole. @param {Transaction} tx @param {Branch | null} branch @param {number} end @returns {Bar[]} */
function phasesOf(tx, branch, end) {
  const [decided, tone] = [tx.decided_ms ?? end, /** @type {Bar["tone"]} */ (tx.committed ? "committed" : "rolled_back")];
  if (!branch) return [{ tone: "active", from: tx.began_ms ?? end, to: decided }, ...(tx.decided_ms ? [{ tone, from: decided, to: end }] : [])];
  const { mode, registered_ms, reported_ms, finished_ms } = branch;
  const isMessage = mode === "message";
  const ahead = isMessage && tx.committed ? tx.branches.filter((it) => COMMITS_LATE.includes(it.mode)) : [];
  const turn = Math.max(decided, ...ahead.map((it) => it.finished_ms ?? end));
  const onCommit = isMessage || COMMITS_LATE.includes(mode) ? stateName(mode, "committing") : "Cleaning up";
  /** @type {(Bar | false)[]} */
  const bars = [
    !isMessage && { tone: "active", from: registered_ms, to: reported_ms ?? decided },
    (isMessage || reported_ms != null) && { tone: "ready", from: reported_ms ?? registered_ms, to: turn, text: mode === "at" ? "Holding locks" : stateName(mode, "ready") },
    tx.decided_ms != null && ahead.every((it) => it.finished_ms != null)
      && { tone, from: turn, to: finished_ms ?? end, text: tx.committed ? onCommit : stateName(mode, "undoing") },
  ];
  return bars.filter((bar) => bar !== false);
}

/** @param {Transaction} tx @param {Branch | null} branch @param {number} end @returns {Bar[]} */
function barsOf(tx, branch, end) {
  const moments = tx.timeline.filter((moment) => moment.branch === (branch?.number ?? null));
  const bars = phasesOf(tx, branch, end);
  moments.forEach(({ kind, at_ms: from, until_ms, text }, at) => {
    // A handler goes on failing while it needs attention.
    if (kind === "stuck") bars.push({ tone: kind, from, to: moments.slice(at + 1).find((it) => it.kind !== "failed")?.at_ms ?? end, text });
    if (kind === "waited" || kind === "failed" || kind === "acted") bars.push({ tone: kind, from, to: until_ms ?? from, text });
  });
  return bars.filter(({ from, to }) => to >= from);
}

/** @param {Transaction} tx @param {number} now */
export function timeline(tx, now) {
  const end = Math.max(tx.settled ? 0 : now, ...tx.timeline.map((moment) => moment.until_ms ?? moment.at_ms));
  const lanes = [null, ...tx.branches].map((branch) => ({
    title: branch?.resource ?? tx.xid,
    name: branch ? [`${branch.number} · `, branch.mode !== "at" && modeTag(branch.mode), database(branch.resource)] : "Transaction",
    bars: barsOf(tx, branch, end),
  }));
  const bars = lanes.flatMap((lane) => lane.bars);
  const { times, breaks, place } = axisOf(bars.flatMap(({ from, to }) => [from, to]));
  const span = (/** @type {{from: number, to: number}} */ { from, to }) => `left: ${place(from)}%; width: ${place(to) - place(from)}%`;
  let last = -Infinity;
  const ticks = times.filter((time) => {
    const fits = time === times.at(-1) || (place(time) - last >= TICK_SPACING && place(time) <= 100 - TICK_SPACING);
    if (fits) last = place(time);
    return fits;
  });
  const draw = (/** @type {Bar} */ bar) =>
    h("i.bar", { "data-tone": bar.tone, style: span(bar), title: `${capitalised(bar.text ?? MEANINGS[bar.tone])} · ${duration(bar.to - bar.from)}` });
  const used = Object.entries(MEANINGS).filter(([tone]) => bars.some((bar) => bar.tone === tone));
  return h("div.timeline", { role: "img", "aria-label": "The branches on a time axis. The list of events says the same." },
    h("div.lane.axis", {}, h("span"), h("div", {}, ticks.map((time) => h("span", { style: `left: ${place(time)}%` }, duration(time - times[0]))))),
    lanes.map((lane) =>
      h("div.lane", {}, h("span", { title: lane.title }, lane.name), h("div", {}, lane.bars.map(draw), breaks.map((pause) => h("i.break", { style: span(pause) }))))),
    h("div.legend", {},
      used.map(([tone, meaning]) => h("span.key", { "data-tone": tone }, meaning)),
      breaks.length > 0 && h("span.muted", {}, "A cut marks a long pause that is drawn short.")));
}
