// N goroutines on two threads are all inside serve at once. Each call works, waits, works and
// sleeps, and other work runs beside them. Then each calls touch, which yields between two page
// faults. Run it with GODEBUG=asyncpreemptoff=1.
//
// For each call of serve it prints the number, how long the call lasted as seen from inside and from
// outside, and the CPU time of its work.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

const threadClock, page = 3, 4096

var (
	inside, outside []time.Duration
	cpuNs           []int64
	arrived, left   sync.WaitGroup
	pages           []byte
)

//go:nosplit
func threadNs() int64 {
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Sec*1e9 + now.Nsec
}

// Returns its CPU time. Nothing in it checks the stack, so it keeps its thread throughout.
//
//go:noinline
func work(steps int) int64 {
	before, sum := threadNs(), 1
	for i := 0; i < steps; i++ {
		sum = sum*sum + i
	}
	runtime.KeepAlive(sum)
	return threadNs() - before
}

//go:noinline
func touch(number int) {
	pages[2*number*page] = 1
	runtime.Gosched()
	pages[(2*number+1)*page] = 1
}

//go:noinline
func serve(number int) {
	started := time.Now()
	cpuNs[number] += work(100000 + number%4*50000)
	arrived.Done()
	arrived.Wait()
	cpuNs[number] += work(100000 + number%4*50000)
	time.Sleep(time.Duration(number%50) * time.Millisecond)
	inside[number] = time.Since(started)
}

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	inside, outside = make([]time.Duration, count), make([]time.Duration, count)
	cpuNs = make([]int64, count)
	pages, _ = syscall.Mmap(-1, 0, 2*count*page, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	syscall.Madvise(pages, syscall.MADV_NOHUGEPAGE)
	runtime.GOMAXPROCS(2)
	debug.SetGCPercent(-1)
	arrived.Add(count)
	left.Add(count)
	for number := 0; number < count; number++ {
		go func(number int) {
			started := time.Now()
			serve(number)
			outside[number] = time.Since(started)
			work(20000)
			touch(number)
			left.Done()
		}(number)
	}
	left.Wait()
	output := bufio.NewWriter(os.Stdout)
	for number := range inside {
		fmt.Fprintln(output, number, int64(inside[number]), int64(outside[number]), cpuNs[number])
	}
	output.Flush()
}
