/* Why a point was not found, and what to do about it. */
#include "base/text.h"
#include "locate/dwarf_index.h"
#include "locate/lines.h"
#include "locate/lookup.h"
#include "locate/static_points.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

/* Programs whose own language's functions have no symbol, by how their file names start. */
static const struct runtime {
	const char *program, *language;
} runtimes[] = {
	{ "python", "Python" }, { "pypy", "Python" }, { "node", "JavaScript" }, { "java", "Java" },
	{ "ruby", "Ruby" },	{ "perl", "Perl" },   { "php", "PHP" },		{ "lua", "Lua" },
	{ "bash", "shell" },	{ "dash", "shell" },  { "zsh", "shell" },
};

static char *describe(const GPtrArray *objects)
{
	const char *first = gp_object_file_name(objects->pdata[0]);
	unsigned programs = 0;

	for (unsigned i = 1; i < objects->len; i++)
		programs += gp_object_is_program(objects->pdata[i]);
	if (objects->len == 1)
		return g_strdup(first);
	if (objects->len == 2)
		return g_strdup_printf("%s or %s", first, gp_object_file_name(objects->pdata[1]));
	return g_strdup_printf(programs ? "%s or %u other programs and libraries"
					: "%s or the %u libraries it loads",
			       first, objects->len - 1);
}

/* The program, or else the sole object, that `lacks` something; or NULL. */
static struct gp_object *lacking(const GPtrArray *objects, bool (*lacks)(struct gp_object *object))
{
	for (unsigned i = objects->len; i--;) {
		struct gp_object *object = objects->pdata[i];

		if ((gp_object_is_program(object) || objects->len == 1) && lacks(object))
			return object;
	}
	return NULL;
}

static bool lacks_dwarf(struct gp_object *object)
{
	return !gp_debug_exists(object);
}

/* Why debug information that could hold the point was of no use, or NULL. */
static struct gp_error *explain_unreadable(const GPtrArray *objects, const char *what)
{
	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		const struct gp_error *problem = gp_debug_problem(object);

		if (problem && (gp_object_is_program(object) || objects->len == 1 ||
				(gp_debug_exists(object) && !gp_is_system_library(object))))
			return gp_error_new(GP_ERROR_NOT_FOUND, gp_error_remedy(problem),
					    "%s cannot be found, because the debug information of "
					    "%s%s cannot be read: %s",
					    what,
					    gp_object_is_stripped(object) ? "the stripped " : "",
					    gp_object_file_name(object), gp_error_message(problem));
	}
	return NULL;
}

/* The language that one of the programs runs, or NULL. */
static const char *interpreted_language(const GPtrArray *objects)
{
	for (unsigned i = 0; i < objects->len; i++) {
		const char *file = gp_object_file_name(objects->pdata[i]);

		for (size_t j = 0;
		     gp_object_is_program(objects->pdata[i]) && j < G_N_ELEMENTS(runtimes); j++) {
			const char *version = file + strlen(runtimes[j].program);

			if (g_str_has_prefix(file, runtimes[j].program) &&
			    !version[strspn(version, "0123456789.")])
				return runtimes[j].language;
		}
	}
	return NULL;
}

/* What most likely keeps a function from being found, with the remedy. NULL: it is misspelt. */
static char *likely_cause(const GPtrArray *objects, const char *name, bool has_hint)
{
	const char *language = interpreted_language(objects);
	struct gp_object *stripped = lacking(objects, gp_object_is_stripped);
	struct gp_object *without_dwarf = lacking(objects, lacks_dwarf);

	/* The interpreter's own functions are CPython's Py... and _Py..., or V8's and the JVM's
	 * C++. */
	if (language && !g_str_has_prefix(name + (*name == '_'), "Py") && !strstr(name, "::"))
		return g_strdup_printf(
			"a %s function has no machine code of its own in any file: gate a native "
			"function that it calls, or a USDT probe (see 'gateprof list points')",
			language);
	if (stripped)
		return g_strdup_printf("%s is stripped, so only what it exports has a name: %s",
				       gp_object_file_name(stripped), gp_debug_remedy(stripped));
	if (without_dwarf)
		return g_strdup_printf("if it was inlined, only debug information tells where, and "
				       "%s has none: %s",
				       gp_object_file_name(without_dwarf),
				       gp_debug_remedy(without_dwarf));
	/* A similar name proves no misspelling here: it may be the twin that rustc kept. */
	if (lacking(objects, gp_object_is_rust))
		return g_strdup("rustc drops a function that is unused or identical to another; "
				"see 'gateprof list points OBJECT'");
	if (has_hint)
		return NULL;
	return g_strdup("see 'gateprof list points OBJECT'; --pending waits for a library that is "
			"loaded later");
}

