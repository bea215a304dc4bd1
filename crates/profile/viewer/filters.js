// @ts-check
// A menu for each label that tells samples apart: process, thread, and whatever runtimes add.
/* exported FilterMenus */

const MOST_MENUS = 16;
const MOST_CHOICES = 1000;
/** The labels that have a name of their own, in the order of their menus. */
const ALL_OF = new Map([["pid", "All processes"], ["thread", "All threads"], ["tid", "All thread IDs"]]);

/** @typedef {{labels: Map<string, string>, weight: number}} Labelled */

/**
 * The value of a label that has the most weight.
 * @param {Labelled[]} sets
 * @param {string} key
 */
function heaviestValue(sets, key) {
  /** @type {Map<string | undefined, number>} */
  const sums = new Map();
  for (const { labels, weight } of sets) sums.set(labels.get(key), (sums.get(labels.get(key)) || 0) + weight);
  return [...sums].sort((a, b) => b[1] - a[1]).map(([value]) => value)[0];
}

/**
 * A process has its parent's name from fork to exec, so it goes by the program that did most.
 * @param {Labelled[]} sets
 */
function processName(sets) {
  const path = heaviestValue(sets, "executable");
  const ofProgram = sets.filter(({ labels }) => labels.get("executable") === path);
  const ofMainThread = ofProgram.filter(({ labels }) => labels.get("pid") === labels.get("tid"));
  const [file, main] = [path && path.replace(/.*\//, ""), heaviestValue(ofMainThread, "thread")];
  // The kernel cuts a thread's name to 15 bytes.
  if (file && main && main.length === 15 && file.startsWith(main)) return file;
  return main || file || heaviestValue(ofProgram, "thread");
}

/**
 * The names that go with `pid 7` and `tid 7`.
 * @param {Slice} slice
 */
function namesOfIds({ profile, labelAmounts }) {
  /** @type {Map<string, Labelled[]>} */
  const byId = new Map();
  profile.labelSets.forEach((pairs, index) => {
    const set = { labels: new Map(pairs), weight: labelAmounts[index].size };
    for (const key of ["pid", "tid"]) entryOf(byId, `${key} ${set.labels.get(key)}`, () => []).push(set);
  });
  return new Map([...byId].map(([id, sets]) => {
    return [id, id.startsWith("pid") ? processName(sets) : heaviestValue(sets, "thread")];
  }));
}

class FilterMenus {
  /**
   * @param {Profile} profile
   * @param {(key: string, value: string | null) => void} choose
   */
  constructor(profile, choose) {
    this.choose = choose;
    /** @type {Map<string, {values: Set<string>, uses: number}>} */
    const keys = new Map([...ALL_OF.keys()].map((key) => [key, { values: new Set(), uses: 0 }]));
    for (const labels of profile.labelSets) {
      for (const [key, value] of new Map(labels)) {
        const known = entryOf(keys, key, () => ({ values: new Set(), uses: 0 }));
        known.values.add(value);
        known.uses++;
      }
    }
    const [pids, names, tids] = [...keys.values()].map(({ values }) => values.size);
    // Thread IDs add nothing where names or processes already tell the threads apart.
    if (tids <= Math.max(pids, names)) keys.delete("tid");
    // No ID is in both halves of a differential profile.
    if (profile.isDifferential) for (const key of ["pid", "tid"]) keys.delete(key);
    const useful = [...keys].filter(([key, { values, uses }]) => {
      return values.size > 1 || (!ALL_OF.has(key) && uses < profile.labelSets.length);
    });
    /** @type {Map<string, HTMLSelectElement>} */
    this.menus = new Map();
    for (const [key] of useful.slice(0, MOST_MENUS)) this.addMenu(key);
  }

  /** @param {string} key */
  addMenu(key) {
    const menu = document.createElement("select");
    menu.name = key;
    menu.setAttribute("aria-label", `Filter by ${key}`);
    menu.onchange = () => this.choose(key, menu.selectedIndex ? menu.value : null);
    ui.filters.append(menu);
    this.menus.set(key, menu);
  }

  /** @param {Slice} slice */
  show(slice) {
    const chosen = new Map(slice.filters);
    const names = namesOfIds(slice);
    // A filter from the URL must not work unseen.
    for (const key of chosen.keys()) if (!this.menus.has(key)) this.addMenu(key);
    for (const [key, menu] of this.menus) {
      const [choices, current] = [slice.choices(key), chosen.get(key)];
      if (current !== undefined && !choices.some(([value]) => value === current)) {
        choices.push([current, new Amount()]);
      }
      menu.replaceChildren(new Option(ALL_OF.get(key) || `Any ${key}`));
      choices.forEach(([value, amount], rank) => {
        if (rank >= MOST_CHOICES && value !== current) return;
        const name = names.get(`${key} ${value}`);
        const text = `${name ? `${name} ` : ""}${value} (${formatAmount(slice, amount)})`;
        menu.add(new Option(text, value, false, value === current));
      });
      menu.classList.toggle("chosen", current !== undefined);
    }
  }
}
