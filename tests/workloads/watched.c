/*
 * For the terminal interface. It takes at least `rounds` turns, and goes on until a file named
 * "stop" exists. Then it prints how many it took and a sum that depends on every one of them.
 */
#include "workload.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/prctl.h>

static volatile uint64_t sink;
static int zeroes;

GATED void fault(long pages)
{
	take_faults(pages);
}

GATED void seventeen(void)
{
	take_faults(17);
}

GATED uint64_t mix(uint64_t sum, uint64_t turn)
{
	return sum * 31 + turn;
}

/* The kernel takes nine page faults to fill them. */
GATED void read_zeroes(void)
{
	size_t size = 9 * (size_t)getpagesize();
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(read(zeroes, memory, size) == (ssize_t)size);
	munmap(memory, size);
}

/* 3 + 40 + 2 + 5 + 17 page faults. */
GATED void stages(void)
{
	fault(3);
	fault(40); /* FIRST */
	fault(2);
	/* NO CODE */
	fault(5); /* LAST */
	seventeen();
	sink = 0;
}

static inline __attribute__((always_inline)) void spin(long turns)
{
	for (long i = 0; i < turns; i++)
		sink += i;
}

GATED void innermost(void)
{
	spin(200000); /* HOT */
}

GATED void sibling(void)
{
	spin(100000);
}

GATED void inner(void)
{
	innermost();
	BARRIER();
}

GATED void outer(void)
{
	inner();
	sibling();
	BARRIER();
}

GATED void elsewhere(void)
{
	spin(400000);
}

int main(int argc, char **argv)
{
	long rounds = parameter(argv, "rounds", 20), busy = parameter(argv, "busy", 0);
	uint64_t sum = 0;
	long turn = 0;

	zeroes = open("/dev/zero", O_RDONLY);
	if (parameter(argv, "hostile", 0)) {
		prctl(PR_SET_NAME, "t\033[2J\033]0;x\a");
		printf("\033[2J\033[1;1H\033]0;owned\aplain \033[31mred\033[0m\n10%%\r100%%\n");
	}
	/* Binds the library calls and maps their code, which would otherwise fault in a gate. */
	fault(1);
	seventeen();
	puts("ready");
	fflush(stdout);
	for (; turn < rounds || access("stop", F_OK) != 0; turn++) {
		stages();
		read_zeroes();
		sum = mix(sum, turn);
		if (busy) {
			outer();
			elsewhere();
		}
		usleep(parameter(argv, "pause_us", 2000));
	}
	printf("%ld turns, sum %llu\n", turn, (unsigned long long)sum);
	return (int)parameter(argv, "status", 0);
}
