// 8 goroutines call order 25 times each. Within it their stacks grow and move, they change
// threads, and the collector walks them.
package main

import (
	"fmt"
	"os"
	"runtime"
)

//go:noinline
func descend(depth int) int {
	var frame [64]int
	frame[depth%64] = depth
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + frame[depth%64]
}

//go:noinline
func order(number int) int {
	if number%10 == 0 {
		runtime.GC()
	}
	return descend(number*8) + 1
}

//go:noinline
func price(number int) int {
	return number*number + 1
}

func main() {
	sums := make(chan int)
	for worker := 0; worker < 8; worker++ {
		go func() {
			sum := 0
			for number := 0; number < 25; number++ {
				sum += order(number) + price(number)
			}
			sums <- sum
		}()
	}
	for worker := 0; worker < 8; worker++ {
		fmt.Println("sum", <-sums)
	}
	os.Exit(3)
}
