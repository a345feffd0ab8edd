/* Calls work() 10 times, after sealing its own code if it has `seal=1`. x86-64 only. */
#include "workload.h"

#include <errno.h>
#include <stdint.h>

#define MSEAL 462

extern char etext[];
void calls_at_once(void);

GATED void work(void)
{
	take_faults(3);
	BARRIER();
}

/* Its first instruction is a call. */
__asm__(".text\n.globl calls_at_once\n.type calls_at_once, @function\ncalls_at_once:\n"
	".cfi_startproc\ncall nothing; nopl 0(%rax,%rax,1); ret\n.cfi_endproc\n"
	".size calls_at_once, . - calls_at_once\nnothing: ret\n");

int main(int argc, char **argv)
{
	uintptr_t start = (uintptr_t)work & -(uintptr_t)getpagesize();

	if (parameter(argv, "seal", 0) && syscall(MSEAL, start, (uintptr_t)etext - start, 0)) {
		REQUIRE(errno == ENOSYS);
		puts("no mseal");
	}
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	for (int i = 0; i < 10; i++) {
		work();
		calls_at_once();
	}
	return 0;
}
