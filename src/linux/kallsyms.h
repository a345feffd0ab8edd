/* The kernel's symbols, in the format of /proc/kallsyms. */
#pragma once

#include "base/error.h"

#define GP_KALLSYMS_PATH "/proc/kallsyms"

struct gp_kallsym {
	uint64_t address; /* 0 if this user may not know it */
	char type;	  /* as nm prints it */
	const char *name;
	const char *module; /* NULL for the kernel's own */
};

/*
 * Cuts a line up in place. Returns false for one that is malformed, or that only labels the padding
 * before a function or the kind of bytes that follow.
 */
bool gp_kallsyms_parse(char *line, struct gp_kallsym *symbol);

/* Reads the running kernel's. Its own symbols come first, in rising order; all take 0.1 s. */
struct gp_kallsyms;
struct gp_error *gp_kallsyms_open(struct gp_kallsyms **out);
void gp_kallsyms_free(struct gp_kallsyms *symbols);
GP_AUTOPTR(gp_kallsyms)

/* Returns false at the end. The symbol's names last until the next call. */
bool gp_kallsyms_next(struct gp_kallsyms *symbols, struct gp_kallsym *symbol);
void gp_kallsyms_rewind(struct gp_kallsyms *symbols);

/* Where the kernel's code starts, and the symbol there; 0 if this user may not know. Quick. */
uint64_t gp_kallsyms_text_start(const char **symbol);
