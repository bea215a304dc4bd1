// Asks for the time for half a second.
package main

import "time"

func main() {
	for start := time.Now(); time.Now().Sub(start) < time.Second/2; {
	}
}
