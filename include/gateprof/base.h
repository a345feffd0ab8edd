/*
 * Errors, and what every other header needs.
 *
 * The library never prints and never exits. A function that can fail returns a struct gp_error
 * that the caller frees, or NULL on success. A returned `char *` is the caller's, to free();
 * a returned `const char *` lives as long as the object that it came from.
 */
#ifndef GATEPROF_BASE_H
#define GATEPROF_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define GP_API extern "C" __attribute__((visibility("default")))
#else
#define GP_API extern __attribute__((visibility("default")))
#endif

enum gp_error_code {
	GP_ERROR_USAGE = 1,	 /* the request is malformed or contradicts itself */
	GP_ERROR_NOT_FOUND,	 /* no such function, event, file or process */
	GP_ERROR_UNSUPPORTED,	 /* this machine or this target cannot do it */
	GP_ERROR_PERMISSION,	 /* more privilege would do it */
	GP_ERROR_FORMAT,	 /* a file is not what it should be */
	GP_ERROR_LIMIT,		 /* past a documented limit */
	GP_ERROR_SYSTEM,	 /* any other failure of the system */
	GP_ERROR_CANNOT_EXECUTE, /* the command exists and cannot be run: a shell's 126 */
	GP_ERROR_NO_COMMAND,	 /* the command does not exist: a shell's 127 */
};

struct gp_error;

/* `remedy` says what to do about it, and may be NULL. */
GP_API struct gp_error *gp_error_new(enum gp_error_code code, const char *remedy,
				     const char *format, ...)
	__attribute__((format(printf, 3, 4), returns_nonnull));
GP_API void gp_error_free(struct gp_error *error);

GP_API enum gp_error_code gp_error_code(const struct gp_error *error);
GP_API const char *gp_error_message(const struct gp_error *error);
/* NULL where there is nothing to suggest. */
GP_API const char *gp_error_remedy(const struct gp_error *error);
/* The message, a caret under the mistake and the remedy, as lines that are safe on a terminal. */
GP_API char *gp_error_text(const struct gp_error *error);

/* A copy of untrusted text with control characters and invalid UTF-8 written as \xNN. */
GP_API char *gp_printable(const char *text);

GP_API const char *gp_version(void);

#endif
