/* What all parts of the model share. Nothing in this folder knows of the terminal. */
#pragma once

#include <gateprof/base.h>
#include <gateprof/spec.h>
#include <glib.h>

typedef struct gp_error gp_error;
typedef struct gp_spec gp_spec;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gp_error, gp_error_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gp_spec, gp_spec_free)

#define TUI_TRY(call)                                                                              \
	do {                                                                                       \
		struct gp_error *failure_ = (call);                                                \
		if (failure_)                                                                      \
			return failure_;                                                           \
	} while (0)

#define TUI_KERNEL "kernel"
#define TUI_UNNAMED "[unknown]"

/* A function, from a profile or a symbol table. Its texts are interned, so it can be copied. */
struct tui_function {
	const char *name;   /* NULL for no function */
	const char *object; /* tui_object_name(), or TUI_KERNEL */
	const char *path;   /* the object, as the target knows it */
	const char *file;   /* where it can be read: that, a copy, or NULL */
	uint64_t address;   /* somewhere within it; 0 to look it up by name */
	bool kernel, inlined;
};

/* One lasting copy of each text, so that pointers compare. For any thread; NULL stays NULL. */
const char *tui_intern(const char *text);
/* What follows the last slash. */
const char *tui_file_name(const char *path);
/* An object as it is shown and typed, interned: no directory, and no version after ".so". */
const char *tui_object_name(const char *path);
/* A function that was stripped of its name goes by its address; interned. */
const char *tui_address_name(uint64_t address);
/* An error's message and remedy, a line each. */
char *tui_explain(const struct gp_error *error);

static inline bool tui_same_function(const struct tui_function *a, const struct tui_function *b)
{
	return a->name == b->name && a->object == b->object;
}
