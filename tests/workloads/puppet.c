/*
 * Does what its arguments say, in order, so that a test can spell out any sequence of calls.
 *
 *	a:N b:N c:N   call that function with N and this word    ret:N   return N from it
 *	faults:N      take N page faults                         sleep:N sleep N ms
 *	write:N       write N bytes to /dev/null                 badfd   fail a write with EBADF
 *	on  off       call switch_on() or switch_off()           set     write to `watched`
 *	thread        run the words up to its ret:N in a thread  wait    print "ready"; await USR1
 *	via           reach the next call through forward()      jump:N  longjmp out of N calls
 *
 * a, b and c are also named same_as_a, same_as_b and same_as_c.
 */
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/syscall.h>

static char **next_word;
static int null_fd;
volatile long watched;

/* Where each call of perform() that is under way can be jumped back to. */
struct landing {
	jmp_buf place;
	struct landing *caller;
};

static struct landing *innermost;

typedef int puppet_function(int number, const char *word);

static puppet_function *volatile forwarded_to;

static int perform(void);

/* With this, a jump from elsewhere leads to each function's second byte, so no patch fits. */
#ifdef UNPATCHABLE
#define ENTRY __attribute__((patchable_function_entry(1)))
GATED void never_called(void)
{
	__asm__ volatile("jmp a + 1; jmp b + 1; jmp c + 1");
}
#else
#define ENTRY
#endif

#define PUPPET_FUNCTION(name)                                                                      \
	ENTRY GATED int name(int number, const char *word)                                         \
	{                                                                                          \
		int result = perform();                                                            \
                                                                                                   \
		__asm__ volatile("" : : "r"(number), "r"(word) : "memory");                        \
		return result;                                                                     \
	}                                                                                          \
	int same_as_##name(int number, const char *word) __attribute__((alias(#name)));

PUPPET_FUNCTION(a)
PUPPET_FUNCTION(b)
PUPPET_FUNCTION(c)

/* A tail call through a pointer: the callee's `ret` ends this call too. */
GATED int forward(int number, const char *word)
{
	return forwarded_to(number, word);
}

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

static __attribute__((noreturn)) void jump_out_of(int calls)
{
	while (calls--)
		innermost = innermost->caller;
	_longjmp(innermost->place, 1);
}

static void call_through_forward(const char *word)
{
	forwarded_to = is(word, "a") ? a : is(word, "b") ? b : c;
	forward(number_in(word), word);
	BARRIER();
}

static __attribute__((noinline)) int perform(void)
{
	struct landing landing = { .caller = innermost };

	innermost = &landing;
	_setjmp(landing.place);
	while (*next_word && !is(*next_word, "ret")) {
		const char *word = *next_word++;

		if (is(word, "a"))
			a(number_in(word), word);
		else if (is(word, "b"))
			b(number_in(word), word);
		else if (is(word, "c"))
			c(number_in(word), word);
		else if (is(word, "via"))
			call_through_forward(*next_word++);
		else if (is(word, "jump"))
			jump_out_of(number_in(word));
		else
			act(word, number_in(word));
	}
	innermost = landing.caller;
	return *next_word ? number_in(*next_word++) : 0;
}

/* So that the only faults later are those that were asked for. */
static __attribute__((noinline)) void warm_up(char **volatile argv)
{
	volatile char stack[1 << 17];
	jmp_buf place;

	if (!_setjmp(place))
		_longjmp(place, 1);
	forwarded_to = a;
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
