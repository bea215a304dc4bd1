// @ts-check
// One function: its callers, its callees, and the weight of each of its lines.
/* exported detailsOf, placeDetails */

const FIRST_NEIGHBOURS = 8;
const FIRST_LINES = 400;
/** How many lines of source stand on each side of one that has weight. */
const CONTEXT_LINES = 3;

/** @typedef {{own: Amount, total: Amount}} Weighed */

/** @returns {Weighed} */
const unweighed = () => ({ own: new Amount(), total: new Amount() });

/**
 * Each figure counts a stack once, however often the function stands in it.
 * @param {Slice} slice
 * @param {number} id
 */
function examine({ profile, stacks, weights }, id) {
  const { steps, sites, starts, sleeperEnds, ends, frameFunction, siteFile, siteLine } = profile;
  const whole = unweighed();
  const woke = new Amount();
  /** @type {Map<number, Amount>[]} By function. */
  const [callers, callees] = [new Map(), new Map()];
  /** @type {Map<number, Map<number, Weighed>>} By file, then by line. */
  const files = new Map();
  for (const stack of stacks) {
    const [start, end, weight] = [starts[stack], sleeperEnds[stack], weights[stack]];
    for (let step = end; step < ends[stack]; step++) {
      if (frameFunction[steps[step]] === id) woke.addOnce(stack, weight);
    }
    for (let step = start; step < end; step++) {
      if (frameFunction[steps[step]] !== id) continue;
      const lines = entryOf(files, siteFile[sites[step]], () => new Map());
      for (const { own, total } of [whole, entryOf(lines, siteLine[sites[step]], unweighed)]) {
        total.addOnce(stack, weight);
        if (step === end - 1) own.add(weight);
      }
      const caller = step > start ? frameFunction[steps[step - 1]] : -1;
      const callee = step + 1 < end ? frameFunction[steps[step + 1]] : -1;
      if (caller >= 0) entryOf(callers, caller, () => new Amount()).addOnce(stack, weight);
      if (callee >= 0) entryOf(callees, callee, () => new Amount()).addOnce(stack, weight);
    }
  }
  return { whole, woke, callers, callees, files };
}

/**
 * @param {Slice} slice
 * @param {number} id
 * @param {Change} change
 * @returns {Content}
 */
function detailsOf(slice, id, change) {
  const { profile } = slice;
  const frame = profile.functionFrame[id];
  const { whole, woke, callers, callees, files } = examine(slice, id);
  /** @type {(label: string, amount: Amount) => HTMLElement} */
  const figure = (label, amount) => {
    const text = `${formatAmount(slice, amount)} (${shareOf(slice, amount)})`;
    return element("div", [element("dt", [label]), element("dd", [text])]);
  };
  /** @type {(heading: string, amounts: Map<number, Amount>, inverted: boolean) => HTMLElement} */
  const neighbours = (heading, amounts, inverted) => {
    const focus = () => change({ tab: "graph", focus: id, wait: null, inverted, zoom: [] });
    const graph = button(["Show as a graph"], "Start the graph from this function", focus, "link action");
    const table = neighbourTable(slice, amounts, change);
    return section(heading, amounts.size ? [graph] : [], [amounts.size ? table : quiet("None.")]);
  };
  const close = button(["×"], "Close (d)", () => change({ details: null }), "close");
  const figures = [figure("Self", whole.own), figure("Total", whole.total)];
  if (woke.size) figures.push(figure("Woke", woke));
  const summary = [
    element("div", [element("h2", [profile.frameName[frame]]), close], "heading"),
    originOf(profile, frame),
    element("dl", figures),
  ];
  if (woke.size && !whole.total.size) return [...summary, quiet("It ended waits, and is in no other stack.")];
  return [
    ...summary,
    neighbours("Callers", callers, true),
    neighbours("Callees", callees, false),
    section("Lines", [], lineTables(slice, files)),
  ];
}

/**
 * The details lie over the graph, so that no box moves. This keeps them off a point of it.
 * @param {{clientX: number, clientY: number}} point
 */
function placeDetails({ clientX, clientY }) {
  const { left, top, width, height } = ui.graph.getBoundingClientRect();
  ui.details.classList.toggle("left", clientX > left + width / 2);
  ui.details.classList.toggle("below", clientY < top + height / 2);
}

/** @type {(text: string) => HTMLElement} */
const quiet = (text) => element("p", [text], "quiet");

/**
 * @param {string} heading
 * @param {Content} actions
 * @param {Content} content
 */
function section(heading, actions, content) {
  const made = element("section", [element("div", [element("h3", [heading]), ...actions], "heading")]);
  made.append(element("div", content));
  made.id = heading.toLowerCase();
  return made;
}

/**
 * @param {Slice} slice
 * @param {Map<number, Amount>} amounts
 * @param {Change} change
 */
function neighbourTable(slice, amounts, change) {
  const rows = [...amounts].map(([id, amount]) => ({ id, amount }));
  rows.sort((a, b) => Math.abs(b.amount.change) - Math.abs(a.amount.change) || a.id - b.id);
  /** @type {Column<{id: number, amount: Amount}>[]} */
  const columns = amountColumns(slice, { Total: (row) => row.amount });
  columns.push(functionColumn(slice.profile, "Function", change));
  return plainTable(columns, rows, FIRST_NEIGHBOURS);
}

/**
 * @param {Slice} slice
 * @param {Map<number, Map<number, Weighed>>} files
 * @returns {Content}
 */
function lineTables(slice, files) {
  const { profile } = slice;
  if (![...files.values()].some((lines) => lines.size > 1 || !lines.has(0))) {
    return [quiet(files.size ? "The profile has no line numbers for this function." : "None.")];
  }
  /** @type {(lines: Map<number, Weighed>) => number} */
  const heaviest = (lines) => [...lines.values()].reduce((most, { total }) => Math.max(most, total.size), 0);
  const tables = [...files].sort((a, b) => heaviest(b[1]) - heaviest(a[1])).flatMap(([file, lines]) => [
    element("p", [profile.files[file] || "Unknown file"], "file"),
    lineTable(slice, lines, new Map(profile.sources[file])),
  ]);
  const hasSource = profile.sources.some((lines) => lines.length);
  return hasSource ? tables : [...tables, quiet("With --source, rootward puts the text of these lines here.")];
}

/**
 * @param {Slice} slice
 * @param {Map<number, Weighed>} lines
 * @param {Map<number, string>} source
 */
function lineTable(slice, lines, source) {
  const shown = new Set(lines.keys());
  for (const line of lines.keys()) {
    for (let near = line - CONTEXT_LINES; line && near <= line + CONTEXT_LINES; near++) {
      if (source.has(near)) shown.add(near);
    }
  }
  const numbers = [...shown].sort((a, b) => a - b);
  const nothing = unweighed();
  /** @type {(line: number) => Weighed} */
  const at = (line) => lines.get(line) || nothing;
  /** @type {(line: number) => Content} */
  const text = (line) => {
    const isAfterGap = source.size > 0 && line !== numbers[0] && !shown.has(line - 1);
    const className = `${lines.has(line) ? "" : "context"} ${isAfterGap ? "after-gap" : ""}`;
    return [element("code", [source.get(line) || ""], className.trim())];
  };
  /** @type {Column<number>[]} */
  const columns = amountColumns(slice, { Self: (line) => at(line).own, Total: (line) => at(line).total });
  columns.push(
    { key: "line", heading: "Line", className: "line", cell: (line) => [String(line || "?")], rank: Number },
    { key: "text", heading: "", className: "source", cell: text, rank: Number },
  );
  return plainTable(columns, numbers, FIRST_LINES);
}
