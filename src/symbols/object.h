/* One ELF file that a target maps: its headers, segments and bytes. Nothing in it is trusted. */
#pragma once

#include "base/error.h"

#include <gelf.h>
#include <sys/types.h>

struct gp_object;
struct gp_isa;

/* Takes `fd` over, also on failure. `path` is as process `pid` (0: this one) knows the file. */
struct gp_error *gp_object_new(int fd, pid_t pid, const char *path, const char *real_path,
			       struct gp_object **out);

/* Code that is in no one file, such as the running kernel's. Any member may be NULL. */
struct gp_fileless {
	const struct gp_isa *isa;
	GBytes *build_id; /* taken over */
	const uint8_t *(*bytes)(struct gp_object *object, uint64_t address, uint64_t size);
};

struct gp_object *gp_object_new_fileless(const char *name, const struct gp_fileless *source);
void gp_object_free(struct gp_object *object);

/*
 * What a module has worked out about an object stays with that object, and only the module knows
 * its type. The module defines one of these, and its address is the key.
 */
struct gp_state_type {
	size_t size;
	void (*init)(struct gp_object *object, void *state); /* at first use, on zeroes; or NULL */
	void (*clear)(void *state); /* it may not use the object; or NULL */
};

void *gp_object_state(struct gp_object *object, const struct gp_state_type *type);
/*
 * Makes every module start afresh, because a debug file has arrived. What they handed out before
 * stays valid until the object is freed.
 */
void gp_object_reset_states(struct gp_object *object);
/* A copy of the text that lasts as long as the object. Equal texts share one. */
const char *gp_object_intern(struct gp_object *object, const char *text);

/* The path as the target knows it, and that path's last part. */
const char *gp_object_path(const struct gp_object *object);
const char *gp_object_file_name(const struct gp_object *object);
/* The path with no symbolic links, in the target's root; or NULL. */
const char *gp_object_real_path(const struct gp_object *object);
/* The process in whose root its debug files and sources are looked for; 0 for our own. */
pid_t gp_object_pid(const struct gp_object *object);
/* An open descriptor: /proc/self/fd/N names the very file that was read, in any namespace. */
int gp_object_fd(const struct gp_object *object);
/* Remembers another path that it was opened by. */
void gp_object_add_name(struct gp_object *object, const char *path);
/* Whether OBJECT: names it: by path, file name or soname, or without "lib" and ".so.N". */
bool gp_object_is_named(const struct gp_object *object, const char *name);
/* Whether `name` is that file name, or short for it: "z" and "libz" for "libz.so.1". */
bool gp_names_file(const char *name, const char *file);

/* The object owns it. NULL where there is no file. */
Elf *gp_object_elf(struct gp_object *object);
const GElf_Ehdr *gp_object_header(const struct gp_object *object);
/* The ELF header's e_machine. */
unsigned gp_object_machine(const struct gp_object *object);
/* The decoder for its code; NULL unless that is 64-bit x86-64 or arm64. */
const struct gp_isa *gp_object_isa(const struct gp_object *object);
/* Whether it is loaded at the addresses that it was linked for: not PIE, not a library. */
bool gp_object_is_fixed(const struct gp_object *object);
bool gp_object_is_program(const struct gp_object *object);
bool gp_object_is_go(const struct gp_object *object);
bool gp_elf_is_go(Elf *elf);
/* The dynamic loader that it asks for; NULL for a static program and for most libraries. */
const char *gp_object_interpreter(const struct gp_object *object);
/* Returns its size, 0 where there is none. */
size_t gp_object_build_id(const struct gp_object *object, const uint8_t **id);
/* The same, or NULL. */
GBytes *gp_object_id(const struct gp_object *object);

/* What its dynamic section tells the loader. Each string may be NULL. */
struct gp_dynamic {
	GPtrArray *needed; /* the names of libraries */
	const char *soname, *rpath, *runpath;
};

const struct gp_dynamic *gp_object_dynamic(const struct gp_object *object);

struct gp_segment {
	uint64_t address, offset, size; /* of the part that is in the file */
	bool executable, writable;
};

/* The loaded ones (struct gp_segment). */
const GArray *gp_object_segments(const struct gp_object *object);
const struct gp_segment *gp_object_segment_at(const struct gp_object *object, uint64_t address);
bool gp_object_is_code(const struct gp_object *object, uint64_t address);
/* Between the ELF file's virtual addresses and offsets in the file. */
bool gp_object_address_of(const struct gp_object *object, uint64_t file_offset, uint64_t *address);
bool gp_object_offset_of(const struct gp_object *object, uint64_t address, uint64_t *file_offset);
/* What was added to the addresses, if a mapping has the object's code from `file_offset` on. */
bool gp_object_code_bias(const struct gp_object *object, uint64_t start, uint64_t end,
			 uint64_t file_offset, uint64_t *bias);
/* `size` bytes at a virtual address, which last as long as the object; NULL if not in the file. */
const uint8_t *gp_object_bytes(struct gp_object *object, uint64_t address, uint64_t size);
/* The string at a virtual address, or NULL. */
const char *gp_object_string(struct gp_object *object, uint64_t address);

/* The section of that name, if it has contents; or NULL. `elf` may be NULL. */
Elf_Scn *gp_elf_section(Elf *elf, const char *name, GElf_Shdr *header);
