/* Opening objects, each once, as the target sees them. */
#pragma once

#include "symbols/object.h"

/* A cache of objects by device and inode. It owns them. Not thread-safe. */
struct gp_objects *gp_objects_new(void);
void gp_objects_free(struct gp_objects *objects);
GP_AUTOPTR(gp_objects)

/* Opens `path` as process `pid` sees it, in its root and from its directory; 0 for our own view. */
struct gp_error *gp_objects_open(struct gp_objects *objects, pid_t pid, const char *path,
				 struct gp_object **out);
/* Opens a file by its build id: from perf's cache in ~/.debug, /usr/lib/debug or debuginfod. */
struct gp_error *gp_objects_open_build_id(struct gp_objects *objects, const uint8_t *id,
					  size_t size, struct gp_object **out);
/* A copy of an ELF image that lies whole in a process's memory, as its vDSO does. */
struct gp_error *gp_objects_open_memory(struct gp_objects *objects, pid_t pid, uint64_t start,
					size_t size, const char *name, struct gp_object **out);
/* The vDSO of the running kernel. */
struct gp_error *gp_objects_open_vdso(struct gp_objects *objects, struct gp_object **out);
/*
 * A kernel with its modules, from a kallsyms file; NULL for the running one, which alone has code
 * and a build id. Its addresses are those at run time.
 */
struct gp_error *gp_objects_open_kernel(struct gp_objects *objects, const char *kallsyms,
					struct gp_object **out);

/* Starts to read the running kernel's symbols, which takes a tenth of a second, on another thread.
 */
void gp_objects_read_kernel_ahead(struct gp_objects *objects);

/* Appends to `loaded` the interpreter and libraries that `program` would load, running nothing. */
void gp_objects_needed(struct gp_objects *objects, pid_t pid, struct gp_object *program,
		       GPtrArray *loaded);
/* A library in the usual places, by its soname or as gp_object_is_named() takes it. */
struct gp_object *gp_objects_find_library(struct gp_objects *objects, const char *name);

struct gp_mapping {
	uint64_t start, end, file_offset;
	struct gp_object *object;
};

/* Appends the executable ELF mappings (struct gp_mapping) of a live process, deleted files too. */
struct gp_error *gp_objects_mapped(struct gp_objects *objects, pid_t pid, GArray *mappings);
/* The same, from what gp_proc_maps() gave. Returns false if it ran out of descriptors. */
bool gp_objects_in_maps(struct gp_objects *objects, pid_t pid, GArray *maps, GArray *mappings);

/* An O_PATH descriptor of what process `pid` (0: this one) has at `path`. -1 with errno set. */
int gp_find_as(pid_t pid, const char *path);
/* Takes over such a descriptor, or -1, and opens it for reading unless it is a device or a FIFO. */
int gp_reopen_regular(int handle);
/* Opens a regular file for reading as process `pid` (0: this one) would. -1 with errno set. */
int gp_open_as(pid_t pid, const char *path);
/* A whole file of at most `limit` bytes, with a NUL after it; or NULL. Closes `fd`, unless -1. */
char *gp_read_file(int fd, size_t limit, size_t *size);
