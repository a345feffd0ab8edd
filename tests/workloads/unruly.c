/* unruly CASE: does something that an in-process agent could mind. touch() takes 5 page faults. */
#include "workload.h"

#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static char **arguments;
static volatile long handled, sink;
static sigjmp_buf escape;

GATED void touch(void)
{
	take_faults(5);
}

GATED long tiny(long value)
{
	return value * 3 + 1;
}

GATED void in_handler(void)
{
	handled++;
}

static void *touch_10(void *unused)
{
	for (int i = 0; i < 10; i++)
		touch();
	return NULL;
}

static void in_thread(void *(*function)(void *))
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, function, NULL) == 0);
	pthread_join(thread, NULL);
}

static void reap(pid_t child)
{
	int status;

	REQUIRE(waitpid(child, &status, __WALL) == child && status == 0);
}

static void plain(void)
{
	touch_10(NULL);
}

/* Prints the environment and the descriptors, and finds the auxiliary vector as Go does. */
static void looks_around(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	char **entry = environ;
	const Elf64_auxv_t *auxv;

	while (*entry)
		puts(*entry++);
	for (auxv = (const void *)(entry + 1); auxv->a_type != AT_PAGESZ; auxv++)
		REQUIRE(auxv->a_type != AT_NULL);
	plain();
	for (struct dirent *each; descriptors && (each = readdir(descriptors));)
		puts(each->d_name);
}

static void closes_everything(void)
{
	touch_10(NULL);
	close_range(0, ~0U, 0);
	touch_10(NULL);
	in_thread(touch_10);
	execve(arguments[0], (char *[]){ arguments[0], "plain", NULL }, (char *[]){ NULL });
}

static void fails_to_exec(void)
{
	REQUIRE(execl("/nonexistent", "x", NULL) < 0 && errno == ENOENT);
	REQUIRE(execl("/", "x", NULL) < 0 && errno == EACCES);
	REQUIRE(syscall(SYS_execve, arguments[0], arguments, 1L) < 0 && errno == EFAULT);
	REQUIRE(syscall(SYS_execve, arguments[0], 1L, environ) < 0 && errno == EFAULT);
	looks_around();
}

static int cloned(void *unused)
{
	touch_10(NULL);
	return 0;
}

static void forks_strangely(void)
{
	static char stack[1 << 16];
	pid_t child;

	touch_10(NULL);
	child = (pid_t)syscall(SYS_fork);
	if (!child)
		_exit(cloned(NULL));
	reap(child);
	reap(clone(cloned, stack + sizeof(stack), SIGCHLD, NULL));
	reap(clone(cloned, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, NULL));
	touch_10(NULL);
}

GATED void waits(int fd)
{
	char byte;

	sink = read(fd, &byte, 1);
	BARRIER();
}

static void *wait_forever(void *unused)
{
	int ends[2];

	REQUIRE(pipe(ends) == 0);
	waits(ends[0]);
	return NULL;
}

static void *spin_until_cancelled(void *unused)
{
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL); /* NOLINT */
	for (;;)
		sink = tiny(sink);
	return NULL;
}

static void cancels_threads(void)
{
	for (int i = 0; i < 40; i++) {
		pthread_t thread;
		void *result;

		pthread_create(&thread, NULL, i % 2 ? wait_forever : spin_until_cancelled, NULL);
		usleep(i % 2 ? 0 : 2000);
		pthread_cancel(thread);
		REQUIRE(pthread_join(thread, &result) == 0 &&
			result == PTHREAD_CANCELED); /* NOLINT */
	}
}

static void churns_processes(void)
{
	for (int i = 0; i < 200; i++) {
		pid_t child = fork();

		if (!child)
			_exit(cloned(NULL));
		reap(child);
	}
}

static void churns_threads(void)
{
	for (int i = 0; i < 700; i++)
		in_thread(touch_10);
}

static void on_alarm(int number)
{
	void *frames[32];

	in_handler();
	sink = tiny(sink) + backtrace(frames, 32);
}