static void offer_name(struct gp_nearest *nearest, struct gp_object *object, const char *symbol,
		       bool qualified)
{
	g_autofree char *name = gp_source_name(symbol, gp_object_is_go(object));
	g_autofree char *brief = gp_short_name(name);
	const char *last = brief + strlen(brief);

	while (last > brief && !strchr(":.", last[-1]))
		last--;
	gp_nearest_offer(nearest, brief, gp_object_file_name(object));
	if (!qualified && last > brief && gp_object_is_program(object))
		gp_nearest_offer(nearest, last, gp_object_file_name(object));
}

static char *nearest_functions(const GPtrArray *objects, const char *name)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	bool qualified = strpbrk(name, ":.");

	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		const GArray *inlines =
			gp_object_is_program(object) ? gp_dwarf_functions(object, "") : NULL;

		GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object))
			offer_name(nearest, object, symbol->name, qualified);
		for (unsigned j = 0; inlines && j < inlines->len; j++)
			offer_name(nearest, object,
				   g_array_index(inlines, struct gp_dwarf_function, j).symbol,
				   qualified);
	}
	return gp_nearest_hint(nearest);
}

/* What an object does have by that name. */
static struct gp_error *explain_namesake(struct gp_object *object, const struct gp_point *point)
{
	g_autoptr(gp_lookup) lookup = gp_lookup_new(object, point->name, GP_LOOKUP_EVERYTHING);
	const char *file = gp_object_file_name(object);
	const struct gp_candidate *found =
		lookup->candidates->len ? lookup->candidates->pdata[0] : NULL;
	g_autofree char *remedy = NULL;
	uint64_t address, size;

	if (found && !gp_candidate_address(object, found) && !gp_is_system_library(object))
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "rebuild it with __attribute__((noinline)), or gate its caller",
				    "'%s' was inlined in %s, and no code of its own is left",
				    found->name, file);
	if (gp_object_is_program(object) &&
	    gp_object_find_variable(object, point->name, &address, &size)) {
		remedy = g_strdup_printf("watch:%s fires when it is written", point->name);
		return gp_error_new(GP_ERROR_NOT_FOUND, remedy,
				    "'%s' in %s is a variable, not a function", point->name, file);
	}
	return NULL;
}

/* A name that a library has, but only answers to when it is asked by its own name. */
static char *hidden_in_library(const GPtrArray *objects, const char *name)
{
	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		g_autoptr(gp_lookup) lookup = gp_lookup_new(object, name, GP_LOOKUP_EVERYTHING);
		const struct gp_candidate *found =
			lookup->candidates->len ? lookup->candidates->pdata[0] : NULL;

		if (found && gp_candidate_address(object, found))
			return g_strdup_printf("did you mean %s:%s?", gp_object_file_name(object),
					       found->name);
	}
	return NULL;
}

static struct gp_error *explain_function(const GPtrArray *objects, const struct gp_point *point,
					 const char *where)
{
	g_autofree char *what = g_strdup_printf("the function '%s'", point->name);
	g_autofree char *hint = NULL;
	g_autofree char *cause = NULL;
	g_autofree char *remedy = NULL;

	for (unsigned i = 0; i < objects->len; i++)
		GP_TRY(explain_namesake(objects->pdata[i], point));
	hint = nearest_functions(objects, point->name);
	if (!hint)
		hint = hidden_in_library(objects, point->name);
	GP_TRY(explain_unreadable(objects, what));
	cause = likely_cause(objects, point->name, hint);
	remedy = g_strjoin(" ", hint ? hint : cause, hint ? cause : NULL, NULL);
	return gp_error_new(GP_ERROR_NOT_FOUND, remedy, "no function '%s' in %s", point->name,
			    where);
}

static struct gp_error *explain_bare_lines(const struct gp_point *point,
					   struct gp_nearby_lines nearby)
{
	g_autoptr(GString) remedy = g_string_new("the nearest with code:");

