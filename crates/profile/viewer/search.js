// @ts-check
// Which frames and stacks a search matches.
/* exported findMatches, IN_SLEEPER, IN_WAKER */

/**
 * @typedef {object} Matches
 * @property {Uint8Array} frames 1 for each that matches.
 * @property {Uint8Array} stacks For each, 0 or the side that matches: the sleeper's, if both do.
 */

const IN_SLEEPER = 1;
const IN_WAKER = 2;

/**
 * @param {Profile} profile
 * @param {Stacks} stacks
 * @param {string} query
 * @param {boolean} wakersFirst Whether each stack's waker stands before its sleeper.
 * @returns {Matches | null} Null if the query is empty or not a valid expression.
 */
function findMatches(profile, { steps, starts, ends }, query, wakersFirst) {
  const test = query ? frameTest(profile, query) : null;
  if (!test) return null;
  const frames = new Uint8Array(profile.frameName.length).map((_, frame) => Number(test(frame)));
  const stacks = new Uint8Array(profile.stackCount);
  for (let stack = 0; stack < stacks.length; stack++) {
    const [start, end] = [starts[stack], ends[stack]];
    let side = IN_SLEEPER;
    for (let depth = 0; depth < end - start && !stacks[stack]; depth++) {
      const frame = steps[wakersFirst ? end - 1 - depth : start + depth];
      if (frame === profile.divider) side = IN_WAKER;
      if (frames[frame]) stacks[stack] = side;
    }
  }
  return { frames, stacks };
}

/**
 * `is:` names an entry of the legend, and `in:` looks at a frame's program or library.
 * @param {Profile} profile
 * @param {string} query
 * @returns {((frame: number) => boolean) | null}
 */
function frameTest({ styles, modules, frameName, frameStyle, frameModule }, query) {
  const style = styles.findIndex(({ label }) => `is:${label}`.toLowerCase() === query.toLowerCase());
  if (style >= 0) return (frame) => frameStyle[frame] === style;
  const inModule = /^in:([^:].*)/.exec(query);
  const test = nameTest(inModule ? inModule[1] : query);
  return test && ((frame) => test(inModule ? modules[frameModule[frame]] : frameName[frame]));
}

/**
 * Text matches in any letter case, and `/.../` is a regular expression.
 * @param {string} query
 * @returns {((name: string) => boolean) | null}
 */
function nameTest(query) {
  const slashed = /^\/(.+)\/$/.exec(query);
  if (!slashed) {
    const text = query.toLowerCase();
    return (name) => name.toLowerCase().includes(text);
  }
  try {
    const pattern = new RegExp(slashed[1]);
    return (name) => pattern.test(name);
  } catch (syntaxError) {
    return null;
  }
}
