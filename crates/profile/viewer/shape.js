// @ts-check
// What of each stack the graph shows. No figure in a table depends on this.
/* exported shapeStacks */

/** The longest run of calls whose repeats are folded. It bounds the work for each frame. */
const LONGEST_CYCLE = 64;

/** @typedef {Stacks & {stacks: number[]}} Shape The stacks that are shown, and their frames. */

/**
 * @param {Slice} slice
 * @param {View} view
 * @returns {Shape}
 */
function shapeStacks({ profile, stacks }, view) {
  const { steps, starts } = profile;
  if (view.wait !== null) {
    const key = waitKey(profile, view.wait);
    stacks = stacks.filter((stack) => waitKey(profile, stack) === key);
  }
  let shape = { stacks, steps, starts, ends: view.noWakers ? profile.sleeperEnds : profile.ends };
  if (view.focus !== null) shape = focusOn(profile, shape, view.focus, view.inverted);
  if (view.folded) shape = foldRecursion(profile, shape);
  return view.inverted && profile.divider !== null ? withWakersFirst(profile.divider, shape) : shape;
}

/**
 * Turns each waker round and puts it first. Read backwards, a stack then starts at the sleeper's
 * leaf, whose weight is the Self of the table.
 * @param {number} divider
 * @param {Shape} shape
 */
function withWakersFirst(divider, shape) {
  const steps = shape.steps.slice();
  for (const stack of shape.stacks) {
    const frames = steps.subarray(shape.starts[stack], shape.ends[stack]);
    const sleeperLength = frames.indexOf(divider);
    if (sleeperLength >= 0) frames.reverse().subarray(frames.length - sleeperLength).reverse();
  }
  return { ...shape, steps };
}

/**
 * Keeps the stacks that hold a function: from its outermost call on, or up to its innermost.
 * @param {Profile} profile
 * @param {Shape} shape
 * @param {number} focus
 * @param {boolean} towardsCallers
 */
function focusOn({ frameFunction, sleeperEnds }, shape, focus, towardsCallers) {
  const [starts, ends] = [shape.starts.slice(), shape.ends.slice()];
  const stacks = shape.stacks.filter((stack) => {
    let found = false;
    for (let step = starts[stack]; step < sleeperEnds[stack]; step++) {
      if (frameFunction[shape.steps[step]] !== focus) continue;
      if (towardsCallers) ends[stack] = step + 1;
      else if (!found) starts[stack] = step;
      found = true;
    }
    return found;
  });
  return { stacks, steps: shape.steps, starts, ends };
}

/**
 * Drops each run of frames that repeats the run before it, so `a b a b c` becomes `a b c`. A stack
 * keeps its leaf and all its functions, and every call that is left was really made.
 * @param {Profile} profile
 * @param {Shape} shape
 */
function foldRecursion(profile, shape) {
  const steps = new Uint32Array(shape.steps.length);
  const ends = shape.ends.slice();
  // A frame that is new to its stack repeats nothing, and most are.
  const lastStack = new Int32Array(profile.frameName.length).fill(-1);
  for (const stack of shape.stacks) {
    const start = shape.starts[stack];
    let end = start;
    for (let step = start; step < shape.ends[stack]; step++) {
      const frame = (steps[end++] = shape.steps[step]);
      if (lastStack[frame] === stack) end -= repeatedRun(steps, start, end);
      lastStack[frame] = stack;
    }
    ends[stack] = end;
  }
  return { ...shape, steps, ends };
}

/**
 * The length of the run that stands twice just before `end`, or 0.
 * @param {Uint32Array} steps
 * @param {number} start
 * @param {number} end
 */
function repeatedRun(steps, start, end) {
  for (let length = 1; length <= LONGEST_CYCLE && 2 * length <= end - start; length++) {
    let same = 0;
    while (same < length && steps[end - 1 - same] === steps[end - 1 - same - length]) same++;
    if (same === length) return length;
  }
  return 0;
}
