// @ts-check
// Turns a view into what is on the page.
/* exported App */

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** Keeps the last result of each piece of work, so that a change redoes only what depends on it. */
class Memo {
  constructor() {
    /** @type {Map<string, {inputs: unknown[], result: any}>} */
    this.known = new Map();
  }

  /**
   * @template T
   * @param {string} name
   * @param {unknown[]} inputs
   * @param {() => T} work
   * @returns {T}
   */
  of(name, inputs, work) {
    const last = this.known.get(name);
    if (last && inputs.every((input, index) => input === last.inputs[index])) return last.result;
    const result = work();
    this.known.set(name, { inputs, result });
    return result;
  }
}

class App {
  /** @param {Profile} profile */
  constructor(profile) {
    /** As it was stored. */
    this.whole = profile;
    this.view = viewFromUrl(profile);
    this.memo = new Memo();
    /** The menus, which may have thousands of entries, wait for the end of a drag. */
    this.isDragging = false;
    this.steps = new Steps(profile);
    /** @type {Change} */
    this.change = this.change.bind(this);
    this.menus = new FilterMenus(profile, (key, value) => {
      const filters = this.view.filters.filter(([other]) => other !== key);
      this.change({ filters: value === null ? filters : [...filters, [key, value]] });
    });
    showProfileFacts(profile, this.change);
    this.render();
  }

  /** @param {Partial<View>} changes */
  change(changes) {
    const view = { ...this.view, ...changes };
    // A comparison of spans has each stack twice.
    if (view.wait !== null) view.wait %= this.whole.stackCount;
    if (urlOfView(this.whole, view) === urlOfView(this.whole, this.view)) return;
    this.show(view);
    this.steps.add(view);
  }

  /** @param {string} search */
  editSearch(search) {
    const before = this.view.search;
    if (search === before) return;
    this.show({ ...this.view, search });
    this.steps.editSearch(this.view, before);
  }

  /** @param {View} view */
  show(view) {
    this.view = view;
    const focused = document.activeElement || document.body;
    const wasInDetails = ui.details.contains(focused);
    const row = ui.list.querySelector(".chosen");
    this.render();
    // The keyboard keeps its place, though its control is made anew or goes.
    if (focused === document.body) return;
    const pane = { graph: ui.canvas, timeline: ui.tracksPane }[view.tab] || ui.list;
    const places = [focused, document.getElementById(focused.id), ...(wasInDetails ? [ui.details, row] : [])];
    const place = places.find((each) => each && each.getClientRects().length) || pane;
    if (place instanceof HTMLElement) place.focus({ preventScroll: true });
  }

  /** The whole recording, without what is hidden. */
  get simplified() {
    const { hidden, merged } = this.view;
    return this.memo.of("simplified", [String(hidden), merged], () => simplified(this.whole, hidden, merged));
  }

  /** What the tabs show. */
  get profile() {
    const { memo, simplified, view: { span, base } } = this;
    const now = span ? memo.of("now", [simplified, String(span)], () => during(simplified, span)) : simplified;
    if (!base) return now;
    const both = memo.of("both", [simplified], () => doubled(simplified));
    return memo.of("compared", [now, String(base)], () => against(both, now, during(simplified, base)));
  }

  get type() {
    return this.view.tab === "waits" ? waitType(this.whole) : this.view.type;
  }

  get strip() {
    const { simplified, type, view: { filters } } = this;
    const width = ui.strip.clientWidth;
    const make = () => new Strip(new Slice(simplified, type, filters), width);
    return this.memo.of("strip", [simplified, type, JSON.stringify(filters), width], make);
  }

  get timeline() {
    const { memo, simplified, view } = this;
    const tracks = memo.of("tracks", [], () => new Tracks(this.whole));
    const width = ui.tracksExtent.clientWidth;
    const inputs = [simplified, JSON.stringify([view.filters, view.span, view.thread, view.event]), width];
    return memo.of("timeline", inputs, () => new Timeline(tracks, simplified, view, width));
  }

  get slice() {
    const { profile, type, view: { filters } } = this;
    const make = () => new Slice(profile, type, filters);
    return this.memo.of("slice", [profile, type, JSON.stringify(filters)], make);
  }

  get flame() {
    const { slice, view } = this;
    const inputs = [slice, view.inverted, view.folded, view.noWakers, view.focus, view.wait];
    return this.memo.of("flame", inputs, () => new FlameGraph(new CallTree(slice, view)));
  }

  /**
   * @param {Stacks} stacks
   * @param {boolean} wakersFirst
   */
  matchesIn(stacks, wakersFirst) {
    const { profile, view } = this;
    const find = () => findMatches(profile, stacks, view.search, wakersFirst);
    return this.memo.of("matches", [stacks, view.search], find);
  }

