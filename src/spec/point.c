/*
 *	chain := point { " > " point }
 *	point := KEYWORD ":" rest | [OBJECT ":"] (FUNC [suffix] | 0xADDR | FILE ":" LINE ["-" LINE])
 *	suffix := "%return" | "+" OFFSET
 *
 * Function names are C++, Rust and Go as written in source, so nearly any character can be part of
 * one. A point is therefore taken apart from its ends, and what is left is the name.
 */
#include "spec/point.h"

#include "spec/words.h"

#include <string.h>

enum {
	LONGEST_POINT = 16384
};

/* An error with its caret under `part`, which is a copy of some of the point's text. */
static struct gp_error *mistake(const struct gp_point *point, const char *part, const char *remedy,
				const char *message)
{
	const char *at = *part ? g_strrstr(point->text, part) : NULL;

	return gp_error_at(gp_error_new(GP_ERROR_USAGE, remedy, "%s", message), NULL, point->text,
			   at ? (size_t)(at - point->text) : strlen(point->text), strlen(part));
}

/* The first ':' that is neither half of a "::" nor in brackets, as in f[abi:cxx11]. */
static char *find_colon(char *text)
{
	int depth = 0;

	for (char *c = text; *c; c++) {
		if (*c == '[' || *c == ']')
			depth += *c == '[' ? 1 : -1;
		else if (c[0] == ':' && c[1] == ':')
			c++;
		else if (*c == ':' && depth <= 0)
			return c;
	}
	return NULL;
}

static bool is_operator(const char *name, const char *symbol)
{
	const char *keyword = g_strrstr_len(name, symbol - name, "operator");

	return keyword &&
	       keyword + strlen("operator") + strspn(keyword + strlen("operator"), " +%") > symbol;
}

static struct gp_error *take_return(struct gp_point *point, char *name)
{
	char *percent = strrchr(name, '%');

	/* Go writes a dot in a package's name as %2e. */
	if (!percent || (g_ascii_isdigit(percent[1]) && g_ascii_isxdigit(percent[2])))
		return NULL;
	if (g_ascii_strcasecmp(percent + 1 + strspn(percent + 1, " "), "return") == 0) {
		point->is_return = true;
		*percent = '\0';
		g_strchomp(name);
	} else if (!is_operator(name, percent)) {
		return mistake(point, percent, "the only one is %return", "unknown suffix");
	}
	return NULL;
}

static struct gp_error *take_offset(struct gp_point *point, char *name)
{
	char *plus = strrchr(name, '+');
	const char *number = plus ? plus + 1 + strspn(plus + 1, " ") : NULL;

	if (!plus)
		return NULL;
	if (!gp_read_number(number, &point->offset)) {
		/* Rust has `<dyn A + B>::f`. */
		if (is_operator(name, plus) || strpbrk(number, ">)/"))
			return NULL;
		return mistake(point, plus, "write bytes from the function's start: +12 or +0xc",
			       "the offset is not a number");
	}
	if (point->is_return)
		return mistake(point, plus, "keep one of the two",
			       "a point is either at an offset or at the return");
	point->has_offset = true;
	*plus = '\0';
	return NULL;
}

static struct gp_error *take_name(struct gp_point *point, char *name)
{
	point->name = g_strdup(g_strstrip(name));
	return *name ? NULL : mistake(point, "", NULL, "the point has no name");
}

static struct gp_error *parse_returning(struct gp_point *point, char *rest)
{
	GP_TRY(take_return(point, rest));
	return take_name(point, rest);
}

static struct gp_error *parse_function(struct gp_point *point, char *rest)
{
	GP_TRY(take_return(point, rest));
	GP_TRY(take_offset(point, rest));
	return take_name(point, rest);
}

static struct gp_error *parse_syscall(struct gp_point *point, char *rest)
{
	GP_TRY(parse_function(point, rest));
	if (point->has_offset)
		return mistake(point, strrchr(point->text, '+'), "use kernel:FUNC+OFFSET",
			       "a system call has no offsets");
	for (char *c = point->name; *c; c++)
		*c = g_ascii_tolower(*c);
	return NULL;
}

static struct gp_error *parse_static_probe(struct gp_point *point, char *rest)
{
	char *colon = strchr(rest, ':');

