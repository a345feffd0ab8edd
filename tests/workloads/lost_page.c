/*
 * Hands look() a pointer to "here" 1,000 times, takes the memory away as its argument says, and
 * hands it over 10 times more. look() never follows it. Every signal but SIGALRM is blocked, so a
 * fault would be fatal. "thread" and "signal" take the page away and bring it back all the time.
 * "filter" leaves it there, and forbids process_vm_readv().
 */
#include "workload.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

enum {
	PAGE = 4096,
	RACING_CALLS = 1000000
};

static char *page;
static int file;
static volatile int is_done;

GATED void look(const char *text)
{
	BARRIER();
}

static void look_often(long times)
{
	while (times--)
		look(page);
}

static void *map(void *address, int protection, int flags, int fd)
{
	void *memory = mmap(address, PAGE, protection, flags, fd, 0);

	REQUIRE(memory != MAP_FAILED);
	return memory;
}

static void unmap(void)
{
	REQUIRE(munmap(page, PAGE) == 0);
}

static void protect(void)
{
	REQUIRE(mprotect(page, PAGE, PROT_NONE) == 0);
}

static void cover(void)
{
	map(page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
}

static void move(void)
{
	void *to = map(NULL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	REQUIRE(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void lower_break(void)
{
	REQUIRE(brk(page) == 0);
}

static void truncate_file(void)
{
	REQUIRE(ftruncate(file, 0) == 0);
}

/* The file comes only once the page has long been known as anonymous. */
static void swap_for_file(void)
{
	unmap();
	map(page, PROT_READ, MAP_PRIVATE | MAP_FIXED_NOREPLACE, file);
	look_often(1000);
	truncate_file();
}

static void unmap_by_number(void)
{
	REQUIRE(syscall(SYS_munmap, page, PAGE) == 0);
}

static void unmap_by_instruction(void)
{
	long number = SYS_munmap;

	__asm__ volatile("syscall" : "+a"(number) : "D"(page), "S"(PAGE) : "rcx", "r11", "memory");
}

static void unmap_by_generated_code(void)
{
	static const char code[] = "\xb8\x0b\0\0\0\x0f\x05\xc3";
	void *memory = map(NULL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	memcpy(memory, code, sizeof(code));
	REQUIRE(mprotect(memory, PAGE, PROT_READ | PROT_EXEC) == 0);
	look_often(1000);
	((void (*)(void *, size_t))memory)(page, PAGE);
}

static void fork_without_it(void)
{
	int status = 0;

	REQUIRE(madvise(page, PAGE, MADV_DONTFORK) == 0);
	look_often(1000);
	if (fork())
		_exit(wait(&status) < 0 || status);
}

/* A system call still reads it. A processor with no protection keys leaves it as it is. */
static void lock_with_key(void)
{
	int key = pkey_alloc(0, 0);

	REQUIRE(key < 0 || pkey_mprotect(page, PAGE, PROT_READ, key) == 0);
	look_often(1000);
	REQUIRE(key < 0 || pkey_set(key, PKEY_DISABLE_ACCESS) == 0);
}

static void forbid_reading_by_call(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(steps) / sizeof(steps[0]), steps };

	/* The agent waits for gateprof once, and does not if that has stalled. */
	look_often(100000);
	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void flip(int unused)
{
	static int protection = PROT_READ;
	int error = errno;

	protection ^= PROT_READ;
	mprotect(page, PAGE, protection);
	errno = error;
}

static void *keep_flipping(void *unused)
{
	while (!is_done) {
		flip(0);
		for (int i = 0; i < 20000; i++)
			BARRIER();
		flip(0);
		for (int i = 0; i < 60000; i++)
			BARRIER();
	}
	return NULL;
}

static void race_with_thread(void)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, keep_flipping, NULL) == 0);
	look_often(RACING_CALLS);
	is_done = 1;
	pthread_join(thread, NULL);
}

static void race_with_signals(void)
{
	REQUIRE(signal(SIGALRM, flip) != SIG_ERR);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
	look_often(RACING_CALLS / 2);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

static const struct {
	const char *name;
	void (*take_away)(void);
} ways[] = {
	{ "munmap", unmap },
	{ "mprotect", protect },
	{ "mmap", cover },
	{ "mremap", move },
	{ "brk", lower_break },
	{ "truncate", truncate_file },
	{ "later-file", swap_for_file },
	{ "syscall", unmap_by_number },
	{ "instruction", unmap_by_instruction },
	{ "generated", unmap_by_generated_code },
	{ "fork", fork_without_it },
	{ "key", lock_with_key },
	{ "filter", forbid_reading_by_call },
	{ "thread", race_with_thread },
	{ "signal", race_with_signals },
};

int main(int argc, char **argv)
{
	char *heap;
	sigset_t blocked;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGALRM);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	file = memfd_create("page", 0);
	REQUIRE(argc == 2 && write(file, "here", 5) == 5);
	heap = sbrk(3L * PAGE);
	/* Between two others, its place is not given to anything else once it has gone. */
	page = mmap(NULL, 3L * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	page += PAGE;
	if (strcmp(argv[1], "brk") == 0)
		page = heap + PAGE - (size_t)heap % PAGE;
	if (strcmp(argv[1], "truncate") == 0)
		page = map(NULL, PROT_READ | PROT_WRITE, MAP_SHARED, file);
	memcpy(page, "here", 5);
	look_often(1000);
	for (size_t i = 0; i < sizeof(ways) / sizeof(ways[0]); i++)
		if (strcmp(argv[1], ways[i].name) == 0)
			ways[i].take_away();
	look_often(10);
	return 0;
}
