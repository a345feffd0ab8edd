/* An ELF file that a target maps, with its debug information. Nothing in it is trusted. */
#pragma once

#include "base/error.h"

#include <elfutils/libdw.h>
#include <sys/types.h>

/* A cache of objects by device and inode. It owns them. Not thread-safe. */
struct gp_objects *gp_objects_new(void);
void gp_objects_free(struct gp_objects *objects);
GP_AUTOPTR(gp_objects)

struct gp_object;

/* Opens `path` as process `pid` sees it, in its root and from its directory; 0 for our own view. */
struct gp_error *gp_objects_open(struct gp_objects *objects, pid_t pid, const char *path,
				 struct gp_object **out);

/* Opens a file by its build id: from perf's cache in ~/.debug, /usr/lib/debug or debuginfod. */
struct gp_error *gp_objects_open_build_id(struct gp_objects *objects, const uint8_t *id,
					  size_t size, struct gp_object **out);
/* The vDSO of the running kernel. */
struct gp_error *gp_objects_open_vdso(struct gp_objects *objects, struct gp_object **out);
/*
 * A kernel with its modules, from a kallsyms file; NULL for the running one, which alone has code
 * and a build id. Its addresses are those at run time.
 */
struct gp_error *gp_objects_open_kernel(struct gp_objects *objects, const char *kallsyms,
					struct gp_object **out);
/* The module around an address of that kernel, or NULL for the kernel proper. */
const char *gp_kernel_module_at(struct gp_object *kernel, uint64_t address);

/* Appends to `loaded` the interpreter and libraries that `program` would load, running nothing. */
void gp_objects_needed(struct gp_objects *objects, pid_t pid, struct gp_object *program,
		       GPtrArray *loaded);

struct gp_mapping {
	uint64_t start, end, file_offset;
	struct gp_object *object;
};

/* Appends the executable ELF mappings (struct gp_mapping) of a live process, deleted files too. */
struct gp_error *gp_objects_mapped(struct gp_objects *objects, pid_t pid, GArray *mappings);

/* The path as the target knows it. */
const char *gp_object_path(const struct gp_object *object);
/* An open descriptor: /proc/self/fd/N names the very file that was read, in any namespace. */
int gp_object_fd(const struct gp_object *object);
/* Whether OBJECT: names it: by path, file name or soname, or without "lib" and ".so.N". */
bool gp_object_is_named(const struct gp_object *object, const char *name);

/* Finds a function by its symbol's exact name, without reading debug information. */
bool gp_object_find_function(struct gp_object *object, const char *symbol, uint64_t *file_offset);
/* Finds a variable, for watch:. `address` is virtual, as the ELF file has it. */
bool gp_object_find_variable(struct gp_object *object, const char *name, uint64_t *address,
			     uint64_t *size);
/* Between the ELF file's virtual addresses and offsets in the file. */
bool gp_object_address_of(const struct gp_object *object, uint64_t file_offset, uint64_t *address);
bool gp_object_offset_of(const struct gp_object *object, uint64_t address, uint64_t *file_offset);
/* The function around an address, by the name that its source gives it; or NULL. */
const char *gp_object_function_at(struct gp_object *object, uint64_t address, uint64_t *start);

/* The ELF header's e_machine. */
unsigned gp_object_machine(const struct gp_object *object);
/* Whether it is loaded at the addresses that it was linked for: not PIE, not a library. */
bool gp_object_is_fixed(const struct gp_object *object);
/* The dynamic loader that it asks for; NULL for a static program and for most libraries. */
const char *gp_object_interpreter(const struct gp_object *object);
bool gp_object_is_go(const struct gp_object *object);
/* Whether it could throw, walk the stack or be cancelled from a signal, so at any instruction. */
bool gp_object_may_unwind_from_signals(struct gp_object *object);
/* Whether it is known to turn faults into exceptions: Ada, gccgo, or -fnon-call-exceptions. */
bool gp_object_throws_on_faults(struct gp_object *object);
/* Returns its size, 0 where there is none. */
size_t gp_object_build_id(const struct gp_object *object, const uint8_t **id);

/* `size` bytes at a virtual address, which last as long as the object; NULL if not in the file. */
const uint8_t *gp_object_bytes(struct gp_object *object, uint64_t address, uint64_t size);

/* Handles that the object owns. Each may be NULL. DWARF may come from a separate file. */
Elf *gp_object_elf(struct gp_object *object);
Dwarf *gp_object_dwarf(struct gp_object *object);
/* The unwinding rules at an address, from .eh_frame or .debug_frame, to free(); or NULL. */
Dwarf_Frame *gp_object_frame_at(struct gp_object *object, uint64_t address);
