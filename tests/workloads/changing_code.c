/*
 * changing_code CASE: changes code that has already run in a span, or takes its right to execute,
 * and prints what the code does afterwards. The gate is call(). With inside=1 the change is made in
 * a span too. The same file, built with -DLIBRARY, is the library that some cases load.
 */
#include "workload.h"

#include <stdatomic.h>

/* It has a page to itself. Its second byte is the number that it returns. */
int constant(void);
__asm__(".text; .p2align 12; .globl constant; .type constant, @function;"
	"constant: mov $1, %eax; ret; .size constant, . - constant; .p2align 12");

/* It goes round until the second byte at `spin_limit` is no longer 0. */
void spin(atomic_long *count);
extern char spin_limit[];
__asm__(".text; .p2align 12; .globl spin, spin_limit; .type spin, @function;"
	"spin: 1: lock incq (%rdi); spin_limit: mov $0, %eax; test %eax, %eax; jz 1b; ret;"
	".size spin, . - spin; .p2align 12");

#ifndef LIBRARY
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#define PAGE 4096
#define RETURN_ONE "\xb8\1\0\0\0\xc3"

static int (*code)(void) = constant;
static char *second_view;
static int library_fd;
static long library_offset;
static sigjmp_buf back;
static volatile long faults;

GATED int call(void (*change)(void))
{
	int before = 0;

	if (change) {
		before = code();
		change();
	}
	return before * 10 + code();
}

/* The fault must be at the code's own address. A handler that returns lets the code run. */
static void on_fault(int number, siginfo_t *info, void *context)
{
	faults += ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] == (long)code &&
		  info->si_addr == (void *)code;
	if (mprotect((void *)code, PAGE, PROT_READ | PROT_EXEC))
		siglongjmp(back, 1);
}

static void generate(void)
{
	code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	memcpy((void *)code, RETURN_ONE, sizeof(RETURN_ONE));
}

/* It is a copy, so that the file itself stays as it is. */
static void load_library(void)
{
	int file = open(getenv("LIBRARY") ?: "", O_RDONLY);
	char bytes[PAGE];
	Dl_info where;
	long size;

	unlink("copy.so");
	library_fd = open("copy.so", O_RDWR | O_CREAT | O_TRUNC, 0666);
	REQUIRE(file >= 0 && library_fd >= 0);
	while ((size = read(file, bytes, sizeof(bytes))) > 0)
		REQUIRE(write(library_fd, bytes, size) == size);
	code = dlsym(dlopen("./copy.so", RTLD_NOW), "constant");
	REQUIRE(code && code != constant && dladdr((void *)code, &where));
	library_offset = (char *)code - (char *)where.dli_fbase;
}

static void map_again(void)
{
	second_view =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, library_fd, library_offset);
	REQUIRE(second_view != MAP_FAILED);
}

static void load_and_map_again(void)
{
	load_library();
	map_again();
}

static void write_second_view(void)
{
	if (!second_view)
		map_again();
	second_view[1] = 2;
}

static void write_file(void)
{
	REQUIRE(pwrite(library_fd, "\2", 1, library_offset + 1) == 1);
}

/* The agent does not watch openat2(), so with `is_unseen` this is a write by a stranger. */
static void write_memory_of(pid_t pid, const void *instruction, int is_unseen)
{
	struct open_how how = { .flags = O_RDWR };
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/mem", pid);
	fd = is_unseen ? (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how))
		       : open(path, O_RDWR);
	REQUIRE(fd >= 0 && pwrite(fd, "\2", 1, (long)instruction + 1) == 1);
}

static void write_own_memory(void)
{
	write_memory_of(getpid(), code, 0);
}

static void write_in_child(int is_unseen)
{
	int status = 1;

	if (!fork()) {
		write_memory_of(getppid(), code, is_unseen);
		_exit(0);
	}
	REQUIRE(wait(&status) > 0 && !status);
}

static void let_child_write(void)
{
	write_in_child(0);
}

static void let_stranger_write(void)
{
	write_in_child(1);
}

static void forbid_execution(void)
{
	REQUIRE(!mprotect((void *)code, PAGE, PROT_READ));
}

static void forbid_by_number(void)
{
	REQUIRE(!syscall(SYS_mprotect, code, PAGE, PROT_READ | PROT_WRITE));
}

static void unmap(void)
{
	REQUIRE(!munmap((void *)code, PAGE));
}

static void replace_with_data(void)
{
	REQUIRE(mmap((void *)code, PAGE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == (void *)code);
	memcpy((void *)code, RETURN_ONE, sizeof(RETURN_ONE));
}

/* One thread goes round a loop that has no return in it, while another rewrites that loop. */
static atomic_long rounds;

static void *stop_the_spinning(void *unused)
{
	while (rounds < 1000)
		usleep(100);
	REQUIRE(!mprotect((void *)spin, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
	spin_limit[1] = 1;
	return NULL;
}

static void spin_until_rewritten(void)
{
	pthread_t thread;

	REQUIRE(!pthread_create(&thread, NULL, stop_the_spinning, NULL));
	spin(&rounds);
	pthread_join(thread, NULL);
}

/* A child rewrites the loop, which makes no system call. */
static void spin_beside_child(void)
{
	atomic_long *shared =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int status = 1;

	if (!fork()) {
		while (*shared < 1000)
			sched_yield();
		write_memory_of(getppid(), spin_limit, 0);
		_exit(0);
	}
	spin(shared);
	REQUIRE(wait(&status) > 0 && !status);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*prepare)(void), (*change)(void);
	} cases[] = {
		{ "own_memory", NULL, write_own_memory },
		{ "second_mapping", load_library, write_second_view },
		{ "earlier_mapping", load_and_map_again, write_second_view },
		{ "file", load_library, write_file },
		{ "other_process", NULL, let_child_write },
		{ "stranger", NULL, let_stranger_write },
		{ "loop_by_memory", NULL, spin_beside_child },
		{ "object_forbidden", NULL, forbid_execution },
		{ "generated_forbidden", generate, forbid_execution },
		{ "forbidden_by_number", generate, forbid_by_number },
		{ "unmapped", generate, unmap },
		{ "replaced_with_data", generate, replace_with_data },
		{ "other_thread", NULL, spin_until_rewritten },
	};
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO };
	static size_t i;

	while (argc > 1 && i < sizeof(cases) / sizeof(*cases) &&
	       strcmp(cases[i].name, argv[1]) != 0)
		i++;
	REQUIRE(argc > 1 && i < sizeof(cases) / sizeof(*cases));
	sigaction(SIGSEGV, &action, NULL);
	if (cases[i].prepare)
		cases[i].prepare();
	if (sigsetjmp(back, 1)) {
		puts("gone");
	} else if (parameter(argv, "inside", 0)) {
		printf("%d\n", call(cases[i].change));
	} else {
		int before = call(NULL);

		cases[i].change();
		printf("%d\n", before * 10 + call(NULL));
	}
	printf("faults %ld\n", faults);
	return 0;
}
#endif
