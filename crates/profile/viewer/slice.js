// @ts-check
// The samples that the sample type and the filters choose.
/* exported Amount, Slice, entryOf, hasLabels */

/** A sum of weights. Only in a differential profile is there anything `before`. */
class Amount {
  constructor() {
    this.after = 0;
    this.before = 0;
    this.lastStack = -1;
  }

  /** @param {number} weight */
  add(weight) {
    if (weight < 0) this.before -= weight;
    else this.after += weight;
  }

  /**
   * Counts a stack once, however often it recurses.
   * @param {number} stack
   * @param {number} weight
   */
  addOnce(stack, weight) {
    if (stack !== this.lastStack) this.add(weight);
    this.lastStack = stack;
  }

  /** What a box's width stands for. */
  get size() {
    return this.after + this.before;
  }

  get change() {
    return this.after - this.before;
  }
}

/**
 * @template K, V
 * @param {Map<K, V>} map
 * @param {K} key
 * @param {() => V} make Gives the value of a new key.
 */
function entryOf(map, key, make) {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}

class Slice {
  /**
   * @param {Profile} profile
   * @param {number} type
   * @param {Filters} filters
   */
  constructor(profile, type, filters) {
    this.profile = profile;
    this.filters = filters;
    this.sampleType = profile.sampleTypes[type];
    this.weights = this.sampleType.weights;
    /** @type {number[]} */
    this.stacks = [];
    this.total = new Amount();
    /** By set of labels, whatever the filters. */
    this.labelAmounts = profile.labelSets.map(() => new Amount());
    const passes = profile.labelSets.map((labels) => hasLabels(labels, filters));
    this.weights.forEach((weight, stack) => {
      if (weight === 0 || (weight < 0 && !profile.isDifferential)) return;
      this.labelAmounts[profile.stackLabels[stack]].add(weight);
      if (!passes[profile.stackLabels[stack]]) return;
      this.stacks.push(stack);
      this.total.add(weight);
    });
  }

  /**
   * The sum of those stacks that pass a test.
   * @param {number[]} stacks
   * @param {(stack: number) => boolean} counts
   */
  sum(stacks, counts) {
    const amount = new Amount();
    for (const stack of stacks) if (counts(stack)) amount.add(this.weights[stack]);
    return amount;
  }

  /**
   * What choosing each value of a label would leave, heaviest first.
   * @param {string} key
   */
  choices(key) {
    const others = this.filters.filter(([other]) => other !== key);
    /** @type {Map<string, Amount>} */
    const amounts = new Map();
    this.profile.labelSets.forEach((labels, index) => {
      const { after, before, size } = this.labelAmounts[index];
      if (!size || !hasLabels(labels, others)) return;
      for (const value of new Set(labels.filter(([each]) => each === key).map(([, value]) => value))) {
        const amount = entryOf(amounts, value, () => new Amount());
        amount.add(after);
        amount.add(-before);
      }
    });
    return [...amounts].sort((a, b) => b[1].size - a[1].size);
  }
}

/**
 * @param {[string, string][]} labels
 * @param {Filters} wanted
 */
function hasLabels(labels, wanted) {
  return wanted.every(([key, value]) => labels.some((label) => label[0] === key && label[1] === value));
}
