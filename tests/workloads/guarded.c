/* guarded CASE: programs whose protections or stacks a translation could upset. The gate is work().
 */
#include "workload.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#define PR_SET_MDWE_ 65 /* newer than our headers */
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

GATED long work(long (*body)(void))
{
	long result = body();

	BARRIER();
	return result;
}

/* Pages of a file that hold patches are writable in any run, to keep uprobes out. */
static long count_writable_code(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4096];
	long count = 0;

	REQUIRE(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, " rwxs") || (strstr(line, " rwxp") && !strchr(line, '/'));
	fclose(maps);
	return count;
}

static void install(struct sock_filter *steps, unsigned count)
{
	struct sock_fprog program = { count, steps };

	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* As systemd's MemoryDenyWriteExecute does; and by the kernel's own switch, where it has that. */
static void forbid_writable_code(void)
{
	struct sock_filter steps[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 2),
		LOAD(args[2]),
		BPF_JUMP(BPF_JMP | BPF_JSET, PROT_EXEC, 4, 5),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mmap, 0, 4),
		LOAD(args[2]),
		BPF_STMT(BPF_ALU | BPF_AND, PROT_WRITE | PROT_EXEC),
		BPF_JUMP(BPF_JMP | BPF_JEQ, PROT_WRITE | PROT_EXEC, 0, 1),
		RETURN(SECCOMP_RET_ERRNO | EPERM),
		RETURN(SECCOMP_RET_ALLOW),
	};

	prctl(PR_SET_MDWE_, 1, 0, 0, 0);
	install(steps, COUNT(steps));
}

long trusted_call(void);
extern char after_trusted_call[];
__asm__(".text; .globl trusted_call, after_trusted_call; trusted_call: mov $111, %eax; syscall;"
	"after_trusted_call: shr $63, %rax; ret"); /* getpgrp */

static void allow_one_address(void)
{
	struct sock_filter steps[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getpgrp, 0, 3),
		LOAD(instruction_pointer),
		BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)(uintptr_t)after_trusted_call, 1, 0),
		RETURN(SECCOMP_RET_KILL_PROCESS),
		RETURN(SECCOMP_RET_ALLOW),
	};

	install(steps, COUNT(steps));
}

/* Its section goes round for ever, so only the kernel's restart can end it. */
static long restartable(void)
{
	struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);

	if (!__rseq_size)
		return 0;
	__asm__ volatile(".pushsection .data; .balign 32; 0: .long 0, 0; .quad 1f, 2f - 1f, 3f;"
			 ".popsection;"
#ifdef __PIE__
			 "lea 0b(%%rip), %%rax; mov %%rax, %0;"
#else
			 "movq $0b, %0;"
#endif
			 "1: pause; jmp 1b; 2: ud2; .long 0x53053053; 3:"
			 : "=m"(area->rseq_cs)
			 :
			 : "rax");
	return 0;
}

static void do_nothing(int number)
{
}

static void start_timer(void)
{
	struct itimerval timer = { { 0, 1000 }, { 0, 1000 } };

	signal(SIGALRM, do_nothing);
	setitimer(ITIMER_REAL, &timer, NULL);
}

static void skip_instruction(int number, siginfo_t *info, void *context)
{
	greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	extern char illegal[], after_illegal[];

	REQUIRE(*pc == (greg_t)illegal);
	*pc = (greg_t)after_illegal;
}

long is_illegal(void);
__asm__(".text; .globl is_illegal, illegal, after_illegal; is_illegal: xor %eax, %eax;"
	"illegal: ud2; after_illegal: ret");

static void set_handler_by_number(void)
{
	struct sigaction action = { .sa_handler = do_nothing };
	uint64_t raw[4] = { 0 }, again[4] = { 0 };

	/* This is how to come by libc's restorer. */
	sigaction(SIGILL, &action, NULL);
	REQUIRE(!syscall(SYS_rt_sigaction, SIGILL, NULL, raw, 8) &&
		raw[0] == (uintptr_t)do_nothing);
	raw[0] = (uintptr_t)skip_instruction;
	raw[1] |= SA_SIGINFO;
	REQUIRE(!syscall(SYS_rt_sigaction, SIGILL, raw, NULL, 8));
	REQUIRE(!syscall(SYS_rt_sigaction, SIGILL, NULL, again, 8) && again[0] == raw[0]);
}

