/*
 * Calls a function `calls` times and prints the nanoseconds that a call took, probes and all.
 * pushes() starts with an instruction that the kernel emulates; moves() has one second; steps()
 * has none; spins() takes `count` multiplications.
 */
#include "workload.h"

long pushes(long value);
long moves(long value);
long steps(long value);

#define LEAF(name, code)                                                                           \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n.balign 16\n" #name ":\n"    \
		".cfi_startproc\n" code "\nret\n.cfi_endproc\n.size " #name ", . - " #name)
#define BODY                                                                                       \
	"push %rbx\n.cfi_adjust_cfa_offset 8\nlea 1(%rdi, %rdi, 2), %rbx\nmov %rbx, %rax\n"        \
	"pop %rbx\n.cfi_adjust_cfa_offset -8"

LEAF(pushes, BODY);
LEAF(moves, "mov %rdi, %rax\n" BODY);

LEAF(steps, "lea 1(%rdi, %rdi, 2), %rax");

/* A chain of multiplications, which takes the same time whatever ran before it. */
GATED long spins(long count)
{
	long value = count;

	while (count--)
		__asm__ volatile("imul %0, %0" : "+r"(value));
	return value;
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
	enum {
		BATCHES = 101
	};
	long batch = parameter(argv, "calls", 100000) / BATCHES;
	long count = parameter(argv, "count", 0);
	long (*volatile function)(long) = pushes;
	double times[BATCHES];

	REQUIRE(argc > 1 && batch > 0);
	if (strcmp(argv[1], "moves") == 0)
		function = moves;
	else if (strcmp(argv[1], "steps") == 0)
		function = steps;
	else if (strcmp(argv[1], "spins") == 0)
		function = spins;
	for (int i = 0; i < BATCHES; i++) {
		long long start_ns = clock_ns(CLOCK_MONOTONIC);

		for (long j = 0; j < batch; j++)
			function(count);
		times[i] = (double)(clock_ns(CLOCK_MONOTONIC) - start_ns) / (double)batch;
	}
	/* The median batch is one that nothing preempted. */
	qsort(times, BATCHES, sizeof(times[0]), by_value);
	printf("%.1f\n", times[BATCHES / 2]);
	return 0;
}
