/*
 * scripts/lint shows this to clang-tidy before each file. The analyser of clang 14 ignores
 * returns_nonnull, and would follow every `return gp_error_new(...)` as a success.
 */
#if __has_include("base/error.h") && __has_include(<glib.h>)
#include "base/error.h"

static inline struct gp_error *gp_surely(struct gp_error *error)
{
	if (!error)
		__builtin_unreachable();
	return error;
}

#define gp_error_new(...) gp_surely(gp_error_new(__VA_ARGS__))
#define gp_error_errno(...) gp_surely(gp_error_errno(__VA_ARGS__))
#define gp_error_at(...) gp_surely(gp_error_at(__VA_ARGS__))
#define gp_error_prefix(...) gp_surely(gp_error_prefix(__VA_ARGS__))
#endif
