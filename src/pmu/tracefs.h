/*
 * The kernel's tracepoints. Where tracefs is not mounted, a mount that is attached nowhere stands
 * in: no mount namespace changes, and it goes when gateprof does.
 */
#pragma once

#include "base/error.h"

struct gp_tracepoint_field {
	char *name;
	char *type; /* "const char *", "char[16]", "__data_loc char[]" */
	unsigned offset, size;
	bool is_signed, is_pointer;
	bool is_array;	 /* in the record itself, or with is_dynamic behind a 32-bit locator */
	bool is_dynamic; /* __data_loc, or with is_relative __rel_loc */
	bool is_relative;
	bool is_string; /* an array of char */
};

/* System calls have __syscall_nr too, and on new kernels copies of what they point to. */
static inline bool gp_tracepoint_field_is_own(const struct gp_tracepoint_field *field)
{
	return !g_str_has_prefix(field->name, "common_") && !g_str_has_prefix(field->name, "__");
}

struct gp_tracepoint {
	char *system, *name;
	uint64_t id;	/* attr.config */
	char *format;	/* the whole file, as perf.data stores it */
	GArray *fields; /* struct gp_tracepoint_field, the common_ ones included */
};

/* GP_ERROR_NOT_FOUND comes with the nearest names. */
struct gp_error *gp_tracepoint_open(const char *system, const char *name,
				    struct gp_tracepoint **out);
void gp_tracepoint_free(struct gp_tracepoint *tracepoint);
GP_AUTOPTR(gp_tracepoint)

/* NULL where there is none of that name. */
const struct gp_tracepoint_field *gp_tracepoint_field(const struct gp_tracepoint *tracepoint,
						      const char *name);

/* The sorted "system:name" of every tracepoint that matches both globs; maybe none. */
struct gp_error *gp_tracepoint_list(const char *systems, const char *names, GPtrArray **out);

/* Any file under tracefs, such as "events/header_page". `size` may be NULL. */
struct gp_error *gp_tracefs_read(const char *path, char **text, size_t *size);
