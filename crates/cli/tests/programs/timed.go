// Many fast calls of `handle` in many goroutines, whose stacks move meanwhile, and one of 300 ms.
// build timed-go: GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

//go:noinline
func grow(depth int) int {
	var room [128]int
	if depth == 0 {
		return room[0]
	}
	return grow(depth-1) + room[depth%128]
}

//go:noinline
func handle(pause int32, depth int) int32 {
	grow(depth)
	if pause > 0 {
		time.Sleep(time.Duration(pause) * time.Millisecond)
	} else if pause < 0 {
		panic("left")
	}
	runtime.Gosched()
	return -pause
}

//go:noinline
func fastCaller(group *sync.WaitGroup) {
	defer group.Done()
	defer func() { _ = recover() }()
	for round := 0; round < 100; round++ {
		handle(0, round)
	}
	handle(-1, 0)
}

//go:noinline
func slowCaller() {
	fmt.Println(handle(300, 500))
}

func main() {
	var group sync.WaitGroup
	for index := 0; index < 4; index++ {
		group.Add(1)
		go fastCaller(&group)
	}
	group.Wait()
	slowCaller()
}
