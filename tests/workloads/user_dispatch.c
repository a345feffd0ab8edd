/*
 * Turns Syscall User Dispatch on, and emulates the one system call that `work` makes outside libc.
 * Prints how many calls were dispatched, and the sum of their results.
 *
 *	libc=0	no address is exempt, so the handler must open the selector
 *	inside=1	it is turned on inside a call of `work`
 *	busy=1	another thread keeps calling `spin`
 *	generated=1	it is turned on by code that the program has written
 *	first=1	the first call of `spin` comes with the selector closed
 *	wait=1	says "ready" before it is on, and waits for SIGUSR1; with 2, once it is on
 */
#include "workload.h"

#include <link.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define EMULATED_RESULT 42

static volatile char selector;
static volatile long dispatched, spins;
static unsigned long exempt_start, exempt_bytes;
static int (*control)(int, ...) = prctl;

static int find_libc(struct dl_phdr_info *object, size_t size, void *unused)
{
	for (int i = 0; strstr(object->dlpi_name, "libc.so") && i < object->dlpi_phnum; i++) {
		if (object->dlpi_phdr[i].p_type == PT_LOAD && object->dlpi_phdr[i].p_flags & PF_X) {
			exempt_start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
			exempt_bytes = object->dlpi_phdr[i].p_memsz;
		}
	}
	return 0;
}

static void emulate(int signal, siginfo_t *info, void *context)
{
	dispatched++;
	if (!exempt_bytes)
		selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = EMULATED_RESULT;
}

static void generate_prctl(void)
{
	/* mov %rcx, %r10; mov $157, %eax; syscall; ret */
	static const char code[] = "\x49\x89\xca\xb8\x9d\0\0\0\x0f\x05\xc3";
	void *memory = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(memory != MAP_FAILED);
	control = (int (*)(int, ...))memcpy(memory, code, sizeof(code));
}

static void turn_on(void)
{
	if (control(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, exempt_start, exempt_bytes,
		    &selector)) {
		puts("unsupported");
		exit(0);
	}
}

GATED long work(int turns_on)
{
	long result;

	if (turns_on)
		turn_on();
	selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	if (exempt_bytes)
		take_faults(1);
	__asm__ volatile("syscall" : "=a"(result) : "a"(SYS_sched_yield) : "rcx", "r11", "memory");
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	return result;
}

GATED void spin(void)
{
	for (int i = 0; i < 1000; i++)
		spins++;
}

static void *keep_spinning(void *unused)
{
	for (;;)
		spin();
	return NULL;
}

static void await_signal(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	puts("ready");
	fflush(stdout);
	sigwait(&set, &(int){ 0 });
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = emulate, .sa_flags = SA_SIGINFO };
	int inside = (int)parameter(argv, "inside", 0);
	pthread_t thread;
	long sum;

	if (parameter(argv, "libc", 1))
		dl_iterate_phdr(find_libc, NULL);
	sigaction(SIGSYS, &action, NULL);
	if (parameter(argv, "generated", 0))
		generate_prctl();
	if (parameter(argv, "busy", 0)) {
		pthread_create(&thread, NULL, keep_spinning, NULL);
		while (!spins)
			usleep(100);
	}
	if (parameter(argv, "wait", 0) == 1)
		await_signal();
	sum = work(0);
	if (!inside)
		turn_on();
	if (parameter(argv, "wait", 0) == 2) {
		selector = SYSCALL_DISPATCH_FILTER_BLOCK;
		await_signal();
	}
	if (parameter(argv, "first", 0)) {
		selector = SYSCALL_DISPATCH_FILTER_BLOCK;
		spin();
		REQUIRE(selector == SYSCALL_DISPATCH_FILTER_BLOCK);
	}
	for (int i = 0; i < 3; i++)
		sum += work(inside && !i);
	printf("%ld %ld\n", dispatched, sum);
	return 0;
}
