/* The names that a JIT compiler gives its code, in lines of "START SIZE NAME". */
#pragma once

#include "base/error.h"

struct gp_jit_symbol {
	uint64_t start, end;
	const char *name;
};

/* Reads nothing yet. */
struct gp_jitmap *gp_jitmap_new(const char *path);
void gp_jitmap_free(struct gp_jitmap *map);

/* Reads what has been appended since the last call. A missing file has no lines. */
void gp_jitmap_update(struct gp_jitmap *map);
/* Where code was replaced, the last line about it counts. Valid until the next update; or NULL. */
const struct gp_jit_symbol *gp_jitmap_find(const struct gp_jitmap *map, uint64_t address);
