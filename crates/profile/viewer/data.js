// @ts-check
// The profile, as src/html.rs wrote it into the page.
/* exported loadProfile */

/**
 * @typedef {object} SampleType
 * @property {string} name
 * @property {string} unit
 * @property {number[]} weights One a stack. Those of a differential profile's base are negative.
 * @property {boolean} isCount Whether it counts events or blocks, and does not sum their amounts.
 * @property {boolean} isInUse Whether it is what a heap holds, and not a sum over time.
 * @property {number | null} baseScale What the base's weights were multiplied by, if that is known.
 *
 * @typedef {object} FrameStyle
 * @property {string} label
 * @property {string[]} fills
 * @property {string} ink
 * @property {boolean} isKernel
 *
 * @typedef {object} Process
 * @property {number} pid
 * @property {number} parent Or 0.
 * @property {string} command
 * @property {number | null} start Null if it was running before.
 * @property {number | null} end
 *
 * @typedef {object} Tables
 * A frame is a box's identity, and an index into the `frame` arrays. A site is a frame at one line.
 * A function is one or more frames, such as an inlined and a called one.
 * @property {string} title
 * @property {[string, string][]} notes
 * @property {number | null} startSeconds Since 1970.
 * @property {number} seconds
 * @property {number} unnamedShare
 * @property {SampleType[]} sampleTypes
 * @property {number} defaultType
 * @property {boolean} isDifferential
 * @property {{same: string, more: string, less: string, ink: string}} changeColours
 * @property {FrameStyle[]} styles
 * @property {number} threadStyle
 * @property {number} cutStyle
 * @property {number | null} divider The frame between a sleeper's and its waker's.
 * @property {string[]} modules
 * @property {string[]} files
 * @property {[number, string][][]} sources By file, the embedded lines and their numbers.
 * @property {[string, string][][]} labelSets
 * @property {string[]} frameName
 * @property {string[]} frameBrief The name without its generic arguments; empty if it has none.
 * @property {number[]} frameScope How much of the brief name is its namespace or module.
 * @property {number[]} frameStyle
 * @property {number[]} frameShade
 * @property {number[]} frameModule
 * @property {number[]} frameIsSystem 1 for code of a standard library or a runtime.
 * @property {number[]} frameFunction -1 for a sleeper's thread, or the divider.
 * @property {number[]} functionFrame The frame that stands for it.
 * @property {number[]} siteFrame
 * @property {number[]} siteFile
 * @property {number[]} siteLine
 * @property {number} stackCount
 * @property {number} stepCount
 * @property {number[]} frameKind A bit for each of `HIDDEN_KINDS` that hides it.
 * @property {[number, string][]} pools The threads' frames that belong to a pool, with its name.
 * @property {number[]} stackState
 * @property {number[]} stackIsIdle
 * @property {Process[]} processes
 * @property {number | null} cpuType
 * @property {boolean} hasWaits
 * @property {number} eventCount 0 if times were not kept.
 * @property {boolean} hasAmounts Whether events have weights of their own.
 * @property {number} firstUs
 * @property {number} periodUs What a sample of a clock stands for, or 0.
 *
 * @typedef {object} Stacks
 * The frames of stack `s`, root first, are `steps` from `starts[s]` up to `ends[s]`.
 * @property {Uint32Array} steps
 * @property {Uint32Array} starts
 * @property {Uint32Array} ends
 *
 * @typedef {object} StackFacts
 * @property {Uint32Array} sites The site of each step.
 * @property {Uint32Array} sleeperEnds Where each stack's waker begins, or its end.
 * @property {Uint32Array} stackLabels
 * @property {number[]} framePool What each frame becomes when pools are merged.
 * @property {Times} times
 *
 * @typedef {Tables & Stacks & StackFacts} Profile
 */

/**
 * @param {string} tablesJson
 * @param {string} packedStacks
 * @returns {Promise<Profile>}
 */
async function loadProfile(tablesJson, packedStacks) {
  /** @type {Tables} */
  const tables = JSON.parse(tablesJson);
  const { stackCount, stepCount, siteFrame, divider } = tables;
  const bytes = await gunzipBase64(packedStacks);
  let position = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[position++];
      value += (byte & 0x7f) * scale;
      if (!(byte & 0x80)) return value;
    }
  };

  const [sites, steps] = [new Uint32Array(stepCount), new Uint32Array(stepCount)];
  const [starts, ends, stackLabels] = [0, 0, 0].map(() => new Uint32Array(stackCount));
  for (let stack = 0, previous = 0, end = 0; stack < stackCount; stack++) {
    stackLabels[stack] = varint();
    const shared = varint();
    sites.copyWithin(end, previous, previous + shared);
    previous = starts[stack] = end;
    end += shared;
    for (let rest = varint(); rest > 0; rest--) sites[end++] = varint();
    ends[stack] = end;
  }
  for (let step = 0; step < stepCount; step++) steps[step] = siteFrame[sites[step]];

  const sleeperEnds = divider === null ? ends : ends.map((end, stack) => {
    let step = starts[stack];
    while (step < end && steps[step] !== divider) step++;
    return step;
  });
  const [framePool, times] = [addPools(tables), new Times(tables, varint)];
  return { ...tables, steps, starts, ends, sites, sleeperEnds, stackLabels, framePool, times };
}

/**
 * Gives each pool a frame like its threads'.
 * @param {Tables} tables
 */
function addPools(tables) {
  const framePool = tables.frameName.map((_, frame) => frame);
  const { frameBrief, frameScope, frameStyle, frameShade, frameModule, frameIsSystem, frameFunction } = tables;
  /** @type {unknown[][]} */
  const columns = [frameBrief, frameScope, frameStyle, frameShade, frameModule, frameIsSystem, frameFunction];
  /** @type {Map<string, number>} */
  const known = new Map();
  for (const [frame, name] of tables.pools) {
    framePool[frame] = entryOf(known, name, () => {
      for (const column of columns) column.push(column[frame]);
      return tables.frameName.push(name) - 1;
    });
  }
  return framePool;
}

/** @param {string} text */
async function gunzipBase64(text) {
  const binary = atob(text);
  const packed = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) packed[i] = binary.charCodeAt(i);
  // TypeScript 4 does not know this class.
  const Gunzip = Reflect.get(window, "DecompressionStream");
  const source = /** @type {ReadableStream} */ (new Response(packed).body);
  return new Uint8Array(await new Response(source.pipeThrough(new Gunzip("gzip"))).arrayBuffer());
}