  render() {
    const { view, slice } = this;
    document.documentElement.dataset.theme = view.theme || (systemIsDark.matches ? "dark" : "light");
    const wasHidden = ui.graph.hidden;
    if (!this.isDragging) this.memo.of("menus", [slice], () => this.menus.show(slice));
    this.renderControls();
    ui.totals.hidden = !this.profile.isDifferential;
    if (this.profile.isDifferential) ui.totals.textContent = comparisonText(slice);
    ui.tooltip.hidden = true;
    ui.details.hidden = view.details === null;
    this.memo.of("details", [slice, view.details], () => {
      ui.details.replaceChildren(...(view.details === null ? [] : detailsOf(slice, view.details, this.change)));
      ui.details.scrollTop = 0;
    });
    if (this.whole.eventCount) this.strip.draw(view);
    ui.peak.hidden = !this.whole.times.isHeap;
    if (!ui.peak.hidden) ui.peak.textContent = peakText(this.strip.peak);
    const render = { graph: this.renderGraph, timeline: this.renderTimeline }[view.tab] || this.renderList;
    const isEmpty = render.call(this, wasHidden);
    ui.message.textContent = isEmpty ? `No ${slice.total.size ? "match" : "samples"} to show.` : "";
  }

  renderControls() {
    const { view, profile } = this;
    document.body.dataset.tab = view.tab;
    for (const tab of ui.tabs.querySelectorAll("button")) {
      tab.hidden = !tabsOf(profile).includes(tab.value);
      tab.setAttribute("aria-current", String(tab.value === view.tab));
    }
    ui.graph.hidden = ui.shaping.hidden = view.tab !== "graph";
    ui.timeline.hidden = view.tab !== "timeline";
    ui.list.hidden = !ui.graph.hidden || !ui.timeline.hidden;
    showTimeControls(this.whole, view);
    const legend = () => showLegend(profile, !ui.timeline.hidden, this.change);
    this.memo.of("legend", [profile.isDifferential, ui.timeline.hidden], legend);
    ui.invert.setAttribute("aria-pressed", String(view.inverted));
    ui.fold.setAttribute("aria-pressed", String(view.folded));
    ui.wakers.setAttribute("aria-pressed", String(!view.noWakers));
    ui.wakers.hidden = profile.divider === null;
    ui.unfocus.hidden = view.focus === null && view.wait === null;
    if (view.focus !== null) {
      const name = profile.frameName[profile.functionFrame[view.focus]];
      ui.unfocus.textContent = `× ${view.inverted ? "Callers" : "Callees"} of ${name}`;
    } else if (view.wait !== null) {
      ui.unfocus.textContent = `× ${waitTitle(profile, view.wait)}`;
    }
    ui.increases.hidden = !profile.isDifferential || ui.list.hidden;
    ui.increases.setAttribute("aria-pressed", String(view.increasesFirst));
    ui.type.hidden = profile.sampleTypes.length < 2;
    ui.type.disabled = view.tab === "waits";
    ui.type.selectedIndex = profile.sampleTypes.indexOf(this.slice.sampleType);
    if (ui.search.value !== view.search) ui.search.value = view.search;
  }

  /**
   * Gives whether there is nothing to show.
   * @param {boolean} wasHidden
   */
  renderGraph(wasHidden) {
    const { flame } = this;
    const { tree } = flame;
    const zoomed = (flame.zoomed = tree.follow(this.view.zoom));
    flame.matches = this.matchesIn(tree.shape, tree.inverted);
    ui.reset.disabled = zoomed === tree.root;
    ui.inspect.hidden = tree.functionOf(zoomed) === null || this.view.details !== null;
    showMatched(tree.slice, tree.root.stacks, zoomed.parent && zoomed, flame.matches);
    showStatus(tree.slice, zoomed.amount, tree.nameOf(zoomed));
    flame.layOut(wasHidden);
    flame.draw();
    ui.details.style.setProperty("--toolbar", `${ui.graph.offsetTop}px`);
    return !tree.root.amount.size;
  }

  /** Gives whether there is nothing to show. */
  renderTimeline() {
    const { timeline, slice, memo, view: { event } } = this;
    ui.chain.hidden = event === null;
    memo.of("chain", [timeline], () => {
      ui.chain.replaceChildren(...(event === null ? [] : chainOf(timeline, event, this.change)));
      timeline.reveal();
    });
    timeline.draw();
    ui.inspect.hidden = true;
    showMatched(slice, slice.stacks, null, this.matchesIn(slice.profile, false));
    showStatus(slice, slice.total, "all");
    return !timeline.lanes.length;
  }

  /** Gives whether there is nothing to show. */
  renderList() {
    const { slice, profile, memo, change } = this;
    const { tab, sort, increasesFirst, details } = this.view;
    const order = { sort, increasesFirst };
    const matches = this.matchesIn(profile, false);
    memo.of("list", [tab, slice, matches, sort, increasesFirst], () => {
      const table = {
        waits: () => waitTable(slice, memo.of(tab, [slice], () => tallyWaits(slice)), matches, order, change),
        processes: () => processTable(slice, this.view, change),
      }[tab];
      const tally = () => memo.of(tab, [slice], () => tallyFunctions(slice));
      ui.list.replaceChildren(table ? table() : functionTable(slice, tally(), matches, order, change));
      ui.list.scrollTop = 0;
    });
    for (const link of ui.list.querySelectorAll("button")) {
      link.classList.toggle("chosen", link.dataset.function === String(details));
    }
    ui.inspect.hidden = true;
    showMatched(slice, slice.stacks, null, matches);
    showStatus(slice, slice.total, "all");
    return !ui.list.querySelector("td");
  }
}
