// Grows goroutines' stacks and keeps the collector busy. It has no C, and so no threads of glibc's.
// build churning-go: CGO_ENABLED=0 GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
package main

import (
	"os"
	"time"
)

var kept [1 << 16]*[8]int

//go:noinline
func grow(depth int) int {
	var room [64]int
	if depth == 0 {
		return 0
	}
	room[depth%64] = grow(depth - 1)
	return room[0] + 1
}

func main() {
	length, _ := time.ParseDuration(os.Args[1])
	done := make(chan int)
	for start := time.Now(); time.Since(start) < length; <-done {
		go func() { done <- grow(40) }()
		for index := 0; index < 500; index++ {
			kept[(index*7919+int(time.Since(start)))%len(kept)] = new([8]int)
		}
	}
}
