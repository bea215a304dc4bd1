<?php
// Resumes one generator from two places in turn, so that its link to the last one is stale.

function counting() { while (true) yield 1; }
function shallow($it) { $it->next(); }
function deep($it) { $a = $b = $c = $d = $e = $f = $g = $h = $i = $j = $k = $l = 0; deeper($it); }
function deeper($it) { $it->send(1); }
// The built-ins' frames lie at different places, under one caller.
function nested($it) {
    same($it->send(1), $it, $it, $it, $it);
    $it->next();
}
function same(...$values) { return $values[0]; }
function relay($delegate) { yield from $delegate; }
function other($delegate) { yield from $delegate; }
function first($it) { $it->next(); }
function second($it) { $it->next(); }

function repeat($seconds, $work) {
    for ($end = microtime(true) + $seconds; microtime(true) < $end;)
        for ($round = 0; $round < 1000; $round++) $work();
}

foreach ([counting(), relay(counting())] as $it)
    repeat(0.5, function () use ($it) { shallow($it); deep($it); });
$it = counting();
repeat(2, fn() => nested($it));
[$relay, $other] = [relay($it), other($it)];
repeat(2, function () use ($relay, $other) { first($relay); second($other); });
