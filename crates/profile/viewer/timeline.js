// @ts-check
// A track for each thread, under its process, and a flame chart of one of them. Like the graph's,
// the canvas is only as tall as the window.
/* exported Timeline */

const AXIS_PX = 18;
const NAMES_PX = 200;
const CHART_ROW_PX = 16;

/**
 * @typedef {object} Lane
 * @property {number} top
 * @property {number} height
 * @property {string} title
 * @property {Track | null} track Null for a process's heading.
 */

class Timeline {
  /**
   * @param {Tracks} tracks
   * @param {Profile} profile With its frames hidden, and its whole weights.
   * @param {View} view
   * @param {number} width
   */
  constructor(tracks, profile, view, width) {
    const { times, labelSets, stackLabels, stackIsIdle, stackState } = profile;
    this.tracks = tracks;
    this.profile = profile;
    this.event = view.event;
    /** @type {Span} */
    this.span = view.span || [0, times.endUs];
    this.left = Math.min(NAMES_PX, Math.floor(width / 3));
    this.width = Math.max(width - this.left, 1);
    const passes = labelSets.map((labels) => hasLabels(labels, view.filters));
    const hidesIdle = view.hidden.includes("idle");
    this.isShown = new Uint8Array(profile.stackCount);
    /** @type {Map<Track, Int32Array>} */
    this.pixels = new Map();

    /** @type {Map<Track, number>} How many samples each has in the span, and a little for waits. */
    const work = new Map();
    const [shares, sizes] = [times.sharesIn(this.span), new Float64Array(labelSets.length).fill(-1)];
    for (let stack = 0; stack < shares.length; stack++) {
      const set = stackLabels[stack];
      if (!passes[set] || (hidesIdle && stackIsIdle[stack]) || !times.stackSizes[stack]) continue;
      this.isShown[stack] = 1;
      const size = shares[stack] * times.stackSizes[stack] * (stackState[stack] === RUNNING ? 1 : 1e-9);
      sizes[set] = Math.max(sizes[set], 0) + size;
    }
    tracks.owners.forEach((track, set) => {
      if (sizes[set] >= 0) work.set(track, (work.get(track) || 0) + sizes[set]);
    });
    const [busiest] = [...work].sort((a, b) => b[1] - a[1]).map(([track]) => track);
    /** The thread that has a flame chart. */
    this.opened = view.thread === null ? view.span && busiest : tracks.byTid.get(view.thread);
    this.lanes = this.layOut([...work.keys()].sort((a, b) => a.pid - b.pid || a.tid - b.tid));
  }

  /** @param {Track[]} tracks */
  layOut(tracks) {
    const { processes, times, starts, sleeperEnds } = this.profile;
    const commands = new Map(processes.map(({ pid, command }) => [pid, command]));
    /** @type {Lane[]} */
    const lanes = [];
    let top = AXIS_PX;
    tracks.forEach((track, index) => {
      if (!index || tracks[index - 1].pid !== track.pid) {
        const title = `${track.pid} ${commands.get(track.pid) || ""}`;
        lanes.push({ top, height: ROW_PX, title, track: null });
        top += ROW_PX;
      }
      let depth = 0;
      for (const event of track === this.opened ? this.eventsOf(track) : []) {
        const stack = times.stacks[event];
        if (event >= 0) depth = Math.max(depth, sleeperEnds[stack] - starts[stack] - 1);
      }
      const height = ROW_PX + depth * CHART_ROW_PX;
      lanes.push({ top, height, title: `${track.name} ${track.tid}`, track });
      top += height;
    });
    ui.tracksExtent.style.height = `${top + ROW_PX}px`;
    return lanes;
  }

  /** @param {Track} track */
  eventsOf(track) {
    const { tracks, span, width, isShown } = this;
    return entryOf(this.pixels, track, () => tracks.eventsAcross(track, span, width, isShown));
  }

  /** Scrolls the opened thread into sight. */
  reveal() {
    const lane = this.lanes.find(({ track }) => track === this.opened);
    const { scrollTop, clientHeight } = ui.tracksPane;
    if (!lane || (lane.top - AXIS_PX >= scrollTop && lane.top + ROW_PX <= scrollTop + clientHeight)) return;
    ui.tracksPane.scrollTop = lane.top - AXIS_PX - ROW_PX;
  }

  /** @param {number} us */
  xOf(us) {
    return this.left + ((us - this.span[0]) * this.width) / (this.span[1] - this.span[0]);
  }

