// @ts-check
// The parts of the page, and how new ones are made. Names enter only as text, never as markup.
/* exported ui, element, button, swatch, frameLabel, nameInTable */

/** In a table, a longer name loses its generic arguments. */
const LONG_NAME = 60;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${id}; it may be cut short`);
}

const ui = {
  tables: byId("tables", HTMLScriptElement),
  stacks: byId("stacks", HTMLScriptElement),
  title: byId("title", HTMLElement),
  notes: byId("notes", HTMLElement),
  tabs: byId("tabs", HTMLElement),
  type: byId("type", HTMLSelectElement),
  filters: byId("filters", HTMLElement),
  shaping: byId("shaping", HTMLElement),
  invert: byId("invert", HTMLButtonElement),
  fold: byId("fold", HTMLButtonElement),
  wakers: byId("wakers", HTMLButtonElement),
  unfocus: byId("unfocus", HTMLButtonElement),
  reset: byId("reset", HTMLButtonElement),
  increases: byId("increases", HTMLButtonElement),
  matched: byId("matched", HTMLElement),
  search: byId("search", HTMLInputElement),
  theme: byId("theme", HTMLButtonElement),
  graph: byId("graph", HTMLElement),
  extent: byId("extent", HTMLElement),
  canvas: byId("canvas", HTMLCanvasElement),
  time: byId("time", HTMLElement),
  strip: byId("strip", HTMLCanvasElement),
  peak: byId("peak", HTMLButtonElement),
  unspan: byId("unspan", HTMLButtonElement),
  hint: byId("hint", HTMLElement),
  hiding: byId("hiding", HTMLElement),
  merge: byId("merge", HTMLButtonElement),
  timeline: byId("timeline", HTMLElement),
  tracksPane: byId("tracks-pane", HTMLElement),
  tracksExtent: byId("tracks-extent", HTMLElement),
  tracks: byId("tracks", HTMLCanvasElement),
  chain: byId("chain", HTMLElement),
  list: byId("list", HTMLElement),
  details: byId("details", HTMLElement),
  message: byId("message", HTMLElement),
  status: byId("status", HTMLElement),
  inspect: byId("inspect", HTMLButtonElement),
  totals: byId("totals", HTMLElement),
  legend: byId("legend", HTMLElement),
  tooltip: byId("tooltip", HTMLElement),
};

/** @typedef {(Node | string)[]} Content */

/**
 * @param {string} tag
 * @param {Content} content
 */
function element(tag, content, className = "") {
  const made = document.createElement(tag);
  if (className) made.className = className;
  // Spreading has a limit that a table can pass.
  for (const part of content) made.append(part);
  return made;
}

/**
 * @param {Content} content
 * @param {string} title
 * @param {() => void} act
 */
function button(content, title, act, className = "link") {
  const made = element("button", content, className);
  made.title = title;
  made.onclick = act;
  return made;
}

/** @param {string} colour */
function swatch(colour) {
  const made = element("span", [], "swatch");
  made.style.background = colour;
  return made;
}

/**
 * A frame's name after its colour.
 * @param {Profile} profile
 * @param {number} frame
 * @returns {Content}
 */
function frameLabel(profile, frame) {
  return [swatch(profile.styles[profile.frameStyle[frame]].fills[0]), nameInTable(profile, frame)];
}

/**
 * @param {Profile} profile
 * @param {number} frame
 */
function nameInTable({ frameName, frameBrief }, frame) {
  return (frameName[frame].length > LONG_NAME && frameBrief[frame]) || frameName[frame];
}
