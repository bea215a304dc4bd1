// @ts-check
// The table of functions. A wait is in its sleeper's Self and Total, and in its waker's Woke.
/* exported tallyFunctions, functionTable, functionColumn */

/** @typedef {{id: number, own: Amount, total: Amount, woke: Amount}} FunctionRow */

/**
 * @param {Slice} slice
 * @returns {FunctionRow[]} Heaviest first.
 */
function tallyFunctions({ profile, stacks, weights }) {
  const { steps, starts, sleeperEnds, ends, frameFunction } = profile;
  const rows = profile.functionFrame.map((_, id) => {
    return { id, own: new Amount(), total: new Amount(), woke: new Amount() };
  });
  for (const stack of stacks) {
    const end = sleeperEnds[stack];
    for (let step = starts[stack]; step < ends[stack]; step++) {
      const id = frameFunction[steps[step]];
      if (id < 0) continue;
      rows[id][step < end ? "total" : "woke"].addOnce(stack, weights[stack]);
      if (step === end - 1) rows[id].own.add(weights[stack]);
    }
  }
  const used = rows.filter(({ total, woke }) => total.size || woke.size);
  return used.sort((a, b) => b.total.size - a.total.size || b.woke.size - a.woke.size);
}

/**
 * Functions' names, which lead to their details.
 * @param {Profile} profile
 * @param {string} heading
 * @param {Change} change
 * @returns {Column<{id: number}>}
 */
function functionColumn(profile, heading, change) {
  /** @type {(row: {id: number}) => string} */
  const nameOf = ({ id }) => profile.frameName[profile.functionFrame[id]];
  /** @param {{id: number}} row */
  const cell = (row) => {
    const label = frameLabel(profile, profile.functionFrame[row.id]);
    const link = button(label, nameOf(row), () => change({ details: row.id }));
    link.dataset.function = String(row.id);
    return [link];
  };
  return { key: "name", heading, className: "name", cell, rank: (row) => nameOf(row).toLowerCase() };
}

/**
 * @param {Slice} slice
 * @param {FunctionRow[]} rows
 * @param {Matches | null} matches
 * @param {Order} order
 * @param {Change} change
 */
function functionTable(slice, rows, matches, order, change) {
  const { profile } = slice;
  /** @type {(row: FunctionRow) => string} */
  const moduleOf = ({ id }) => profile.modules[profile.frameModule[profile.functionFrame[id]]];
  /** @type {Record<string, (row: FunctionRow) => Amount>} */
  const amounts = { Self: (row) => row.own, Total: (row) => row.total };
  /** @type {typeof amounts} */
  const ofWakers = { Woke: (row) => row.woke };
  /** @type {Column<FunctionRow>[]} */
  const columns = [
    ...amountColumns(slice, amounts, true),
    ...(profile.divider === null ? [] : amountColumns(slice, ofWakers)),
    functionColumn(profile, "Function", change),
    { key: "in", heading: "In", className: "module optional", cell: (row) => [moduleOf(row)], rank: moduleOf },
  ];
  const matched = matches && new Set(profile.frameFunction.filter((_, frame) => matches.frames[frame]));
  return sortableTable(columns, matched ? rows.filter(({ id }) => matched.has(id)) : rows, order, change);
}
