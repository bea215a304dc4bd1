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
  constructor({ eventCount, firstUs, stackCount, seconds, hasAmounts, sampleTypes }, varint) {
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
    /** Empty if events have none. Below 0, an event is blocks that left the heap. */
    this.amounts = hasAmounts ? column().map((it) => (it % 2 ? -(it + 1) / 2 : it / 2)) : new Float64Array(0);
    this.isHeap = hasAmounts && sampleTypes.some((type) => type.isInUse);
    /** By stack, the samples among a range of events. A drag moves the range's ends only a little. */
    this.sampled = { first: 0, end: 0, sizes: new Float64Array(stackCount) };
    /** @type {number[]} */
    this.waits = [];
    this.endUs = Math.max(1e6 * seconds, 1);
    /** A stack's weight is shared among its events by their sizes. This is their sum. */
    this.stackSizes = new Float64Array(stackCount);
    for (let event = 0, time = firstUs; event < eventCount; event++) {
      this.starts[event] = time += this.starts[event];
      this.stackSizes[this.stacks[event]] += this.sizeOf(event);
      if (this.lengths[event]) this.waits.push(event);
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
   * The first event that starts at or after a time.
   * @param {number} time
   */
  firstFrom(time) {
    let [low, high] = [0, this.starts.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.starts[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /**
   * Adds the samples from one event up to another, or takes them away if those are in reverse.
   * @param {number} from
   * @param {number} to
   */
  addSamples(from, to) {
    const { stacks, lengths, counts, sampled: { sizes } } = this;
    const [sign, end] = [Math.sign(to - from), Math.max(from, to)];
    for (let event = Math.min(from, to); event < end; event++) {
      if (!lengths[event]) sizes[stacks[event]] += sign * (counts[event] || 1);
    }
  }

  /**
   * By stack, the share of its weight that lies in a span, as `report --from --to` finds it.
   * @param {Span} span
   */
  sharesIn([first, last]) {
    const { stacks, starts, lengths, stackSizes, endUs, sampled } = this;
    const [from, to] = [first > 0 ? first : -Infinity, last < endUs ? last : Infinity];
    this.addSamples(sampled.end, (sampled.end = this.firstFrom(to)));
    const before = sampled.first;
    this.addSamples((sampled.first = this.firstFrom(from)), before);
    const sizes = sampled.sizes.slice();
    for (const event of this.waits) {
      const start = starts[event];
      if (start >= to) break;
      sizes[stacks[event]] += Math.max(Math.min(start + lengths[event], to) - Math.max(start, from), 0);
    }
    for (let stack = 0; stack < sizes.length; stack++) {
      sizes[stack] = stackSizes[stack] ? sizes[stack] / stackSizes[stack] : (last - first) / endUs;
    }
    return sizes;
  }
}
