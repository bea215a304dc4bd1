// @ts-check
// Turns the pointer on the strip and on the timeline into changes of the view.
/* exported listenToTime */

/** A shorter movement is a click. */
const LEAST_DRAG_PX = 3;

/**
 * Reports drags across a canvas as pairs of distances from its left, at most once a frame.
 * @param {HTMLCanvasElement} canvas
 * @param {(ends: number[], event: PointerEvent, isDone: boolean) => void} drag
 * @param {(event: PointerEvent) => void} click
 */
function listenToDrags(canvas, drag, click) {
  canvas.onpointerdown = (down) => {
    if (down.button) return;
    canvas.setPointerCapture(down.pointerId);
    const { left } = canvas.getBoundingClientRect();
    let [isDrag, frame, last] = [false, 0, down];
    /** @type {(event: PointerEvent) => number[]} */
    const ends = (event) => [down, event].map(({ clientX }) => clientX - left).sort((a, b) => a - b);
    canvas.onpointermove = (event) => {
      last = event;
      isDrag = isDrag || Math.abs(event.clientX - down.clientX) >= LEAST_DRAG_PX;
      cancelAnimationFrame(frame);
      if (isDrag) frame = requestAnimationFrame(() => drag(ends(event), down, false));
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      cancelAnimationFrame(frame);
      canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
      if (isDrag) drag(ends(last), down, true);
      else if (event.type === "pointerup") click(event);
    };
  };
}

/**
 * @param {number[]} shares Two places in `within`, from 0 to 1.
 * @param {Span} within
 * @returns {Span | null}
 */
function spanAt(shares, [from, to]) {
  const [first, last] = shares.map((share) => Math.round(from + Math.min(Math.max(share, 0), 1) * (to - from)));
  return first < last ? [first, last] : null;
}

/** @param {App} app */
function listenToTime(app) {
  /** @param {number} us */
  const showLiveAt = (us) => {
    const { isCount } = app.slice.sampleType;
    const type = app.whole.sampleTypes.findIndex((it) => it.isInUse && it.isCount === isCount);
    app.change({ span: [0, Math.max(Math.round(us), 1)], base: null, type: Math.max(type, 0) });
  };
  listenToDrags(ui.strip, (ends, { shiftKey }, isDone) => {
    const span = spanAt(ends.map((x) => x / ui.strip.clientWidth), [0, app.whole.times.endUs]);
    app.isDragging = !isDone;
    app.show({ ...app.view, [shiftKey ? "base" : "span"]: span });
    if (isDone) app.steps.add(app.view);
  }, ({ offsetX }) => {
    const { isHeap, endUs } = app.whole.times;
    if (isHeap) showLiveAt((offsetX * endUs) / ui.strip.clientWidth);
    else app.change({ span: null, base: null });
  });
  ui.peak.onclick = () => showLiveAt(app.strip.peak.us + 1);
  ui.unspan.onclick = () => app.change({ span: null, base: null });

  listenToDrags(ui.tracks, (ends, _, isDone) => {
    const { timeline } = app;
    const span = spanAt(ends.map((x) => (x - timeline.left) / timeline.width), timeline.span);
    timeline.draw();
    const context = /** @type {CanvasRenderingContext2D} */ (ui.tracks.getContext("2d"));
    context.fillStyle = "#2563c944";
    if (isDone && span) app.change({ span });
    else if (!isDone) context.fillRect(ends[0], 0, ends[1] - ends[0], ui.tracks.clientHeight);
  }, (pointer) => {
    const found = app.timeline.at(pointer);
    if (!found) return;
    const thread = found.track === app.timeline.opened ? -1 : found.track.tid;
    app.change(found.event === null ? { thread } : choiceOfWait(app.timeline, found.event));
  });
  ui.tracks.onmousemove = (pointer) => {
    const found = pointer.buttons ? null : app.timeline.at(pointer);
    ui.tooltip.hidden = true;
    if (!found || found.event === null) return;
    ui.tooltip.replaceChildren(...eventTooltip(app.timeline, found.event, found.depth));
    placeTooltip(pointer);
  };
  ui.tracks.onmouseleave = () => (ui.tooltip.hidden = true);
  ui.tracksPane.onscroll = () => app.view.tab === "timeline" && app.timeline.draw();
  new ResizeObserver(() => app.view.tab === "timeline" && app.render()).observe(ui.tracksPane);
}
