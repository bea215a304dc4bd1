// @ts-check
// The flame graph. The canvas is only as tall as the window, and is drawn again on scrolling,
// because browsers limit a canvas to fewer rows than a stack can have.
/* exported FlameGraph */

const ROW_PX = 20;
const MIN_BOX_PX = 1;
const MARK_PX = 2;
const TEXT_INSET_PX = 4;

/** @typedef {{node: CallNode, x: number, width: number}} Box */

class FlameGraph {
  /** @param {CallTree} tree */
  constructor(tree) {
    this.tree = tree;
    this.zoomed = tree.root;
    /** @type {Box[][]} By depth, from left to right. */
    this.rows = [];
    /** @type {Box[][]} By depth: runs of boxes too narrow to draw, each under its parent's node. */
    this.crowds = [];
    /** @type {number[][]} By depth: where a box that is too narrow to draw leads to a match. */
    this.marks = [];
    /** @type {{zoomed: CallNode, height: number} | null} What the scrolling was last set for. */
    this.placed = null;
    /** @type {Matches | null} */
    this.matches = null;
    /** @type {CallNode | null} */
    this.selected = null;
  }

  /** How far the root's end of the graph is scrolled out of sight. */
  get scrolledPx() {
    const { scrollTop, scrollHeight, clientHeight } = ui.graph;
    return this.tree.inverted ? scrollTop : scrollHeight - clientHeight - scrollTop;
  }

  set scrolledPx(px) {
    const { scrollHeight, clientHeight } = ui.graph;
    ui.graph.scrollTop = this.tree.inverted ? px : scrollHeight - clientHeight - px;
  }

  /**
   * Places the boxes, so that `zoomed` and its callers fill the width.
   * @param {boolean} wasHidden Whether the browser has lost the scrolling since the last call.
   */
  layOut(wasHidden) {
    if (wasHidden) this.placed = null;
    const width = ui.extent.clientWidth;
    const scrolledPx = this.placed ? this.scrolledPx : 0;
    this.rows = [];
    this.crowds = [];
    this.marks = [];
    /** @type {CallNode | null} */
    let node = this.zoomed;
    for (; node && node.amount.size; node = node.parent) this.rows[node.depth] = [{ node, x: 0, width }];
    for (let depth = this.zoomed.depth; depth < this.rows.length; depth++) {
      this.layOutRow(depth + 1, width / this.zoomed.amount.size);
    }
    const height = ui.graph.clientHeight;
    ui.extent.style.height = `${(this.rows.length + 1) * ROW_PX}px`;
    ui.canvas.style.width = `${width}px`;
    ui.canvas.style.height = `${height}px`;
    const [across, down] = [width, height].map((px) => Math.round(px * devicePixelRatio));
    // Setting a size makes a new bitmap, even if it is the old size.
    if (ui.canvas.width !== across) ui.canvas.width = across;
    if (ui.canvas.height !== down) ui.canvas.height = down;
    this.scrolledPx = scrolledPx;
    if (this.placed && this.placed.zoomed === this.zoomed && this.placed.height === height) return;
    this.placed = { zoomed: this.zoomed, height };
    // A zoom is for what lies beyond the box, so some of that must be in sight too.
    const inSight = Math.floor(height / ROW_PX / 2);
    this.reveal(Math.min(this.zoomed.depth + inSight, this.rows.length - 1));
    this.reveal(this.zoomed.depth);
  }

  /**
   * @param {number} depth
   * @param {number} pxPerWeight
   */
  layOutRow(depth, pxPerWeight) {
    const boxes = [];
    const crowds = [];
    const marks = [];
    const { matches } = this;
    for (const parent of this.rows[depth - 1]) {
      let { x } = parent;
      let crowd = null;
      for (const node of this.tree.children(parent.node)) {
        const width = node.amount.size * pxPerWeight;
        if (width >= MIN_BOX_PX) {
          boxes.push({ node, x, width });
          crowd = null;
        } else if (crowd) {
          crowd.width += width;
        } else {
          crowd = { node: parent.node, x, width };
          crowds.push(crowd);
        }
        const isMarked = marks[marks.length - 1] === Math.floor(x);
        if (crowd && matches && !isMarked && this.tree.leadsToMatch(node, matches)) marks.push(Math.floor(x));
        x += width;
      }
    }
    if (boxes.length) this.rows[depth] = boxes;
    this.crowds[depth] = crowds;
    this.marks[depth] = marks;
  }

  /** @param {number} depth */
  reveal(depth) {
    const least = (depth + 2) * ROW_PX - ui.graph.clientHeight;
    this.scrolledPx = Math.min(Math.max(this.scrolledPx, least), depth * ROW_PX);
  }

