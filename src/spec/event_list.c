/*
 * list  = item {"," item}
 * item  = event | [NAME] "{" event {"," event} "}" [":" MODIFIERS]
 * event = HEAD [":" MODIFIERS] | HEAD "/" [term {"," term}] "/" [[":"] MODIFIERS]
 * term  = NAME ["=" (VALUE | QUOTED)]
 */
#include "spec/event_list.h"

#include <string.h>

#define MODIFIERS "ukhIGHpPSDWebUK"
#define MODIFIER_HELP "the modifiers are u k h I G H p P S D W e b: see docs/events.md"

struct parser {
	struct gp_event_list *list;
	const char *at;
};

static struct gp_extent extent(const struct parser *parser, const char *from, const char *to)
{
	while (to > from && g_ascii_isspace(to[-1]))
		to--;
	return (struct gp_extent){ (size_t)(from - parser->list->text), (size_t)(to - from) };
}

static struct gp_error *fail(const struct parser *parser, const char *where, size_t length,
			     const char *remedy, const char *message)
{
	return gp_error_at(gp_error_new(GP_ERROR_USAGE, remedy, "%s", message), "-e",
			   parser->list->text, (size_t)(where - parser->list->text), length);
}

static const char *after_spaces(const char *text)
{
	while (g_ascii_isspace(*text))
		text++;
	return text;
}

static bool accept(struct parser *parser, char wanted)
{
	parser->at = after_spaces(parser->at);
	if (*parser->at != wanted)
		return false;
	parser->at = after_spaces(parser->at + 1);
	return true;
}

static char *take(struct parser *parser, size_t length)
{
	parser->at += length;
	return g_strstrip(g_strndup(parser->at - length, length));
}

static void clear_term(void *data)
{
	struct gp_event_term *term = data;

	g_free(term->name);
	g_free(term->value);
}

static void free_spec(void *data)
{
	struct gp_event_spec *spec = data;

	g_free(spec->text);
	g_free(spec->head);
	g_clear_pointer(&spec->terms, g_array_unref);
	g_free(spec->modifiers);
	g_free(spec->group_modifiers);
	g_free(spec);
}

/* Checks the modifiers that were read from `where`, and folds the case that cannot mislead. */
static struct gp_error *check_modifiers(const struct parser *parser, const char *where,
					char *letters)
{
	unsigned precision = 0;

	g_strdelimit(letters, "U", 'u');
	g_strdelimit(letters, "K", 'k');
	for (char *letter = letters; *letter; letter++) {
		const char *place = where + (letter - letters);

		if (!strchr(MODIFIERS, *letter))
			return fail(parser, place, 1, MODIFIER_HELP, "unknown modifier");
		if (*letter == 'p' && ++precision > 3)
			return fail(parser, place, 1, "'ppp' is the most", "too much precision");
		if (*letter != 'p' && strchr(letters, *letter) != letter)
			return fail(parser, place, 1, NULL, "a modifier is given twice");
	}
	return NULL;
}

static struct gp_error *parse_modifiers(struct parser *parser, char **out)
{
	bool has_colon = accept(parser, ':');
	const char *start = parser->at;

	*out = take(parser, strcspn(start, ",{} \t\r\n"));
	if (has_colon && !**out)
		return fail(parser, start, 1, MODIFIER_HELP, "a modifier must follow ':'");
	return check_modifiers(parser, start, *out);
}

static struct gp_error *parse_value(struct parser *parser, struct gp_event_term *term)
{
	const char *start = parser->at;

	if (*start == '\'' || *start == '"') {
		const char *end = strchr(start + 1, *start);

		if (!end)
			return fail(parser, start, 1, NULL, "this quote is never closed");
		term->value = g_strndup(start + 1, (size_t)(end - start - 1));
		parser->at = end + 1;
	} else {
		term->value = take(parser, strcspn(start, ",/"));
	}
	return *term->value ? NULL : fail(parser, start, 1, NULL, "a value must follow '='");
}

static struct gp_error *parse_term(struct parser *parser, GArray *terms)
{
	const char *start = parser->at;
	struct gp_event_term *term;

	g_array_set_size(terms, terms->len + 1);
	term = &g_array_index(terms, struct gp_event_term, terms->len - 1);
	term->name = take(parser, strcspn(start, "=,/{}"));
	if (!*term->name)
		return fail(parser, start, 1, "write PMU/TERM=VALUE,.../", "a term is missing");
	if (accept(parser, '='))
		GP_TRY(parse_value(parser, term));
	term->at = extent(parser, start, parser->at);
	return NULL;
}

