// @ts-check
// What the user has chosen to see. It lives in the URL's fragment, so links and Back work.
/* exported viewFromUrl, urlOfView */

/**
 * @typedef {[string, string][]} Filters The labels that a sample must have.
 *
 * @typedef {object} View
 * @property {string} tab
 * @property {number} type An index into the sample types.
 * @property {Filters} filters
 * @property {boolean} inverted
 * @property {boolean} folded
 * @property {boolean} noWakers
 * @property {boolean} merged Whether a pool of threads is one tower.
 * @property {string[]} hidden Some of `HIDDEN_KINDS`.
 * @property {Span | null} span The time that every tab shows.
 * @property {Span | null} base The time that it is compared with.
 * @property {number | null} thread The ID of the thread that has a flame chart, or -1 for none.
 * @property {number | null} event The sample or wait whose stacks are shown under the timeline.
 * @property {boolean} increasesFirst Whether tables rank changes with their signs.
 * @property {number | null} focus The function that the graph starts from.
 * @property {number | null} wait A stack. The graph has only those of its row in the table of waits.
 * @property {number | null} details The function whose callers, callees and lines are shown.
 * @property {string} search
 * @property {string} sort A column's key, after a `-` for the reverse of its usual order.
 * @property {number[]} zoom The frames from the root to the box that fills the width.
 * @property {string} theme Empty follows the system.
 */

const SWITCHES = /** @type {const} */ (["inverted", "folded", "noWakers", "increasesFirst", "merged"]);
const FILTER_PREFIX = "only.";

/**
 * @param {Profile} profile
 * @returns {View}
 */
function viewFromUrl(profile) {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @type {(name: string) => string} */
  const text = (name) => fields.get(name) || "";
  /** @type {(name: string, table: object) => number | null} */
  const index = (name, table) => (parseInt(text(name), 10) in table ? parseInt(text(name), 10) : null);
  /** @type {(name: string) => Span | null} */
  const span = (name) => {
    const [from, to] = text(name).split("-").map((us) => Math.min(Number(us), Math.ceil(profile.times.endUs)));
    return profile.eventCount && from < to ? [from, to] : null;
  };
  const type = index("type", profile.sampleTypes);
  const filters = [...fields].filter(([name]) => name.startsWith(FILTER_PREFIX));
  return {
    tab: tabsOf(profile).includes(text("tab")) ? text("tab") : "graph",
    type: type === null ? profile.defaultType : type,
    filters: filters.map(([name, value]) => [name.slice(FILTER_PREFIX.length), value]),
    inverted: fields.has("inverted"),
    folded: fields.has("folded"),
    noWakers: fields.has("noWakers"),
    increasesFirst: fields.has("increasesFirst"),
    merged: fields.has("merged"),
    hidden: HIDDEN_KINDS.filter((kind) => text("hide").split(".").includes(kind)),
    span: span("span"),
    base: span("base"),
    thread: text("thread") ? Number(text("thread")) : null,
    event: index("event", profile.times.stacks),
    focus: index("focus", profile.functionFrame),
    wait: index("wait", profile.starts),
    details: index("details", profile.functionFrame),
    search: text("search"),
    sort: text("sort"),
    zoom: text("zoom") ? text("zoom").split(".").map(Number) : [],
    theme: text("theme"),
  };
}

/**
 * @param {Profile} profile
 * @param {View} view
 */
function urlOfView(profile, view) {
  const fields = new URLSearchParams();
  if (view.tab !== "graph") fields.set("tab", view.tab);
  if (view.type !== profile.defaultType) fields.set("type", String(view.type));
  for (const [key, value] of view.filters) fields.append(FILTER_PREFIX + key, value);
  for (const name of SWITCHES) if (view[name]) fields.set(name, "1");
  const { focus, wait, details, search, sort, theme, thread, event } = view;
  const [span, base] = [view.span, view.base].map((ends) => ends && ends.join("-"));
  const [hide, zoom] = [view.hidden, view.zoom].map((list) => list.join("."));
  const rest = { span, base, hide, thread, event, focus, wait, details, search, sort, zoom, theme };
  for (const [name, value] of Object.entries(rest)) {
    if (value !== null && value !== "") fields.set(name, String(value));
  }
  return `#${fields}`;
}
