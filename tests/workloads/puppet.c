/*
 * Does what its arguments say, in order, so that a test can spell out any sequence of calls.
 *
 *	a:N b:N c:N   call that function with N and this word    ret:N   return N from it
 *	faults:N      take N page faults                         sleep:N sleep N ms
 *	write:N       write N bytes to /dev/null                 badfd   fail a write with EBADF
 *	on  off       call switch_on() or switch_off()           set     write to `watched`
 *	thread        run the words up to its ret:N in a thread  wait    print "ready"; await
 *SIGUSR1
 */
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>

static char **next_word;
static int null_fd;
volatile long watched;

static int perform(void);

#define PUPPET_FUNCTION(name)                                                                      \
	GATED int name(int number, const char *word)                                               \
	{                                                                                          \
		int result = perform();                                                            \
                                                                                                   \
		__asm__ volatile("" : : "r"(number), "r"(word) : "memory");                        \
		return result;                                                                     \
	}

PUPPET_FUNCTION(a)
PUPPET_FUNCTION(b)
PUPPET_FUNCTION(c)

GATED void switch_on(void)
{
	__asm__ volatile("nop; nop; nop; nop; nop");
}

GATED void switch_off(void)
{
	__asm__ volatile("nop; nop; nop; nop; nop; nop");
}

static void *perform_in_thread(void *unused)
{
	perform();
	return unused;
}

static void run_thread(void)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, perform_in_thread, NULL) == 0);
	pthread_join(thread, NULL);
}

static int is(const char *word, const char *name)
{
	size_t length = strlen(name);

	return strncmp(word, name, length) == 0 && (!word[length] || word[length] == ':');
}

static void act(const char *word, int number)
{
	static const char bytes[64];

	if (is(word, "faults"))
		take_faults(number);
	else if (is(word, "sleep"))
		usleep(number * 1000);
	else if (is(word, "write") || is(word, "badfd"))
		syscall(SYS_write, is(word, "write") ? null_fd : -1, bytes, (long)number);
	else if (is(word, "on"))
		switch_on();
	else if (is(word, "off"))
		switch_off();
	else if (is(word, "set"))
		watched++;
	else if (is(word, "thread"))
		run_thread();
	else if (is(word, "wait"))
		announce_and_wait("ready");
	BARRIER();
}

static int number_in(const char *word)
{
	return strchr(word, ':') ? (int)strtol(strchr(word, ':') + 1, NULL, 0) : 0;
}

static __attribute__((noinline)) int perform(void)
{
	while (*next_word) {
		const char *word = *next_word++;

		if (is(word, "ret"))
			return number_in(word);
		if (is(word, "a"))
			a(number_in(word), word);
		else if (is(word, "b"))
			b(number_in(word), word);
		else if (is(word, "c"))
			c(number_in(word), word);
		else
			act(word, number_in(word));
	}
	return 0;
}

/* So that the only faults later are those that were asked for. */
static __attribute__((noinline)) void warm_up(char **argv)
{
	volatile char stack[1 << 17];

	for (size_t i = 0; i < sizeof(stack); i += 1024)
		stack[i] = 0;
	for (; *argv; argv++)
		stack[0] = (char)number_in(*argv);
	act("faults", 1);
	act("sleep", 0);
	syscall(SYS_getpid);
}

int main(int argc, char **argv)
{
	null_fd = open("/dev/null", O_WRONLY);
	next_word = argv + 1;
	warm_up(argv);
	return perform();
}
