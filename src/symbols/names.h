/* Between symbols and the names that C, C++, Rust and Go programmers write. */
#pragma once

#include "base/error.h"

#include <string.h>

/* Without parameters, with any suffix (".cold", "@plt"). NULL where the symbol is not mangled. */
char *gp_demangle(const char *symbol);
/* The function's name in its source: demangled, and with no clone suffix. */
char *gp_source_name(const char *symbol, bool is_go);
/* That name as it can also be typed: with no template arguments, trait or receiver's brackets. */
char *gp_short_name(const char *name);

bool gp_symbol_is_mangled(const char *symbol);
/* A piece that was split off a function, which jumps to it: GCC's, BOLT's or clang's. */
bool gp_symbol_is_cold(const char *symbol);
/* A clone, whose parameters the compiler may have changed. */
bool gp_symbol_is_clone(const char *symbol);
/* The length of a C, C++ or Rust symbol without the suffixes that compilers add. */
size_t gp_symbol_stem(const char *symbol);

/* A name as it was typed. */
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
