// @ts-check
// Tables of figures, sorted by a column, which show their first rows and more on request.
/* exported amountColumns, sortableTable, plainTable */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} key
 * @property {string} heading
 * @property {string} className
 * @property {(row: Row) => Content} cell
 * @property {(row: Row) => number | string} rank Numbers sort downwards at first, and text upwards.
 * @property {(row: Row) => number} [growth] The rank when increases come first.
 */

/** @typedef {Pick<View, "sort" | "increasesFirst">} Order */

const FIRST_ROWS = 200;

/**
 * An amount, and its share over a bar of that length.
 * @template Row
 * @param {Slice} slice
 * @param {string} heading
 * @param {(row: Row) => Amount} amountOf
 * @returns {Column<Row>}
 */
function amountColumn(slice, heading, amountOf) {
  const { isDifferential, changeColours } = slice.profile;
  /** @param {Amount} amount */
  const figures = (amount) => {
    if (!amount.size) return [];
    const share = element("span", [shareOf(slice, amount)], "share");
    const part = Math.abs(amount.change) / (slice.total.before || slice.total.after);
    share.style.setProperty("--part", `${100 * Math.min(part, 1)}%`);
    if (isDifferential) {
      share.style.setProperty("--bar", `${amount.change > 0 ? changeColours.more : changeColours.less}99`);
    }
    return [formatAmount(slice, amount, true), " ", share];
  };
  return {
    key: heading.toLowerCase(),
    heading: isDifferential ? `${heading} change` : heading,
    className: "figure",
    cell: (row) => figures(amountOf(row)),
    rank: (row) => Math.abs(amountOf(row).change),
    growth: (row) => amountOf(row).change,
  };
}

/**
 * The columns of these amounts. A differential profile adds both sides of the last, if `withSides`.
 * @template Row
 * @param {Slice} slice
 * @param {Record<string, (row: Row) => Amount>} amounts By heading.
 * @returns {Column<Row>[]}
 */
function amountColumns(slice, amounts, withSides = false) {
  const entries = Object.entries(amounts);
  const [lastHeading, last] = entries[entries.length - 1];
  /** @type {(key: string, side: "before" | "after") => Column<Row>} */
  const sideColumn = (key, side) => ({
    key,
    heading: `${lastHeading} ${key === "base" ? "in base" : key}`,
    className: "figure optional",
    cell: (row) => [formatShare(last(row)[side], slice.total[side])],
    rank: (row) => last(row)[side],
  });
  const columns = entries.map(([heading, amountOf]) => amountColumn(slice, heading, amountOf));
  if (withSides && slice.profile.isDifferential) {
    columns.push(sideColumn("base", "before"), sideColumn("now", "after"));
  }
  return columns;
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows In order.
 * @param {number} firstRows
 */
function plainTable(columns, rows, firstRows) {
  const headings = columns.map(({ heading, className }) => element("th", [heading], className));
  const body = element("tbody", []);
  const more = button([], "", () => showRows(4 * body.childElementCount), "more");
  /** @param {number} count */
  const showRows = (count) => {
    for (const row of rows.slice(body.childElementCount, count)) {
      body.append(element("tr", columns.map(({ cell, className }) => element("td", cell(row), className))));
    }
    more.hidden = count >= rows.length;
    more.textContent = `Show more (${NUMBERS.format(rows.length - count)} left)`;
  };
  showRows(firstRows);
  const table = element("table", [element("thead", [element("tr", headings)]), body]);
  return element("div", [table, more], "figures");
}

/**
 * @template Row
 * @param {Column<Row>[]} columns The first is the one to sort by, unless `sort` names another.
 * @param {Row[]} rows Those that tie keep this order.
 * @param {Order} order
 * @param {Change} change
 */
function sortableTable(columns, rows, { sort, increasesFirst }, change) {
  const isReversed = sort.startsWith("-");
  const sorted = columns.find(({ key }) => key === sort.replace(/^-/, "")) || columns[0];
  const rankOf = (increasesFirst && sorted.growth) || sorted.rank;
  const ranked = rows.map((row) => ({ row, rank: rankOf(row) }));
  const isAscending = (ranked.length > 0 && typeof ranked[0].rank === "string") !== isReversed;
  const direction = isAscending ? 1 : -1;
  ranked.sort((a, b) => direction * (Number(a.rank > b.rank) - Number(a.rank < b.rank)));

  const table = plainTable(columns, ranked.map(({ row }) => row), FIRST_ROWS);
  table.querySelectorAll("th").forEach((cell, index) => {
    const { key, heading } = columns[index];
    const next = key === sorted.key && !isReversed ? `-${key}` : key;
    const sorter = button([heading], "Sort by this column", () => change({ sort: next }));
    sorter.id = `sort-${key}`;
    cell.replaceChildren(sorter);
    if (key === sorted.key) cell.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  });
  return table;
}
