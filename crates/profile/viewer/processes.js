// @ts-check
// The table of processes.
/* exported processTable */

/** @typedef {Process & {amount: Amount, cpu: Amount}} ProcessRow */

/**
 * @param {string} heading
 * @param {(row: ProcessRow) => number} rank
 * @param {(row: ProcessRow) => string} text
 * @returns {Column<ProcessRow>}
 */
function figureColumn(heading, rank, text) {
  return { key: heading.toLowerCase(), heading, className: "figure", cell: (row) => [text(row)], rank };
}

/**
 * @param {Slice} slice
 * @param {View} view
 * @param {Change} change
 */
function processTable(slice, view, change) {
  const { profile } = slice;
  const { cpuType, times } = profile;
  const spans = [view.span || [-Infinity, Infinity], view.base || [0, -Infinity]];
  /** @type {ProcessRow[]} */
  const rows = profile.processes
    .filter(({ start, end }) => spans.some(([from, to]) => (start || 0) < to && (end === null || end >= from)))
    .map((process) => ({ ...process, amount: new Amount(), cpu: new Amount() }));
  // Samples carry only an ID, so of the processes that had one, the first listed gets them all.
  const byPid = new Map([...rows].reverse().map((row) => [String(row.pid), row]));
  const owners = profile.labelSets.map((labels) => {
    return hasLabels(labels, slice.filters) ? byPid.get(new Map(labels).get("pid") || "") : undefined;
  });
  slice.weights.forEach((weight, stack) => {
    const row = owners[profile.stackLabels[stack]];
    if (row) row.amount.add(weight);
    if (row && cpuType !== null) row.cpu.add(profile.sampleTypes[cpuType].weights[stack]);
  });
  /** @type {(row: ProcessRow) => number} */
  const lifetime = ({ start, end }) => (end === null ? times.endUs : end) - (start || 0);
  /** @type {(row: ProcessRow) => Content} */
  const command = (row) => [button([row.command || "?"], row.command, () => {
    change({ tab: "graph", sort: "", filters: [["pid", String(row.pid)]] });
  })];
  /** @type {Record<string, (row: ProcessRow) => Amount>} */
  const amounts = { Total: (row) => row.amount };
  /** @type {Column<ProcessRow>[]} */
  const columns = [
    ...amountColumns(slice, amounts),
    figureColumn("CPU time", ({ cpu }) => cpu.after, ({ cpu }) => {
      return cpuType === null ? "" : formatTime(cpu.after / 1e3);
    }),
    figureColumn("PID", ({ pid }) => -pid, ({ pid }) => String(pid)),
    figureColumn("Parent", ({ parent }) => -parent, ({ parent }) => String(parent || "")),
    figureColumn("Started", (row) => -(row.start || 0), ({ start }) => {
      return start === null ? "" : formatMoment(start);
    }),
    figureColumn("Lived", lifetime, (row) => {
      if (!profile.eventCount) return "";
      return `${row.start === null || row.end === null ? "over " : ""}${formatTime(lifetime(row))}`;
    }),
    { key: "name", heading: "Command", className: "name", cell: command, rank: (row) => row.command },
  ];
  const test = (view.search && nameTest(view.search)) || (() => true);
  const shown = rows.filter((row) => (row.amount.size || !slice.filters.length) && test(row.command));
  return sortableTable(columns, shown, view, change);
}