/* Calls generated code, which makes a system call, while unaligned accesses fault. */
static long with_alignment_check(void)
{
	static const char get_parent[] = "\xb8\x6e\0\0\0\x0f\x05\xc3";
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code + 1, get_parent, sizeof(get_parent));
	__asm__ volatile("sub $128, %%rsp; pushf; orl $0x40000, (%%rsp); popf; call 1f; jmp 2f;"
			 "1: jmp *%0; 2: pushf; andl $~0x40000, (%%rsp); popf; add $128, %%rsp"
			 :
			 : "r"(code + 1)
			 : "rax", "rcx", "r11", "memory");
	return 0;
}

/* Code that has run already is made unreadable: by a key, or where there are none, by its rights.
 */
static long runs_unreadable_code(void)
{
	int all = PROT_READ | PROT_WRITE | PROT_EXEC, key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
	void *code = mmap(NULL, 4096, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code, "\x31\xc0\xc3", 4); /* xor %eax, %eax; ret */
	((long (*)(void))code)();
	REQUIRE(!(key > 0 ? pkey_mprotect(code, 4096, all, key) : mprotect(code, 4096, PROT_EXEC)));
	return ((long (*)(void))code)();
}

/* Runs new code and a system call with only so many bytes of stack left above a guard page. */
static long stack_bytes;
long on_stack(char *top);
__asm__(".text; .globl on_stack; on_stack: push %rbp; mov %rsp, %rbp; mov %rdi, %rsp; jmp 1f;"
	"1: mov $110, %eax; syscall; lea 2f(%rip), %rax; jmp *%rax;" /* getppid */
	"2: xor %eax, %eax; leave; ret");

static long at_the_end_of_a_stack(void)
{
	char *memory = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(!mprotect(memory + 4096, 4096, PROT_READ | PROT_WRITE));
	return on_stack(memory + 4096 + stack_bytes);
}

#define THREADS 12
static pthread_barrier_t all_in;

static long wait_for_all(void)
{
	pthread_barrier_wait(&all_in);
	return 0;
}

static void *work_and_wait(void *unused)
{
	work(wait_for_all);
	pause();
	return NULL;
}

/* The threads' caches would need more than a hard limit leaves room for. */
static void start_threads_under_limit(void)
{
	struct rlimit limit = { 1L << 30, 1L << 30 };
	pthread_attr_t small;
	pthread_t thread;

	REQUIRE(!setrlimit(RLIMIT_AS, &limit));
	pthread_barrier_init(&all_in, NULL, THREADS + 1);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 18);
	for (int i = 0; i < THREADS; i++)
		REQUIRE(!pthread_create(&thread, &small, work_and_wait, NULL));
	wait_for_all();
}

static long fails_to_fill_limit(void)
{
	return mmap(NULL, 900L << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*prepare)(void);
		long (*body)(void);
	} cases[] = {
		{ "no_writable_code", NULL, count_writable_code },
		{ "writable_code_forbidden", forbid_writable_code, count_writable_code },
		{ "filter_by_address", allow_one_address, trusted_call },
		{ "restartable", start_timer, restartable },
		{ "handler_by_number", set_handler_by_number, is_illegal },
		{ "alignment_check", NULL, with_alignment_check },
		{ "many_threads_under_limit", start_threads_under_limit, fails_to_fill_limit },
		{ "unreadable_code", NULL, runs_unreadable_code },
		{ "end_of_stack", NULL, at_the_end_of_a_stack },
	};

	stack_bytes = parameter(argv, "bytes", 1024);
	for (size_t i = 0; argc > 1 && i < COUNT(cases); i++) {
		if (strcmp(cases[i].name, argv[1]) != 0)
			continue;
		if (cases[i].prepare)
			cases[i].prepare();
		printf("%ld\n", work(cases[i].body));
	}
	return 0;
}