static void leave_handler(int number)
{
	in_handler();
	siglongjmp(escape, 1);
}

/* The handler's stack is above the interrupted one. */
static void storm(void (*handler)(int))
{
	char stack[1 << 16];
	void *frame;

	backtrace(&frame, 1); /* its first call loads a library */
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK },
		  NULL);
	sink = tiny(sink);
	if (!sigsetjmp(escape, 1))
		setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
	while (handled < 1000)
		REQUIRE(tiny(7) == 22);
	(void)signal(SIGALRM, SIG_IGN);
	plain();
	printf("%ld\n", handled);
}

static void takes_signals(void)
{
	storm(on_alarm);
}

static void jumps_from_signals(void)
{
	storm(leave_handler);
}

/* Kills for the calls that only a profiler would make. */
static const struct sock_fprog *filter(void)
{
	static struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_tgkill, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	static const struct sock_fprog program = { sizeof(rules) / sizeof(rules[0]), rules };

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	return &program;
}

static void filters_then_execs(void)
{
	touch_10(NULL);
	REQUIRE(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter()) == 0);
	in_thread(touch_10);
	execl(arguments[0], arguments[0], "plain", NULL);
}

static void filters_behind_libc(void)
{
	volatile long number = SYS_seccomp;
	long result = number;

	touch_10(NULL);
	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(filter())
			 : "rcx", "r11", "memory");
	REQUIRE(result == 0);
	in_thread(touch_10);
}

/* Runs the rest of its arguments as a container would. */
static void bars_perf(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(rules) / sizeof(rules[0]), rules };

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
	execv(arguments[2], arguments + 2);
}

static void turns_strict(void)
{
	sink = tiny(sink);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	sink = tiny(sink);
	syscall(SYS_exit, 0);
}

GATED void die(int number)
{
	(void)raise(number);
	BARRIER();
}

static void dies(void)
{
	plain();
	die((int)parameter(arguments, "signal", SIGKILL));
}

/* Fills whatever is shared and writable with noise of a given density. */
static void vandalises(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned long state = parameter(arguments, "seed", 1);
	char line[512];

	plain();
	while (maps && fgets(line, sizeof(line), maps)) {
		char *rest;
		unsigned char *start = (unsigned char *)strtoul(line, &rest, 16); /* NOLINT */

		if (strstr(rest, "gateprof-control"))
			REQUIRE(mprotect(start, 4096, PROT_READ | PROT_WRITE) < 0);
		for (size_t at = 0; strstr(rest, "gateprof-arena") && at < 1500000; at++) {
			state = state * 6364136223846793005 + 1442695040888963407;
			if (state >> 60 < 3)
				start[at] = state >> 32 & (state >> 59 & 1 ? 0xff : 3);
		}
	}
	usleep(50000);
	plain();
}

static void *spin(void *unused)
{
	while (!handled)
		sink = tiny(sink);
	return NULL;
}

static void loads_while_running(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, spin, NULL);
	for (int i = 0; i < 20; i++) {
		void *library = dlopen(arguments[2], RTLD_NOW);

		REQUIRE(library);
		((void (*)(void))dlsym(library, "early"))();
		dlclose(library);
	}
	handled = 1;
	pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "plain", plain },
		{ "looks_around", looks_around },
		{ "closes_everything", closes_everything },
		{ "fails_to_exec", fails_to_exec },
		{ "forks_strangely", forks_strangely },
		{ "churns_threads", churns_threads },
		{ "churns_processes", churns_processes },
		{ "cancels_threads", cancels_threads },
		{ "takes_signals", takes_signals },
		{ "jumps_from_signals", jumps_from_signals },
		{ "filters_then_execs", filters_then_execs },
		{ "filters_behind_libc", filters_behind_libc },
		{ "bars_perf", bars_perf },
		{ "turns_strict", turns_strict },
		{ "dies", dies },
		{ "vandalises", vandalises },
		{ "loads_while_running", loads_while_running },
	};

	arguments = argv;
	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(cases[0]); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
