// A library that calls its argument back from Go.
// build relay-go.so: GOCACHE=$PWD/../go-cache go build -buildmode=c-shared -o $OUTPUT $SOURCE
package main

/*
static __attribute__((noinline)) void call_back(void *function) {
	((void (*)(void))function)();
	__asm__ volatile("");
}
*/
import "C"

import "unsafe"

//go:noinline
func inGo(function unsafe.Pointer) { C.call_back(function) }

//export Relay
func Relay(function unsafe.Pointer) { inGo(function) }

func main() {}
