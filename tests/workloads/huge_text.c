/*
 * Calls work() 1,000 times, puts its code in anonymous memory at the same address, as servers do to
 * get huge pages, and calls it 1,000 times more. The first argument says how: see main(). With
 * all=1 that is done to all of the program's code; with wait=1, it then waits for SIGUSR1.
 *
 *	twice=1		it has done so once before, by mremap()
 *	other=1		it waits for SIGUSR1 first, and then moves a page that work() is not in
 */
#include "workload.h"

#include <sys/syscall.h>

#define PAGE 4096L
#define OWN_PAGE __attribute__((aligned(PAGE), section("hot")))
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MOVE (MREMAP_MAYMOVE | MREMAP_FIXED)

extern char _init[], etext[]; /* NOLINT: the linker's names */

long move_in_library(char *from, long size, char *to) __attribute__((weak));

GATED OWN_PAGE int work(int number)
{
	volatile int copy = number;

	return copy + 1;
}

GATED OWN_PAGE void end_of_page(void)
{
}

/* The compiler cannot tell this number. */
static volatile long computed = SYS_mremap;
static long (*volatile pointer)(long, ...) = syscall;

static inline __attribute__((always_inline)) long move_without_libc(long result, char *from,
								    long size, char *to)
{
#ifdef __x86_64__
	register long flags __asm__("r10") = MOVE;
	register char *place __asm__("r8") = to;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(from), "S"(size), "d"(size), "r"(flags), "r"(place)
			 : "rcx", "r11", "memory");
	return result;
#else
	return -1;
#endif
}

/* Makes any system call, from code that no file has. */
static long generated_call(long number, char *first, long second, long third, long fourth,
			   long fifth)
{
	/* Moves each argument to the register before, clears the sixth, and makes the call. */
	static const char code[] = "\x48\x89\xf8\x48\x89\xf7\x48\x89\xd6\x48\x89\xca\x4d\x89\xc2"
				   "\x4d\x89\xc8\x45\x31\xc9\x0f\x05\xc3";
	void *memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, ANONYMOUS, -1, 0);

	memcpy(memory, code, sizeof(code));
	return ((typeof(generated_call) *)memory)(number, first, second, third, fourth, fifth);
}

static void remap(const char *how, char *code, long size)
{
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
	int stays_writable = !strcmp(how, "over-for-good");

	memcpy(copy, code, size);
	if (!strcmp(how, "changed"))
		copy[size - 1] ^= 1;
	REQUIRE(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
	if (!strcmp(how, "syscall")) {
		REQUIRE(syscall(SYS_mremap, copy, size, size, MOVE, code) == (long)code);
	} else if (!strcmp(how, "instruction")) {
		REQUIRE(move_without_libc(SYS_mremap, copy, size, code) == (long)code);
	} else if (!strcmp(how, "computed-syscall")) {
		REQUIRE(syscall(computed, copy, size, size, MOVE, code) == (long)code);
	} else if (!strcmp(how, "computed-instruction")) {
		REQUIRE(move_without_libc(computed, copy, size, code) == (long)code);
	} else if (!strcmp(how, "pointer")) {
		REQUIRE(pointer(SYS_mremap, copy, size, size, MOVE, code) == (long)code);
	} else if (!strcmp(how, "generated")) {
		REQUIRE(generated_call(SYS_mremap, copy, size, size, MOVE, (long)code) ==
			(long)code);
	} else if (!strcmp(how, "generated-over")) {
		REQUIRE(generated_call(SYS_mmap, code, size, PROT_READ | PROT_WRITE,
				       ANONYMOUS | MAP_FIXED, -1) == (long)code);
		memcpy(code, copy, size);
		REQUIRE(!generated_call(SYS_mprotect, code, size, PROT_READ | PROT_EXEC, 0, 0));
	} else if (!strcmp(how, "library")) {
		REQUIRE(move_in_library && move_in_library(copy, size, code) == (long)code);
	} else if (!strcmp(how, "over") || stays_writable) {
		REQUIRE(mmap(code, size, PROT_READ | PROT_WRITE | (stays_writable ? PROT_EXEC : 0),
			     ANONYMOUS | MAP_FIXED, -1, 0) == code);
		memcpy(code, copy, size);
		REQUIRE(stays_writable || mprotect(code, size, PROT_READ | PROT_EXEC) == 0);
	} else {
		REQUIRE(mremap(copy, size, size, MOVE, code) == code);
	}
}

int main(int argc, char **argv)
{
	char *first = _init - (long)_init % PAGE;
	int count = 0, other = (int)parameter(argv, "other", 0);

	while (count < 1000)
		count = work(count);
	if (parameter(argv, "twice", 0))
		remap("mremap", (char *)work, PAGE);
	if (other)
		announce_and_wait("ready");
	if (parameter(argv, "all", 0))
		remap(argv[1], first, (etext - first + PAGE - 1) / PAGE * PAGE);
	else
		remap(argv[1], other ? (char *)end_of_page : (char *)work, PAGE);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	while (count < 2000)
		count = work(count);
	printf("%d\n", count);
	return 0;
}
