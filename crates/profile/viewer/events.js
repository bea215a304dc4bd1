// @ts-check
// One sample or wait in words: under the pointer, and as a link in a chain of wake-ups.
/* exported eventTooltip, chainOf, choiceOfWait */

const TOOLTIP_FRAMES = 24;

/**
 * @param {Profile} profile
 * @param {Iterable<number>} frames Leaf first.
 */
function stackList(profile, frames) {
  return element("ol", [...frames].map((frame) => element("li", frameLabel(profile, frame))), "stack");
}

/**
 * @param {Timeline} timeline
 * @param {number} event
 */
function eventText({ tracks, profile: { times } }, event) {
  const { name, tid } = tracks.ownerOf(event);
  const [from, to] = [times.starts[event], times.endOf(event)].map(formatMoment);
  const [length, count] = [times.lengths[event], times.counts[event]];
  if (times.isHeap) {
    const size = formatWeight(Math.abs(times.amounts[event]), BYTES);
    return `${size} of ${name} ${tid} ${times.amounts[event] < 0 ? "went" : "came"} at ${from}`;
  }
  if (!length) return `${name} ${tid}, at ${from}${count > 1 ? `, ${count} times` : ""}`;
  const when = count > 1 ? `in ${count} waits near ${to}` : `from ${from} to ${to}`;
  return `${name} ${tid} was ${STATE_NAMES[tracks.stateOf(event)]} for ${formatTime(length)}, ${when}`;
}

/**
 * @param {Timeline} timeline
 * @param {number} event
 * @param {number} depth Of the frame under the pointer, or 0 for the leaf.
 * @returns {Content}
 */
function eventTooltip(timeline, event, depth) {
  const { profile } = timeline;
  const stack = profile.times.stacks[event];
  const own = profile.steps.slice(profile.starts[stack] + 1, profile.sleeperEnds[stack]);
  const frames = own.subarray(0, depth || own.length).reverse();
  const content = [element("div", [eventText(timeline, event)], "name")];
  if (profile.sleeperEnds[stack] < profile.ends[stack]) {
    const waker = profile.frameName[profile.steps[profile.ends[stack] - 1]];
    content.push(element("div", [`Woken by ${waker}. Click to go there.`], "origin"));
  }
  content.push(stackList(profile, frames.subarray(0, TOOLTIP_FRAMES)));
  const more = frames.length - TOOLTIP_FRAMES;
  return more > 0 ? [...content, element("div", [`${more} more callers. Click for all.`], "origin")] : content;
}

/**
 * Shows an event, and opens its waker's thread, or else its own.
 * @param {Timeline} timeline
 * @param {number} event
 * @returns {Partial<View>}
 */
function choiceOfWait({ tracks, profile: { times }, span: [from, to] }, event) {
  const waker = times.wakers[event] ? tracks.byTid.get(times.wakers[event]) : null;
  const choice = { event, thread: (waker || tracks.ownerOf(event)).tid };
  const [woken, length] = [times.endOf(event), to - from];
  if (woken >= from && woken <= to) return choice;
  const start = Math.round(Math.min(Math.max(woken - length / 2, 0), times.endUs - length));
  return { ...choice, span: [start, start + length] };
}

/**
 * An event's stack, its waker's at the wake-up, and a way on to what had woken that one.
 * @param {Timeline} timeline
 * @param {number} event
 * @param {Change} change
 * @returns {Content}
 */
function chainOf(timeline, event, change) {
  const { profile, tracks } = timeline;
  const { times, steps, starts, sleeperEnds, ends, frameName } = profile;
  const stack = times.stacks[event];
  const own = steps.slice(starts[stack] + 1, sleeperEnds[stack]).reverse();
  const parts = [element("div", [element("h3", [eventText(timeline, event)]), stackList(profile, own)])];
  if (sleeperEnds[stack] < ends[stack]) {
    const [tid, woken] = [times.wakers[event], times.endOf(event)];
    const who = `${frameName[steps[ends[stack] - 1]]}${tid ? ` ${tid}` : ""}`;
    const waker = element("div", [element("h3", [`Woken by ${who} at ${formatMoment(woken)}`])]);
    waker.id = "waker";
    const track = tid ? tracks.byTid.get(tid) : null;
    const earlier = track ? tracks.waitBefore(track, woken) : null;
    if (earlier !== null) {
      const text = `It had been blocked for ${formatTime(times.lengths[earlier])}, until ${
        formatTime(woken - times.endOf(earlier))} before: who woke it?`;
      const follow = () => change(choiceOfWait(timeline, earlier));
      waker.append(button([text], "Follow the chain", follow, "link action"));
    }
    waker.append(stackList(profile, steps.subarray(sleeperEnds[stack] + 1, ends[stack] - 1)));
    parts.push(waker);
  }
  return [...parts, button(["×"], "Close (Esc)", () => change({ event: null }), "close")];
}