	if (!colon || colon == rest)
		return mistake(point, rest,
			       point->kind == GP_POINT_USDT ? "write usdt:PROVIDER:NAME"
							    : "write tracepoint:SYSTEM:NAME",
			       "the probe's name needs two parts");
	point->group = g_strchomp(g_strndup(rest, colon - rest));
	GP_TRY(parse_returning(point, colon + 1));
	if (point->is_return)
		return mistake(point, strrchr(point->text, '%'), NULL,
			       "a static probe has no return");
	return NULL;
}

static bool is_address(const char *text)
{
	return g_ascii_strncasecmp(text, "0x", 2) == 0;
}

static struct gp_error *take_address(struct gp_point *point, const char *text)
{
	if (!gp_read_number(text, &point->offset))
		return mistake(point, text, NULL, "the address is not a hexadecimal number");
	return NULL;
}

/* Takes "OBJECT:" off the front, if it is there. */
static char *take_object(struct gp_point *point, char *text)
{
	char *colon = find_colon(text);

	if (!colon)
		return text;
	point->object = g_strchomp(g_strndup(text, colon - text));
	return g_strchug(colon + 1);
}

static struct gp_error *parse_watch(struct gp_point *point, char *rest)
{
	rest = take_object(point, rest);
	return is_address(rest) ? take_address(point, rest) : take_name(point, rest);
}

static struct gp_error *parse_event(struct gp_point *point, char *rest)
{
	char *at = strrchr(rest, '@');
	g_autoptr(gp_error) error = NULL;

	point->every = 1;
	if (at) {
		error = gp_parse_count(g_strchug(at + 1), 1, INT64_MAX, &point->every);
		if (error)
			return mistake(point, at + 1, "write event:EVENT@N, with N from 1",
				       gp_error_message(error));
		*at = '\0';
	}
	return take_name(point, rest);
}

static struct gp_error *parse_lines(struct gp_point *point, char *file, char *lines)
{
	g_autofree char *typed = g_strdup(lines);
	char *dash = strchr(lines, '-');
	guint64 first, last;

	if (dash)
		*dash = '\0';
	if (!g_ascii_string_to_unsigned(g_strstrip(lines), 10, 1, G_MAXINT, &first, NULL) ||
	    !g_ascii_string_to_unsigned(dash ? g_strstrip(dash + 1) : lines, 10, first, G_MAXINT,
					&last, NULL))
		return mistake(point, typed, "write FILE:LINE or FILE:FIRST-LAST, counting from 1",
			       "this is neither a line nor a range of lines");
	point->kind = GP_POINT_LINE;
	point->first_line = first;
	point->last_line = last;
	return take_name(point, file);
}

static struct gp_error *parse_in_object(struct gp_point *point, char *text)
{
	char *rest = take_object(point, text);
	char *colon = find_colon(rest);

	if (point->object && !*point->object)
		return mistake(point, point->text, NULL, "nothing stands before the ':'");
	if (is_address(rest)) {
		point->kind = GP_POINT_ADDRESS;
		if (!point->object)
			return mistake(point, rest, "write OBJECT:0xADDR",
				       "an address needs its object");
		return take_address(point, rest);
	}
	if (colon && g_ascii_isdigit(*g_strchug(colon + 1))) {
		*colon = '\0';
		return parse_lines(point, rest, colon + 1);
	}
	if (point->object && g_ascii_isdigit(*rest)) {
		g_autofree char *file = g_steal_pointer(&point->object);

		return parse_lines(point, file, rest);
	}
	point->kind = GP_POINT_FUNCTION;
	return parse_function(point, rest);
}

static const struct keyword {
	const char *name;
	enum gp_point_kind kind;
	struct gp_error *(*parse)(struct gp_point *point, char *rest);
} keywords[] = {
	{ "syscall", GP_POINT_SYSCALL, parse_syscall },
	{ "kernel", GP_POINT_KERNEL, parse_function },
	{ "tracepoint", GP_POINT_TRACEPOINT, parse_static_probe },
	{ "usdt", GP_POINT_USDT, parse_static_probe },
	{ "watch", GP_POINT_WATCH, parse_watch },
	{ "event", GP_POINT_EVENT, parse_event },
	{ "marker", GP_POINT_MARKER, parse_returning },
};

static struct gp_error *parse(struct gp_point *point, char *text)
{
	char *colon = find_colon(text);
	g_autofree char *head = g_strchomp(g_strndup(text, colon ? colon - text : 0));

