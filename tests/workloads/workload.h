/* What the tiny programs share. Valid C and C++. */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* A function that stays a function: one copy, under its own name, called every time. */
#ifdef __clang__
#define GATED __attribute__((noinline, used))
#else
#define GATED __attribute__((noipa))
#endif

/* After a call, keeps it from becoming a tail call; in a body, keeps the body from vanishing. */
#define BARRIER() __asm__ volatile("" ::: "memory")

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(99)))

/* The value of the argument NAME=NUMBER. */
static inline long parameter(char **argv, const char *name, long fallback)
{
	size_t length = strlen(name);

	for (argv++; *argv; argv++)
		if (strncmp(*argv, name, length) == 0 && (*argv)[length] == '=')
			return strtol(*argv + length + 1, NULL, 0);
	return fallback;
}

/* Takes exactly `pages` page faults. */
static inline __attribute__((always_inline)) void take_faults(long pages)
{
	size_t page = (size_t)getpagesize();
	size_t size = (size_t)pages * page;
	char *memory;

	if (pages == 0)
		return;
	/* The flag keeps it from merging with a thread's stack, whose huge page could fill it. */
	memory = (char *)mmap(NULL, size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	REQUIRE(memory != MAP_FAILED);
	madvise(memory, size, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < size; at += page)
		((volatile char *)memory)[at] = 1;
	munmap(memory, size);
}

static inline long long clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Uses this much of the thread's CPU time, however loaded the machine is. */
static inline __attribute__((always_inline)) void burn_cpu(long long time_ns)
{
	long long end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + time_ns;

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		for (int i = 0; i < 20000; i++)
			BARRIER();
}

/* Prints `word` and waits for SIGUSR1, so that a test can attach or look meanwhile. */
static inline void announce_and_wait(const char *word)
{
	sigset_t set;
	int number;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	puts(word);
	fflush(stdout);
	sigwait(&set, &number);
}
