/*
 * flow CASE calls=N: ways into and out of a function. The function has the case's name. A call of
 * it that ends normally takes INSIDE page faults, and OUTSIDE more follow each call.
 */
#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>

enum {
	INSIDE = 20,
	OUTSIDE = 70
};

static long depth;
static jmp_buf landing;
static cpu_set_t allowed;

GATED void fault(long pages)
{
	take_faults(pages);
}

/* Half of the faults come after the inner calls have returned. */
GATED void recursive(long level)
{
	if (level == 0 || level == depth)
		fault(INSIDE / 4);
	if (level < depth)
		recursive(level + 1);
	if (level == 0 || level == depth)
		fault(INSIDE / 4);
	BARRIER();
}

GATED void tail_direct(long call)
{
	fault(INSIDE / 2);
	fault(INSIDE / 2);
}

static void (*volatile pointer)(long) = fault;

GATED void tail_indirect(long call)
{
	fault(INSIDE / 2);
	pointer(INSIDE / 2);
}

GATED void tail_only(long pages)
{
	fault(pages);
}

GATED void tail_chain(long call)
{
	tail_only(INSIDE);
}

static char *fresh;
static volatile size_t fresh_size;

GATED void tail_plt(long call)
{
	memset(fresh + call * fresh_size, 1, fresh_size);
}

GATED void tail_mutual(long turns);

GATED void bounce(long turns)
{
	tail_mutual(turns - 1);
}

/* Comes back to its own entry, with the stack pointer that it first had. */
GATED void tail_mutual(long turns)
{
	fault(INSIDE / 4);
	if (turns > 1)
		bounce(turns);
}

GATED void tail_loop(long turns);
static void (*volatile again)(long) = tail_loop;

/* The same, by a jump that nothing tells the way of. */
GATED void tail_loop(long turns)
{
	fault(INSIDE / 4);
	if (turns > 1)
		again(turns - 1);
}

GATED void jump_out(void)
{
	longjmp(landing, 1);
}

/* Every other call is abandoned. */
GATED void jumps(long call)
{
	fault(INSIDE);
	if (call % 2)
		jump_out();
	BARRIER();
}

/* A jump that stays within the span does not end it. */
GATED void jumps_within(long call)
{
	fault(INSIDE / 2);
	if (setjmp(landing) == 0)
		jump_out();
	fault(INSIDE / 2);
	BARRIER();
}

GATED void ends_thread(long last)
{
	fault(INSIDE);
	if (last)
		pthread_exit(NULL);
	BARRIER();
}

GATED void ends_process(long last)
{
	fault(INSIDE);
	if (last)
		exit(7);
	BARRIER();
}

GATED void crashes(long last)
{
	fault(INSIDE);
	if (last)
		raise(SIGKILL);
	BARRIER();
}

GATED void execs(long last)
{
	fault(INSIDE);
	if (last)
		execl("/bin/true", "true", NULL);
	BARRIER();
}

static void move_to_next_cpu(void)
{
	int cpu = sched_getcpu();
	cpu_set_t only;

	do
		cpu = (cpu + 1) % CPU_SETSIZE;
	while (!CPU_ISSET(cpu, &allowed));
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	REQUIRE(sched_setaffinity(0, sizeof(only), &only) == 0);
}

GATED void migrates(long call)
{
	for (int i = 0; i < 5; i++) {
		fault(INSIDE / 5);
		move_to_next_cpu();
	}
}

static volatile long rival_turns;

static void *rival(void *unused)
{
	for (;; rival_turns++) {
		fault(OUTSIDE);
		sched_yield();
	}
	return NULL;
}

/* Stays runnable until the rival, on the same CPU, has taken faults of its own. */
GATED void preempted(long call)
{
	fault(INSIDE / 2);
	for (long until = rival_turns + 2; rival_turns < until;)
		sched_yield();
	fault(INSIDE / 2);
	BARRIER();
}

static void on_signal(int number)
{
	fault(INSIDE / 2);
}

GATED void signalled(long call)
{
	fault(INSIDE / 2);
	raise(SIGUSR2);
	BARRIER();
}

static void start_rival(void)
{
	pthread_t id;

	move_to_next_cpu();
	REQUIRE(pthread_create(&id, NULL, rival, NULL) == 0);
}

static void use_signal_stack(void)
{
	static char memory[1 << 16];
	stack_t stack = { .ss_sp = memory, .ss_size = sizeof(memory) };
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_ONSTACK };

	REQUIRE(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR2, &action, NULL) == 0);
}

static void map_fresh_pages(void)
{
	size_t size = (size_t)1 << 26;

	fresh_size = (size_t)INSIDE * getpagesize();
	fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(fresh, size, MADV_NOHUGEPAGE);
}

/* What a case's function is given. */
enum argument {
	CALL_NUMBER,
	ZERO,
	FOUR,
	IS_LAST
};

static const struct flow {
	const char *name;
	void (*function)(long);
	enum argument argument;
	void (*prepare)(void);
} flows[] = {
	{ "recursive", recursive, ZERO },
	{ "tail_direct", tail_direct },
	{ "tail_indirect", tail_indirect },
	{ "tail_chain", tail_chain },
	{ "tail_plt", tail_plt, CALL_NUMBER, map_fresh_pages },
	{ "tail_mutual", tail_mutual, FOUR },
	{ "tail_loop", tail_loop, FOUR },
	{ "jumps", jumps },
	{ "jumps_within", jumps_within },
	{ "ends_thread", ends_thread, IS_LAST },
	{ "ends_process", ends_process, IS_LAST },
	{ "crashes", crashes, IS_LAST },
	{ "execs", execs, IS_LAST },
	{ "migrates", migrates },
	{ "preempted", preempted, CALL_NUMBER, start_rival },
	{ "signalled", signalled, CALL_NUMBER, use_signal_stack },
	{ NULL },
};

static const struct flow *flow = flows;
static long calls;

static void *run(void *unused)
{
	for (volatile long call = 0; call < calls; call++) {
		long arguments[] = { call, 0, 4, call == calls - 1 };

		if (setjmp(landing) == 0)
			flow->function(arguments[flow->argument]);
		fault(OUTSIDE);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t id;

	while (flow->name && strcmp(flow->name, argv[1]) != 0)
		flow++;
	REQUIRE(flow->name && sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
	calls = parameter(argv, "calls", 10);
	depth = parameter(argv, "depth", 1);
	fault(1);
	if (flow->prepare)
		flow->prepare();
	REQUIRE(pthread_create(&id, NULL, run, NULL) == 0);
	pthread_join(id, NULL);
	fault(OUTSIDE);
	puts("done");
	return 0;
}
