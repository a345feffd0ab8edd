/* soft FUNCTION: calls it three times. Each does something that a translation could get wrong. */
#include "workload.h"

#include <atomic>
#include <math.h>
#include <pthread.h>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

static std::atomic<long> handled;
static unsigned char *code;
static char *guarded;

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

static void on_signal(int)
{
	handled++;
}

static void on_fault(int, siginfo_t *info, void *)
{
	handled += info->si_addr == guarded;
	mprotect(guarded, 4096, PROT_READ | PROT_WRITE);
}

static void on_illegal(int, siginfo_t *, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

static void on_division(int)
{
	throw std::runtime_error("division");
}

extern "C" {

GATED long libraries(long n)
{
	int numbers[40];
	alignas(256) static char text[200]; /* strlen() takes another path near the end of a page */

	for (int i = 0; i < 40; i++)
		numbers[i] = (int)((i * 7919L + n) % 101);
	qsort(numbers, 40, sizeof(int), compare);
	snprintf(text, sizeof(text), "%d %f %s", numbers[7], sin((double)n), "text");
	return (long)strlen(text) + strtol(text, NULL, 10);
}

GATED long vdso(long)
{
	struct timespec step;

	clock_getres(CLOCK_MONOTONIC, &step);
	return step.tv_nsec + (time(NULL) > 0);
}

GATED long tail_call(long n)
{
	return strtol(n ? "12345" : "6", NULL, 10);
}

/* 1 + 1 + 1 + 1 + 1 + 5 * 2 + 1 + 1 + 1 instructions, of which 5 + 1 + 1 are branches. */
long by_hand(long);
__asm__(".text; .globl by_hand; .type by_hand, @function; by_hand:"
	"lea -64(%rsp), %rdi; mov $40, %ecx; xor %eax, %eax; rep stosb; mov $5, %ecx;"
	"1: inc %rax; loop 1b; jrcxz 2f; ud2; 2: add $1000, %rax; ret; .size by_hand, . - by_hand");

GATED long thrower(long n)
{
	if (n >= 0)
		throw std::runtime_error("thrown");
	return n;
}

GATED long exceptions(long n)
{
	try {
		return thrower(n);
	} catch (const std::exception &error) {
		return error.what()[n];
	}
}

GATED long signals(long)
{
	raise(SIGUSR1);
	mprotect(guarded, 4096, PROT_NONE);
	*(volatile char *)guarded = 1;
	__asm__ volatile(".byte 0x0f, 0x0b"); /* ud2, which the handler skips */
	return handled;
}

GATED long divide(long a, long b)
{
	return a / b;
}

GATED long thrown_from_handler(long n)
{
	try {
		return divide(n, 0);
	} catch (const std::exception &error) {
		return error.what()[n];
	}
}

/* The same address gets other code each time: `inc %eax` so many times, between xor and ret. */
GATED long written(long n)
{
	long sum = 0;

	for (long count = n; count < n + 3; count++) {
		unsigned char *at = (unsigned char *)mempcpy(code, "\x31\xc0", 2);

		for (long i = 0; i < count; i++)
			at = (unsigned char *)mempcpy(at, "\xff\xc0", 2);
		*at = 0xc3;
		sum += ((int (*)(void))code)();
	}
	return sum;
}

int constant(void);
__asm__(".text; .globl constant; constant: mov $1, %eax; ret");

GATED long rewritten(long n)
{
	long before = constant();

	REQUIRE(!mprotect((char *)constant - (long)constant % 4096, 8192,
			  PROT_READ | PROT_WRITE | PROT_EXEC));
	((volatile char *)constant)[1] = (char)(n + 2);
	return before * 10 + constant();
}

GATED long far_return(long n)
{
	__asm__ volatile(
		"lea -128(%%rsp), %%rsp; mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax;"
		"push %%rax; lretq; 1: lea 128(%%rsp), %%rsp"
		:
		:
		: "rax");
	return n;
}

GATED long spin(long n)
{
	long sum = 0;

	for (long i = 0; i < 3000; i++)
		sum += libraries(n + i) + (i % 64 ? 0 : getppid() > 0);
	return sum;
}

GATED long lingering(long n)
{
	REQUIRE(write(STDOUT_FILENO, "in\n", 3) == 3);
	for (int i = 0; i < 20; i++)
		usleep(10000);
	return n;
}

static void *in_thread(void *)
{
	by_hand(0);
	return NULL;
}

GATED long tasks(long n)
{
	pthread_t thread;
	int status = 0;

	REQUIRE(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL));
	if (!fork())
		_exit((int)by_hand(n) % 100);
	wait(&status);
	return WEXITSTATUS(status) + system("exit 3"); /* NOLINT(cert-env33-c) */
}
}

int main(int argc, char **argv)
{
#define ENTRY(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		long (*function)(long);
	} functions[] = {
		ENTRY(libraries),	   ENTRY(vdso),	   ENTRY(tail_call), ENTRY(by_hand),
		ENTRY(exceptions),	   ENTRY(signals), ENTRY(written),   ENTRY(rewritten),
		ENTRY(far_return),	   ENTRY(spin),	   ENTRY(tasks),     ENTRY(lingering),
		ENTRY(thrown_from_handler)
	};
	long period_us = parameter(argv, "timer", 0);
	struct itimerval timer = { { 0, period_us }, { 0, period_us } };
	struct sigaction action = {};

	REQUIRE(argc > 1);
	code = (unsigned char *)mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	guarded = (char *)mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	action.sa_flags = SA_SIGINFO | SA_NODEFER;
	action.sa_sigaction = on_fault;
	sigaction(SIGSEGV, &action, NULL);
	action.sa_sigaction = on_illegal;
	sigaction(SIGILL, &action, NULL);
	action.sa_flags = SA_NODEFER;
	action.sa_handler = on_division;
	sigaction(SIGFPE, &action, NULL);
	signal(SIGUSR1, on_signal);
	signal(SIGALRM, on_signal);
	setitimer(ITIMER_REAL, &timer, NULL);
	for (const auto &entry : functions)
		for (long n = 0; n < 3 && !strcmp(entry.name, argv[1]); n++)
			printf("%ld\n", entry.function(n));
	fprintf(stderr, "handled %ld\n", handled.load());
	return 0;
}
