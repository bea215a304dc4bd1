// @ts-check
// When each sample and wait happened, in microseconds from the profile's start.
/* exported Times, RUNNING, BLOCKED, RUNNABLE, STATE_NAMES, formatTime, formatMoment */

const [RUNNING, BLOCKED, RUNNABLE] = [0, 1, 2];
const STATE_NAMES = ["running", "blocked", "runnable"];

/** @typedef {[number, number]} Span From the first time up to the second. */

/** @param {number} us */
function formatTime(us) {
  return formatWeight(us, { name: "", unit: "microseconds" });
}

/** @param {number} us */
function formatMoment(us) {
  return `${(us / 1e6).toFixed(3)} s`;
}

/** An event is an index into these arrays, which are in order of `starts`. */
class Times {
  /**
   * @param {Tables} tables
   * @param {() => number} varint Reads the columns that src/pprof/times.rs packs.
   */
  constructor({ eventCount, firstUs, stackCount, seconds }, varint) {
    const column = () => {
      const values = new Float64Array(eventCount);
      for (let event = 0; event < eventCount; event++) values[event] = varint();
      return values;
    };
    this.stacks = new Uint32Array(column());
    this.starts = column();
    this.lengths = column();
    this.counts = new Uint32Array(column());
    this.wakers = new Uint32Array(column());
    /** The last result of `sharesIn`. */
    this.known = { span: "", shares: new Float64Array() };
    this.endUs = Math.max(1e6 * seconds, 1);
    /** A stack's weight is shared among its events by their sizes. This is their sum. */
    this.stackSizes = new Float64Array(stackCount);
    for (let event = 0, time = firstUs; event < eventCount; event++) {
      this.starts[event] = time += this.starts[event];
      this.stackSizes[this.stacks[event]] += this.sizeOf(event);
    }
  }

  /** @param {number} event */
  sizeOf(event) {
    return this.lengths[event] || this.counts[event] || 1;
  }

  /** @param {number} event */
  endOf(event) {
    return this.starts[event] + this.lengths[event];
  }

  /**
   * By stack, the share of its weight that lies in a span, as `report --from --to` finds it.
   * @param {Span} span
   */
  sharesIn([first, last]) {
    const { stacks, starts, lengths, stackSizes, endUs, known } = this;
    if (known.span === String([first, last])) return known.shares;
    const [from, to] = [first > 0 ? first : -Infinity, last < endUs ? last : Infinity];
    const sizes = new Float64Array(stackSizes.length);
    for (let event = 0; event < starts.length && starts[event] < to; event++) {
      const start = starts[event];
      const end = start + lengths[event];
      if (end < from) continue;
      sizes[stacks[event]] += end > start ? Math.min(end, to) - Math.max(start, from) : this.sizeOf(event);
    }
    for (let stack = 0; stack < sizes.length; stack++) {
      sizes[stack] = stackSizes[stack] ? sizes[stack] / stackSizes[stack] : (last - first) / endUs;
    }
    this.known = { span: String([first, last]), shares: sizes };
    return sizes;
  }
}
