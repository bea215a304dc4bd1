// @ts-check
// Profiles made from the page's own: with frames hidden, in a span of time, or comparing two spans.
// Every tab shows such a profile, and a stack has the same index in all of them.
/* exported HIDDEN_KINDS, simplified, doubled, during, against */

const HIDDEN_KINDS = ["kernel", "native", "inlined", "idle"];

/**
 * @param {Profile} profile
 * @param {string[]} hidden Some of `HIDDEN_KINDS`.
 * @param {boolean} mergesPools
 * @returns {Profile}
 */
function simplified(profile, hidden, mergesPools) {
  if (!hidden.length && !mergesPools) return profile;
  const { starts, frameKind, framePool, stackIsIdle, divider } = profile;
  const isHidden = frameKind.map((kinds) => hidden.some((kind) => kinds >> HIDDEN_KINDS.indexOf(kind) & 1));
  const [steps, sites, ends, sleeperEnds] = [profile.steps, profile.sites, profile.ends, profile.ends]
    .map((array) => array.slice());
  for (let stack = 0; stack < starts.length; stack++) {
    let [end, sleeperEnd] = [starts[stack], -1];
    for (let step = starts[stack]; step < ends[stack]; step++) {
      const frame = steps[step];
      if (isHidden[frame]) continue;
      if (frame === divider && sleeperEnd < 0) sleeperEnd = end;
      sites[end] = sites[step];
      steps[end++] = mergesPools ? framePool[frame] : frame;
    }
    ends[stack] = end;
    sleeperEnds[stack] = sleeperEnd < 0 ? end : sleeperEnd;
  }
  const sampleTypes = profile.sampleTypes.map((type) => {
    if (!hidden.includes("idle")) return type;
    return { ...type, weights: type.weights.map((weight, stack) => (stackIsIdle[stack] ? 0 : weight)) };
  });
  return { ...profile, steps, sites, ends, sleeperEnds, sampleTypes };
}

/**
 * @param {Profile} profile
 * @param {Span} span
 * @returns {Profile}
 */
function during(profile, span) {
  const shares = profile.times.sharesIn(span);
  const sampleTypes = profile.sampleTypes.map((type) => {
    if (profile.hasAmounts) return { ...type, weights: amountsDuring(profile.times, type, span) };
    const weights = type.weights.slice();
    for (let stack = 0; stack < weights.length; stack++) {
      weights[stack] = Math.round(weights[stack] * shares[stack]);
    }
    return { ...type, weights };
  });
  return { ...profile, sampleTypes };
}

/**
 * Each stack twice, so that the second can be a base's.
 * @param {Profile} profile
 * @returns {Profile}
 */
function doubled(profile) {
  /** @type {(array: Uint32Array, shift: number) => Uint32Array} */
  const twice = (array, shift) => {
    const both = new Uint32Array(2 * array.length);
    both.set(array);
    both.set(array.map((value) => value + shift), array.length);
    return both;
  };
  const [steps, sites, stackLabels] = [profile.steps, profile.sites, profile.stackLabels]
    .map((array) => twice(array, 0));
  const [starts, ends, sleeperEnds] = [profile.starts, profile.ends, profile.sleeperEnds]
    .map((array) => twice(array, profile.stepCount));
  const stackCount = 2 * profile.stackCount;
  return { ...profile, steps, sites, stackLabels, starts, ends, sleeperEnds, stackCount, isDifferential: true };
}

/**
 * Compares two spans of one profile, with the base scaled to the same total.
 * @param {Profile} both That profile, doubled.
 * @param {Profile} now
 * @param {Profile} base
 * @returns {Profile}
 */
function against(both, now, base) {
  const sampleTypes = now.sampleTypes.map((type, index) => {
    const { weights } = base.sampleTypes[index];
    const [after, before] = [type.weights, weights].map((all) => all.reduce((sum, each) => sum + each, 0));
    const baseScale = after && before ? after / before : 1;
    return { ...type, baseScale, weights: type.weights.concat(weights.map((weight) => -weight * baseScale)) };
  });
  return { ...both, sampleTypes };
}
