<?php
// Runs known chains of calls, after printing each as PHP itself sees it. The arguments are how
// many seconds it runs for, and `fork` to do that in a child.

function tell() {
    $calls = array_reverse(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS));
    [$name, $frames] = ['{main}', []];
    foreach ($calls as $call) {
        if (isset($call['file'])) $frames[] = "$name (" . basename($call['file']) . ":$call[line])";
        $name = (isset($call['class']) ? "$call[class]::" : '') . $call['function'];
    }
    echo 'chain ', implode(';', $frames), "\n";
}

function spin($seed) {
    if ($GLOBALS['telling']) tell();
    for ($round = 0; $round < 300; $round++) $seed = ($seed * 31 + $round) % 1000003;
    return $seed;
}

function matching() {
    if ($GLOBALS['telling']) tell();
    return preg_match('/(a|b)+c\d+$/', str_repeat('abbab', 200) . 'c7');
}

class Sorter {
    static function compare($one, $other) {
        return spin($one) ? $one - $other : 0;
    }

    function sort(array $values) {
        usort($values, 'Sorter::compare');
        return $values[0];
    }
}

function produce() {
    yield spin(2);
}

function relay($depth) {
    yield from $depth ? relay($depth - 1) : delegated();
}

function delegated() {
    yield spin(3);
    yield spin(4);
}

function recurse($depth) {
    if ($depth == 0) return (new Sorter)->sort([3, 1, 2]) + matching();
    return recurse($depth - 1) + 1;
}

function work() {
    foreach (produce() as $value) recurse(4);
    foreach (relay(2) as $value);
}

if (isset($argv[2]) && pcntl_fork()) exit(pcntl_wait($status) < 0 ? 1 : 0);
for ($telling = true, $end = microtime(true) + $argv[1]; microtime(true) < $end; $telling = false) work();
