// Go calls c_work 20 times, which calls back into Go, where the goroutine sleeps. A thread that C
// has made calls back 10 times more.
package main

/*
#include <pthread.h>

extern int called(int);

__attribute__((noinline, weak)) int c_work(int number)
{
	return called(number) + 1;
}

static void *foreign(void *sum)
{
	for (int i = 0; i < 10; i++)
		*(int *)sum += called(i);
	return NULL;
}

static int in_thread(void)
{
	pthread_t thread;
	int sum = 0;

	pthread_create(&thread, NULL, foreign, &sum);
	pthread_join(thread, NULL);
	return sum;
}
*/
import "C"

import (
	"fmt"
	"os"
	"time"
)

//go:noinline
func nap(number int) int {
	time.Sleep(100 * time.Microsecond)
	return 2 * number
}

//export called
func called(number C.int) C.int {
	return C.int(nap(int(number)))
}

//go:noinline
func outer(number int) int {
	return int(C.c_work(C.int(number)))
}

func main() {
	sum := int(C.in_thread())
	for number := 0; number < 20; number++ {
		sum += outer(number)
	}
	fmt.Println("sum", sum)
	os.Exit(3)
}