static struct gp_error *parse_terms(struct parser *parser, struct gp_event_spec *spec)
{
	const char *slash = parser->at;

	spec->terms = g_array_new(FALSE, TRUE, sizeof(struct gp_event_term));
	g_array_set_clear_func(spec->terms, clear_term);
	accept(parser, '/');
	if (accept(parser, '/'))
		return NULL;
	do
		GP_TRY(parse_term(parser, spec->terms));
	while (accept(parser, ','));
	if (!accept(parser, '/'))
		return fail(parser, slash, (size_t)(parser->at - slash),
			    "write PMU/TERM=VALUE,.../", "these terms have no closing '/'");
	return NULL;
}

static bool starts_trigger_terms(const char *slash)
{
	static const char *const names[] = { "on", "off", "name", "period" };
	const char *word = after_spaces(slash + 1);

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (g_ascii_strncasecmp(word, names[i], strlen(names[i])) == 0 &&
		    *after_spaces(word + strlen(names[i])) == '=')
			return true;
	return false;
}

/*
 * A trigger may be a point, with slashes in its path and commas in its C++ brackets. So the head
 * ends at a slash that starts a trigger's terms, and only failing that at the first slash.
 */
static const char *end_of_head(const char *start)
{
	bool is_breakpoint = g_ascii_strncasecmp(start, "mem:", 4) == 0;
	const char *first_slash = NULL;
	const char *at = start;
	unsigned depth = 0;

	for (; *at && !strchr("{}", *at) && (*at != ',' || depth); at++) {
		if (strchr("<([", *at))
			depth++;
		else if (strchr(">)]", *at) && depth)
			depth--;
		else if (*at == '/' && starts_trigger_terms(at))
			return at;
		else if (*at == '/' && !first_slash && !(is_breakpoint && g_ascii_isdigit(at[1])))
			first_slash = at;
	}
	return first_slash ? first_slash : at;
}

/* Moves the "u" of "cycles:u" out of the head. Other words after a colon are part of the name. */
static struct gp_error *split_modifiers(const struct parser *parser, struct gp_event_spec *spec)
{
	const char *start = spec->list + spec->head_at.offset;
	char *colon = strrchr(spec->head, ':');
	const char *letters = colon ? after_spaces(colon + 1) : "";

	if (!*letters || letters[strspn(letters, MODIFIERS)]) {
		spec->modifiers = g_strdup("");
		return NULL;
	}
	spec->modifiers = g_strdup(letters);
	spec->head_at = extent(parser, start, start + (colon - spec->head));
	spec->head[spec->head_at.length] = '\0';
	return check_modifiers(parser, start + (letters - spec->head), spec->modifiers);
}

static struct gp_error *parse_event(struct parser *parser, int group, bool leads)
{
	struct gp_event_spec *spec = g_new0(struct gp_event_spec, 1);
	const char *start = parser->at;

	g_ptr_array_add(parser->list->specs, spec);
	spec->list = parser->list->text;
	spec->group = group;
	spec->leads = leads;
	spec->group_modifiers = g_strdup("");
	spec->head = take(parser, (size_t)(end_of_head(start) - start));
	spec->head_at = extent(parser, start, parser->at);
	if (*parser->at == '{')
		return fail(parser, parser->at, 1, NULL, "a group cannot hold another group");
	if (*parser->at == '/') {
		GP_TRY(parse_terms(parser, spec));
		GP_TRY(parse_modifiers(parser, &spec->modifiers));
	} else {
		GP_TRY(split_modifiers(parser, spec));
	}
	if (!*spec->head)
		return fail(parser, start, 1, "see 'gateprof list events'", "an event is missing");
	spec->at = extent(parser, start, parser->at);
	spec->text = gp_event_spec_text(spec, spec->head, NULL);
	return NULL;
}

static struct gp_error *parse_group(struct parser *parser)
{
	GPtrArray *specs = parser->list->specs;
	const char *brace = parser->at;
	g_autofree char *modifiers = NULL;
	unsigned first = specs->len;

