// @ts-check
// Weights and shares as text.
/* exported formatWeight, formatShare, formatAmount, shareOf */

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @type {Map<string, [number, string][]>} */
const UNIT_SCALES = new Map([
  ["nanoseconds", [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]],
  ["microseconds", [[1e6, "s"], [1e3, "ms"], [1, "µs"]]],
  ["thousandths", [[1e3, "samples"]]],
  ["millionths", [[1e6, "samples"]]],
  ["billionths", [[1e9, "samples"]]],
  ["trillionths", [[1e12, "samples"]]],
  ["bytes", [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]],
]);

/**
 * @param {number} weight
 * @param {{name: string, unit: string}} sampleType
 */
function formatWeight(weight, { name, unit }) {
  const scales = UNIT_SCALES.get(unit);
  if (weight === 1 && unit === "count") return `1 ${name.replace(/^(sample|hit|wait|event)s$/, "$1")}`;
  if (!scales) return `${NUMBERS.format(weight)} ${unit === "count" ? name : unit}`;
  if (!weight) return "0";
  const [size, symbol] = scales.find(([least]) => weight >= least) || scales[scales.length - 1];
  return `${NUMBERS.format(weight / size)} ${symbol}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.01 ? "<0.01%" : `${percent.toFixed(2)}%`;
}

/**
 * @param {Slice} slice
 * @param {Amount} amount
 */
function signOf({ profile }, { change }) {
  if (!profile.isDifferential || !change) return "";
  return change > 0 ? "+" : "−";
}

/**
 * An amount, or in a differential profile its change.
 * @param {Slice} slice
 * @param {Amount} amount
 * @param {boolean} isBare Leaves out what is counted, where a heading says that.
 */
function formatAmount(slice, amount, isBare = false) {
  const weight = Math.abs(amount.change);
  if (slice.profile.isDifferential && amount.size && !weight && !isBare) return "no change";
  const isCount = !UNIT_SCALES.has(slice.sampleType.unit);
  const text = isBare && isCount ? NUMBERS.format(weight) : formatWeight(weight, slice.sampleType);
  return signOf(slice, amount) + text;
}

/**
 * An amount's share of a whole. A change is measured against the base, as pprof does.
 * @param {Slice} slice
 * @param {Amount} amount
 */
function shareOf(slice, amount, whole = slice.total) {
  return signOf(slice, amount) + formatShare(Math.abs(amount.change), whole.before || whole.after);
}