	if (nearby.before)
		g_string_append_printf(remedy, " %s:%u", point->name, nearby.before);
	if (nearby.after)
		g_string_append_printf(remedy, " %s:%u", point->name, nearby.after);
	if (nearby.has_statement)
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "take in more lines, or use GP_BEGIN and GP_END",
				    "the compiler left no code of its own for %s", point->text);
	return gp_error_new(GP_ERROR_NOT_FOUND, remedy->str, "%s has no code", point->text);
}

static struct gp_error *explain_lines(const GPtrArray *objects, const struct gp_point *point,
				      const char *where)
{
	struct gp_object *without_dwarf = lacking(objects, lacks_dwarf);
	const char *language = interpreted_language(objects);
	g_autofree char *remedy = NULL;

	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		struct gp_nearby_lines nearby = gp_nearby_lines(object, point);
		bool passed_over = !point->object && gp_is_system_library(object);

		if (nearby.has_file && !passed_over)
			return explain_bare_lines(point, nearby);
		if (nearby.has_file && !remedy)
			remedy = g_strdup_printf("did you mean %s:%s?", gp_object_file_name(object),
						 point->text);
	}
	GP_TRY(remedy ? NULL : explain_unreadable(objects, point->text));
	if (language && !remedy && !strstr(point->name, ".c"))
		return gp_error_new(
			GP_ERROR_NOT_FOUND, "gate a native function that it calls, or a USDT probe",
			"a line of %s has no machine code of its own in any file", language);
	if (without_dwarf && !remedy)
		return gp_error_new(GP_ERROR_NOT_FOUND, gp_debug_remedy(without_dwarf),
				    "%s has no debug information, so %s cannot be found",
				    gp_object_file_name(without_dwarf), point->text);
	return gp_error_new(GP_ERROR_NOT_FOUND,
			    remedy ? remedy : "write the file's name as it was compiled",
			    "no code of %s comes from a file %s", where, point->name);
}

static struct gp_error *explain_static_point(const GPtrArray *objects, const struct gp_point *point,
					     const char *where)
{
	g_autofree char *typed = gp_static_point_name(
		&(struct gp_static_point){ .provider = point->group, .name = point->name });
	g_autoptr(gp_nearest) nearest = gp_nearest_new(typed);
	g_autofree char *hint = NULL;

	for (unsigned i = 0; i < objects->len; i++) {
		g_autoptr(GArray) notes = gp_static_points(objects->pdata[i], point->kind);

		GP_EACH(const struct gp_static_point, note, notes) {
			g_autofree char *name = gp_static_point_name(note);

			if (!g_str_equal(name, typed))
				gp_nearest_offer(nearest, name,
						 gp_object_file_name(objects->pdata[i]));
		}
	}
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : "see 'gateprof list points OBJECT'",
			    "no %s '%s' in %s", point->group ? "USDT probe" : "marker",
			    strchr(typed, ':') + 1, where);
}

static struct gp_error *explain_object(const GPtrArray *objects, const char *name)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autofree char *hint = NULL;

	for (unsigned i = 0; i < objects->len; i++)
		gp_nearest_offer(nearest, gp_object_file_name(objects->pdata[i]), NULL);
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint, "the target has loaded nothing named '%s'",
			    name);
}

struct gp_error *gp_locate_explain(GPtrArray *objects, const struct gp_point *point)
{
	g_autoptr(GPtrArray) named = g_ptr_array_new();
	g_autofree char *where = NULL;

	for (unsigned i = 0; i < objects->len; i++)
		if (!point->object || gp_object_is_named(objects->pdata[i], point->object))
			g_ptr_array_add(named, objects->pdata[i]);
	if (!named->len)
		return explain_object(objects, point->object ? point->object : point->text);
	if (!gp_object_isa(named->pdata[0]))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "%s is not 64-bit code for x86-64 or arm64",
				    gp_object_file_name(named->pdata[0]));
	where = describe(named);
	switch (point->kind) {
	case GP_POINT_FUNCTION:
		return explain_function(named, point, where);
	case GP_POINT_LINE:
		return explain_lines(named, point, where);
	case GP_POINT_USDT:
	case GP_POINT_MARKER:
		return explain_static_point(named, point, where);
	default:
		return gp_error_new(
			GP_ERROR_NOT_FOUND, "a variable needs a symbol: do not strip the program",
			"no '%s' in %s", point->name ? point->name : point->text, where);
	}
}
