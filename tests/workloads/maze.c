/* Takes `faults` page faults, at the ends of `paths` different stacks through 16 functions. */
#include "workload.h"

#include <stdint.h>

#define PAGES 1024

typedef void room(uint64_t way, int depth);

static room *const rooms[16];
static volatile char *next_page;

#define ROOM(name)                                                                                 \
	GATED static void name(uint64_t way, int depth)                                            \
	{                                                                                          \
		if (depth == 0)                                                                    \
			*next_page = 1;                                                            \
		else                                                                               \
			rooms[way % 16](way / 16, depth - 1);                                      \
		BARRIER();                                                                         \
	}
#define FOUR_ROOMS(name) ROOM(name##_a) ROOM(name##_b) ROOM(name##_c) ROOM(name##_d)
#define FOUR(name) name##_a, name##_b, name##_c, name##_d

FOUR_ROOMS(north)
FOUR_ROOMS(south)
FOUR_ROOMS(east)
FOUR_ROOMS(west)

static room *const rooms[16] = { FOUR(north), FOUR(south), FOUR(east), FOUR(west) };

int main(int argc, char **argv)
{
	long faults = parameter(argv, "faults", 1000), paths = parameter(argv, "paths", 5000);
	size_t page = (size_t)getpagesize();
	char *memory = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);

	REQUIRE(memory != MAP_FAILED);
	madvise(memory, PAGES * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < faults; i++) {
		uint64_t way = (uint64_t)(i % paths + 1) * 0x9e3779b97f4a7c15u;

		if (i % PAGES == 0)
			madvise(memory, PAGES * page, MADV_DONTNEED);
		next_page = memory + i % PAGES * page;
		rooms[0](way, 8 + (int)(way >> 61));
	}
	return 0;
}
