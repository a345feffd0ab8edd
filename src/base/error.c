#include "base/error.h"

#include <errno.h>
#include <string.h>

struct gp_error {
	enum gp_error_code code;
	char *message;
	char *remedy;
	char *quote; /* the user's words, and a line of carets under them */
};

struct gp_error *gp_error_new(enum gp_error_code code, const char *remedy, const char *format, ...)
{
	struct gp_error *error = g_new0(struct gp_error, 1);
	va_list args;

	va_start(args, format);
	error->message = g_strdup_vprintf(format, args);
	va_end(args);
	error->code = code;
	error->remedy = g_strdup(remedy);
	return error;
}

static enum gp_error_code code_of_errno(int number)
{
	switch (number) {
	case EACCES:
	case EPERM:
		return GP_ERROR_PERMISSION;
	case ENOENT:
	case ESRCH:
		return GP_ERROR_NOT_FOUND;
	case ENOSYS:
	case EOPNOTSUPP:
		return GP_ERROR_UNSUPPORTED;
	default:
		return GP_ERROR_SYSTEM;
	}
}

struct gp_error *gp_error_errno(int number, const char *remedy, const char *format, ...)
{
	g_autofree char *tried = NULL;
	va_list args;

	va_start(args, format);
	tried = g_strdup_vprintf(format, args);
	va_end(args);
	/* Whatever the caller expected to go wrong, this is what did. */
	if (number == EMFILE)
		remedy = "raise the limit on open files (ulimit -n)";
	return gp_error_new(code_of_errno(number), remedy, "%s: %s", tried, g_strerror(number));
}

/* A line break within a name or the user's own words is shown as they would type it. */
static char *shown_on_one_line(const char *text)
{
	g_autoptr(GString) line = g_string_new(text);

	g_string_replace(line, "\n", "\\n", 0);
	return gp_printable(line->str);
}

/* The part of `text` from `offset`, at most `length` bytes, made safe to show. */
static char *shown_part(const char *text, size_t offset, size_t length)
{
	g_autofree char *part = g_strndup(text + offset, length);

	return shown_on_one_line(part);
}

struct gp_error *gp_error_at(struct gp_error *error, const char *label, const char *text,
			     size_t offset, size_t length)
{
	enum {
		MARGIN = 120
	}; /* a line of any length is quoted around the mistake */
	size_t size = strlen(text);
	size_t start = MIN(offset, size);
	size_t end = start + MIN(MIN(length, MARGIN), size - start);
	size_t from = start > MARGIN ? start - MARGIN : 0;
	g_autofree char *before = shown_part(text, from, start - from);
	g_autofree char *mistake = shown_part(text, start, end - start);
	g_autofree char *after = shown_part(text, end, MIN(MARGIN, size - end));
	g_autofree char *lead = g_strconcat(label ? label : "", label ? " " : "", before, NULL);
	g_autofree char *tail = g_strnfill(MAX(g_utf8_strlen(mistake, -1), 1) - 1, '~');

	g_free(error->quote);
	error->quote = g_strdup_printf("  %s%s%s\n  %*s^%s\n", lead, mistake, after,
				       (int)g_utf8_strlen(lead, -1), "", tail);
	return error;
}

struct gp_error *gp_error_prefix(struct gp_error *error, const char *format, ...)
{
	g_autofree char *message = error->message;
	g_autofree char *prefix = NULL;
	va_list args;

	va_start(args, format);
	prefix = g_strdup_vprintf(format, args);
	va_end(args);
	error->message = g_strconcat(prefix, ": ", message, NULL);
	return error;
}

void gp_error_free(struct gp_error *error)
{
	if (!error)
		return;
	g_free(error->message);
	g_free(error->remedy);
	g_free(error->quote);
	g_free(error);
}

enum gp_error_code gp_error_code(const struct gp_error *error)
{
	return error->code;
}

const char *gp_error_message(const struct gp_error *error)
{
	return error->message;
}

const char *gp_error_remedy(const struct gp_error *error)
{
	return error->remedy;
}

char *gp_error_text(const struct gp_error *error)
{
	g_autofree char *message = shown_on_one_line(error->message);
	g_auto(GStrv) remedies = g_strsplit(error->remedy ? error->remedy : "", "\n", -1);
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%s\n%s", message, error->quote ? error->quote : "");
	for (char **remedy = remedies; *remedy; remedy++) {
		g_autofree char *line = gp_printable(*remedy);

		g_string_append_printf(text, "  %s\n", line);
	}
	return g_string_free(text, FALSE);
}

const char *gp_version(void)
{
	return GP_VERSION;
}
