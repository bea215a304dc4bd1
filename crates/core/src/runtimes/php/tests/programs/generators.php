<?php
// Works in generators that others wait for, in each way that PHP links them.

function work() {
    for ($round = 0, $seed = 1; $round < 100000; $round++) $seed = ($seed * 31 + $round) % 1000003;
}

class Local {
    function __destruct() { work(); }
}

function deepest() { yield work(); }
function relay($depth) { yield from $depth ? relay($depth - 1) : deepest(); }
function shared() { while (true) yield work(); }
function one($delegate) { yield from $delegate; }
function other($delegate) { yield from $delegate; }
function ending() { $local = new Local; yield 1; }
function by_one($generator) { $generator->next(); }
function by_other($generator) { $generator->send(1); }

$delegate = shared();
[$one, $other] = [one($delegate), other($delegate)];
[$one->current(), $other->current()];
for ($end = microtime(true) + 0.6; microtime(true) < $end;) {
    foreach (relay(199) as $value);
    by_one($one);
    by_other($other);
    foreach (one(ending()) as $value);
}
