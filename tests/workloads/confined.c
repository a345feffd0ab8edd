/* confined CASE: programs that leave an agent little room. Each prints what it found. */
#include "workload.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#define MIB (1L << 20)
#define PR_SET_MDWE_ 65 /* newer than our headers */

static char **arguments;

GATED void touch(long pages)
{
	take_faults(pages);
}

GATED long work(long value)
{
	volatile long copy = value;

	return copy + 1;
}

static int work_long(void *unused)
{
	for (long i = 0; i < 20000; i++)
		REQUIRE(work(i) == i + 1);
	return 0;
}

static void reap(pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, __WALL) == child && status == 0);
}

/* Three tasks at once, with one thread pointer between them or with one that is not libc's. */
static void shares_memory(void)
{
	static char stacks[2][1 << 16] __attribute__((aligned(16)));
	int flags = CLONE_VM | SIGCHLD | (parameter(arguments, "bare_tls", 0) ? CLONE_SETTLS : 0);
	pid_t children[2];

	work(0);
	for (int i = 0; i < 2; i++)
		children[i] =
			clone(work_long, stacks[i] + sizeof(stacks[i]), flags, NULL, NULL, NULL);
	work_long(NULL);
	reap(children[0]);
	reap(children[1]);
}

/* Prints the limit as it reads back, and how many MiB can be mapped under it. */
static void fills_limit(void)
{
	int resource = parameter(arguments, "data", 0) ? RLIMIT_DATA : RLIMIT_AS;
	struct rlimit limit;
	long mapped = 0;

	REQUIRE(getrlimit(resource, &limit) == 0);
	printf("%ld %ld\n", (long)limit.rlim_cur / MIB, (long)limit.rlim_max / MIB);
	work(0);
	while (mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
	       MAP_FAILED)
		mapped++;
	printf("%ld\n", mapped);
}

static void limits_itself(void)
{
	int resource = parameter(arguments, "data", 0) ? RLIMIT_DATA : RLIMIT_AS;

	REQUIRE(setrlimit(resource, &(struct rlimit){ 64 * MIB, 96 * MIB }) == 0);
	if (parameter(arguments, "exec", 0)) {
		arguments[1] = "fills_limit";
		execv(arguments[0], arguments);
	}
	fills_limit();
}

/* By value, so that each call needs new memory of the agent's. */
static void coroutine(void)
{
	for (long i = 0; i < 3000; i++)
		work(i);
}

static void has_small_stack(void)
{
	static ucontext_t back, context;
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(mprotect(pages, 4096, PROT_NONE) == 0 && getcontext(&context) == 0);
	context.uc_stack =
		(stack_t){ .ss_sp = pages + 4096, .ss_size = parameter(arguments, "bytes", 0) };
	context.uc_link = &back;
	makecontext(&context, coroutine, 0);
	REQUIRE(swapcontext(&back, &context) == 0);
}

static void install(struct sock_filter *rules, unsigned short count)
{
	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ count, rules }) ==
		0);
}

static void filter(unsigned number, unsigned verdict)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, verdict),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install(rules, sizeof(rules) / sizeof(*rules));
}

/* bars NUMBER COMMAND...: runs the command with one system call failing, as a container might. */
static void bars(void)
{
	filter(strtol(arguments[2], NULL, 10), SECCOMP_RET_ERRNO | EPERM);
	execvp(arguments[3], arguments + 3);
}

/* forbids_writing_code COMMAND...: as systemd's MemoryDenyWriteExecute does. */
static void forbids_writing_code(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install(rules, sizeof(rules) / sizeof(*rules));
	execvp(arguments[2], arguments + 2);
}

/* The same, by the kernel's own switch. */
static void denies_writing_code(void)
{
	REQUIRE(!prctl(PR_SET_MDWE_, 1, 0, 0, 0));
	execvp(arguments[2], arguments + 2);
}

static void filters_first(void)
{
	filter(SYS_perf_event_open, SECCOMP_RET_KILL_PROCESS);
	for (int i = 0; i < 10; i++)
		touch(5);
}

static void *work_once(void *unused)
{
	work(0);
	return NULL;
}

/* All that makes an agent ask gateprof, a hundred times over: two seconds each would be minutes. */
static void churns(void)
{
	char *command[] = { arguments[0], "returns", NULL };

	printf("%d\n", getpid());
	announce_and_wait("ready");
	for (int i = 0; i < 100; i++) {
		pthread_t thread;
		pid_t child = fork();

		if (!child)
			_exit(work(-1) != 0);
		reap(child);
		REQUIRE(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
		reap(child);
		REQUIRE(pthread_create(&thread, NULL, work_once, NULL) == 0 &&
			!pthread_join(thread, NULL));
		dlclose(dlopen("libz.so.1", RTLD_NOW));
	}
	puts("done");
	fflush(stdout);
}

static void returns(void)
{
	work(0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "shares_memory", shares_memory },
		{ "limits_itself", limits_itself },
		{ "fills_limit", fills_limit },
		{ "has_small_stack", has_small_stack },
		{ "filters_first", filters_first },
		{ "churns", churns },
		{ "returns", returns },
		{ "bars", bars },
		{ "forbids_writing_code", forbids_writing_code },
		{ "denies_writing_code", denies_writing_code },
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
