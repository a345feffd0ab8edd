/*
 * Five threads stay in dwell(), each in its own way, until SIGUSR2 sends them in afresh. Once all
 * are in again, it calls known() and makes the file "entered". SIGUSR1 ends it, and it prints "ok".
 */
#include "workload.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <ucontext.h>

enum way {
	SPINS,
	CALLS,
	READS,
	SLEEPS,
	HANDLES,
	WAYS
};

static atomic_long turn, inside;
static int pipe_fds[2];
static __thread long own_turn;

/* 2 of its own, 3 of the handler's, and 2 of the restorer's: 7 instructions. */
void known(void);
void skip_two_bytes(int number, siginfo_t *info, void *context);
__asm__(".text; .globl known; .type known, @function; known: mov $1, %eax; ud2; ret;"
	".size known, . - known; .p2align 4; .globl skip_two_bytes;"
	"skip_two_bytes: incq 168(%rdx); incq 168(%rdx); ret");

/* The loop has no call and no system call, and its two sums must stay in step. */
static void spin(void)
{
	unsigned long once = 0, thrice = 0;

	while (turn == own_turn) {
		__asm__ volatile("inc %0; add $3, %1; pause" : "+r"(once), "+r"(thrice));
		REQUIRE(thrice == 3 * once);
	}
}

static void wait_for_next_turn(int number)
{
	const struct timespec time = { 0, 2000000 };

	while (turn == own_turn)
		REQUIRE(nanosleep(&time, NULL) == 0);
}

GATED void dwell(enum way way)
{
	static long (*volatile absolute)(long) = labs;
	char byte;

	own_turn = turn;
	inside++;
	if (way == SPINS)
		spin();
	while (way == CALLS && turn == own_turn)
		REQUIRE(absolute(-5) == 5);
	if (way == READS)
		REQUIRE(read(pipe_fds[0], &byte, 1) == 1 && byte == 'x');
	if (way == SLEEPS)
		wait_for_next_turn(0);
	if (way == HANDLES)
		raise(SIGURG);
	BARRIER();
}

static void *run(void *way)
{
	for (;;)
		dwell((enum way)(long)way);
	return NULL;
}

static void await_all(void)
{
	while (inside < (turn + 1) * WAYS)
		usleep(1000);
}

int main(void)
{
	struct sigaction action = { .sa_sigaction = skip_two_bytes, .sa_flags = SA_SIGINFO };
	pthread_t thread;
	sigset_t told;
	int number;

	sigaction(SIGILL, &action, NULL);
	signal(SIGURG, wait_for_next_turn);
	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	sigaddset(&told, SIGUSR2);
	sigprocmask(SIG_BLOCK, &told, NULL);
	REQUIRE(!pipe(pipe_fds));
	for (long way = 0; way < WAYS; way++) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		REQUIRE(!pthread_create(&thread, NULL, run, (void *)way));
	await_all();
	puts("ready");
	fflush(stdout);
	do {
		REQUIRE(!sigwait(&told, &number));
		turn++;
		REQUIRE(write(pipe_fds[1], "x", 1) == 1);
		await_all();
		known();
		close(open("entered", O_WRONLY | O_CREAT, 0666));
	} while (number == SIGUSR2);
	puts("ok");
	return 0;
}
