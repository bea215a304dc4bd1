// Works in C and in a callback under a frame that needs a snapshot, and then sleeps in C.
// build copied-go: GOCACHE=$PWD/../go-cache go build -o $OUTPUT $SOURCE
package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

extern void calledBack(void);

static __attribute__((noinline)) void in_c(void) {
	for (volatile int round = 0; round < 200000; round++) {}
}

static void under_odd_call(void) {
	in_c();
	calledBack();
	__asm__ volatile("");
}

static void call_oddly(void) {
	static void (*odd_call)(void (*)(void));
	if (!odd_call)
		odd_call = dlsym(dlopen(getenv("ODD_CALL"), RTLD_NOW), "odd_call");
	for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;)
		odd_call(under_odd_call);
}
*/
import "C"

import "os"

var sum int

//go:noinline
func inGo() {
	for round := 0; round < 200000; round++ {
		sum += round
	}
}

//export calledBack
func calledBack() { inGo() }

//go:noinline
func works() { C.call_oddly() }

//go:noinline
func sleeps() { C.sleep(1000) }

func main() {
	if len(os.Args) > 1 {
		os.Stdout.WriteString("ready\n")
		sleeps()
	}
	works()
}
