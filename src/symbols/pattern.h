/* Matching a name, as it was typed, against symbols. */
#pragma once

#include "symbols/names.h"

#include <string.h>

struct gp_pattern *gp_pattern_new(const char *text);
void gp_pattern_free(struct gp_pattern *pattern);
GP_AUTOPTR(gp_pattern)

enum gp_fit {
	GP_FIT_NONE,
	GP_FIT_TAIL,	       /* `f` for `space::Type::f` */
	GP_FIT_QUALIFIED_TAIL, /* `Type::f` for it */
	GP_FIT_WHOLE,
};

/* `symbol` may also be a name that is not mangled. */
enum gp_fit gp_pattern_fit(const struct gp_pattern *pattern, const char *symbol, bool is_go);
/* The name that all symbols which fit equally, and are to share a gate, have in common. */
char *gp_pattern_meaning(const struct gp_pattern *pattern, const char *symbol, bool is_go);
/* Whether it fits when the pattern is read as a glob. */
bool gp_pattern_globs(const struct gp_pattern *pattern, const char *symbol, bool is_go);
/* The word that any plain way of typing the symbol's name ends in. */
char *gp_symbol_last_word(const char *symbol, bool is_go);
/* That word of the pattern; NULL where it is not typed plainly. */
const char *gp_pattern_last_word(const struct gp_pattern *pattern);
/* A word that every symbol which fits holds; it may be empty. */
const char *gp_pattern_key(const struct gp_pattern *pattern, bool as_glob);

static inline bool gp_name_is_glob(const char *name)
{
	return strpbrk(name, "*?[");
}
