/*
 * Handlers that go by the address of the instruction that faulted. Each gated function is called
 * 10 times, and faults in the bytes that a patch at its entry takes. x86-64 only.
 */
#include "workload.h"

#include <setjmp.h>
#include <ucontext.h>

#define FUNCTION(name, body)                                                                       \
	long name(void *);                                                                         \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name                      \
		":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name           \
		"\n.p2align 4")

FUNCTION(left, "nop; mov (%rdi), %eax; add $1, %eax; ret");
FUNCTION(skipped, "xor %eax, %eax; mov (%rdi), %eax; add $5, %eax; ret");
FUNCTION(retried, "nop; mov (%rdi), %eax; add $7, %eax; ret");
FUNCTION(calls_null, "nop; call *(%rdi); add $7, %eax; ret");
FUNCTION(divides, "nop; div %edi; add $1, %eax; ret");

static sigjmp_buf back;
static char *page;
static void *stack_at_call;
static struct sigaction earlier;
static volatile long sum;

static void on_fault(int number, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	greg_t at = registers[REG_RIP];

	if (at == (greg_t)skipped + 2) {
		registers[REG_RIP] += 2;
	} else if (at == (greg_t)retried + 1) {
		mprotect(page, 4096, PROT_READ);
	} else {
		REQUIRE(at == (greg_t)left + 1 || at == (greg_t)calls_null + 1 ||
			(at == (greg_t)divides + 1 && info->si_addr == (char *)divides + 1));
		/* The stack is as it was at the function's entry. */
		REQUIRE(!stack_at_call ||
			stack_at_call == *(void **)registers[REG_RSP]); /* NOLINT */
		stack_at_call = *(void **)registers[REG_RSP];		/* NOLINT */
		siglongjmp(back, 1);
	}
}

/* As a library does that shares the signal with whoever had it before. */
static void pass_on(int number, siginfo_t *info, void *context)
{
	sum++;
	earlier.sa_sigaction(number, info, context);
	BARRIER();
}

static GATED void call_ten_times(long (*function)(void *), void *argument)
{
	for (volatile int i = 0; i < 10; i++) {
		mprotect(page, 4096, PROT_NONE);
		if (!sigsetjmp(back, 1))
			sum += function(argument);
	}
}

static void count(int number)
{
	sum++;
}

static void (*volatile counter)(int) = count;

/* Its tail call returns straight to libc's restorer. */
GATED void on_signal(int number)
{
	counter(number);
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO };

	page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGFPE, &action, NULL);
	action.sa_sigaction = pass_on;
	sigaction(SIGSEGV, &action, &earlier);
	REQUIRE(earlier.sa_sigaction == on_fault);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");

	call_ten_times(left, NULL);
	call_ten_times(skipped, NULL);
	call_ten_times(retried, page);
	call_ten_times(calls_null, NULL);
	call_ten_times(divides, NULL);
	signal(SIGUSR2, on_signal);
	for (int i = 0; i < 10; i++)
		raise(SIGUSR2);
	printf("%ld\n", sum);
	if (parameter(argv, "wait", 0)) {
		announce_and_wait("done");
		call_ten_times(left, NULL);
	}
	return 0;
}
