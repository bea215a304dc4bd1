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
    this.profile = profile;
    this.view = viewFromUrl(profile);
    this.memo = new Memo();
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
    if (urlOfView(this.profile, view) === urlOfView(this.profile, this.view)) return;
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
    const pane = view.tab === "graph" ? ui.canvas : ui.list;
    const places = [focused, document.getElementById(focused.id), ...(wasInDetails ? [ui.details, row] : [])];
    const place = places.find((each) => each && each.getClientRects().length) || pane;
    if (place instanceof HTMLElement) place.focus({ preventScroll: true });
  }

  get slice() {
    const { tab, filters } = this.view;
    const type = tab === "waits" ? waitType(this.profile) : this.view.type;
    return this.memo.of("slice", [type, JSON.stringify(filters)], () => {
      const slice = new Slice(this.profile, type, filters);
      this.menus.show(slice);
      return slice;
    });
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
    this.renderControls();
    ui.totals.hidden = !this.profile.isDifferential;
    if (this.profile.isDifferential) ui.totals.textContent = comparisonText(slice);
    ui.tooltip.hidden = true;
    ui.details.hidden = view.details === null;
    this.memo.of("details", [slice, view.details], () => {
      ui.details.replaceChildren(...(view.details === null ? [] : detailsOf(slice, view.details, this.change)));
      ui.details.scrollTop = 0;
    });
    const isEmpty = view.tab === "graph" ? this.renderGraph(wasHidden) : this.renderList();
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
    ui.list.hidden = view.tab === "graph";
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
    ui.increases.hidden = !profile.isDifferential || view.tab === "graph";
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
  renderList() {
    const { slice, profile, memo, change } = this;
    const { tab, sort, increasesFirst, details } = this.view;
    const order = { sort, increasesFirst };
    const matches = this.matchesIn(profile, false);
    memo.of("list", [tab, slice, matches, sort, increasesFirst], () => {
      const table = tab === "waits"
        ? waitTable(slice, memo.of(tab, [slice], () => tallyWaits(slice)), matches, order, change)
        : functionTable(slice, memo.of(tab, [slice], () => tallyFunctions(slice)), matches, order, change);
      ui.list.replaceChildren(table);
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
