// Numbers and times, in words.

const COUNT = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
/** @type {[number, string][]} */
const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];

export const count = COUNT.format;
export const rough = ROUGH.format;
export const clock = CLOCK.format;
export const date = DATE.format;

/** @param {number} number @param {string} one @param {string} [many] */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {number} ms */
export function duration(ms) {
  const [size, unit] = UNITS.find(([least]) => ms >= least) ?? [1, "ms"];
  const amount = Math.max(ms, 0) / size;
  return `${amount < 10 ? Number(amount.toFixed(1)) : Math.floor(amount)} ${unit}`;
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** One of the API's words, such as `rolled_back`. @param {string} word */
export const label = (word) => capitalised(word.replaceAll("_", " "));

/** A resource's id without its mode and UUID. @param {string} resource */
export const database = (resource) => resource.replace(/\/[^/]*$/, "");
