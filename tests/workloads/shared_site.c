/*
 * Goes through four rounds, so that another tool can come and go between them. Before each it
 * prints its id and "round N", and waits for SIGUSR1. A round calls work() and rest() 100 times.
 *
 *	protects=1  after the first round, it makes its code writable and then read-only again
 *	writes=1    it makes its code writable before the first round, and writes it in every round
 *	discards=1  in every round it discards the page of its code, and takes 5 page faults
 *	filter=N    from round N on, a seccomp filter kills it for any call that it does not need
 *	hidden=1    it installs that filter by code that it has rewritten
 */
#include "workload.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define ALLOW(name)                                                                                \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Their first instructions are shorter than a jump, as with a frame pointer. */
#define FUNCTION(name, body)                                                                       \
	".globl " name "; .type " name ", @function; .p2align 4;" name ":" body ";ret;.size " name \
	", .-" name ";"
#define ADD(amount) "push %rbp; mov %rsp, %rbp; lea " amount "(%rdi), %rax; nop; nop; pop %rbp"
__asm__(".text;" FUNCTION("work", ADD("1")) FUNCTION("rest", ADD("2"))
		FUNCTION("own_prctl", "mov $157, %eax; nop; nop; nop; syscall; nop; nop; nop"));
long work(long), rest(long), own_prctl(long, long, void *);

static void protect_code(int also)
{
	char *page = (char *)work - (uintptr_t)work % 4096;

	REQUIRE(!mprotect(page, 4096, PROT_READ | PROT_EXEC | also));
}

GATED void discard_code(void)
{
	REQUIRE(!madvise((char *)work - (uintptr_t)work % 4096, 4096, MADV_DONTNEED));
	take_faults(5);
}

/* Each nop becomes a clc. */
static void rewrite_own_prctl(void)
{
	int memory = open("/proc/self/mem", O_RDWR);

	REQUIRE(pwrite(memory, "\xf8\xf8\xf8\x0f\x05\xf8\xf8\xf8", 8,
		       (off_t)(uintptr_t)own_prctl + 5) == 8);
}

static void install_filter(int hidden)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(write),
		ALLOW(getpid),
		ALLOW(rt_sigprocmask),
		ALLOW(rt_sigtimedwait),
		ALLOW(exit_group),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };

	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	REQUIRE(!(hidden ? own_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
			 : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)));
}

int main(int argc, char **argv)
{
	if (parameter(argv, "hidden", 0))
		rewrite_own_prctl();
	if (parameter(argv, "writes", 0))
		protect_code(PROT_WRITE);
	for (int round = 1; round <= 4; round++) {
		char words[32];
		long sum = 0;

		snprintf(words, sizeof(words), "%d round %d", getpid(), round);
		announce_and_wait(words);
		if (round == parameter(argv, "filter", 0))
			install_filter((int)parameter(argv, "hidden", 0));
		for (int i = 0; i < 100; i++)
			sum = rest(work(sum));
		REQUIRE(sum == 300);
		if (parameter(argv, "writes", 0))
			*(volatile char *)rest = *(volatile char *)rest;
		if (parameter(argv, "discards", 0))
			discard_code();
		if (round == 1 && parameter(argv, "protects", 0)) {
			protect_code(PROT_WRITE);
			protect_code(0);
		}
	}
	announce_and_wait("finished");
	return 0;
}
