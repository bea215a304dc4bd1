// @ts-check
// The table of waits: who slept where, who woke them, and for how long.
/* exported tabsOf, waitType, waitKey, waitTitle, tallyWaits, waitTable */

/** Ours, perf's, and that of Go's block and mutex profiles. */
const WAIT_TYPES = ["blocked", "offcpu-time", "delay"];
/** How many of a party's functions, and of a row's thread IDs, the row names. */
const PLACE_FRAMES = 7;
const SHOWN_IDS = 3;

/**
 * @typedef {object} WaitRow The waits that have the same sleeper and waker.
 * @property {number} stack One that stands for all.
 * @property {number[]} stacks
 * @property {number} shared How many frames from the root they all have in common.
 * @property {Amount} amount
 * @property {number} count
 *
 * @typedef {{thread: string, place: number[]}} Party A thread, and its functions, leaf first.
 */

/**
 * The sample type that waits are measured in, or -1 if the profile has none.
 * @param {Profile} profile
 */
function waitType({ sampleTypes, divider, defaultType }) {
  const named = sampleTypes.findIndex(({ name, unit }) => WAIT_TYPES.includes(name) && unit !== "count");
  return named < 0 && divider !== null ? defaultType : named;
}

/** @param {Profile} profile */
function tabsOf(profile) {
  const optional = {
    waits: waitType(profile) >= 0,
    timeline: profile.eventCount > 0,
    processes: profile.processes.length > 0,
  };
  return ["graph", "functions", ...Object.entries(optional).filter(([, has]) => has).map(([tab]) => tab)];
}

/**
 * The library's function that the user's code called, then the user's own, since the rest of every
 * wait looks the same. `Profile::waits` does the same, so that both tables have the same rows.
 * @param {Profile} profile
 * @param {Uint32Array} frames Leaf first.
 * @returns {number[]} The frame that stands for each function.
 */
function placeOf({ styles, frameStyle, frameIsSystem, frameFunction, functionFrame }, frames) {
  const user = Array.from(frames).filter((frame) => !styles[frameStyle[frame]].isKernel);
  const first = user.findIndex((frame) => !frameIsSystem[frame]);
  const own = user.filter((frame, index) => index === first - 1 || !frameIsSystem[frame]);
  const place = own.length ? own : user.length ? user : Array.from(frames);
  return place.map((frame) => (frameFunction[frame] < 0 ? frame : functionFrame[frameFunction[frame]]));
}

/**
 * @param {Profile} profile
 * @param {number} stack
 * @returns {Party}
 */
function sleeperOf(profile, stack) {
  const { steps, starts, sleeperEnds, frameStyle, threadStyle, frameName } = profile;
  const root = steps[starts[stack]];
  // Folded stacks have no labels, and open with the thread's name.
  const hasThread = frameStyle[root] === threadStyle || !profile.modules[profile.frameModule[root]];
  const frames = steps.slice(starts[stack] + Number(hasThread), sleeperEnds[stack]).reverse();
  return { thread: hasThread ? frameName[root] : "", place: placeOf(profile, frames) };
}

/**
 * @param {Profile} profile
 * @param {number} stack
 * @returns {Party}
 */
function wakerOf(profile, stack) {
  const frames = profile.steps.subarray(profile.sleeperEnds[stack] + 1, profile.ends[stack]);
  const thread = profile.frameName[frames[frames.length - 1]] || "";
  return { thread, place: placeOf(profile, frames.subarray(0, -1)) };
}

/**
 * Equal for the stacks of one row.
 * @param {Profile} profile
 * @param {number} stack
 */
function waitKey(profile, stack) {
  const [sleeper, waker] = [sleeperOf(profile, stack), wakerOf(profile, stack)];
  return `${sleeper.thread}\n${sleeper.place}\n${waker.thread}\n${waker.place}`;
}

/**
 * @param {Profile} profile
 * @param {number} stack
 */
function waitTitle(profile, stack) {
  const [{ thread, place }, waker] = [sleeperOf(profile, stack), wakerOf(profile, stack).thread];
  const own = place.find((frame) => !profile.frameIsSystem[frame]);
  const where = place.length ? ` in ${profile.frameName[own === undefined ? place[0] : own]}` : "";
  return `Waits of ${thread || "a thread"}${where}${waker && `, woken by ${waker}`}`;
}

/**
 * @param {Slice} slice
 * @returns {WaitRow[]}
 */
