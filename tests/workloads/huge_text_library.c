/* Moves memory for huge_text.c, without libc's mremap(). */
#include "workload.h"

#include <sys/syscall.h>

long move_in_library(char *from, long size, char *to)
{
	return syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to);
}
