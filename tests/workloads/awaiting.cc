/*
 * C++20 coroutines, in the scene that the first argument names. Build with -std=c++20.
 * Each takes a known number of page faults, and whoever resumes them takes one between turns.
 */
#include "workload.h"

#if __cplusplus >= 202002L
#include "cxx_task.h"

#include <pthread.h>
#include <semaphore.h>

#ifdef INLINE_CREATORS
#define COROUTINE static inline
#else
#define COROUTINE __attribute__((noinline))
#endif

static std::coroutine_handle<> ready[1024];
static unsigned first_ready, n_ready;

struct Yield : std::suspend_always {
	void await_suspend(std::coroutine_handle<> handle)
	{
		ready[n_ready++ % 1024] = handle;
	}
};

/* It starts at once, and frees itself. */
struct Job {
	struct promise_type {
		Job get_return_object()
		{
			return {};
		}
		std::suspend_never initial_suspend()
		{
			return {};
		}
		std::suspend_never final_suspend() noexcept
		{
			return {};
		}
		void return_void()
		{
		}
		void unhandled_exception()
		{
		}
	};
};

static long long started_ns[64];

GATED void fault(long pages)
{
	take_faults(pages);
}

GATED void decode(long pages)
{
	take_faults(pages);
}

GATED void run_ready()
{
	while (first_ready < n_ready) {
		usleep(1000);
		fault(1);
		ready[first_ready++ % 1024].resume();
	}
}

/* 2 faults in each of 3 turns, and 4 in decode(). */
COROUTINE Task fetch(int id)
{
	fault(2);
	co_await Yield{};
	fault(2);
	decode(id >= 0 ? 4 : 0);
	co_await Yield{};
	fault(2);
}

/* 1 fault in each turn. With no turns to wait for, it never leaves its creator. */
COROUTINE Job serve(int turns)
{
	fault(1);
	for (int i = 0; i < turns; i++) {
		co_await Yield{};
		fault(1);
	}
}

/* 3 faults of its own, around a call of itself. */
/* NOLINTNEXTLINE(misc-no-recursion) */
__attribute__((noinline)) Job nest(int depth)
{
	fault(1);
	if (depth)
		nest(depth - 1);
	fault(1);
	co_await Yield{};
	fault(1);
}

/* 2 faults of its own, and those of the fetch() that it awaits. */
COROUTINE Task request(int id)
{
	fault(1);
	co_await fetch(id);
	fault(1);
}

struct Source {
	virtual Task read() = 0;
};

struct Disk : Source {
	Task read() override
	{
		fault(1);
		co_await Yield{};
		fault(2);
	}
};

static Disk disk;
static Source *volatile source = &disk;
static Task (*volatile handler)(int) = [](int id) { return fetch(id + 1); };

/* 1 fault of its own, those of a fetch() through a pointer, and 3 in a virtual call. */
__attribute__((noinline)) Task dispatch(int id)
{
	fault(1);
	co_await handler(id);
	co_await source->read();
}

static sem_t handed, finished;
static std::coroutine_handle<> passenger;

/* The other thread finishes the coroutine before this one has left its body. */
struct HandOver : std::suspend_always {
	void await_suspend(std::coroutine_handle<> handle)
	{
		passenger = handle;
		sem_post(&handed);
		sem_wait(&finished);
	}
};

static void *take_over(void *)
{
	fault(1);
	sem_post(&finished);
	while (!sem_wait(&handed) && passenger) {
		passenger.resume();
		fault(1);
		sem_post(&finished);
	}
	return NULL;
}

/* 5 faults, on two threads. */
COROUTINE Job travel()
{
	fault(2);
	co_await HandOver{};
	fault(3);
}

static void interleave(Task (*create)(int), long calls, long dropped)
{
	std::coroutine_handle<> all[64];

	for (int i = 0; i < calls; i++) {
		started_ns[i] = clock_ns(CLOCK_MONOTONIC);
		all[i] = create(i).handle;
		all[i].resume();
	}
	for (first_ready = 0; first_ready < dropped; first_ready++)
		all[first_ready].destroy();
	run_ready();
	for (long i = dropped; i < calls; i++) {
		printf("%lld\n", clock_ns(CLOCK_MONOTONIC) - started_ns[i]);
		all[i].destroy();
	}
}

int main(int argc, char **argv)
{
	long calls = parameter(argv, "calls", 6);
	pthread_t thread;

	/* So that no page of the program, of its libraries or of the heap is first touched in a
	 * call. */
	free(memset(calloc(1, 100000), argc, 100000));
	mlockall(MCL_CURRENT);
	if (!strcmp(argv[1], "fetch")) {
		interleave([](int id) { return fetch(id); }, calls, parameter(argv, "dropped", 0));
	} else if (!strcmp(argv[1], "request")) {
		interleave([](int id) { return request(id); }, calls, 0);
	} else if (!strcmp(argv[1], "dispatch")) {
		interleave(dispatch, calls, 0);
	} else if (!strcmp(argv[1], "serve")) {
		for (int i = 0; i < calls; i++)
			serve(i % 3);
		run_ready();
	} else if (!strcmp(argv[1], "nest")) {
		nest((int)calls - 1);
		run_ready();
	} else {
		REQUIRE(!pthread_create(&thread, NULL, take_over, NULL));
		sem_wait(&finished);
		for (int i = 0; i < calls; i++)
			travel();
		passenger = nullptr;
		sem_post(&handed);
		pthread_join(thread, NULL);
	}
}
#endif
