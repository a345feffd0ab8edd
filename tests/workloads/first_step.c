/*
 * After SIGUSR1, eight threads call touch() once each, for 20 page faults. A probe on its first
 * instruction is single-stepped, and they all come to it while the process's mmap lock is taken.
 */
#include "workload.h"

#include <pthread.h>

enum {
	THREADS = 8,
	PAGES = 20,
	PAGE = 4096,
	LOCKING_BYTES = 1 << 27
};

static pthread_barrier_t barrier;

GATED void fill(volatile char *memory)
{
	for (long page = 0; page < PAGES; page++)
		memory[page * PAGE] = 1;
}

void touch(char *memory);
__asm__(".text\n.globl touch\n.type touch, @function\ntouch:\n.cfi_startproc\n"
	"movb (%rsp), %al\nxchg %al, (%rsp)\nsub $8, %rsp\n.cfi_adjust_cfa_offset 8\ncall fill\n"
	"add $8, %rsp\n.cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n.size touch, . - touch");

static char *map(size_t size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(memory != MAP_FAILED);
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

static void *member(void *memory)
{
	pthread_barrier_wait(&barrier);
	usleep(2000);
	touch(memory);
	return NULL;
}

int main(void)
{
	char *large = map(LOCKING_BYTES);
	pthread_t ids[THREADS];
	sigset_t all;

	fill(map((size_t)PAGES * PAGE));
	pthread_barrier_init(&barrier, NULL, THREADS + 1);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	for (int i = 0; i < THREADS; i++)
		REQUIRE(pthread_create(&ids[i], NULL, member, map((size_t)PAGES * PAGE)) == 0);
	announce_and_wait("ready");
	pthread_barrier_wait(&barrier);
	mlock(large, LOCKING_BYTES);
	for (int i = 0; i < THREADS; i++)
		pthread_join(ids[i], NULL);
	return 0;
}
