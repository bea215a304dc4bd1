// @ts-check
// A differential profile's totals as they were recorded, and what scaling did to its figures.
/* exported isScaled, trueTotal, comparisonText */

/** @param {Slice} slice */
function isScaled({ profile, sampleType }) {
  if (!profile.isDifferential) return false;
  if (sampleType.baseScale !== null) return sampleType.baseScale !== 1;
  return profile.notes.some(([key, value]) => key === "base" && value.endsWith("scaled to the same total"));
}

/**
 * The total before scaling, or null if the profile does not tell.
 * @param {Slice} slice
 */
function trueTotal(slice) {
  const { total, sampleType } = slice;
  if (!isScaled(slice)) return total;
  if (sampleType.baseScale === null) return null;
  const amount = new Amount();
  amount.add(total.after);
  amount.add(-Math.round(total.before / sampleType.baseScale));
  return amount;
}

/** @param {Slice} slice */
function comparisonText(slice) {
  const { sampleType } = slice;
  const total = trueTotal(slice);
  const now = formatWeight(slice.total.after, sampleType);
  const meaning = "to the same total, so a box shows how its share changed.";
  if (!total) return `Now ${now}. The base is scaled ${meaning}`;
  const totals = `Base ${formatWeight(total.before, sampleType)}, now ${now}.`;
  if (!isScaled(slice)) return `${totals} A box shows how its weight changed.`;
  return `${totals} The base is scaled ×${Number(Number(sampleType.baseScale).toPrecision(3))} ${meaning}`;
}