	for (size_t i = 0; colon && i < G_N_ELEMENTS(keywords); i++) {
		if (g_ascii_strcasecmp(head, keywords[i].name) == 0) {
			point->kind = keywords[i].kind;
			return keywords[i].parse(point, g_strchug(colon + 1));
		}
	}
	return parse_in_object(point, text);
}

struct gp_error *gp_point_parse(const char *text, struct gp_point **out)
{
	g_autoptr(gp_point) point = g_new0(struct gp_point, 1);
	g_autofree char *scratch = g_strstrip(g_strdup(text));

	if (strlen(scratch) > LONGEST_POINT)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a point is at most %d bytes long",
				    LONGEST_POINT);
	point->text = g_strdup(scratch);
	GP_TRY(parse(point, scratch));
	*out = g_steal_pointer(&point);
	return NULL;
}

static bool follows_operator(const char *start, const char *at)
{
	size_t length = strlen("operator");

	while (at > start && at[-1] == ' ')
		at--;
	return (size_t)(at - start) >= length && strncmp(at - length, "operator", length) == 0;
}

/* The next '>' between spaces that closes no template, as the one in `f<g<int> >` does. */
static const char *find_link(const char *text)
{
	unsigned depth = 0;

	for (const char *c = text; *c; c++) {
		if (strchr("<>-", *c) && follows_operator(text, c))
			c += strspn(c, "<>=-") - 1;
		else if (*c == '<')
			depth++;
		else if (*c == '>' && depth)
			depth--;
		else if (*c == '>' && (c == text || g_ascii_isspace(c[-1])) &&
			 (!c[1] || g_ascii_isspace(c[1])))
			return c;
	}
	return NULL;
}

/* A '>' that is part of no name: it closes no template, and is in no operator or arrow. */
static bool has_tight_link(const char *text)
{
	return strchr(text, '>') && !strchr(text, '<') && !strstr(text, "operator") &&
	       !strstr(text, "->");
}

struct gp_error *gp_point_parse_chain(const char *text, GPtrArray *points)
{
	for (const char *start = text; start;) {
		const char *link = find_link(start);
		g_autofree char *part = link ? g_strndup(start, link - start) : g_strdup(start);
		struct gp_point *point = NULL;

		if (!*g_strstrip(part) && (link || start != text))
			return gp_error_at(gp_error_new(GP_ERROR_USAGE, "write 'OUTER > INNER'",
							"a '>' needs a point on each side"),
					   NULL, text, (link ? link : start - 1) - text, 1);
		if (has_tight_link(part))
			return gp_error_at(
				gp_error_new(GP_ERROR_USAGE, "write 'OUTER > INNER'",
					     "a '>' between points needs spaces around it"),
				NULL, part, strcspn(part, ">"), 1);
		GP_TRY(gp_point_parse(part, &point));
		g_ptr_array_add(points, point);
		start = link ? link + 1 : NULL;
	}
	return NULL;
}

struct gp_point *gp_point_copy(const struct gp_point *point)
{
	struct gp_point *copy = g_memdup2(point, sizeof(*point));

	copy->text = g_strdup(point->text);
	copy->object = g_strdup(point->object);
	copy->group = g_strdup(point->group);
	copy->name = g_strdup(point->name);
	return copy;
}

void gp_point_free(struct gp_point *point)
{
	if (!point)
		return;
	g_free(point->text);
	g_free(point->object);
	g_free(point->group);
	g_free(point->name);
	g_free(point);
}

GPtrArray *gp_points_new(void)
{
	return g_ptr_array_new_with_free_func((GDestroyNotify)gp_point_free);
}

bool gp_point_in_code(const struct gp_point *point)
{
	return point->kind == GP_POINT_FUNCTION || point->kind == GP_POINT_ADDRESS ||
	       point->kind == GP_POINT_LINE || point->kind == GP_POINT_USDT ||
	       point->kind == GP_POINT_MARKER;
}

bool gp_point_has_end(const struct gp_point *point)
{
	return !point->is_return && !point->has_offset &&
	       (point->kind == GP_POINT_FUNCTION || point->kind == GP_POINT_LINE ||
		point->kind == GP_POINT_SYSCALL || point->kind == GP_POINT_KERNEL ||
		point->kind == GP_POINT_MARKER || point->kind == GP_POINT_ADDRESS);
}

bool gp_point_is_glob(const struct gp_point *point)
{
	return point->name && point->kind != GP_POINT_LINE && strpbrk(point->name, "*?[");
}
