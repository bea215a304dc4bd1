// @ts-check
// Turns the pointer and the keyboard into changes of the view, and starts the page.

class Input {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    /** @type {Map<string, HTMLElement>} The control that each key presses, while it is in sight. */
    this.shortcuts = new Map([["i", ui.invert], ["r", ui.fold], ["w", ui.wakers], ["t", ui.theme]]);
    this.shortcuts.set("+", ui.increases);
    /** Whether the selected box was reached by the arrow keys. */
    this.isByKey = false;
    this.listenToControls();
    this.listenToSearch();
    this.listenToPointer();
    listenToTime(app);
    addEventListener("keydown", (event) => this.onKey(event) && event.preventDefault());
    addEventListener("popstate", () => {
      app.steps.endSearch();
      app.show(viewFromUrl(app.whole));
    });
    systemIsDark.addEventListener("change", () => app.render());
    new ResizeObserver(() => app.render()).observe(ui.graph);
  }

  listenToControls() {
    const { app } = this;
    ui.tabs.querySelectorAll("button").forEach((tab, index) => {
      tab.onclick = () => app.change({ tab: tab.value, sort: "" });
      this.shortcuts.set(String(index + 1), tab);
    });
    ui.invert.onclick = () => app.change({ inverted: !app.view.inverted, zoom: [] });
    ui.fold.onclick = () => app.change({ folded: !app.view.folded, zoom: [] });
    ui.wakers.onclick = () => app.change({ noWakers: !app.view.noWakers, zoom: [] });
    ui.merge.onclick = () => app.change({ merged: !app.view.merged, zoom: [] });
    for (const control of ui.hiding.querySelectorAll("button")) {
      control.onclick = () => {
        const was = app.view.hidden;
        const hidden = HIDDEN_KINDS.filter((kind) => was.includes(kind) !== (kind === control.value));
        app.change({ hidden, zoom: [] });
      };
    }
    ui.unfocus.onclick = () => app.change({ focus: null, wait: null, zoom: [] });
    ui.reset.onclick = () => app.change({ zoom: [] });
    ui.inspect.onclick = () => this.inspect(app.flame.zoomed) && ui.details.focus();
    ui.increases.onclick = () => {
      const { sort, increasesFirst } = app.view;
      app.change({ increasesFirst: !increasesFirst, sort: ["total", "woke"].includes(sort) ? sort : "" });
    };
    // A click with no count comes from a key.
    ui.list.onclick = ({ detail, target }) => {
      if (!detail && target instanceof HTMLElement && target.dataset.function) ui.details.focus();
    };
    ui.type.onchange = () => app.change({ type: ui.type.selectedIndex });
    ui.theme.onclick = () => {
      app.change({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
    };
  }

  listenToSearch() {
    const { app } = this;
    ui.search.oninput = () => app.editSearch(ui.search.value);
    ui.search.onblur = () => app.steps.endSearch();
    ui.search.addEventListener("beforeinput", ({ isComposing }) => {
      const { value, selectionStart, selectionEnd } = ui.search;
      if (value && !isComposing && selectionStart === 0 && selectionEnd === value.length) app.steps.endSearch();
    });
  }

  listenToPointer() {
    const { app } = this;
    ui.canvas.onclick = (event) => this.zoomTo(app.flame.nodeAt(event));
    ui.canvas.oncontextmenu = (event) => !this.inspect(app.flame.nodeAt(event));
    ui.canvas.onmousemove = (event) => {
      const node = app.flame.nodeAt(event);
      this.isByKey = false;
      if (node !== app.flame.selected) this.select(node);
      ui.canvas.style.cursor = node ? "pointer" : "";
      if (node) showTooltip(app.flame.tree, node, event);
      else ui.tooltip.hidden = true;
    };
    ui.canvas.onmouseleave = () => {
      ui.tooltip.hidden = true;
      if (app.view.tab === "graph") this.select(null);
    };
    ui.graph.onscroll = () => {
      if (app.view.tab !== "graph") return;
      const { flame } = app;
      ui.tooltip.hidden = true;
      const node = this.isByKey && flame.selected;
      if (node) showTooltip(flame.tree, node, flame.pointOf(node));
      flame.draw();
    };
  }

  /** @param {CallNode | null} node */
  select(node) {
    const { flame } = this.app;
    const shown = node || flame.zoomed;
    flame.selected = node;
    showStatus(flame.tree.slice, shown.amount, flame.tree.nameOf(shown));
    flame.draw();
  }

  /**
   * Details that are open follow the zoom.
   * @param {CallNode | null} node
   */
  zoomTo(node) {
    if (!node) return;
    const { view, flame } = this.app;
    const id = flame.tree.functionOf(node);
    const details = view.details === null || id === null ? view.details : id;
    this.app.change({ zoom: flame.tree.pathTo(node), details });
  }

  /**
   * Opens a box's details, and gives whether it has any.
   * @param {CallNode | null} node
   */
  inspect(node) {
    const { flame } = this.app;
    const details = node && flame.tree.functionOf(node);
    if (!node || details === null) return false;
    placeDetails(flame.pointOf(node));
    this.app.change({ details });
    return true;
  }

  /**
   * Moves into the details of the box or row that the keyboard is at, or else closes them.
   * @param {EventTarget | null} target
   */
  toggleDetails(target) {
    const { app } = this;
    const isOutside = !(target instanceof Node && ui.details.contains(target));
    const row = target instanceof HTMLElement && target.dataset.function;
    if (isOutside && app.view.tab === "graph") {
      const node = app.flame.selected || (app.view.details === null ? app.flame.zoomed : null);
      if (this.inspect(node)) return ui.details.focus();
    } else if (isOutside && row) {
      app.change({ details: Number(row) });
      return ui.details.focus();
    }
    app.change({ details: null });
  }

  /**
   * Gives whether the key was ours.
   * @param {KeyboardEvent} event
   */
  onKey({ key, target, ctrlKey, metaKey, altKey }) {
    const { app } = this;
    const isGraph = app.view.tab === "graph";
    const isInDetails = target instanceof Node && ui.details.contains(target);
    const control = this.shortcuts.get(key);
    if (ctrlKey || metaKey || altKey || target instanceof HTMLSelectElement) return false;
    if (target === ui.search) {
      if (key !== "Escape" && key !== "Enter") return false;
      if (key === "Escape") app.change({ search: "" });
      app.steps.endSearch();
      (isGraph ? ui.canvas : ui.list).focus({ preventScroll: true });
    } else if (key.startsWith("Arrow")) {
      if (isInDetails || !isGraph) return moveAmongRows(isInDetails ? ui.details : ui.list, key);
      this.moveAmongBoxes(key);
    } else if (key === "Enter" && isGraph && !isInDetails && !(target instanceof HTMLButtonElement)) {
      this.zoomTo(app.flame.selected);
    } else if (key === "Escape") {
      this.stepBack();
    } else if (key === "d") {
      this.toggleDetails(target);
    } else if (key === "/") {
      ui.search.focus();
      ui.search.select();
    } else if (control && control.offsetParent) {
      control.click();
    } else {
      return false;
    }
    return true;
  }

  /** @param {string} key */
  moveAmongBoxes(key) {
    const { flame } = this.app;
    const node = flame.neighbour(flame.selected || flame.zoomed, key);
    ui.canvas.focus({ preventScroll: true });
    flame.reveal(node.depth);
    this.select(node);
    this.isByKey = true;
    placeDetails(flame.pointOf(node));
    showTooltip(flame.tree, node, flame.pointOf(node));
  }

  /** Undoes the first of these that there is: zoom, search, focus, details, a wait, a span. */
  stepBack() {
    const { view, change } = this.app;
    const isGraph = view.tab === "graph";
    ui.tooltip.hidden = true;
    if (isGraph) this.select(null);
    if (isGraph && view.zoom.length) change({ zoom: [] });
    else if (view.search) change({ search: "" });
    else if (isGraph && !ui.unfocus.hidden) ui.unfocus.click();
    else if (view.details !== null) change({ details: null });
    else if (view.tab === "timeline" && view.event !== null) change({ event: null });
    else change(view.base ? { base: null } : { span: null });
  }
}

/**
 * @param {HTMLElement} within
 * @param {string} key
 */
function moveAmongRows(within, key) {
  if (key !== "ArrowUp" && key !== "ArrowDown") return false;
  const rows = [...within.querySelectorAll("tr")].filter((row) => row.querySelector("td button"));
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const next = rows[current + (key === "ArrowUp" ? -1 : 1)];
  const link = next && next.querySelector("button");
  if (link) link.focus();
  return Boolean(link);
}

// guard.js looks for this.
document.documentElement.dataset.started = "yes";
loadProfile(ui.tables.text, ui.stacks.text)
  .then((profile) => new Input(new App(profile)))
  .catch((error) => {
    ui.message.textContent = `This profile cannot be shown, and the file may be damaged: ${error}`;
  })
  .finally(() => performance.mark("drawn"));