function tallyWaits({ profile, stacks, weights }) {
  const { steps, starts, ends } = profile;
  const counts = profile.sampleTypes.find(({ unit }) => unit === "count");
  /** @type {Map<string, WaitRow>} */
  const rows = new Map();
  for (const stack of stacks) {
    const [start, length] = [starts[stack], ends[stack] - starts[stack]];
    const first = () => ({ stack, stacks: [], shared: length, amount: new Amount(), count: 0 });
    const row = entryOf(rows, waitKey(profile, stack), first);
    const most = Math.min(row.shared, length);
    let shared = 0;
    while (shared < most && steps[start + shared] === steps[starts[row.stack] + shared]) shared++;
    row.shared = shared;
    row.stacks.push(stack);
    row.amount.add(weights[stack]);
    if (counts) row.count += counts.weights[stack];
  }
  return [...rows.values()];
}

/**
 * The IDs of a row's sleepers, heaviest first, as in ` (7, 9)`.
 * @param {Slice} slice
 * @param {WaitRow} row
 */
function threadIds({ profile, weights }, { stacks }) {
  /** @type {Map<string, Amount>} */
  const amounts = new Map();
  for (const stack of profile.isDifferential ? [] : stacks) {
    const label = profile.labelSets[profile.stackLabels[stack]].find(([key]) => key === "tid");
    if (label) entryOf(amounts, label[1], () => new Amount()).add(weights[stack]);
  }
  const ids = [...amounts].sort((a, b) => b[1].size - a[1].size).map(([id]) => id);
  const more = ids.length > SHOWN_IDS ? ` and ${NUMBERS.format(ids.length - SHOWN_IDS)} more` : "";
  return ids.length ? ` (${ids.slice(0, SHOWN_IDS).join(", ")}${more})` : "";
}

/**
 * A column of sleepers or wakers. Each leads to a graph of its row's stacks alone.
 * @param {Slice} slice
 * @param {"sleeper" | "waker"} side
 * @param {Change} change
 * @returns {Column<WaitRow>}
 */
function partyColumn(slice, side, change) {
  const { profile } = slice;
  const { steps, starts } = profile;
  const [heading, partyOf, ends] =
    side === "sleeper" ? ["Sleeper", sleeperOf, profile.sleeperEnds] : ["Woken by", wakerOf, profile.ends];
  /** @param {WaitRow} row */
  const cell = (row) => {
    const { stack, shared } = row;
    const { thread, place } = partyOf(profile, stack);
    if (!thread && !place.length) return [];
    const zoom = [...steps.subarray(starts[stack], Math.min(starts[stack] + shared, ends[stack]))];
    const plain = { inverted: false, folded: false, noWakers: false, focus: null };
    const show = () => change({ ...plain, tab: "graph", type: waitType(profile), wait: stack, zoom });
    const names = place.slice(0, PLACE_FRAMES).map((frame) => nameInTable(profile, frame));
    const frames = element("span", [names.join(" ← "), place.length > PLACE_FRAMES ? " ← …" : ""]);
    const who = element("b", [thread, side === "sleeper" ? threadIds(slice, row) : ""]);
    return [button([who, " ", frames], "Show in the graph", show)];
  };
  return { key: side, heading, className: "party", cell, rank: ({ stack }) => partyOf(profile, stack).thread };
}

/**
 * @param {Slice} slice
 * @param {WaitRow[]} rows
 * @param {Matches | null} matches
 * @param {Order} order
 * @param {Change} change
 */
function waitTable(slice, rows, matches, order, change) {
  const { profile, sampleType } = slice;
  /** @type {Column<WaitRow>[]} */
  const columns = amountColumns(slice, { Time: (row) => row.amount }, true);
  if (!profile.isDifferential && sampleType.unit !== "count" && rows.some(({ count }) => count)) {
    /** @type {(row: WaitRow) => number} */
    const mean = ({ amount, count }) => (count ? amount.after / count : 0);
    /** @type {(heading: string, rank: (row: WaitRow) => number, format: (n: number) => string) => void} */
    const add = (heading, rank, format) => {
      const key = heading.toLowerCase();
      columns.push({ key, heading, className: "figure optional", cell: (row) => [format(rank(row))], rank });
    };
    add("Waits", (row) => row.count, NUMBERS.format);
    add("Mean", mean, (weight) => formatWeight(weight, sampleType));
  }
  columns.push(partyColumn(slice, "sleeper", change));
  if (profile.divider !== null) columns.push(partyColumn(slice, "waker", change));
  const shown = matches ? rows.filter(({ stacks }) => stacks.some((stack) => matches.stacks[stack])) : rows;
  return sortableTable(columns, shown, order, change);
}
