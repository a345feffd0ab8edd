/*
 * stepper ADDRESS PROGRAM...: single-steps each call of the function at ADDRESS, from its first
 * instruction through its return, and prints the calls, instructions and branches on stderr. A
 * repeated string instruction counts once, and one that faults not at all.
 */
#include "workload.h"

#include <stdbool.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

static pid_t child;
static long calls, instructions, branches;

static long trace(int request, unsigned long address, unsigned long data)
{
	return ptrace(request, child, address, data);
}

static struct user_regs_struct registers(void)
{
	struct user_regs_struct now = { 0 };

	trace(PTRACE_GETREGS, 0, (unsigned long)&now);
	return now;
}

/* The signal that it stops with. */
static int resume(int request, int signal)
{
	int status;

	trace(request, 0, signal);
	REQUIRE(waitpid(child, &status, 0) == child);
	if (WIFSTOPPED(status))
		return WSTOPSIG(status);
	fprintf(stderr, "%ld %ld %ld\n", calls, instructions, branches);
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 98);
}

static bool is_branch(unsigned long address)
{
	long words[2] = { trace(PTRACE_PEEKTEXT, address, 0),
			  trace(PTRACE_PEEKTEXT, address + 8, 0) };
	const unsigned char *code = (const unsigned char *)words;

	while (*code >> 4 == 4 || (*code && strchr("\x66\x67\x2e\x3e\x64\xf2\xf3", *code)))
		code++;
	return *code >> 4 == 7 ||
	       (*code && strchr("\xe0\xe1\xe2\xe3\xe8\xe9\xeb\xc2\xc3", *code)) ||
	       (*code == 0x0f && code[1] >> 4 == 8) ||
	       (*code == 0xff && ((code[1] & 0x38) == 0x10 || (code[1] & 0x38) == 0x20));
}

static void step_through_call(struct user_regs_struct now)
{
	unsigned long back = trace(PTRACE_PEEKDATA, now.rsp, 0), frame = now.rsp + 8;
	int pending = 0;

	for (calls++; now.rip != back || now.rsp != frame;) {
		unsigned long before = now.rip;
		bool branch = is_branch(before);
		int signal = resume(PTRACE_SINGLESTEP, pending);

		now = registers();
		/* The step that delivers a signal stops before its handler's first instruction. */
		if (signal == SIGTRAP && !pending && (now.rip != before || branch)) {
			instructions++;
			branches += branch;
		}
		pending = signal == SIGTRAP ? 0 : signal;
	}
}

int main(int argc, char **argv)
{
	unsigned long address, word;

	REQUIRE(argc > 2);
	address = strtoul(argv[1], NULL, 16);
	child = fork();
	if (!child) {
		trace(PTRACE_TRACEME, 0, 0);
		execv(argv[2], argv + 2);
		_exit(97);
	}
	REQUIRE(waitpid(child, NULL, 0) == child);
	word = trace(PTRACE_PEEKTEXT, address, 0);
	for (;;) {
		struct user_regs_struct now;
		int signal = 0;

		trace(PTRACE_POKETEXT, address, (word & ~0xffUL) | 0xcc);
		while ((signal = resume(PTRACE_CONT, signal)) != SIGTRAP)
			;
		trace(PTRACE_POKETEXT, address, word);
		now = registers();
		now.rip = address;
		trace(PTRACE_SETREGS, 0, (unsigned long)&now);
		step_through_call(now);
	}
}