	accept(parser, '{');
	do
		GP_TRY(parse_event(parser, parser->list->n_groups, specs->len == first));
	while (accept(parser, ','));
	if (!accept(parser, '}'))
		return fail(parser, brace, 1, NULL, "this group has no closing '}'");
	GP_TRY(parse_modifiers(parser, &modifiers));
	for (unsigned i = first; i < specs->len; i++) {
		struct gp_event_spec *spec = specs->pdata[i];

		g_free(spec->group_modifiers);
		spec->group_modifiers = g_strdup(modifiers);
	}
	parser->list->n_groups++;
	return NULL;
}

static struct gp_error *parse_item(struct parser *parser)
{
	/* perf lets a name stand before a group, and shows it nowhere that we do. */
	const char *brace = after_spaces(
		parser->at + strspn(parser->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"));

	if (*brace != '{')
		return parse_event(parser, -1, true);
	parser->at = brace;
	return parse_group(parser);
}

struct gp_error *gp_event_list_parse(const char *text, struct gp_event_list **out)
{
	g_autoptr(gp_event_list) list = NULL;
	struct parser parser;

	if (strlen(text) > GP_MAX_EVENT_LIST)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "an event list may be %d bytes at most",
				    GP_MAX_EVENT_LIST);
	list = g_new0(struct gp_event_list, 1);
	list->text = g_strdup(g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text);
	list->specs = g_ptr_array_new_with_free_func(free_spec);
	parser = (struct parser){ list, after_spaces(list->text) };
	do
		GP_TRY(parse_item(&parser));
	while (accept(&parser, ','));
	if (*parser.at)
		return fail(&parser, parser.at, 1, "separate events with commas",
			    *parser.at == '}' ? "this '}' closes no group" : "a ',' is missing");
	*out = g_steal_pointer(&list);
	return NULL;
}

void gp_event_list_free(struct gp_event_list *list)
{
	if (!list)
		return;
	g_ptr_array_unref(list->specs);
	g_free(list->text);
	g_free(list);
}

const struct gp_event_term *gp_event_spec_term(const struct gp_event_spec *spec, const char *name)
{
	for (unsigned i = spec->terms ? spec->terms->len : 0; i-- > 0;)
		if (gp_term_is(&g_array_index(spec->terms, struct gp_event_term, i), name))
			return &g_array_index(spec->terms, struct gp_event_term, i);
	return NULL;
}

bool gp_event_spec_switches(const struct gp_event_spec *spec)
{
	return gp_event_spec_term(spec, "on") || gp_event_spec_term(spec, "off");
}

static void append_term(GString *text, const struct gp_event_term *term)
{
	const char *quote = "";

	g_string_append(text, term->name);
	if (!term->value)
		return;
	if (strpbrk(term->value, ",/"))
		quote = strchr(term->value, '\'') ? "\"" : "'";
	g_string_append_printf(text, "=%s%s%s", quote, term->value, quote);
}

char *gp_event_spec_text(const struct gp_event_spec *spec, const char *head,
			 const char *const *dropped)
{
	GString *text = g_string_new(head);
	unsigned kept = 0;

	for (unsigned i = 0; spec->terms && i < spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(spec->terms, struct gp_event_term, i);
		g_autofree char *name = g_ascii_strdown(term->name, -1);

		if (dropped && g_strv_contains(dropped, name))
			continue;
		g_string_append_c(text, kept++ ? ',' : '/');
		append_term(text, term);
	}
	if (kept)
		g_string_append_c(text, '/');
	else if (spec->terms && !spec->terms->len)
		g_string_append(text, "//");
	else if (*spec->modifiers)
		g_string_append_c(text, ':');
	g_string_append(text, spec->modifiers);
	return g_string_free(text, FALSE);
}

struct gp_error *gp_event_spec_blame(const struct gp_event_spec *spec, struct gp_extent at,
				     struct gp_error *error)
{
	return gp_error_at(error, "-e", spec->list, at.offset, at.length);
}

struct gp_error *gp_term_number(const struct gp_event_term *term, uint64_t *out)
{
	const char *text = term->value ? term->value : "1";
	bool is_hex = g_ascii_strncasecmp(text, "0x", 2) == 0;
	guint64 value;

	if (!g_ascii_string_to_unsigned(is_hex ? text + 2 : text, is_hex ? 16 : 10, 0, G_MAXUINT64,
					&value, NULL))
		return gp_error_new(
			GP_ERROR_USAGE, "write it in decimal, or in hexadecimal after 0x",
			"'%s' takes a number of at most 64 bits, not '%s'", term->name, text);
	*out = value;
	return NULL;
}
