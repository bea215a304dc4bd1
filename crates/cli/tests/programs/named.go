// Functions whose names look like a compiler's suffixes, each called a known number of times.
// build named-go: GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
// build named-go-stripped: GOCACHE=$PWD/../go-cache go build -ldflags '-s -w' -o $OUTPUT $SOURCE

package main

import "errors"

var sink int

//go:noinline
func part() { sink++ }

//go:noinline
func cold() { sink += 2 }

//go:noinline
func coldStart() { sink += 3 }

// Its stack must grow several times, after each of which it starts again.
//
//go:noinline
func descend(depth int) int {
	var room [256]int
	room[depth%256] = depth
	if depth > 1 {
		return descend(depth-1) + room[sink%256]
	}
	return 0
}

func vanished() { sink += 4 }

//go:noinline
func fails() error { return errors.New("no") }

func main() {
	part()
	cold()
	cold()
	for round := 0; round < 3; round++ {
		coldStart()
		vanished()
	}
	sink = descend(300)
	_ = fails()
}
