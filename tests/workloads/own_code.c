/*
 * Calls work() 1,000 times, does something to the pages of its own code, and calls it 1,000 times
 * more. The first argument says what: see main().
 */
#include "workload.h"

#define _SDT_HAS_SEMAPHORES 1 /* NOLINT: the header asks for this name */
#include <fcntl.h>
#include <sys/sdt.h>
#include <sys/syscall.h>

#define PAGE 4096
#define OWN_PAGE __attribute__((aligned(PAGE), section("hot")))

unsigned short own_before_semaphore __attribute__((section(".probes")));
unsigned short own_after_semaphore __attribute__((section(".probes")));

GATED OWN_PAGE int work(int number)
{
	volatile int copy = number;

	return copy + 1;
}

GATED OWN_PAGE void end_of_page(void)
{
}

static int (*volatile worker)(int) = work;

/* As servers do to get huge pages. */
static void move_to_anonymous_memory(void)
{
	char *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(copy, work, PAGE);
	REQUIRE(mprotect(copy, PAGE, PROT_READ | PROT_EXEC) == 0);
	REQUIRE(mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, work) != MAP_FAILED);
}

/* Data must still be discarded. */
static void discard(void)
{
	static char data[PAGE] __attribute__((aligned(PAGE))) = { 1 };

	*(volatile char *)data = 2;
	REQUIRE(madvise(work, PAGE, MADV_DONTNEED) == 0);
	REQUIRE(madvise(data, PAGE, MADV_DONTNEED) == 0);
	REQUIRE(*(volatile char *)data == 1);
}

/* The linker puts the file's bytes at the same distances in memory. */
static void *map_from_file(void *place)
{
	extern const char __executable_start[]; /* NOLINT */
	void *code = mmap(place, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | (place ? MAP_FIXED : 0),
			  open("/proc/self/exe", O_RDONLY), (char *)work - __executable_start);

	REQUIRE(code != MAP_FAILED);
	return code;
}

/* By a system call in code that no tool can know beforehand: mov %ecx, %eax; syscall; ret. */
static void discard_in_secret(void)
{
	void *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code, "\x89\xc8\x0f\x05\xc3", 6);
	REQUIRE(((long (*)(void *, long, long, long))code)(work, PAGE, MADV_DONTNEED,
							   SYS_madvise) == 0);
}

/* Its number is not even a constant. */
static void exec_without_libc(char *program)
{
	char *arguments[] = { program, "nothing", NULL };
	volatile long number = SYS_execve;
	long result = number;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(program), "S"(arguments), "d"(environ)
			 : "rcx", "r11", "memory");
}

/* All its time goes in one instruction, which any patch of it has to move. */
void fill(void *to, long unused, long unused_too, size_t bytes);
__asm__(".globl fill\n.type fill, @function\nfill:\n.cfi_startproc\n"
	"nop; rep stosb; ret; .nops 4\n.cfi_endproc\n.size fill, 4");

static GATED void fill_for_a_while(void)
{
	static char block[1 << 22];
	long long end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + 100000000;

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		fill(block, 0, 0, sizeof(block));
}

int main(int argc, char **argv)
{
	int count = 0;

	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	while (count < 1000) {
		if (*(volatile unsigned short *)&own_before_semaphore)
			STAP_PROBE(own, before);
		count = worker(count);
		if (*(volatile unsigned short *)&own_after_semaphore)
			STAP_PROBE(own, after);
	}
	if (!strcmp(argv[1], "moves"))
		move_to_anonymous_memory();
	else if (!strcmp(argv[1], "discards"))
		discard();
	else if (!strcmp(argv[1], "discards_in_secret"))
		discard_in_secret();
	else if (!strcmp(argv[1], "maps_over"))
		map_from_file(work);
	else if (!strcmp(argv[1], "maps_again"))
		worker = map_from_file(NULL);
	else if (!strcmp(argv[1], "execs"))
		exec_without_libc(argv[0]);
	else if (!strcmp(argv[1], "fills"))
		fill_for_a_while();
	while (count < 2000)
		count = worker(count);
	printf("%d\n", count);
	if (parameter(argv, "wait", 0)) {
		announce_and_wait("done");
		REQUIRE(!*(volatile unsigned short *)&own_before_semaphore);
	}
	return 0;
}
