// @ts-check
// The steps that Back undoes. A search is one step, and not one for each letter.
/* exported Steps */

class Steps {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    /** @type {string | null} While a search is being edited, its text after the last insertion. */
    this.typed = null;
  }

  /** @param {View} view */
  add(view) {
    this.endSearch();
    history.pushState(null, "", urlOfView(this.profile, view));
  }

  /** The next edit begins another search. */
  endSearch() {
    this.typed = null;
  }

  /**
   * @param {View} view
   * @param {string} before The search before this edit.
   */
  editSearch(view, before) {
    const { profile, typed } = this;
    const { search } = view;
    if (typed === null) {
      this.add(view);
    } else if (typed && !search) {
      // A search that was erased letter by letter comes back whole.
      history.replaceState(null, "", urlOfView(profile, { ...view, search: typed }));
      this.add(view);
    } else {
      history.replaceState(null, "", urlOfView(profile, view));
    }
    const isDeletion = before.includes(search);
    this.typed = isDeletion ? this.typed || "" : search;
  }
}
