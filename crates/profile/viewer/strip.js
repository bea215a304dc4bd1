// @ts-check
// The strip of activity, over which a span is chosen.
/* exported Strip, paintOn, stateColours, drawAxis */

/**
 * Clears a canvas, and gives it as many pixels as it has on the screen.
 * @param {HTMLCanvasElement} canvas
 */
function paintOn(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [across, down] = [width, height].map((px) => Math.round(px * devicePixelRatio));
  if (canvas.width !== across) canvas.width = across;
  if (canvas.height !== down) canvas.height = down;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  const theme = getComputedStyle(canvas);
  context.font = `12px ${theme.getPropertyValue("--mono")}`;
  return { context, width, height, theme };
}

/** @param {CSSStyleDeclaration} theme */
function stateColours(theme) {
  return STATE_NAMES.map((name) => theme.getPropertyValue(`--${name}`));
}

class Strip {
  /**
   * @param {Slice} slice Of the whole recording.
   * @param {number} width
   */
  constructor(slice, width) {
    const { times, stackState, periodUs } = slice.profile;
    const { stacks, starts, lengths, counts, stackSizes } = times;
    this.endUs = times.endUs;
    const rates = new Float64Array(stackSizes.length);
    for (const stack of slice.stacks) rates[stack] = slice.weights[stack] / stackSizes[stack];
    /** By state and pixel. */
    this.heights = STATE_NAMES.map(() => new Float64Array(width));
    /** The most that a heap held, and when. */
    this.peak = { bytes: 0, us: 0 };
    /** By pixel, a heap's greatest size there. */
    this.sizes = times.isHeap ? heapSizes(slice, width, this.peak) : null;
    if (this.sizes) return;
    const byAmount = times.amounts.length > 0 && !slice.sampleType.isCount;
    // A wait may cover many pixels, so those between its ends are noted as two steps.
    const steps = STATE_NAMES.map(() => new Float64Array(width + 1));
    /** @type {(us: number) => number} */
    const place = (us) => Math.min(Math.max((us * width) / this.endUs, 0), width - 1e-6);
    for (let event = 0; event < stacks.length; event++) {
      const rate = rates[stacks[event]];
      if (!rate) continue;
      const weight = byAmount ? times.amounts[event] : rate * times.sizeOf(event);
      const state = stackState[stacks[event]];
      const left = place(starts[event] - (lengths[event] ? 0 : periodUs * counts[event]));
      const right = place(starts[event] + lengths[event]);
      const first = Math.floor(left);
      const last = Math.floor(right);
      if (first === last) {
        this.heights[state][first] += weight;
        continue;
      }
      const level = weight / (right - left);
      this.heights[state][first] += level * (first + 1 - left);
      this.heights[state][last] += level * (right - last);
      steps[state][first + 1] += level;
      steps[state][last] -= level;
    }
    this.heights.forEach((heights, state) => {
      for (let x = 0, level = 0; x < width; x++) heights[x] += level += steps[state][x];
    });
    // Beside work, the threads that sleep would fill the strip and tell nothing.
    if (this.heights[RUNNING].some(Boolean)) this.heights[BLOCKED].fill(0);
  }

  /** @param {View} view */
  draw({ span, base }) {
    const { context, width, height, theme } = paintOn(ui.strip);
    const colours = stateColours(theme);
    // Pixels are summed in threes, or a short recording would be a comb of single samples.
    const bars = this.heights.map((heights) => {
      const sums = new Float64Array(Math.ceil(width / 3));
      heights.forEach((value, x) => (sums[Math.floor(x / 3)] += value));
      return sums;
    });
    const tallest = Math.max(...bars[0].map((value, x) => value + bars[1][x] + bars[2][x])) || 1;
    for (let x = 0; x < bars[0].length; x++) {
      let top = height;
      for (const state of [RUNNING, RUNNABLE, BLOCKED]) {
        const size = (bars[state][x] / tallest) * (height - 14);
        context.fillStyle = colours[state];
        context.fillRect(3 * x, (top -= size), 3, size);
      }
    }
    context.fillStyle = colours[RUNNING];
    (this.sizes || new Float64Array(0)).forEach((bytes, x) => {
      const size = (bytes / (this.peak.bytes || 1)) * (height - 14);
      context.fillRect(x, height - size, 1, size);
    });
    context.fillStyle = theme.getPropertyValue("--quiet");
    drawAxis(context, [0, this.endUs], 0, width);
    for (const [chosen, colour] of /** @type {const} */ ([[base, "--quiet"], [span, "--accent"]])) {
      if (!chosen) continue;
      const [left, right] = chosen.map((us) => (us * width) / this.endUs);
      context.strokeStyle = context.fillStyle = theme.getPropertyValue(colour);
      context.strokeRect(left, 0.5, right - left, height - 1);
      context.globalAlpha = 0.2;
      context.fillRect(left, 0, right - left, height);
      context.globalAlpha = 1;
    }
  }
}

/**
 * Round times along the top.
 * @param {CanvasRenderingContext2D} context
 * @param {Span} span
 * @param {number} left
 * @param {number} width
 */
function drawAxis(context, [from, to], left, width) {
  const least = Math.max(((to - from) * 100) / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) || 10);
  const digits = Math.max(0, -Math.floor(Math.log10(step / 1e6) + 1e-9));
  for (let tick = Math.ceil(from / step); tick * step < to; tick++) {
    const x = Math.round(left + ((tick * step - from) * width) / (to - from));
    context.fillRect(x, 0, 1, 12);
    context.fillText(`${((tick * step) / 1e6).toFixed(digits)} s`, x + 4, 11);
  }
}
