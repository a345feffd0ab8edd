/*
 * Control flow that a tree must follow, most of it hot, so that it takes the quick ways. The first
 * argument chooses a case, and -DJUMPS adds the one with a coroutine.
 */
#include "workload.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#define FUNCTION GATED void
#define END() BARRIER() /* so that the call before it is no tail call */

static volatile long sink, handled;
static long rounds;

FUNCTION leaf(void)
{
	sink = sink + 1;
}

FUNCTION tail(void)
{
	sink = 1;
	leaf();
}

FUNCTION recurse(long levels) /* NOLINT(misc-no-recursion) */
{
	if (levels > 1)
		recurse(levels - 1);
	else
		leaf();
	END();
}

static void (*volatile pointer)(void) = leaf;

FUNCTION mixture(void)
{
	for (long i = 0; i < rounds; i++) {
		leaf();
		tail();
		pointer();
		recurse(3);
		if (i % 1000 == 0)
			getppid();
	}
}

FUNCTION in_handler(void)
{
	handled = handled + 1;
}

FUNCTION on_alarm(int signal)
{
	in_handler();
	END();
}

static void set_alarms(long microseconds)
{
	struct itimerval timer = { { 0, microseconds }, { 0, microseconds } };

	REQUIRE(!setitimer(ITIMER_REAL, &timer, NULL));
}

static void mask_alarms(int how)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	sigprocmask(how, &set, NULL);
}

/* No signal can meet the gate's own probes. */
FUNCTION signals(void)
{
	mask_alarms(SIG_UNBLOCK);
	mixture();
	while (!handled)
		sink = 0;
	mask_alarms(SIG_BLOCK);
	END();
}

#ifdef JUMPS
static jmp_buf landing;
static void *bare_landing[5];

FUNCTION thrower(int bare)
{
	if (bare)
		__builtin_longjmp(bare_landing, 1);
	longjmp(landing, 1);
}

FUNCTION passer(int bare)
{
	thrower(bare);
	END();
}

FUNCTION catcher(void)
{
	if (!setjmp(landing))
		passer(0);
	leaf();
	END();
}

/* No probe sees this jump. */
FUNCTION bare_catcher(void)
{
	if (!__builtin_setjmp(bare_landing))
		passer(1);
	leaf();
	END();
}

static ucontext_t scheduler, coroutine;

FUNCTION coroutine_body(void)
{
	for (;;) {
		tail();
		swapcontext(&coroutine, &scheduler);
	}
}

/* A loop whose head is its function's entry; and a function that returns its answer in a flag. */
__asm__(".text; .type count_down, @function; count_down: .cfi_startproc; dec %rdi; jg count_down;"
	"ret; .cfi_endproc; .size count_down, . - count_down;"
	".type flip_carry, @function; flip_carry: .cfi_startproc; cmc; ret; .cfi_endproc;"
	".size flip_carry, . - flip_carry;"
	".type carries, @function; carries: .cfi_startproc; stc; call flip_carry; call flip_carry;"
	"setc %al; movzbl %al, %eax; ret; .cfi_endproc; .size carries, . - carries");
void count_down(long steps);
int carries(void);

FUNCTION jumps(void)
{
	for (long i = 0; i < rounds; i++) {
		catcher();
		bare_catcher();
		swapcontext(&scheduler, &coroutine);
		count_down(10);
		REQUIRE(carries());
		leaf();
	}
}

#endif

GATED long inner(long number)
{
	for (long i = 0; i <= number; i++)
		leaf();
	return number;
}

GATED long outer(long number)
{
	inner(number);
	tail();
	return number;
}

static inline __attribute__((always_inline)) void inlined_inner(long number)
{
	if (number % 3 == 0)
		tail();
	sink = number;
}

static inline __attribute__((always_inline)) void inlined_outer(long number)
{
	sink = -number;
	leaf();
	inlined_inner(number);
	sink = 0;
}

static inline __attribute__((always_inline)) void inlined_store(long number)
{
	sink = number;
}

FUNCTION host(void)
{
	for (long i = 0; i < rounds; i++) {
		inlined_store(i);
		if (i % 2 == 0)
			inlined_outer(i);
		pointer();
	}
}

/* A chain of multiplications takes the same time whatever runs beside it. */
static inline __attribute__((always_inline)) void multiply(long steps)
{
	long product = 3;

	for (long i = 0; i < steps; i++)
		__asm__ volatile("imul %0, %0; imul %0, %0; imul %0, %0" : "+r"(product));
	__asm__ volatile("lfence");
}

FUNCTION one_part(void)
{
	multiply(20);
}

FUNCTION four_parts(void)
{
	multiply(80);
}

FUNCTION long_call(void)
{
	burn_cpu(20000000);
}

FUNCTION shares(void)
{
	for (long i = 0; i < rounds; i++) {
		one_part();
		four_parts();
	}
	long_call();
	END();
}

int main(int count, char **argv)
{
	REQUIRE(count > 1);
	rounds = parameter(argv, "rounds", 100000);
	if (!strcmp(argv[1], "signals")) {
		signal(SIGALRM, on_alarm);
		mask_alarms(SIG_BLOCK);
		set_alarms(parameter(argv, "period", 100));
		signals();
		printf("%ld\n", handled);
#ifdef JUMPS
	} else if (!strcmp(argv[1], "jumps")) {
		static char stack[65536];

		getcontext(&coroutine);
		coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
		makecontext(&coroutine, coroutine_body, 0);
		jumps();
#endif
	} else if (!strcmp(argv[1], "nested")) {
		for (long i = 0; i < 10; i++)
			outer(i);
	} else if (!strcmp(argv[1], "fork")) {
		REQUIRE(fork() >= 0);
		outer(3);
		wait(NULL);
	} else if (!strcmp(argv[1], "inlined")) {
		host();
	} else if (!strcmp(argv[1], "shares")) {
		long long started_ns = clock_ns(CLOCK_MONOTONIC);

		shares();
		printf("%lld\n", clock_ns(CLOCK_MONOTONIC) - started_ns);
	} else {
		for (long i = parameter(argv, "spans", 1); i > 0; i--)
			mixture();
	}
	return 0;
}
