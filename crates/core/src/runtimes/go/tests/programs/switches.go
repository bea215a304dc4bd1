// Spends its time on the other side of each of Go's stack switches.
// build switches-go: GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
// build switches-go-stripped: GOCACHE=$PWD/../go-cache go build -buildmode=pie -ldflags='-s -w' -o $OUTPUT $SOURCE
package main

/*
extern void calledBack(int);

static __attribute__((noinline)) void in_c(void) {
	for (volatile int round = 0; round < 200000; round++) {}
}

// Its frame is found through the frame pointer, which Go must give back.
static __attribute__((noinline)) void call_back(int depth) {
	volatile char room[depth + 1];
	calledBack(depth);
	room[0] = 0;
}
*/
import "C"

import (
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

//go:noinline
func traces() {
	var callers [16]uintptr
	for round := 0; round < 1000; round++ {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func grow(depth int) int {
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + 1
}

func grower(done chan int) { done <- grow(500) }

//go:noinline
func grows() {
	done := make(chan int)
	for round := 0; round < 20; round++ {
		go grower(done)
		<-done
	}
}

//go:noinline
func tellsTime() {
	for round := 0; round < 10000; round++ {
		time.Now()
	}
}

//go:noinline
func callsC() { C.in_c() }

//go:noinline
func callsBack() { C.call_back(1) }

var sum int

//go:noinline
func innermost() {
	for round := 0; round < 200000; round++ {
		sum += round
	}
}

//export calledBack
func calledBack(depth C.int) {
	if depth > 0 {
		C.call_back(depth - 1)
	} else {
		innermost()
	}
}

func used() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	debug.SetGCPercent(-1)
	for _, work := range []func(){traces, grows, tellsTime, callsC, callsBack} {
		for end := used() + 200e6; used() < end; {
			work()
		}
	}
}
