#include "symbols/names.h"

#include <fnmatch.h>
#include <libiberty/demangle.h>
#include <string.h>

enum {
	LONGEST_DEMANGLED = 1 << 16
};

struct gp_pattern {
	char *text;
	char *canonical;
	char *key, *glob_key;
	bool has_parameters;
};

bool gp_symbol_is_mangled(const char *symbol)
{
	return symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R');
}

static bool is_word(char c)
{
	return g_ascii_isalnum(c) || c == '_';
}

size_t gp_symbol_stem(const char *symbol)
{
	const char *dot = strchr(symbol + (*symbol != '\0'), '.');

	/* Rust's first mangling has dots of its own, and ends in a hash. */
	if (dot && g_str_has_prefix(symbol, "_ZN")) {
		for (const char *hash = dot; (hash = strstr(hash, "17h")); hash++)
			if (strspn(hash + 3, "0123456789abcdef") == 16 && hash[19] == 'E')
				return hash + 20 - symbol;
	}
	return dot ? (size_t)(dot - symbol) : strlen(symbol);
}

static bool has_suffix(const char *symbol, const char *suffix)
{
	const char *at = strstr(symbol, suffix);

	return at && at >= symbol + gp_symbol_stem(symbol) &&
	       (!at[strlen(suffix)] || at[strlen(suffix)] == '.');
}

bool gp_symbol_is_cold(const char *symbol)
{
	return has_suffix(symbol, ".cold") || has_suffix(symbol, ".warm") ||
	       has_suffix(symbol, ".__part") || has_suffix(symbol, ".eh");
}

bool gp_symbol_is_clone(const char *symbol)
{
	return has_suffix(symbol, ".constprop") || has_suffix(symbol, ".isra") ||
	       has_suffix(symbol, ".part") || has_suffix(symbol, ".specialized");
}

static void collect(const char *piece, size_t length, void *text)
{
	if (((GString *)text)->len < LONGEST_DEMANGLED)
		g_string_append_len(text, piece, (gssize)length);
}

static char *demangle(const char *symbol, size_t length, int options)
{
	g_autofree char *stem = g_strndup(symbol, length);
	GString *text = g_string_new(NULL);

	if (rust_demangle_callback(stem, 0, collect, text))
		return g_string_free(text, FALSE);
	g_string_truncate(text, 0);
	return g_string_free(text, !cplus_demangle_v3_callback(stem, options, collect, text));
}

char *gp_demangle(const char *symbol)
{
	g_autofree char *name = NULL;
	size_t stem;

	if (!gp_symbol_is_mangled(symbol))
		return NULL;
	stem = MIN(gp_symbol_stem(symbol), strcspn(symbol, "@"));
	name = demangle(symbol, stem, DMGL_NO_OPTS);
	if (!name || g_str_has_prefix(symbol + stem, ".llvm."))
		return g_steal_pointer(&name);
	return g_strconcat(name, symbol + stem, NULL);
}

static char *source_name(const char *symbol, bool is_go, int options)
{
	char *name = NULL;

	if (gp_symbol_is_mangled(symbol))
		name = demangle(symbol, gp_symbol_stem(symbol), options);
	if (name)
		return name;
	if (!is_go || gp_symbol_is_clone(symbol))
		return g_strndup(symbol, gp_symbol_stem(symbol));
	return g_strndup(symbol, strlen(symbol) - (g_str_has_suffix(symbol, ".abi0") ? 5 : 0));
}

char *gp_source_name(const char *symbol, bool is_go)
{
	return source_name(symbol, is_go, DMGL_NO_OPTS);
}

/* The length of what stands at `text` in a demangled name but never in the source; or 0. */
static size_t unwritten(const char *text, bool at_boundary)
{
	static const char *const scopes[] = { "(anonymous namespace)::", "__cxx11::", "__1::" };

	if (g_str_has_prefix(text, "[abi:") && strchr(text, ']'))
		return strchr(text, ']') + 1 - text;
	for (size_t i = 0; at_boundary && i < G_N_ELEMENTS(scopes); i++)
		if (g_str_has_prefix(text, scopes[i]))
			return strlen(scopes[i]);
	return 0;
}

/* One spelling for all the ways to space a name. */
static char *canonical(const char *name)
{
	GString *out = g_string_new(NULL);

	for (const char *c = name; *c;) {
		bool after_word = out->len && is_word(out->str[out->len - 1]);
		size_t skipped = unwritten(c, !after_word);

		if (!skipped && (*c != ' ' || (after_word && is_word(c[1]))))
			g_string_append_c(out, *c);
		c += MAX(skipped, 1);
	}
	return g_string_free(out, FALSE);
}

