# Builds and runs 10,000 goroutines that sleep and allocate, beside one that must be preempted.
cat >main.go <<'END'
package main

import (
	"fmt"
	"runtime"
	"time"
)

func main() {
	const count = 10000
	go func() {
		for {
		}
	}()
	results := make(chan []int)
	for i := 0; i < count; i++ {
		go func(i int) {
			time.Sleep(time.Duration(i%50) * time.Millisecond)
			results <- append(make([]int, 100), i)
		}(i)
	}
	sum := 0
	for i := 0; i < count; i++ {
		sum += (<-results)[100]
	}
	runtime.GC()
	fmt.Println(sum)
}
END
go run main.go
