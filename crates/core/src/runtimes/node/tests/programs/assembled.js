// JavaScript calls WebAssembly, which loops and calls JavaScript.
'use strict';
const section = (id, ...bytes) => [id, bytes.length, ...bytes];
const text = name => [name.length, ...Buffer.from(name)];
// Counts its argument down to 0, and calls its import.
const body = [0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x41, 1, 0x10, 0, 0x0b];
const bytes = [
    ...Buffer.from('\0asm\x01\0\0\0'),
    ...section(1, 1, 0x60, 1, 0x7f, 0),
    ...section(2, 1, ...text('host'), ...text('imported'), 0, 0),
    ...section(3, 1, 0),
    ...section(7, 1, ...text('count'), 0, 1),
    ...section(10, 1, body.length, ...body),
    ...section(0, ...text('name'), ...section(1, 1, 1, ...text('countDown'))),
];

let sum = 0;

function imported() {
    for (let round = 0; round < 2000; round++) sum = (sum * 31 + round) | 0;
}

const {exports: {count}} = new WebAssembly.Instance(
    new WebAssembly.Module(new Uint8Array(bytes)), {host: {imported}});

function outer() {
    count(5000);
}

console.log(process.pid);
for (const end = Date.now() + 900; Date.now() < end;) outer();
