// 10 goroutines each pass once through an inlined copy, in which the stack grows and the goroutine
// yields. Each then hashes one block, in assembly that overwrites the goroutine's register.
package main

import (
	"crypto/sha256"
	"runtime"
	"sync"
)

var sums [10]int

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + depth
}

func inlined(number int) {
	sums[number] = descend(2000)
}

func main() {
	var group sync.WaitGroup
	for number := range sums {
		group.Add(1)
		go func(number int) {
			inlined(number)
			sha256.Sum256(nil)
			group.Done()
		}(number)
	}
	group.Wait()
}
