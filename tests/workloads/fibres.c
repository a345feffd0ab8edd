/*
 * Fibres that take turns on `threads` threads, each turn on the next thread. Fibre i calls
 * handle(i) `calls` times. A call takes 2 page faults, yields, takes 3 in parse(), which yields
 * too, and takes 4 more after a recursive call that yields again and takes 1. The scheduler takes 1
 * after every turn. Each call's duration is printed, as its caller saw it and as it did itself.
 *
 * With `stuck`, so many more fibres never come back from their first yield. With `stall`, the
 * scheduler sleeps so many microseconds more in every 50th round.
 * They switch by swapcontext(), or with -DBOOST by Boost.Context, or with -DOWN by hand. With
 * -DELSEWHERE too, that switch is left to a library, which can be this file again. -DINLINE has one
 * in inline assembly.
 */
#include "workload.h"

#include <pthread.h>
#include <semaphore.h>
#include <ucontext.h>

#define STACK_BYTES (32 << 10)

struct context {
	ucontext_t ucontext;
	void *saved;
};

struct fibre {
	struct context own, scheduler;
	long long *outer_ns, *inner_ns;
	int done;
};

static struct fibre *fibres;
static long n_fibres, n_stuck, n_calls, n_threads, n_done, n_rounds, pages, stall_us, current;
static sem_t batons[8];

static void run_fibre(void);

#if defined(BOOST)
struct transfer {
	void *from;
	struct context *save_in;
};
struct transfer jump_fcontext(void *to, struct context *save_in);
void *make_fcontext(void *top, size_t size, void (*start)(struct transfer));

static inline void swap(struct context *from, struct context *to)
{
	struct transfer transfer = jump_fcontext(to->saved, from);

	transfer.save_in->saved = transfer.from;
}

static void start(struct transfer transfer)
{
	transfer.save_in->saved = transfer.from;
	run_fibre();
}

static void make(struct context *context, char *stack)
{
	context->saved = make_fcontext(stack + STACK_BYTES, STACK_BYTES, start);
}
#elif defined(OWN)
void hop(void **save_in, void *to);
#ifndef ELSEWHERE
__asm__(".text; .globl hop; .type hop, @function; hop:\n"
	"push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"mov %rsp, (%rdi); mov %rsi, %rsp\n"
	"pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
	".size hop, . - hop");
#endif

static inline void swap(struct context *from, struct context *to)
{
	hop(&from->saved, to->saved);
}

static void make(struct context *context, char *stack)
{
	void (**top)(void) = (void (**)(void))(stack + STACK_BYTES);

	top[-2] = run_fibre;
	context->saved = top - 8;
}
#elif defined(INLINE)
static inline __attribute__((always_inline)) void swap(struct context *from, struct context *to)
{
	void **save_in = &from->saved, **load_from = &to->saved;

	__asm__ volatile("lea -128(%%rsp), %%rsp; push %%rbp; lea 1f(%%rip), %%rax; push %%rax\n"
			 "mov %%rsp, (%0); mov (%1), %%rsp\n"
			 "pop %%rax; jmp *%%rax\n"
			 "1: pop %%rbp; lea 128(%%rsp), %%rsp"
			 : "+D"(save_in), "+S"(load_from)
			 :
			 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13",
			   "r14", "r15", "memory", "cc");
}

static void make(struct context *context, char *stack)
{
	void (**top)(void) = (void (**)(void))(stack + STACK_BYTES);

	top[-2] = run_fibre;
	context->saved = top - 2;
}
#else
static inline void swap(struct context *from, struct context *to)
{
	swapcontext(&from->ucontext, &to->ucontext);
}

static void make(struct context *context, char *stack)
{
	getcontext(&context->ucontext);
	context->ucontext.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_BYTES };
	makecontext(&context->ucontext, run_fibre, 0);
}
#endif

static inline __attribute__((always_inline)) void yield(long self)
{
	swap(&fibres[self].own, &fibres[self].scheduler);
	BARRIER();
}

GATED void parse(long self)
{
	take_faults(1 * pages);
	yield(self);
	take_faults(2 * pages);
	BARRIER();
}

/* NOLINTNEXTLINE(misc-no-recursion) */
GATED long long handle(long self, int depth)
{
	long long start_ns = clock_ns(CLOCK_MONOTONIC);

	take_faults((depth ? 1 : 2) * pages);
	yield(self);
	if (!depth) {
		parse(self);
		handle(self, 1);
		take_faults(4 * pages);
	}
	return clock_ns(CLOCK_MONOTONIC) - start_ns;
}

GATED void enter(long self)
{
	current = self;
}

GATED void leave(long self)
{
	REQUIRE(current == self);
}

static void run_fibre(void)
{
	long self = current;

	for (long i = 0; i < n_calls; i++) {
		long long start_ns = clock_ns(CLOCK_MONOTONIC);

		enter(self);
		fibres[self].inner_ns[i] = handle(self, 0);
		leave(self);
		fibres[self].outer_ns[i] = clock_ns(CLOCK_MONOTONIC) - start_ns;
	}
	/* A call that is under no handle(). */
	parse(self);
	fibres[self].done = 1;
	n_done++;
	yield(self);
}

static void *schedule(void *argument)
{
	long self = (sem_t *)argument - batons;

	while (!sem_wait(&batons[self]) && n_done < n_fibres) {
		for (current = 0; current < n_fibres + n_stuck; current++) {
			if (fibres[current].done)
				continue;
			swap(&fibres[current].scheduler, &fibres[current].own);
			fibres[current].done |= current >= n_fibres;
			take_faults(pages);
		}
		if (pages)
			usleep(++n_rounds % 50 ? 1000 : 1000 + stall_us);
		sem_post(&batons[(self + 1) % n_threads]);
	}
	sem_post(&batons[(self + 1) % n_threads]);
	return NULL;
}

static void *touched(size_t size)
{
	void *memory = malloc(size);

	REQUIRE(memory);
	BARRIER();
	explicit_bzero(memory, size);
	return memory;
}

int main(int argc, char **argv)
{
	pthread_t threads[8];

	n_fibres = parameter(argv, "fibres", 5);
	n_stuck = parameter(argv, "stuck", 0);
	n_calls = parameter(argv, "calls", 4);
	n_threads = parameter(argv, "threads", 3);
	stall_us = parameter(argv, "stall", 0);
	pages = parameter(argv, "pages", 1);
	/* So that no page of the program or of libc is first touched in a call. */
	mlockall(MCL_CURRENT);
	take_faults(clock_ns(CLOCK_MONOTONIC) > 0);
	fibres = touched((n_fibres + n_stuck) * sizeof(*fibres));
	for (long i = 0; i < n_fibres + n_stuck; i++) {
		make(&fibres[i].own, touched(STACK_BYTES));
		fibres[i].inner_ns = touched(n_calls * sizeof(long long));
		fibres[i].outer_ns = touched(n_calls * sizeof(long long));
	}
	for (long i = 0; i < n_threads; i++)
		sem_init(&batons[i], 0, !i);
	for (long i = 0; i < n_threads; i++)
		REQUIRE(!pthread_create(&threads[i], NULL, schedule, &batons[i]));
	for (long i = 0; i < n_threads; i++)
		pthread_join(threads[i], NULL);
	for (long i = 0; i < n_fibres; i++)
		for (long call = 0; call < n_calls; call++)
			printf("%ld %lld %lld\n", i, fibres[i].inner_ns[call],
			       fibres[i].outer_ns[call]);
}