/* Past the bracket that closes the one at `open`. */
static const char *after_brackets(const char *open)
{
	const char *c = open;
	int depth = 0;

	do {
		if (*c == '<' || *c == '[')
			depth++;
		else if (*c == ']' || (*c == '>' && c[-1] != '-'))
			depth--;
	} while (*++c && depth);
	return c;
}

/* Rust's `<Type as Trait>::f` and `<Type>::f` are `Type::f`. */
static char *without_trait(const char *name)
{
	const char *end = *name == '<' ? after_brackets(name) : NULL;
	const char *c = name + 1;

	if (!end || end - name < 2)
		return g_strdup(name);
	while (c < end - 1 && !g_str_has_prefix(c, " as "))
		c = *c == '<' ? after_brackets(c) : c + 1;
	return g_strdup_printf("%.*s%s", (int)(c - name - 1), name + 1, end);
}

/* The length of the sign at `text`, which follows the word "operator". */
static size_t operator_sign(const char *text)
{
	static const char *const signs[] = { " new[]", " delete[]", " new []", " delete []",
					     "<=>",    "<<=",	    "<<",      "<=",
					     "<",      "[]",	    "()" };

	for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
		if (g_str_has_prefix(text, signs[i]))
			return strlen(signs[i]);
	return 0;
}

static bool ends_in(const GString *text, const char *end)
{
	return text->len >= strlen(end) &&
	       !memcmp(text->str + text->len - strlen(end), end, strlen(end));
}

char *gp_short_name(const char *name)
{
	g_autofree char *plain = without_trait(name);
	g_autoptr(GString) out = g_string_new(NULL);

	for (const char *c = plain; *c;) {
		size_t sign = ends_in(out, "operator") ? operator_sign(c) : 0;
		const char *receiver_end = g_str_has_prefix(c, "(*") ? strstr(c, ").") : NULL;

		if (sign) {
			g_string_append_len(out, c, (gssize)sign);
			c += sign;
		} else if (receiver_end) {
			g_string_append_len(out, c + 2, (gssize)strcspn(c + 2, "[)"));
			c = receiver_end + 1;
		} else if (*c == '<' || *c == '[') {
			if (ends_in(out, "::")) /* Rust's f::<T> */
				g_string_truncate(out, out->len - 2);
			c = after_brackets(c);
		} else {
			g_string_append_c(out, *c++);
		}
	}
	return canonical(out->str);
}

static char *last_word(const char *name)
{
	g_autofree char *plain = gp_short_name(name);
	const char *end = plain + strcspn(plain, "(@");
	const char *start = end;

	/* Mangling spells these in ways of its own. */
	if (strstr(plain, "operator") || !g_str_is_ascii(plain) || strchr(plain, '{'))
		return g_strdup("");
	while (start > plain && is_word(start[-1]))
		start--;
	return g_strndup(start, end - start);
}

/* The longest part of an identifier in a glob, but for those that mangling abbreviates. */
static char *longest_word(const char *glob)
{
	static const char abbreviated[] = "std allocator basic_string basic_istream basic_ostream "
					  "basic_iostream operator new delete closure";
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
		return canonical(text);
	west_const = g_regex_new("([(,<]\\s*)const\\s+([\\w: ]+(<[^()]*?>)?)\\s*([*&])",
				 G_REGEX_RAW, 0, NULL);
	moved = g_regex_replace(west_const, text, -1, 0, "\\1\\2 const\\4", 0, NULL);
	out = g_string_new(moved ? moved : text);
	g_string_replace(out, "(void)", "()", 0);
	return canonical(out->str);
}

struct gp_pattern *gp_pattern_new(const char *text)
{
	struct gp_pattern *pattern = g_new0(struct gp_pattern, 1);

	pattern->text = g_strdup(text);
	pattern->canonical = as_demangled(g_str_has_prefix(text, "::") ? text + 2 : text);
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
	g_autofree char *brief = strpbrk(name, "<[") ? gp_short_name(name) : g_steal_pointer(&name);
	const char *start = brief + strlen(brief);

	while (start > brief && is_word(start[-1]))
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

static enum gp_fit fit_name(const struct gp_pattern *pattern, const char *name)
{
	g_autofree char *whole = canonical(name);
	g_autofree char *brief = gp_short_name(name);

	return MAX(fit_spelling(pattern, whole), fit_spelling(pattern, brief));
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
	    (shown && strlen(pattern->text) == gp_symbol_stem(symbol) &&
	     g_str_has_prefix(symbol, pattern->text)))
		return GP_FIT_WHOLE;
	name = gp_source_name(symbol, is_go);
	fit = fit_name(pattern, name);
	if (fit || !pattern->has_parameters || !shown)
		return fit;
	signature = source_name(symbol, false, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
	fit = fit_name(pattern, signature);
	if (!fit && g_str_has_suffix(signature, " const")) {
		*strrchr(signature, ' ') = '\0';
		fit = fit_name(pattern, signature);
	}
	return fit;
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
