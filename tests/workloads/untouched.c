/* Checks, 100 times, that calls leave everything as it was. x86-64 only. */
#include "workload.h"

#include <errno.h>
#include <stdint.h>

struct machine {
	uint64_t general[15], flags;
	uint64_t vectors[16][2];
};

struct machine before, after;
void through_still(void);

/* Loads every register from `before`, calls still(), and stores them all in `after`. */
__asm__(".text\n.globl still\n.type still, @function\nstill: .cfi_startproc\n"
	"nopl 0(%rax,%rax,1); nopl 0(%rax,%rax,1); ret\n.cfi_endproc\n.size still, . - still\n"
	".macro each store, place\n.set at, 0\n"
	".irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
	".if \\store; mov %\\r, \\place+at(%rip); .else; mov \\place+at(%rip), %\\r; .endif\n"
	".set at, at + 8\n.endr\n"
	".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
	".if \\store; movups %xmm\\n, \\place+128+16*\\n(%rip)\n"
	".else; movups \\place+128+16*\\n(%rip), %xmm\\n; .endif\n.endr\n.endm\n"
	"through_still: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
	"each 0, before\npush before+120(%rip); popf; call still; pushf; pop after+120(%rip)\n"
	"each 1, after\npop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");

struct large {
	long parts[5];
};

GATED long double many(long a, long b, long c, long d, long e, long f, long g, double x,
		       struct large large, long double y)
{
	REQUIRE((uintptr_t)__builtin_frame_address(0) % 16 == 0);
	REQUIRE(errno == EDOM);
	errno = ERANGE;
	return (long double)(a + b + c + d + e + f + g + large.parts[4]) + x + y;
}

GATED void *caller_of(void)
{
	return __builtin_return_address(0);
}

int main(void)
{
	enum {
		ARITHMETIC_FLAGS = 0x8d5,
		FIXED_FLAGS = 0x202
	};
	uint64_t state = 1;

	for (long round = 0; round < 100; round++) {
		uint64_t *words = (uint64_t *)&before;

		for (size_t i = 0; i < sizeof(before) / sizeof(*words); i++)
			words[i] = state = state * 6364136223846793005 + 1442695040888963407;
		before.flags = (before.flags >> 40 & ARITHMETIC_FLAGS) | FIXED_FLAGS;
		through_still();
		REQUIRE(memcmp(&before, &after, sizeof(before)) == 0);
		errno = EDOM;
		REQUIRE(many(1, 2, 3, 4, 5, 6, round, 0.5, (struct large){ .parts[4] = 100 },
			     0.25L) == 121.75L + (long double)round);
		REQUIRE(errno == ERANGE);
		REQUIRE((uintptr_t)caller_of() - (uintptr_t)main < 4096);
	}
	puts("untouched");
	return 0;
}
