/* A process's address space, from /proc/PID/maps. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct gp_vma {
	uint64_t start, end, file_offset, inode;
	uint32_t major, minor;
	int protection; /* PROT_READ and so on */
	bool shared;
	/* As the kernel prints it: perhaps with " (deleted)", or "[stack]"; "" if anonymous. */
	char *path;
};

/*
 * The mappings (struct gp_vma) that a thread sees, in rising order. A thread that has ended has
 * none. Returns NULL, with errno set, if they cannot be read.
 */
GArray *gp_proc_maps(pid_t tid);
/*
 * The inline engine may move pages of a file's code aside, and put anonymous copies in their place.
 * This gives each such copy among those mappings the file and offset that it stands for.
 */
void gp_name_copied_code(GArray *maps);
/* Where the vDSO starts among those; or 0. */
uint64_t gp_vdso_in(const GArray *maps);
