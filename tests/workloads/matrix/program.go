// The shapes that Go gives functions. It prints what counts.h describes.
package main

import "fmt"

var calls [8]int
var sink int
var rounds = 30

type Box[T any] struct{ items []T }

type Sized interface{ Size() int }

type Cart struct{ n int }

//go:noinline
func (box *Box[T]) Put(item T) {
	calls[0]++
	box.items = append(box.items, item)
}

//go:noinline
func Biggest[T int | float64](a, b T) T {
	calls[1]++
	if a > b {
		return a
	}
	return b
}

//go:noinline
func (cart Cart) Size() int {
	calls[2]++
	return cart.n
}

//go:noinline
func roomy(n int) {
	var room [4096]int

	calls[3]++
	room[n] = n
	sink += room[n/2]
}

//go:noinline
func deferring(n int) {
	calls[4]++
	defer roomy(n)
	sink ^= n
}

func small(n int) {
	calls[5]++
	roomy(n)
}

func main() {
	numbers, words := &Box[int]{}, &Box[string]{}

	for i := 0; i < rounds; i++ {
		var sized Sized = Cart{i}

		numbers.Put(Biggest(i, 7) + sized.Size())
		if i%3 == 0 {
			words.Put("word")
			sink += int(Biggest(float64(i), 2))
		}
		deferring(i)
		small(i)
	}
	for _, line := range []struct {
		kind  string
		index int
		name  string
	}{
		{"kept", 0, "main.(*Box[...]).Put"},
		{"kept", 0, "main.(*Box).Put"},
		{"kept", 1, "main.Biggest[...]"},
		{"kept", 1, "main.Biggest"},
		{"kept", 2, "main.Cart.Size"},
		{"kept", 3, "main.roomy"},
		{"kept", 4, "main.deferring"},
		{"free", 5, "main.small"},
	} {
		fmt.Println(line.kind, calls[line.index], line.name)
	}
}