  draw() {
    const { scrollTop, clientHeight } = ui.tracksPane;
    ui.tracks.style.height = `${clientHeight}px`;
    const { context, width, height, theme } = paintOn(ui.tracks);
    const characterPx = context.measureText("m").width;
    for (const lane of this.lanes) {
      const { track, title } = lane;
      const y = lane.top - scrollTop;
      if (y + lane.height < 0 || y > height) continue;
      context.fillStyle = theme.getPropertyValue(track ? "--tint" : "--panel");
      if (!track || track === this.opened) context.fillRect(0, y, track ? this.left : width, lane.height - 1);
      context.fillStyle = theme.color;
      const room = Math.floor((track ? this.left - 20 : width - 8) / characterPx);
      context.fillText(fitName(title, 0, room), track ? 14 : 4, y + 14);
      if (track) this.drawStates(context, stateColours(theme), track, y);
      if (track && track === this.opened) this.drawChart(context, characterPx, track, y + ROW_PX, height);
    }
    context.clearRect(0, 0, width, AXIS_PX);
    context.fillStyle = theme.getPropertyValue("--quiet");
    drawAxis(context, this.span, this.left, this.width);
    const woken = this.event === null ? -1 : this.xOf(this.profile.times.endOf(this.event));
    context.fillStyle = theme.getPropertyValue("--alarm");
    if (woken >= this.left) context.fillRect(woken - 1, AXIS_PX, 2, height);
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {string[]} colours
   * @param {Track} track
   * @param {number} y
   */
  drawStates(context, colours, track, y) {
    const states = this.eventsOf(track).map((event) => (event < 0 ? -1 : this.tracks.stateOf(event)));
    const { times, hasWaits } = this.profile;
    // Where every wait is recorded, a thread ran between them, though it may have no sample there.
    const first = Math.max(this.xOf(times.starts[track.events[0]]), this.left);
    const last = this.xOf(times.endOf(track.events[track.events.length - 1]));
    context.fillStyle = colours[RUNNING];
    if (hasWaits && last > first) context.fillRect(first, y + ROW_PX / 2 - 2, last - first, 3);
    for (let x = 0, end = 0, state = RUNNING; x < states.length; x = end) {
      while (end < states.length && states[end] === states[x]) end++;
      if (states[x] < 0) continue;
      // Setting a colour parses it, which costs more than the box.
      if (states[x] !== state) context.fillStyle = colours[(state = states[x])];
      context.fillRect(this.left + x, y + 2, end - x, ROW_PX - 5);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} characterPx
   * @param {Track} track
   * @param {number} top
   * @param {number} bottom
   */
  drawChart(context, characterPx, track, top, bottom) {
    const { times, steps, starts, sleeperEnds, styles, frameStyle, frameShade, frameScope } = this.profile;
    const stacks = this.eventsOf(track).map((event) => (event < 0 ? -1 : times.stacks[event]));
    /** Whether a pixel's callers so far differ from those of the pixel before it. */
    const parts = new Uint8Array(stacks.length);
    for (let depth = 1, y = top, isLeft = true; isLeft && y < bottom; depth++, y += CHART_ROW_PX) {
      const frames = stacks.map((stack) => {
        return stack >= 0 && starts[stack] + depth < sleeperEnds[stack] ? steps[starts[stack] + depth] : -1;
      });
      frames.forEach((frame, x) => (parts[x] |= Number(frame !== frames[x - 1])));
      isLeft = frames.some((frame) => frame >= 0);
      for (let x = 0, end = 1; x < frames.length && y > -CHART_ROW_PX; x = end++) {
        while (end < frames.length && !parts[end]) end++;
        if (frames[x] < 0) continue;
        const { fills, ink } = styles[frameStyle[frames[x]]];
        context.fillStyle = fills[frameShade[frames[x]] || 0];
        context.fillRect(this.left + x, y, end - x - Number(end - x > 2), CHART_ROW_PX - 1);
        const room = Math.floor((end - x - 1.5 * TEXT_INSET_PX) / characterPx);
        if (room < 3) continue;
        context.fillStyle = ink;
        const name = fitName(nameInTable(this.profile, frames[x]), frameScope[frames[x]] || 0, room);
        context.fillText(name, this.left + x + TEXT_INSET_PX, y + 12);
      }
    }
  }

  /**
   * The thread under the pointer, its event there, and in a flame chart the frame's depth.
   * @param {MouseEvent} pointer
   */
  at({ clientX, clientY }) {
    const { left, top } = ui.tracks.getBoundingClientRect();
    const y = clientY - top + ui.tracksPane.scrollTop;
    const lane = this.lanes.find((each) => each.top <= y && y < each.top + each.height);
    if (!lane || !lane.track || clientY - top < AXIS_PX) return null;
    const event = this.eventsOf(lane.track)[Math.floor(clientX - left - this.left)];
    const depth = Math.floor((y - lane.top - ROW_PX) / CHART_ROW_PX) + 1;
    return { track: lane.track, event: event >= 0 ? event : null, depth: Math.max(depth, 0) };
  }
}
