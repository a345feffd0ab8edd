/* Calls work() once with each number below `keys`. */
#include "workload.h"

GATED void work(long key)
{
	__asm__ volatile("nop; nop; nop; nop; nop" : : "r"(key));
}

int main(int argc, char **argv)
{
	for (long key = parameter(argv, "keys", 10); key-- > 0;)
		work(key);
	return 0;
}
