// @ts-check
// The text around the graph.
/* exported showProfileFacts, showLegend, showTimeControls, showStatus, showMatched, showTooltip, placeTooltip,
   originOf */

/** @typedef {(changes: Partial<View>) => void} Change */

/** @param {Profile} profile */
function timeNotes({ startSeconds, seconds }) {
  const start = new Date(1e3 * (startSeconds || 0));
  const when = startSeconds ? start.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "";
  const length = seconds ? formatWeight(1e9 * seconds, { name: "", unit: "nanoseconds" }) : "";
  return [["recorded", when], ["duration", length]].filter(([, value]) => value);
}

/**
 * @param {Content} content
 * @param {string} search
 * @param {Change} change
 */
function finder(content, search, change) {
  const toggle = () => change({ search: ui.search.value === search ? "" : search });
  return button(content, "Find these frames", toggle);
}

/**
 * @param {Profile} profile
 * @param {Change} change
 */
function showProfileFacts(profile, change) {
  document.title = `${profile.title} · rootward`;
  ui.title.textContent = ui.title.title = profile.title;
  for (const [key, value] of [...timeNotes(profile), ...profile.notes]) {
    if (key === "command" && value === profile.title) continue;
    const marker = `[${key === "cut" ? "incomplete" : key}: ${value.replace(/^\S+% /, "")}]`;
    const shown = profile.frameName.includes(marker) ? finder([value], marker, change) : value;
    const isAlarm = ["cut", "lost", "warning"].includes(key);
    ui.notes.append(element("div", [element("dt", [key]), element("dd", [shown])], isAlarm ? "alarm" : ""));
  }
  if (profile.unnamedShare) {
    const share = finder([formatShare(profile.unnamedShare, 1)], "/\\+0x[0-9a-f]+$/", change);
    ui.notes.append(element("div", [element("dt", ["frames with no name"]), element("dd", [share])]));
  }
  for (const { name, unit } of profile.sampleTypes) {
    ui.type.add(new Option(UNIT_SCALES.has(unit) || unit === "count" ? name : `${name} (${unit})`));
  }
}

/**
 * @param {Profile} profile
 * @param {View} view
 */
function showTimeControls({ eventCount, isDifferential, frameKind, stackIsIdle, pools, times }, view) {
  const { span, base } = view;
  /** @type {(ends: Span | null) => string} */
  const text = (ends) => (ends ? ends.map(formatMoment).join(" to ") : "all");
  ui.strip.hidden = !eventCount;
  ui.unspan.hidden = !span && !base;
  ui.unspan.textContent = `× ${text(span)}${base ? `, against ${text(base)}` : ""}`;
  const reason = isDifferential
    ? "a comparison has only sums."
    : "this profile has only sums, as those of the agent, of earlier versions and of most other tools do.";
  let hint = span ? "Shift-drag over another span to compare." : "Drag over the strip to choose a span.";
  if (times.isHeap) hint = "The strip is the heap's size. Click it to see what was live then.";
  ui.hint.textContent = ui.hint.title = eventCount ? hint : `No timeline: ${reason}`;
  ui.hiding.querySelectorAll("button").forEach((control, bit) => {
    const isIdle = control.value === "idle";
    control.hidden = !(isIdle ? stackIsIdle.includes(1) : frameKind.some((kinds) => kinds >> bit & 1));
    control.setAttribute("aria-pressed", String(view.hidden.includes(control.value)));
  });
  ui.merge.hidden = !pools.length;
  ui.merge.setAttribute("aria-pressed", String(view.merged));
}

/**
 * @param {Profile} profile
 * @param {boolean} isTimeline
 * @param {Change} change
 */
function showLegend(profile, isTimeline, change) {
  const states = STATE_NAMES.slice(0, profile.hasWaits ? 3 : 1).filter(() => isTimeline);
  ui.legend.replaceChildren(...states.map((name) => element("li", [swatch(`var(--${name})`), name])));
  if (profile.isDifferential && !isTimeline) {
    const { more, less, same } = profile.changeColours;
    for (const [colour, label] of [[more, "more than the base"], [less, "less"], [same, "unchanged"]]) {
      ui.legend.append(element("li", [swatch(colour), label]));
    }
    return;
  }
  profile.styles.forEach(({ fills, label }, style) => {
    if (!profile.frameStyle.includes(style)) return;
    ui.legend.append(element("li", [finder([swatch(fills[0]), label], `is:${label}`, change)]));
  });
}

