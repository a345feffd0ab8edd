/*
 * Three fibres whose switch cannot be found in the code: it exchanges the stack pointer. Each makes
 * four calls that yield, of the functions that the first argument names in turn, by their initials.
 * With `rising`, each fibre's stack lies above that of the one before. Between calls they all call
 * computes().
 *
 * With "jumps" there are no fibres. Calls recurse, and some are left by a jump that no probe sees.
 * With "loads:PATH" it only loads a library, which gateprof does not see among the arguments.
 */
#include "workload.h"

#include <dlfcn.h>

#define FIBRES 3
#define STACK_WORDS 8192

void hop(void **save_in, void *to);
__asm__(".text; .globl hop; .type hop, @function; hop:\n"
	"push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"xchg %rsi, %rsp; mov %rsi, (%rdi)\n"
	"pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
	".size hop, . - hop");

static void *stacks[FIBRES][STACK_WORDS] __attribute__((aligned(16)));
static void *saved[FIBRES], *scheduler, *escape[5];
static const char *initials;
static volatile long sink;
static int current, done;

static void yield(void)
{
	hop(&saved[current], scheduler);
	BARRIER();
}

static void (*volatile hook)(void) = yield;

GATED void handle(void)
{
	hook();
	BARRIER();
}

GATED void other(void)
{
	hook();
	sink++;
}

GATED void tail(void)
{
	hook();
}

static inline __attribute__((always_inline)) void inlined(void)
{
	hook();
	for (int i = 0; i < sink % 4 + 2; i++)
		sink += getpid();
}

GATED void computes(void)
{
	sink++;
}

static void run_fibre(void)
{
	char initial = initials[current % strlen(initials)];

	for (int i = 0; i < 4; i++) {
		if (initial == 'h')
			handle();
		else if (initial == 'o')
			other();
		else if (initial == 't')
			tail();
		else
			inlined();
		computes();
	}
	done++;
	yield();
}

GATED void jump(void)
{
	__builtin_longjmp(escape, 1);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
GATED void descend(int depth, int catches_at, int jumps)
{
	if (depth == catches_at && __builtin_setjmp(escape))
		return;
	if (depth)
		descend(depth - 1, catches_at, jumps);
	else if (jumps)
		jump();
	BARRIER();
}

/* Of 12 calls, 6 do not jump, 3 catch their own jumps, and 3 never return. */
static void jump_about(void)
{
	for (volatile int i = 0; i < 12; i++)
		if (!__builtin_setjmp(escape))
			descend(3, i % 4 == 0 ? 3 : -1, i % 2 == 0);
}

GATED void loads(const char *library)
{
	REQUIRE(dlopen(library, RTLD_NOW));
	computes();
	BARRIER();
}

int main(int argc, char **argv)
{
	initials = argv[1];
	if (!strncmp(initials, "loads:", 6)) {
		loads(initials + 6);
		return 0;
	}
	if (!strcmp(initials, "jumps")) {
		jump_about();
		return 0;
	}
	for (int i = 0; i < FIBRES; i++) {
		void **top =
			stacks[parameter(argv, "rising", 0) ? i : FIBRES - 1 - i] + STACK_WORDS;

		top[-2] = run_fibre;
		saved[i] = top - 8;
	}
	while (done < FIBRES)
		for (current = 0; current < FIBRES; current++)
			hop(&scheduler, saved[current]);
}
