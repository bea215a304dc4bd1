// Spends most of a second in the write barriers of an inlined function, which lie out of line.
function store(list, index, value) {
    list[index] = value;
}

function sum(count) {
    let total = 0;
    for (let term = 0; term < count; term++) total = (total + term) | 0;
    return total;
}

function fill(list, value, count) {
    for (let index = 0; index < 1000; index++)
        store(list, index, value);
    return sum(count);
}

// Several targets keep fill from being inlined itself.
const old = Array(100000).fill({}), targets = [fill, () => 0, () => 1, () => 2, () => 3];
for (const end = Date.now() + 800; Date.now() < end;) {
    for (let turn = 0; turn < 100; turn++) targets[turn % 5](old, {turn}, 2);
}
