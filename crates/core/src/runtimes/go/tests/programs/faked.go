// Is stopped by signals whose handlers fake a call: preemption, and the panic at a nil pointer.
// build faked-go: GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
package main

import (
	"runtime"
	"sync/atomic"
)

var done atomic.Bool

// It makes no call, so only a signal can preempt it.
//
//go:noinline
func spins() {
	for !done.Load() {
	}
}

func spinner() { spins() }

//go:noinline
func faults(pointer *int) int { return *pointer }

//go:noinline
func recovers() {
	defer func() { recover() }()
	faults(nil)
}

func main() {
	go spinner()
	for round := 0; round < 30; round++ {
		recovers()
		runtime.GC()
	}
	done.Store(true)
}
