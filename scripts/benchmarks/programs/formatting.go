// Works as steady.c does, by formatting a part of Go's own library as gofmt would.
package main

import (
	"fmt"
	"go/format"
	"os"
	"runtime"
	"time"
)

func main() {
	source, err := os.ReadFile(runtime.GOROOT() + "/src/net/http/server.go")
	if err != nil {
		panic(err)
	}
	fmt.Println(os.Getpid())
	for seconds := 0.0; ; fmt.Println("done") {
		if _, err := fmt.Scan(&seconds); err != nil {
			return
		}
		for begun := time.Now(); time.Since(begun).Seconds() < seconds; {
			format.Source(source)
		}
	}
}