  draw() {
    const context = ui.canvas.getContext("2d");
    if (!context) return;
    const theme = getComputedStyle(ui.canvas);
    const { scrolledPx } = this;
    const height = ui.graph.clientHeight;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, ui.extent.clientWidth, height);
    context.font = `12px ${theme.getPropertyValue("--mono")}`;
    context.strokeStyle = theme.color;
    context.lineWidth = 2;
    const paint = {
      context,
      characterPx: context.measureText("m").width,
      match: theme.getPropertyValue("--match"),
      pageInk: theme.color,
    };
    const lastMarkX = ui.extent.clientWidth - MARK_PX;
    const first = Math.floor(scrolledPx / ROW_PX);
    for (let depth = first; depth * ROW_PX < scrolledPx + height; depth++) {
      const y = this.topOf(depth, scrolledPx, height);
      context.globalAlpha = 1;
      context.fillStyle = theme.getPropertyValue("--crowd");
      for (const { x, width } of this.crowds[depth] || []) context.fillRect(x, y, width, ROW_PX - 1);
      for (const box of this.rows[depth] || []) this.drawBox(paint, box, y);
      context.fillStyle = paint.match;
      for (const x of this.marks[depth] || []) context.fillRect(Math.min(x, lastMarkX), y, MARK_PX, ROW_PX - 1);
    }
  }

  /**
   * How far down the canvas a row begins.
   * @param {number} depth
   */
  topOf(depth, scrolledPx = this.scrolledPx, height = ui.graph.clientHeight) {
    const fromRoot = Math.round(depth * ROW_PX - scrolledPx);
    return this.tree.inverted ? fromRoot : height - fromRoot - ROW_PX;
  }

  /**
   * Where in the window a box's name begins.
   * @param {CallNode} node
   */
  pointOf(node) {
    const { left, top } = ui.canvas.getBoundingClientRect();
    const box = (this.rows[node.depth] || []).find((each) => each.node === node);
    return { clientX: left + (box ? box.x : 0), clientY: top + this.topOf(node.depth) + ROW_PX / 2 };
  }

  /**
   * @param {{context: CanvasRenderingContext2D, characterPx: number, match: string, pageInk: string}} paint
   * @param {Box} box
   * @param {number} y
   */
  drawBox({ context, characterPx, match, pageInk }, { node, x, width }, y) {
    const { tree, matches } = this;
    const { isDifferential, changeColours, frameShade, frameBrief, frameScope } = tree.profile;
    const style = tree.styleOf(node);
    const matched = matches && matches.frames[node.frame];
    const left = Math.round(x);
    const shownPx = Math.round(x + width) - left - (width >= 3 ? 1 : 0);
    const isContext = node.depth < this.zoomed.depth && this.rows.length > this.zoomed.depth + 1;
    const faded = matches ? !matched : isContext;
    context.globalAlpha = faded ? 0.4 : 1;
    if (isDifferential) {
      const { change, size } = node.amount;
      const changedPx = (shownPx * Math.abs(change)) / size;
      context.fillStyle = changeColours.same;
      context.fillRect(left, y, shownPx - changedPx, ROW_PX - 1);
      context.fillStyle = change > 0 ? changeColours.more : changeColours.less;
      context.fillRect(left + shownPx - changedPx, y, changedPx, ROW_PX - 1);
    } else {
      context.fillStyle = matched ? match : style.fills[frameShade[node.frame] || 0];
      context.fillRect(left, y, shownPx, ROW_PX - 1);
    }
    context.globalAlpha = 1;
    if (node === this.selected) context.strokeRect(left + 1, y + 1, shownPx - 2, ROW_PX - 3);

    const room = Math.floor((shownPx - 1.5 * TEXT_INSET_PX) / characterPx);
    if (room < 3) return;
    if (faded) context.fillStyle = pageInk;
    else context.fillStyle = matched || isDifferential ? changeColours.ink : style.ink;
    const name = tree.nameOf(node);
    const brief = (name.length > room && frameBrief[node.frame]) || name;
    const text = fitName(brief, frameScope[node.frame] || 0, room);
    context.fillText(text, left + TEXT_INSET_PX, y + 14, shownPx - TEXT_INSET_PX);
  }

  /** @param {MouseEvent} pointer */
  nodeAt({ clientX, clientY }) {
    const { left, top, bottom } = ui.canvas.getBoundingClientRect();
    const fromRoot = this.scrolledPx + (this.tree.inverted ? clientY - top : bottom - clientY);
    const x = clientX - left;
    const row = this.rows[Math.floor(fromRoot / ROW_PX)] || [];
    const box = row.find((each) => each.x <= x && x < each.x + each.width);
    return box ? box.node : null;
  }

  /**
   * Where an arrow key leads: to the parent, the widest child, or along the row.
   * @param {CallNode} node
   * @param {string} key
   */
  neighbour(node, key) {
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = this.rows[node.depth] || [];
      const box = row[row.findIndex((each) => each.node === node) + (key === "ArrowLeft" ? -1 : 1)];
      return box ? box.node : node;
    }
    if ((key === "ArrowUp") === this.tree.inverted) return node.parent || node;
    const children = (this.rows[node.depth + 1] || []).filter((box) => box.node.parent === node);
    return children.length ? children.sort((a, b) => b.width - a.width)[0].node : node;
  }
}

/**
 * Where a name is too long, its scope gives way first, and then its end.
 * @param {string} name
 * @param {number} scope
 * @param {number} room
 */
function fitName(name, scope, room) {
  if (name.length <= room) return name;
  const rest = scope ? `…${name.slice(Math.min(scope, name.length - room + 1))}` : name;
  return rest.length > room ? `${rest.slice(0, room - 1)}…` : rest;
}
