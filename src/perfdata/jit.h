/* The names of the code that one process compiled at run time, as they change over time. */
#pragma once

#include "base/error.h"

struct gp_jit_symbol {
	uint64_t start, end;
	uint64_t since_ns; /* when the code was put there; 0 if that is not known */
	const char *name;
};

struct gp_jit *gp_jit_new(void);
void gp_jit_free(struct gp_jit *jit);

/* Copies the symbol. Symbols come in the order of their times. Without times, the last counts. */
void gp_jit_add(struct gp_jit *jit, const struct gp_jit_symbol *symbol);
/* Every struct gp_jit_symbol that was added. */
const GPtrArray *gp_jit_symbols(const struct gp_jit *jit);

/* Moves on to a later time. Returns whether any address may have another name by then. */
bool gp_jit_advance(struct gp_jit *jit, uint64_t time_ns);
/* The symbol at that time, which lasts as long as `jit`; or NULL. */
const struct gp_jit_symbol *gp_jit_find(const struct gp_jit *jit, uint64_t address);
