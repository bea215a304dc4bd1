// A worker wakes the main thread every few milliseconds, and another sleeps to the end. It runs
// until it is killed.
'use strict';
const {Worker, workerData, isMainThread} = require('worker_threads');

function take(cell) {
    Atomics.wait(cell, 0, 0);
}

function give(cell) {
    Atomics.wait(cell, 1, 0, 4);
    Atomics.notify(cell, 0);
}

function idle(cell) {
    Atomics.wait(cell, 2, 0);
}

if (isMainThread) {
    const cell = new Int32Array(new SharedArrayBuffer(12));
    for (const role of ['idle', 'give']) new Worker(__filename, {workerData: {role, cell}});
    for (let count = 0; ; count++) {
        take(cell);
        if (count === 60) require('fs').writeSync(1, 'ready\n');
    }
} else if (workerData.role === 'idle') {
    idle(workerData.cell);
} else {
    for (;;) give(workerData.cell);
}
