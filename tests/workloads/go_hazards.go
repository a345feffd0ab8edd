// Everything in Go's runtime that a probe could upset, at once and in rounds: full stacks that grow
// and shrink, loops that only a signal can preempt, the profiler's signals, the collector, panics,
// nil pointers, runtime.Goexit, threads that end, and child processes.
//
// `go_hazards N` runs N rounds. `go_hazards FILE` prints "ready" and runs until that file exists.
// It exits with 3 if all its results were right.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
)

func check(right bool, what string) {
	if !right {
		fmt.Println("wrong:", what)
		os.Exit(1)
	}
}

// It does not check its stack, so it runs with the least room that Go allows.
//
//go:noinline
func leaf(number int) int {
	return number*3 + 1
}

// Calls leaf at every depth, and so also just before the stack has to grow.
//
//go:noinline
func climb(depth int, mark *int) int {
	own := depth
	if depth == 0 {
		return leaf(*mark)
	}
	return leaf(own) + climb(depth-1, &own) - leaf(own)
}

// It has no call, and is so short that probes at both ends move all of it.
//
//go:noinline
func spin(flag *int32) {
	for atomic.LoadInt32(flag) == 0 {
	}
}

// Preemption finds it in any instruction.
//
//go:noinline
func mix(a, b int) int {
	return (a ^ b) + a
}

// Its first instruction faults.
//
//go:noinline
func load(pointer *int) int {
	return *pointer
}

//go:noinline
func fail() {
	panic("planned")
}

//go:noinline
func survive(work func()) (caught interface{}) {
	defer func() { caught = recover() }()
	work()
	return nil
}

//go:noinline
func quit() {
	runtime.Goexit()
}

func faultsInLoad() {
	defer func() {
		callers := make([]uintptr, 16)
		frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
		frame, more := frames.Next()
		for more && frame.Function != "main.load" {
			frame, more = frames.Next()
		}
		check(recover() != nil && frame.Function == "main.load", "the stack of a fault")
	}()
	load(nil)
}

func round(number int) {
	var group sync.WaitGroup
	var flag int32
	start := func(work func()) {
		group.Add(1)
		go func() {
			defer group.Done()
			work()
		}()
	}

	for i := 0; i < 4; i++ {
		start(func() { check(climb(200, new(int)) == 4, "climb") })
		start(func() {
			sum, right := 0, 0
			for j := 0; j < 5000; j++ {
				sum += mix(j, number)
				right += (j ^ number) + j
			}
			check(sum == right, "mix")
		})
	}
	start(func() { spin(&flag) })
	start(func() { check(survive(fail) == "planned", "recover") })
	start(faultsInLoad)
	start(quit)
	start(runtime.LockOSThread) // the thread ends with the goroutine
	if number%8 == 0 {
		output, err := exec.Command("/bin/echo", "child").Output()
		check(err == nil && string(output) == "child\n", "a child")
	}
	runtime.Gosched()
	runtime.GC()
	atomic.StoreInt32(&flag, 1)
	group.Wait()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func main() {
	rounds, notNumber := strconv.Atoi(os.Args[1])

	if notNumber != nil {
		// Patches then come and go between a fault and the runtime's look at its address.
		go func() {
			for {
				faultsInLoad()
			}
		}()
		fmt.Println("ready")
	}
	pprof.StartCPUProfile(io.Discard)
	for number := 0; number < rounds || notNumber != nil && !exists(os.Args[1]); number++ {
		round(number)
	}
	pprof.StopCPUProfile()
	fmt.Println("right")
	os.Exit(3)
}
