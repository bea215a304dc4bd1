// JavaScript calls V8's built-in sort, which calls JavaScript.
function inner() {
    let sum = 0;
    for (let round = 0; round < 5000; round++) sum = (sum * 31 + round) | 0;
    return sum;
}

function compare(one, other) {
    return inner() ? one - other : 0;
}

function middle() {
    return [5, 3, 8, 1, 9, 2, 7].sort(compare)[0];
}

function outer() {
    for (let round = 0; round < 50; round++) middle();
}

console.log(process.pid);
while (process.cpuUsage().user < 1e6) outer();
