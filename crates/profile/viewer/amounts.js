// @ts-check
// Events that have weights of their own: timed or weighed hits, and a heap's blocks.
/* exported BYTES, amountsDuring, heapSizes, peakText */

const BYTES = { name: "", unit: "bytes" };

/**
 * By stack, its weight in a span, as `report --from --to` finds it.
 * @param {Times} times
 * @param {SampleType} type
 * @param {Span} span
 */
function amountsDuring(times, { weights, isCount, isInUse }, [first, last]) {
  const { stacks, starts, counts, amounts, endUs } = times;
  if (isInUse && last >= endUs) return weights;
  const [from, to] = [first > 0 && !isInUse ? first : -Infinity, last < endUs ? last : Infinity];
  const [inside, whole] = [new Float64Array(weights.length), new Float64Array(weights.length)];
  for (let event = 0; event < stacks.length; event++) {
    const [amount, start] = [amounts[event], starts[event]];
    if (!isInUse && (amount < 0 || (amount > 0 && start < 0))) continue;
    const size = isCount ? (amount < 0 ? -1 : 1) * counts[event] : amount;
    whole[stacks[event]] += size;
    if (start >= from && start < to) inside[stacks[event]] += size;
  }
  return weights.map((weight, stack) => {
    if (isInUse) return Math.max(inside[stack], 0);
    return Math.round(weight * (whole[stack] ? inside[stack] / whole[stack] : (last - first) / endUs));
  });
}

/**
 * By pixel, the most that was live there in the stacks that the filters keep.
 * @param {Slice} slice
 * @param {number} width
 * @param {{bytes: number, us: number}} peak Is set to the most of all.
 */
function heapSizes({ profile, filters }, width, peak) {
  const { stacks, starts, amounts, endUs } = profile.times;
  const passes = profile.labelSets.map((labels) => hasLabels(labels, filters));
  const sizes = new Float64Array(width);
  let [live, x] = [0, 0];
  for (let event = 0; event < stacks.length; event++) {
    while (x < width - 1 && x + 1 <= (starts[event] * width) / endUs) sizes[++x] = live;
    if (passes[profile.stackLabels[stacks[event]]]) live += amounts[event];
    // Events of the same microsecond are in no order.
    if (starts[event + 1] === starts[event]) continue;
    sizes[x] = Math.max(sizes[x], live);
    if (live > peak.bytes) [peak.bytes, peak.us] = [live, starts[event]];
  }
  return sizes.fill(live, x + 1);
}

/** @param {{bytes: number, us: number}} peak */
function peakText({ bytes, us }) {
  return `Peak: ${formatWeight(bytes, BYTES)} at ${formatMoment(us)}`;
}
