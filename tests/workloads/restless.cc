/*
 * A server that does everything at once, and checks each result: it makes threads and processes,
 * allocates, loads a library, throws, takes signals, sleeps, and waits in epoll_wait().
 *
 * It prints "ready", and runs until SIGUSR1. It then prints "ok" if every thread still moves.
 * A wrong result or an EINTR ends it at once. With idle=N, N more threads only wait.
 */
#include "workload.h"

#include <atomic>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#include <stdexcept>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <vector>

static std::atomic<bool> ending;
static char **arguments;
static int epoll_fd;

/* Short instructions throughout, so that a thread is often in the middle of a patch. */
extern "C" long mix(long value);
__asm__(".text\n.globl mix\n.type mix, @function\n.p2align 4\nmix: .cfi_startproc\n"
	"push %rdi\n pop %rax\n pause\n inc %eax\n inc %eax\n pause\n"
	"push %rax\n pop %rax\n inc %eax\n ret\n"
	".cfi_endproc\n.size mix, . - mix");

extern "C" GATED void fail(long value)
{
	if (value & 1)
		throw std::runtime_error("odd");
	BARRIER();
}

/* It leaves by a tail call, so its spans need a probe at the return address. */
extern "C" GATED void release(void *memory)
{
	free(memory);
}

static void compute(long rounds)
{
	for (long i = 0; i < rounds; i++)
		REQUIRE(mix(i) == i + 3);
}

static void nap(long microseconds)
{
	struct timespec time = { 0, microseconds * 1000 };

	REQUIRE(nanosleep(&time, NULL) == 0);
}

static void reap(pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
	errno = status;
	REQUIRE(status == 0);
}

static void wait_for_events()
{
	struct epoll_event event;

	REQUIRE(epoll_wait(epoll_fd, &event, 1, -1) == 1);
}

static void make_thread()
{
	pthread_t thread;
	auto body = [](void *) -> void * { return compute(10), nullptr; };

	REQUIRE(pthread_create(&thread, NULL, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
	nap(3000);
}

static void make_processes()
{
	char *command[] = { arguments[0], (char *)"child=1", NULL };
	pid_t child = fork();

	if (!child) {
		compute(10);
		_exit(0);
	}
	reap(child);
	/* posix_spawn() blocks SIGCHLD for a moment, which can make epoll_wait() fail by itself. */
	if (!(child = vfork())) /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
		_exit(execv(command[0], command));
	reap(child);
	nap(20000);
}

static void allocate_and_throw()
{
	for (long i = 0; i < 8; i++) {
		bool caught = false;

		release(malloc(100 << i));
		try {
			fail(i);
		} catch (const std::runtime_error &) {
			caught = true;
		}
		REQUIRE(caught == (i & 1));
	}
	nap(3000);
}

static void load_library()
{
	void *library = dlopen("libz.so.1", RTLD_NOW);

	REQUIRE(library &&
		((unsigned long (*)(unsigned long))dlsym(library, "compressBound"))(0) == 13);
	nap(2000);
	dlclose(library);
	nap(5000);
}

/* The handler outlasts many stops, while its frame holds a place in the middle of mix(). */
static void take_signals()
{
	struct sigevent event = {};
	const struct itimerspec soon = { {}, { 0, 50000 } };
	static volatile sig_atomic_t handled;
	timer_t timer;

	signal(SIGUSR2, [](int) {
		compute(3);
		nap(2000);
		handled = 1;
	});
	event.sigev_notify = SIGEV_THREAD_ID;
	event.sigev_signo = SIGUSR2;
	event._sigev_un._tid = gettid();
	handled = 0;
	REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
		timer_settime(timer, 0, &soon, NULL) == 0);
	while (!handled)
		compute(100);
	timer_delete(timer);
	nap(2000);
}

static void *repeat(void *job)
{
	while (!ending)
		((void (*)())job)();
	return NULL;
}

int main(int argc, char **argv)
{
	std::vector<void (*)()> jobs(4 + parameter(argv, "idle", 0), wait_for_events);
	std::vector<pthread_t> threads;
	struct epoll_event readable = { EPOLLIN, {} };
	int end_fd = eventfd(0, EFD_CLOEXEC);
	sigset_t told;

	arguments = argv;
	if (parameter(argv, "child", 0))
		return compute(10), 0;
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	REQUIRE(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, end_fd, &readable) == 0);
	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &told, NULL);
	jobs.insert(jobs.end(), { make_thread, make_processes, allocate_and_throw, load_library,
				  take_signals });
	threads.resize(jobs.size());
	for (size_t i = 0; i < jobs.size(); i++)
		REQUIRE(pthread_create(&threads[i], NULL, repeat, (void *)jobs[i]) == 0);
	announce_and_wait("ready");
	ending = true;
	eventfd_write(end_fd, 1);
	for (pthread_t thread : threads)
		pthread_join(thread, NULL);
	puts("ok");
}
