/* branch() calls itself through left() and right(), so the paths double with each of `levels`. */
/* NOLINTBEGIN(misc-no-recursion) */
#include "peak_memory.h"

void branch(long levels);

GATED void left(long levels)
{
	branch(levels - 1);
	BARRIER();
}

GATED void right(long levels)
{
	branch(levels - 1);
	BARRIER();
}

GATED void branch(long levels)
{
	if (levels <= 1)
		return;
	left(levels);
	right(levels);
	BARRIER();
}

int main(int argc, char **argv)
{
	branch(parameter(argv, "levels", 4));
	printf("%ld KiB\n", peak_kib());
	return 0;
}
/* NOLINTEND(misc-no-recursion) */
