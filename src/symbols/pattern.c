#include "symbols/pattern.h"

#include "base/text.h"

#include <fnmatch.h>

#define CALL_OPERATOR "::operator()"

struct gp_pattern {
	char *text;
	char *canonical;
	char *key, *glob_key;
	bool has_parameters;
};

static char *last_word(const char *name)
{
	g_autofree char *plain = gp_short_name(name);
	const char *end = plain + strcspn(plain, "(@");
	const char *start = end;

	/* Mangling spells these in ways of its own. */
	if (strstr(plain, "operator") || !g_str_is_ascii(plain) || strpbrk(plain, "{$"))
		return g_strdup("");
	while (start > plain && gp_is_word_character(start[-1]))
		start--;
	return g_strndup(start, end - start);
}

/* The longest part of an identifier in a glob, but for those that mangling abbreviates. */
static char *longest_word(const char *glob)
{
	static const char abbreviated[] = "std allocator basic_string basic_istream basic_ostream "
					  "basic_iostream operator new delete closure lambda";
	g_autofree char *head = g_strndup(glob, g_str_is_ascii(glob) ? strcspn(glob, "[<(\\ ") : 0);
	g_auto(GStrv) words = g_strsplit(
		g_strcanon(head, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_", ' '), " ", -1);
	const char *longest = "";

	for (char **word = words; *word; word++)
		if (strlen(*word) > strlen(longest) && !strstr(abbreviated, *word))
			longest = *word;
	return g_strdup(longest);
}

/* The demangler writes `const char *` as `char const*`, and `(void)` as `()`. */
static char *as_demangled(const char *text)
{
	g_autoptr(GRegex) west_const = NULL;
	g_autofree char *moved = NULL;
	g_autoptr(GString) out = NULL;

	if (!strchr(text, '('))
		return gp_canonical_name(text);
	west_const = g_regex_new("([(,<]\\s*)const\\s+([\\w: ]+(<[^()]*?>)?)\\s*([*&])",
				 G_REGEX_RAW, 0, NULL);
	moved = g_regex_replace(west_const, text, -1, 0, "\\1\\2 const\\4", 0, NULL);
	out = g_string_new(moved ? moved : text);
	g_string_replace(out, "(void)", "()", 0);
	return gp_canonical_name(out->str);
}

struct gp_pattern *gp_pattern_new(const char *text)
{
	struct gp_pattern *pattern = g_new0(struct gp_pattern, 1);

	pattern->text = g_strdup(text);
	pattern->canonical = as_demangled(g_str_has_prefix(text, "::") ? text + 2 : text);
	/* Go's tools write a generic function's type arguments as "[...]". */
	for (char *dots; (dots = strstr(pattern->canonical, "[...]"));)
		memmove(dots, dots + strlen("[...]"), strlen(dots + strlen("[...]")) + 1);
	pattern->key = last_word(pattern->canonical);
	pattern->glob_key = longest_word(text);
	pattern->has_parameters = strchr(pattern->canonical, '(');
	return pattern;
}

void gp_pattern_free(struct gp_pattern *pattern)
{
	if (!pattern)
		return;
	g_free(pattern->text);
	g_free(pattern->canonical);
	g_free(pattern->key);
	g_free(pattern->glob_key);
	g_free(pattern);
}

const char *gp_pattern_key(const struct gp_pattern *pattern, bool as_glob)
{
	return as_glob ? pattern->glob_key : pattern->key;
}

char *gp_symbol_last_word(const char *symbol, bool is_go)
{
	g_autofree char *name = gp_source_name(symbol, is_go);
	g_autofree char *brief =
		strpbrk(name, "<[(") ? gp_short_name(name) : g_steal_pointer(&name);
	const char *start = brief + strlen(brief);

	while (start > brief && gp_is_word_character(start[-1]))
		start--;
	return g_strdup(start);
}

const char *gp_pattern_last_word(const struct gp_pattern *pattern)
{
	bool plain = *pattern->key && !strpbrk(pattern->text, "(.") &&
		     !gp_symbol_is_mangled(pattern->text);

	return plain ? pattern->key : NULL;
}

static enum gp_fit fit_spelling(const struct gp_pattern *pattern, const char *spelling)
{
	const char *wanted = pattern->canonical;
	size_t length = strlen(spelling);

	if (!g_str_has_suffix(spelling, wanted))
		return GP_FIT_NONE;
	if (length == strlen(wanted))
		return GP_FIT_WHOLE;
	if (!strchr(":./", spelling[length - strlen(wanted) - 1]) || *pattern->text == ':')
		return GP_FIT_NONE;
	return strpbrk(wanted, ":.") ? GP_FIT_QUALIFIED_TAIL : GP_FIT_TAIL;
}

/* Without what is in square brackets: Go's `main.(*Box[int]).Put` as `main.(*Box).Put`. */
static char *without_type_arguments(const char *name)
{
	GString *out = g_string_new(NULL);
	int depth = 0;

	for (; *name; name++) {
		depth += *name == '[';
		if (!depth)
			g_string_append_c(out, *name);
		depth -= depth && *name == ']';
	}
	return g_string_free(out, FALSE);
}

/* Whether the path is `typed`, or ends in it. Either may have type arguments. */
static bool is_path_end(const char *typed, const char *path)
{
	g_autofree char *end = gp_canonical_name(typed);
	g_autofree char *whole = strchr(typed, '<') ? gp_canonical_name(path) : gp_short_name(path);

	return g_str_has_suffix(whole, end) &&
	       (strlen(whole) == strlen(end) || whole[strlen(whole) - strlen(end) - 1] == ':');
}

/* Rust's `Trait::method`, which stands for every type's; or NULL. */
static char *trait_method(const char *name)
{
	g_autofree char *type = NULL;
	g_autofree char *trait = NULL;
	const char *method = gp_rust_method(name, &type, &trait);
	g_autofree char *joined = trait ? g_strconcat(trait, method, NULL) : NULL;

	return joined ? gp_short_name(joined) : NULL;
}

/* `Trait::method`, and `<Type as Trait>::method` with the leading scopes of either left out. */
static enum gp_fit fit_trait(const struct gp_pattern *pattern, const char *name)
{
	g_autofree char *type = NULL, *trait = NULL, *typed_type = NULL, *typed_trait = NULL;
	const char *method = gp_rust_method(name, &type, &trait);
	const char *typed_method = gp_rust_method(pattern->canonical, &typed_type, &typed_trait);
	g_autofree char *of_trait = typed_method ? NULL : trait_method(name);

	if (of_trait)
		return strstr(pattern->canonical, "::") ? fit_spelling(pattern, of_trait)
							: GP_FIT_NONE;
	return method && typed_method && is_path_end(typed_method, method) &&
			       is_path_end(typed_type, type) &&
			       (!typed_trait || (trait && is_path_end(typed_trait, trait)))
		       ? GP_FIT_QUALIFIED_TAIL
		       : GP_FIT_NONE;
}

/* A lambda's code is its call operator, which may be left out, as may its holder's parameters. */
static enum gp_fit fit_lambda(const struct gp_pattern *pattern, const char *name)
{
	const char *lambda = gp_lambda_in(name);
	const char *call = lambda ? strstr(lambda, CALL_OPERATOR) : NULL;
	g_autofree char *holder = call ? g_strndup(name, lambda - name) : NULL;
	enum gp_fit fit = GP_FIT_NONE;

	/* A class inside the lambda has a longer name still. */
	if (!call || !strpbrk(pattern->canonical, "{$") ||
	    call != strstr(lambda + strcspn(lambda, "#$"), "::"))
		return GP_FIT_NONE;
	for (int form = 0; form < 8; form++) {
		g_autofree char *own = g_strndup(lambda, call - lambda);
		g_autofree char *outer =
			form & 1 ? gp_short_name(holder) : gp_canonical_name(holder);
		g_autofree char *inner = form & 2 ? gp_short_name(own) : gp_canonical_name(own);
		g_autofree char *spelling =
			g_strconcat(outer, inner, form & 4 ? CALL_OPERATOR : "", NULL);

		fit = MAX(fit, fit_spelling(pattern, spelling));
	}
	return fit;
}

static enum gp_fit fit_name(const struct gp_pattern *pattern, const char *name)
{
	g_autofree char *whole = gp_canonical_name(name);
	g_autofree char *brief = gp_short_name(name);
	g_autofree char *generic = strstr(whole, "(*") ? without_type_arguments(whole) : NULL;
	const enum gp_fit fits[] = {
		fit_spelling(pattern, whole),
		fit_spelling(pattern, brief),
		generic ? fit_spelling(pattern, generic) : GP_FIT_NONE,
		fit_trait(pattern, name),
		fit_lambda(pattern, name),
	};
	enum gp_fit best = GP_FIT_NONE;

	for (size_t i = 0; i < G_N_ELEMENTS(fits); i++)
		best = MAX(best, fits[i]);
	return best;
}

enum gp_fit gp_pattern_fit(const struct gp_pattern *pattern, const char *symbol, bool is_go)
{
	g_autofree char *name = NULL;
	g_autofree char *shown = NULL;
	g_autofree char *signature = NULL;
	enum gp_fit fit;

	if (!strstr(symbol, pattern->key))
		return GP_FIT_NONE;
	if (!gp_symbol_is_mangled(symbol) && !strpbrk(symbol, ".:< "))
		return g_str_equal(symbol, pattern->canonical) ? GP_FIT_WHOLE : GP_FIT_NONE;
	shown = gp_demangle(symbol);
	if (g_str_equal(symbol, pattern->text) || !g_strcmp0(shown, pattern->text) ||
	    (shown && !gp_symbol_is_outlined(symbol) && gp_symbol_has_stem(symbol, pattern->text)))
		return GP_FIT_WHOLE;
	name = gp_source_name(symbol, is_go);
	fit = fit_name(pattern, name);
	if (fit || !pattern->has_parameters || !shown)
		return fit;
	signature = gp_source_signature(symbol);
	fit = fit_name(pattern, signature);
	if (!fit && g_str_has_suffix(signature, " const")) {
		*strrchr(signature, ' ') = '\0';
		fit = fit_name(pattern, signature);
	}
	return fit;
}

char *gp_pattern_meaning(const struct gp_pattern *pattern, const char *symbol, bool is_go)
{
	g_autofree char *name = gp_source_name(symbol, is_go);
	g_autofree char *of_trait = trait_method(name);
	g_autofree char *brief = gp_short_name(name);
	const char *lambda = gp_lambda_in(name);

	/* Lambdas of one function may have the same number, and differ in their parameters. */
	if (lambda) {
		const char *end = strstr(lambda + strcspn(lambda, "#$"), "::");
		g_autofree char *holder = g_strndup(name, lambda - name);
		g_autofree char *outer = gp_short_name(holder);

		return g_strdup_printf("%s%.*s", outer, end ? (int)(end - lambda) : INT_MAX,
				       lambda);
	}
	if (gp_pattern_fit(pattern, symbol, is_go) == GP_FIT_WHOLE)
		return g_strdup(pattern->text);
	if (of_trait && !fit_spelling(pattern, brief) && *pattern->text != '<')
		return g_steal_pointer(&of_trait);
	return g_steal_pointer(&brief);
}

bool gp_pattern_globs(const struct gp_pattern *pattern, const char *symbol, bool is_go)
{
	g_autofree char *name = NULL;
	g_autofree char *brief = NULL;

	if (!strstr(symbol, pattern->glob_key))
		return false;
	if (!is_go && !strpbrk(symbol, ".:<") &&
	    (!gp_symbol_is_mangled(symbol) || gp_symbol_is_mangled(pattern->text)))
		return !fnmatch(pattern->text, symbol, 0);
	name = gp_source_name(symbol, is_go);
	if (!fnmatch(pattern->text, name, 0))
		return true;
	brief = strpbrk(name, "<[(") ? gp_short_name(name) : NULL;
	return brief && !fnmatch(pattern->text, brief, 0);
}
