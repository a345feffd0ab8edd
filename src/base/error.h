/* Building errors. Each function takes an error over and returns it, so that calls nest. */
#pragma once

#include <gateprof/base.h>
#include <glib.h>

/* Lets g_autoptr(NAME) hold a struct NAME, which NAME_free() frees. */
#define GP_AUTOPTR(name)                                                                           \
	typedef struct name name;                                                                  \
	G_DEFINE_AUTOPTR_CLEANUP_FUNC(name, name##_free)

GP_AUTOPTR(gp_error)

/* Returns the error, if there is one, from the calling function. */
#define GP_TRY(call)                                                                               \
	do {                                                                                       \
		struct gp_error *failure_ = (call);                                                \
		if (failure_)                                                                      \
			return failure_;                                                           \
	} while (0)

/* "MESSAGE: strerror(number)", with the code that `number` implies. */
struct gp_error *gp_error_errno(int number, const char *remedy, const char *format, ...)
	__attribute__((format(printf, 3, 4), returns_nonnull));

/* Puts a caret under `length` bytes at `offset` of `text`, shown after `label` ("--in"). */
struct gp_error *gp_error_at(struct gp_error *error, const char *label, const char *text,
			     size_t offset, size_t length) __attribute__((returns_nonnull));

/* Says where it happened: "PREFIX: message". */
struct gp_error *gp_error_prefix(struct gp_error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3), returns_nonnull));

/* Takes `error` over, and keeps it only if it is the first: for steps that must all be taken. */
static inline void gp_error_keep_first(struct gp_error **first, struct gp_error *error)
{
	if (*first)
		gp_error_free(error);
	else
		*first = error;
}
