// @ts-check
// The call tree. A node's children are worked out when first asked for, so the cost follows what
// is on the screen and not the size of the profile.
/* exported CallTree */

/**
 * @typedef {object} CallNode
 * @property {number} frame -1 for the root.
 * @property {number} depth
 * @property {CallNode | null} parent
 * @property {number[]} stacks The stacks that pass through it.
 * @property {Amount} amount
 * @property {CallNode[] | null} children Null until `CallTree.children` is called.
 */

class CallTree {
  /**
   * @param {Slice} slice
   * @param {View} view
   */
  constructor(slice, view) {
    this.slice = slice;
    this.profile = slice.profile;
    this.inverted = view.inverted;
    this.rootName = view.focus === null && view.wait === null ? "all" : "all in focus";
    this.shape = shapeStacks(slice, view);
    const { stacks } = this.shape;
    const amount = slice.sum(stacks, () => true);
    /** @type {CallNode} */
    this.root = { frame: -1, depth: 0, parent: null, stacks, amount, children: null };
  }

  /**
   * By name, so that two profiles look alike; when inverted, heaviest first.
   * @param {CallNode} parent
   */
  children(parent) {
    if (parent.children) return parent.children;
    const { steps, starts, ends } = this.shape;
    const { weights } = this.slice;
    const { depth } = parent;
    /** @type {Map<number, CallNode>} */
    const byFrame = new Map();
    let child;
    for (const stack of parent.stacks) {
      const start = starts[stack];
      const end = ends[stack];
      if (end - start === depth) continue;
      const frame = steps[this.inverted ? end - 1 - depth : start + depth];
      if (!child || child.frame !== frame) child = byFrame.get(frame);
      if (!child) {
        child = { frame, depth: depth + 1, parent, stacks: [], amount: new Amount(), children: null };
        byFrame.set(frame, child);
      }
      child.stacks.push(stack);
      child.amount.add(weights[stack]);
    }
    // A chain of only children needs one list between them.
    if (child && child.stacks.length === parent.stacks.length) child.stacks = parent.stacks;
    parent.children = [...byFrame.values()];
    parent.children.sort((a, b) => (this.inverted && b.amount.size - a.amount.size) || a.frame - b.frame);
    return parent.children;
  }

  /**
   * The stacks that end at `node`, or that wait there. Null where that has no meaning.
   * @param {CallNode} node
   */
  ownAmount(node) {
    if (this.inverted || this.functionOf(node) === null || this.isWaker(node)) return null;
    const { steps, starts, ends } = this.shape;
    return this.slice.sum(node.stacks, (stack) => {
      const next = starts[stack] + node.depth;
      return next === ends[stack] || steps[next] === this.profile.divider;
    });
  }

  /** @param {CallNode} node */
  isWaker(node) {
    return this.pathTo(node).slice(0, -1).some((frame) => frame === this.profile.divider);
  }

  /**
   * Whether a search matches `node`, or anything beyond it.
   * @param {CallNode} node
   * @param {Matches} matches
   */
  leadsToMatch({ stacks, depth }, matches) {
    const { steps, starts, ends } = this.shape;
    return stacks.some((stack) => {
      if (!matches.stacks[stack]) return false;
      const [cutStart, cutEnd] = this.inverted ? [0, depth - 1] : [depth - 1, 0];
      const beyond = steps.subarray(starts[stack] + cutStart, ends[stack] - cutEnd);
      return beyond.some((frame) => matches.frames[frame]);
    });
  }

  /**
   * The node that is furthest along a path of frames.
   * @param {number[]} path
   */
  follow(path) {
    let node = this.root;
    for (const frame of path) {
      const child = this.children(node).find((each) => each.frame === frame);
      if (!child) break;
      node = child;
    }
    return node;
  }

  /** @param {CallNode} node */
  pathTo(node) {
    const path = [];
    for (let step = node; step.parent; step = step.parent) path.push(step.frame);
    return path.reverse();
  }

  /** @param {CallNode} node */
  nameOf(node) {
    if (node.frame === this.profile.divider) return "-- woken by --";
    return node.parent ? this.profile.frameName[node.frame] : this.rootName;
  }

  /** @param {CallNode} node */
  styleOf(node) {
    const { styles, frameStyle, threadStyle } = this.profile;
    return styles[node.parent ? frameStyle[node.frame] : threadStyle];
  }

  /** @param {CallNode} node */
  functionOf(node) {
    const found = this.profile.frameFunction[node.frame];
    return found >= 0 ? found : null;
  }
}
