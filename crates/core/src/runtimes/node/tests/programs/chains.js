// Runs known chains of calls, after printing each as V8 itself sees it. The arguments are how many
// seconds it runs for, and any of `deoptimize`, `replace`, `collect`, `workers` and an add-on's path.
'use strict';
const threads = require('worker_threads');
const vm = require('vm');

const asked = threads.isMainThread ? process.argv.slice(2) : threads.workerData;
const addOn = asked.find(it => it.endsWith('.node'));
const relay = addOn ? require(addOn).relay : callback => callback();
const kept = new Array(1 << 12).fill(null);
const thrown = new Error();
const scale = {factor: 31};
let telling = true, next = 0, red, tan;

function tell() {
    Error.stackTraceLimit = 100;
    Error.prepareStackTrace = (error, sites) => sites;
    const sites = new Error().stack.slice(1).reverse().filter(site => site.getFileName());
    const frames = sites.map(site => {
        const file = site.getFileName().split('/').pop();
        return `${site.getFunctionName() || '(anonymous)'} (${file}:${site.getLineNumber()})`;
    });
    const first = frames.findIndex(frame => frame.startsWith('work '));
    require('fs').writeSync(1, `chain ${frames.slice(first).join(';')}\n`);
}

function spin(seed) {
    if (telling) tell();
    for (let round = 0; round < 150; round++) seed = (seed * scale.factor + (seed >>> round)) | 0;
    return seed;
}

function allocate(seed) {
    if (telling) tell();
    for (let count = 0; count < 8; count++) kept[next++ * 61 & 4095] = {seed, text: 'n' + next};
    return seed;
}

function match(seed) {
    if (telling) tell();
    return /(a|b)+c(\d+)$/.test('abababbbabababaabbababababbbabababaabbabc' + (seed & 7)) ? 1 : 0;
}

function compare(one, other) {
    return spin(one) ? one - other : 0;
}

function sorting(seed) {
    return [5, seed & 3, 8].sort(compare)[0];
}

function calledBack() {
    return spin(2) + 1;
}

function throughAddOn() {
    return relay(calledBack) + 1;
}

class Built {
    constructor(seed) {
        this.value = allocate(seed);
    }

    get twice() {
        return spin(this.value) * 2;
    }
}

function building(seed) {
    return new Built(seed).twice | 0;
}

function recurse(shape, depth) {
    if (depth === 0) return shape(3);
    return recurse(shape, depth - 1) + 1;
}

function deep(shape) {
    return recurse(shape, 4) + 1;
}

function fail(shape) {
    const size = shape(4);
    if (telling || (next & 1023) === 0) throw thrown;
    return size;
}

function throwing(shape) {
    try {
        return fail(shape);
    } catch {
        return 4;
    }
}

function* produce(shape) {
    yield shape(5);
}

function generating(shape) {
    return produce(shape).next().value;
}

function underRed() {
    return red(6) + 1;
}

function underTan() {
    return tan(7) + 1;
}

// The two take turns at being made first, so each gets memory that the other had.
function replace(turn) {
    const make = name => vm.runInThisContext(
        `(spin => function ${name}(seed) {\n return spin(seed) + ${turn};\n})`, `${name}.js`)(spin);
    if (turn % 2 === 0) red = make('red');
    tan = make('tan');
    if (turn % 2 === 1) red = make('red');
}

function round() {
    let sum = underRed() + underTan();
    for (const step of [deep, throwing, generating]) {
        for (const shape of [sorting, building, match, throughAddOn]) sum += step(shape);
    }
    return sum;
}

function work() {
    for (let count = telling ? 1 : 500; count > 0; count--) round();
}

replace(0);
work();
telling = false;
if (threads.isMainThread && asked.includes('workers')) new threads.Worker(__filename, {workerData: asked});
if (threads.isMainThread) console.log('ready');
for (let turn = 0, end = Date.now() + 1000 * asked[0]; Date.now() < end; turn++) {
    work();
    if (asked.includes('deoptimize')) scale[`unused${turn}`] = scale.factor = turn % 2 ? 31 : 31.5;
    if (asked.includes('replace')) replace(turn);
    if (asked.includes('collect') && turn % 4 === 0) global.gc();
}
