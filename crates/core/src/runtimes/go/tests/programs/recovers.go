// Recovers, for half a second, from panics in an inlined function.
package main

import "time"

var sum int

func element(list []int, index int) int { return list[index] }

func ignore() { recover() }

//go:noinline
func add(list []int, index int) {
	defer ignore()
	sum += element(list, index)
}

func main() {
	for start := time.Now(); time.Since(start) < time.Second/2; {
		add(nil, 1)
	}
}
