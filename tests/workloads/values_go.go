// The values of Go: see test_values.py.
package main

import "strings"

type Order struct {
	name string
	lots []int32
}

var orders, sink int

//go:noinline
func add(order *Order, venue string, n int) {
	sink += len(order.name) + len(venue) + int(venue[0]) + n
}

func main() {
	for i := 0; i < 4; i++ {
		orders = 100 + i
		order := &Order{strings.Repeat("n", 10*i), []int32{1, int32(5 * i)}}
		add(order, strings.ToUpper("nyselse")[:i+1], i)
	}
}
