/* Between symbols and the names that C, C++, Rust, Go and Fortran programmers write. */
#pragma once

#include "base/error.h"

/* Without parameters, with any suffix (".cold", "@plt"). NULL where the symbol is not mangled. */
char *gp_demangle(const char *symbol);
/* The function's name in its source: demangled, and with no clone suffix. */
char *gp_source_name(const char *symbol, bool is_go);
/* The same, with its parameters' types. */
char *gp_source_signature(const char *symbol);
/*
 * A name as it can also be typed: with no template arguments, trait, receiver's brackets, or
 * parameters of the function that it is local to.
 */
char *gp_short_name(const char *name);
/* One spelling for all the ways to space a name, without the scopes that no source writes. */
char *gp_canonical_name(const char *name);
/*
 * Takes Rust's `<Type as Trait>::f` or `<impl Trait for Type>::f` apart, and returns "::f". `trait`
 * may be set to NULL. For any other name, returns NULL and sets neither.
 */
const char *gp_rust_method(const char *name, char **type, char **trait);
/* In the name of a C++ lambda's member, where "{lambda(int)#1}" or "$_0" starts; or NULL. */
const char *gp_lambda_in(const char *name);

bool gp_symbol_is_mangled(const char *symbol);
/* A piece that was split off a function, which jumps to it: GCC's, BOLT's or clang's. */
bool gp_symbol_is_cold(const char *symbol);
/* A piece that became a function of its own, such as a parallel region: no copy of the original. */
bool gp_symbol_is_outlined(const char *symbol);
/* All of a function but its first tests, which GCC then inlines into the callers. */
bool gp_symbol_is_part(const char *symbol);
/* A clone, whose parameters the compiler may have changed. */
bool gp_symbol_is_clone(const char *symbol);
/* The length of a C, C++ or Rust symbol without the suffixes that compilers add. */
size_t gp_symbol_stem(const char *symbol);
bool gp_symbol_has_stem(const char *symbol, const char *stem);
