// A line chart of the samples.

import { h, patch } from "../dom.js";
import { clock } from "../format.js";

/** @typedef {{field: keyof Sample, name: string, tone: string}} Series */
/** @typedef {{title: string, unit: (value: number) => string, series: Series[]}} Chart */

const [WIDTH, HEIGHT] = [1000, 100];
/** No line crosses a longer time without a measurement. */
const MAX_GAP_MS = 5000;

/** Where the pointer is, as a part of its chart's width. @type {{title: string, part: number} | undefined} */
let pointer;

/** The top of an axis, whose half is a round number too. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return ([2, 4, 6].find((step) => step * power >= most) ?? 10) * power;
}

/** @param {Chart} spec @param {Sample[]} all @param {number} from @param {number} to */
function drawing({ title, unit, series }, all, from, to) {
  const samples = all.filter((sample) => sample.at_ms >= from);
  const values = samples.flatMap((sample) => series.map(({ field }) => sample[field] ?? []).flat());
  const top = ceiling(Math.max(0, ...values));
  const partOf = (/** @type {Sample} */ sample) => (sample.at_ms - from) / (to - from);
  const line = (/** @type {Series} */ { field, tone }) => {
    const measured = samples.filter((sample) => sample[field] != null);
    const point = (/** @type {Sample} */ sample) => `${partOf(sample) * WIDTH} ${HEIGHT * (1 - (sample[field] ?? 0) / top)}`;
    const joins = (/** @type {number} */ at) => measured[at]?.at_ms - measured[at - 1]?.at_ms < MAX_GAP_MS;
    const steps = measured.map((sample, at) => `${joins(at) ? "L" : "M"}${point(sample)}`);
    const dots = measured.map((sample, at) => (joins(at) || joins(at + 1) ? "" : `M${point(sample)}h0`));
    return [h("path", { d: steps.join(""), "data-tone": tone }), h("path.dots", { d: dots.join(""), "data-tone": tone })];
  };
  const part = pointer?.title === title ? pointer.part : undefined;
  const pointed = part == null ? undefined : samples.find((sample) => partOf(sample) >= part);
  const legend = series.map(({ field, name, tone }) => {
    const value = (pointed ?? samples.at(-1))?.[field];
    return h("span.key", { "data-tone": tone }, name, h("b", {}, value == null ? "–" : unit(value)));
  });
  return [
    h("figcaption", {}, h("h2", {}, title), legend),
    h("div.y", { "aria-hidden": "true" }, [top, top / 2, 0].map((value) => h("span", {}, value ? unit(value) : 0))),
    h("div.plot", {},
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: at most ${unit(Math.max(0, ...values))}` }, series.map(line).reverse()),
      !values.some(Boolean) && h("p", {}, "None in this period"),
      pointed && h("div.cursor", { style: `left: ${partOf(pointed) * 100}%` }, h("span", {}, clock(pointed.at_ms)))),
    h("div.x", { "aria-hidden": "true" }, [from, (from + to) / 2, to].map((ms) => h("span", {}, clock(ms)))),
  ];
}

/** @param {Chart} spec @param {Sample[]} samples @param {number} from @param {number} to */
export function chart(spec, samples, from, to) {
  const follow = (/** @type {PointerEvent & {currentTarget: Element}} */ { type, clientX, currentTarget }) => {
    const box = currentTarget.querySelector(".plot")?.getBoundingClientRect();
    pointer = box && type === "pointermove" ? { title: spec.title, part: (clientX - box.left) / box.width } : undefined;
    patch(currentTarget, drawing(spec, samples, from, to));
  };
  return h("figure.card.chart", { onpointermove: follow, onpointerleave: follow }, drawing(spec, samples, from, to));
}
