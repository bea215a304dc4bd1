// Works under profiler labels in two goroutines, each of which prints its ID as the runtime gives it.
package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

var sum int

//go:noinline
func spin() {
	for end := time.Now().Add(300 * time.Millisecond); time.Now().Before(end); {
		for round := 0; round < 100000; round++ {
			sum += round
		}
	}
}

func tell(name string) {
	trace := make([]byte, 64)
	fmt.Println(name, strings.Fields(string(trace[:runtime.Stack(trace, false)]))[1])
}

func red(context.Context) { tell("main.red"); spin() }

func tan(context.Context) { tell("main.tan"); spin() }

func main() {
	var done sync.WaitGroup
	done.Add(1)
	go func() {
		pprof.Do(context.Background(), pprof.Labels("route", "/red", "pid", "mine", "", "no key", "goroutine", "mine"), red)
		done.Done()
	}()
	// Thirteen labels fill two buckets of a map, and often overflow one.
	many := []string{"route", "/tan", "empty", ""}
	for _, key := range strings.Split("abcdefghijk", "") {
		many = append(many, key, key+key)
	}
	pprof.Do(context.Background(), pprof.Labels(many...), tan)
	done.Wait()
}
