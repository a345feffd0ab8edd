// Each function is called as many times as main says.
package main

type Cart struct{ total int }

var sink int

//go:noinline
func (cart *Cart) Add(n int) {
	if n < 0 {
		panic("its code lies just before that which grows the stack")
	}
	cart.total += n
}

//go:noinline
func (cart Cart) Total() int { return cart.total }

// Its frame is larger than a new goroutine's stack, so each call grows the stack and starts again.
//
//go:noinline
func roomy(n int) int {
	var room [16384]byte
	room[n] = 1
	return int(room[sink])
}

//go:noinline
func twice[T int | float64](n T) T { return n + n }

func main() {
	cart, done := &Cart{}, make(chan int)
	for n := 0; n < 3; n++ {
		cart.Add(n)
	}
	for n := 0; n < 4; n++ {
		cart.total = cart.Total() + twice(n) + int(twice(0.5))
	}
	for n := 0; n < 5; n++ {
		go func() { done <- roomy(7) }()
		<-done
	}
}
