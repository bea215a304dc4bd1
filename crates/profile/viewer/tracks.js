// @ts-check
// Each thread's events, and what it was doing at each pixel of a span.
/* exported Tracks */

/**
 * @typedef {object} Track
 * @property {number} pid
 * @property {number} tid
 * @property {string} name Its last.
 * @property {number[]} events In order of time.
 */

class Tracks {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    const { times, labelSets, stackLabels } = profile;
    /** @type {Map<number, Track>} */
    this.byTid = new Map();
    const labels = labelSets.map((pairs) => new Map(pairs));
    /** By set of labels. */
    this.owners = labels.map((set) => {
      const [pid, tid] = ["pid", "tid"].map((key) => Number(set.get(key) || 0));
      return entryOf(this.byTid, tid, () => ({ pid, tid, name: "", events: /** @type {number[]} */ ([]) }));
    });
    times.stacks.forEach((stack, event) => this.owners[stackLabels[stack]].events.push(event));
    for (const track of this.byTid.values()) {
      const last = labels[stackLabels[times.stacks[track.events[track.events.length - 1]]]];
      track.name = (last && last.get("thread")) || "[no thread]";
    }
  }

  /** @param {number} event */
  ownerOf(event) {
    return this.owners[this.profile.stackLabels[this.profile.times.stacks[event]]];
  }

  /** @param {number} event */
  stateOf(event) {
    return this.profile.stackState[this.profile.times.stacks[event]];
  }

  /**
   * The event at each pixel, or -1. Where several share one, a sample wins over a wait, and a
   * longer wait over a shorter.
   * @param {Track} track
   * @param {Span} span
   * @param {number} width
   * @param {Uint8Array} isShown By stack.
   */
  eventsAcross({ events }, [from, to], width, isShown) {
    const { times: { starts, lengths, counts, stacks }, periodUs } = this.profile;
    const found = new Int32Array(width).fill(-1);
    const scale = width / (to - from);
    for (const event of events) {
      const length = lengths[event];
      // A sample stands for the time since the one before it, which may have come a little early.
      const start = length ? starts[event] : starts[event] - periodUs * (counts[event] + 0.5);
      const end = starts[event] + length;
      if (end < from || start >= to || !isShown[stacks[event]]) continue;
      const first = Math.min(Math.max(Math.round((start - from) * scale), 0), width - 1);
      const last = Math.min(Math.max(Math.round((end - from) * scale), first + 1), width);
      const own = Math.min(Math.floor((end - from) * scale), width - 1);
      for (let x = first; x < last; x++) {
        const other = found[x] < 0 ? -1 : lengths[found[x]];
        // A sample's time reaches back over any wait before it, which is known exactly.
        const isExact = counts[event] === 1 && x > first && x < last - 1;
        const wins = length ? other < length && (other !== 0 || isExact) : other < 0 || x >= own;
        if (wins) found[x] = event;
      }
    }
    return found;
  }

  /**
   * The last wait of a thread that was blocked before a time.
   * @param {Track} track
   * @param {number} time
   */
  waitBefore({ events }, time) {
    const { times, divider, steps, sleeperEnds, ends } = this.profile;
    for (let index = events.length - 1; index >= 0; index--) {
      const [event, stack] = [events[index], times.stacks[events[index]]];
      const hasWaker = sleeperEnds[stack] < ends[stack] && steps[sleeperEnds[stack]] === divider;
      if (hasWaker && times.endOf(event) < time) return event;
    }
    return null;
  }
}