/**
 * @param {Slice} slice
 * @param {Amount} amount
 * @param {string} name
 */
function showStatus(slice, amount, name) {
  let text = `${formatAmount(slice, amount)} (${shareOf(slice, amount)}) ${name}`;
  // Scaling leaves the whole with no change, whatever happened.
  if (name === "all" && amount.size === slice.total.size && isScaled(slice)) {
    const total = trueTotal(slice);
    text = total
      ? `${formatAmount(slice, total)} (${shareOf(slice, total, total)}) all, before scaling`
      : `${formatWeight(amount.after, slice.sampleType)} all`;
  }
  ui.status.textContent = text;
}

/**
 * @param {Slice} slice
 * @param {number[]} stacks Those that are shown.
 * @param {CallNode | null} zoomed
 * @param {Matches | null} matches
 */
function showMatched(slice, stacks, zoomed, matches) {
  if (!matches) {
    ui.matched.textContent = ui.search.value ? "Not a valid expression" : "";
    return;
  }
  /** @type {(among: number[], side: number) => Amount} */
  const matchedIn = (among, side) => slice.sum(among, (stack) => matches.stacks[stack] === side);
  /** @param {number} side */
  const figures = (side) => {
    const amount = matchedIn(stacks, side);
    const inZoom = zoomed ? `, ${shareOf(slice, matchedIn(zoomed.stacks, side), zoomed.amount)} of zoom` : "";
    return `${formatAmount(slice, amount)} (${shareOf(slice, amount)}${inZoom})`;
  };
  const [inSleepers, inWakers] = [IN_SLEEPER, IN_WAKER].map((side) => matchedIn(stacks, side).size);
  const parts = inSleepers || !inWakers ? [figures(IN_SLEEPER)] : [];
  if (inWakers) parts.push(`${figures(IN_WAKER)} in wakers`);
  ui.matched.textContent = `Matched ${parts.join(", and ")}`;
}

/**
 * A frame's kind of code, and its program or library.
 * @param {Profile} profile
 * @param {number} frame
 */
function originOf({ styles, frameStyle, modules, frameModule }, frame) {
  const { label, fills } = styles[frameStyle[frame]];
  const module = modules[frameModule[frame]];
  return element("div", [swatch(fills[0]), module ? `${label} · ${module}` : label], "origin");
}

/**
 * @param {CallTree} tree
 * @param {CallNode} node
 */
function tooltipFigures(tree, node) {
  const { slice } = tree;
  /** @type {(label: string, amount: Amount) => string[]} */
  const row = (label, amount) => [label, formatAmount(slice, amount), shareOf(slice, amount)];
  /** @type {(label: string, side: "before" | "after") => string[]} */
  const sideRow = (label, side) => {
    const weight = node.amount[side];
    return [label, formatWeight(weight, slice.sampleType), formatShare(weight, slice.total[side])];
  };
  const rows = [row(tree.isWaker(node) ? "Woke" : "Total", node.amount)];
  const own = tree.ownAmount(node);
  if (own) rows.push(row("Self", own));
  if (tree.profile.isDifferential) {
    rows.push(sideRow(isScaled(slice) ? "Base, scaled" : "Base", "before"), sideRow("Now", "after"));
  }
  return element("table", rows.map((cells) => element("tr", cells.map((cell) => element("td", [cell])))));
}

/**
 * @param {CallTree} tree
 * @param {CallNode} node
 * @param {{clientX: number, clientY: number}} point
 */
function showTooltip(tree, node, point) {
  const { tooltip } = ui;
  const { profile } = tree;
  tooltip.replaceChildren(element("div", [tree.nameOf(node)], "name"));
  if (node.parent) tooltip.append(originOf(profile, node.frame));
  if (profile.frameStyle[node.frame] === profile.cutStyle) {
    tooltip.append(element("div", ["The callers beyond this point are unknown."], "origin"));
  }
  tooltip.append(tooltipFigures(tree, node));
  placeTooltip(point);
}

/** @param {{clientX: number, clientY: number}} point */
function placeTooltip({ clientX, clientY }) {
  const { tooltip } = ui;
  tooltip.hidden = false;
  const gap = 14;
  const x = Math.min(clientX + gap, innerWidth - tooltip.offsetWidth - gap);
  const fitsBelow = clientY + gap + tooltip.offsetHeight < innerHeight;
  const y = fitsBelow ? clientY + gap : clientY - gap - tooltip.offsetHeight;
  tooltip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
}
