#include "symbols/names.h"

#include "base/text.h"

#include <libiberty/demangle.h>
#include <string.h>

enum {
	LONGEST_DEMANGLED = 1 << 16
};

/* gfortran's __MODULE_MOD_NAME: where its separator is, or NULL. */
static const char *fortran_separator(const char *symbol)
{
	return symbol[0] == '_' && symbol[1] == '_' && g_ascii_islower(symbol[2])
		       ? strstr(symbol, "_MOD_")
		       : NULL;
}

bool gp_symbol_is_mangled(const char *symbol)
{
	return symbol[0] == '_' &&
	       (symbol[1] == 'Z' || symbol[1] == 'R' || fortran_separator(symbol));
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

bool gp_symbol_has_stem(const char *symbol, const char *stem)
{
	return g_str_has_prefix(symbol, stem) && gp_symbol_stem(symbol) == strlen(stem);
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

bool gp_symbol_is_outlined(const char *symbol)
{
	/* Parallel regions and loops, coroutines, LLVM's extracted code, target_clones' chooser. */
	static const char *const suffixes[] = {
		"._omp_fn",   "._omp_cpyfn", "._loopfn",  ".omp_outlined", ".omp_outlined_debug__",
		".omp_par",   ".actor",	     ".resume",	  ".destroy",	   ".cleanup",
		".extracted", ".outlined",   ".resolver",
	};

	for (size_t i = 0; strchr(symbol, '.') && i < G_N_ELEMENTS(suffixes); i++)
		if (has_suffix(symbol, suffixes[i]))
			return true;
	return false;
}

bool gp_symbol_is_part(const char *symbol)
{
	return has_suffix(symbol, ".part");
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
	const char *separator = fortran_separator(stem);
	GString *text = g_string_new(NULL);

	if (separator) {
		g_string_printf(text, "%.*s::%s", (int)(separator - stem - 2), stem + 2,
				separator + strlen("_MOD_"));
		return g_string_free(text, FALSE);
	}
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
	size_t stem = gp_symbol_stem(symbol);
	g_autofree char *name =
		gp_symbol_is_mangled(symbol) ? demangle(symbol, stem, options) : NULL;

	if (!name && (!is_go || gp_symbol_is_clone(symbol)))
		name = g_strndup(symbol, stem);
	if (name)
		return g_strconcat(name, gp_symbol_is_outlined(symbol) ? symbol + stem : "", NULL);
	return g_strndup(symbol, strlen(symbol) - (g_str_has_suffix(symbol, ".abi0") ? 5 : 0));
}

char *gp_source_name(const char *symbol, bool is_go)
{
	return source_name(symbol, is_go, DMGL_NO_OPTS);
}

char *gp_source_signature(const char *symbol)
{
	return source_name(symbol, false, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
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

char *gp_canonical_name(const char *name)
{
	GString *out = g_string_new(NULL);

	for (const char *c = name; *c;) {
		bool after_word = out->len && gp_is_word_character(out->str[out->len - 1]);
		size_t skipped = unwritten(c, !after_word);

		if (!skipped && (*c != ' ' || (after_word && gp_is_word_character(c[1]))))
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
		if (strchr("<[(", *c))
			depth++;
		else if (*c == ']' || *c == ')' || (*c == '>' && c[-1] != '-'))
			depth--;
	} while (*++c && depth);
	return c;
}

/* The first `word` in [from, to) that is in no brackets; or `to`. */
static const char *find_outside_brackets(const char *from, const char *to, const char *word)
{
	while (from < to && !g_str_has_prefix(from, word))
		from = *from == '<' ? after_brackets(from) : from + 1;
	return MIN(from, to);
}

const char *gp_rust_method(const char *name, char **type, char **trait)
{
	const char *impl = strstr(name, "::<impl ");
	const char *open = *name == '<' ? name : impl ? impl + strlen("::") : NULL;
	const char *close = open ? after_brackets(open) - 1 : NULL;
	const char *first, *split, *word = open == name ? " as " : " for ";

	if (!open || close <= open)
		return NULL;
	first = MIN(open + (open == name ? 1 : strlen("<impl ")), close);
	split = find_outside_brackets(first, close, word);
	*type = g_strndup(first, split - first);
	*trait = NULL;
	if (close - split >= (ptrdiff_t)strlen(word))
		*trait = g_strndup(split + strlen(word), close - split - strlen(word));
	if (*trait && open != name) {
		char *swapped = *type;

		*type = *trait;
		*trait = swapped;
	}
	return close + 1;
}

/* The length of the parameters at `text`, if they belong to the function around a local name. */
static size_t holders_parameters(const char *text)
{
	const char *end = *text == '(' ? after_brackets(text) : text;

	if (end > text && g_str_has_prefix(end, " const::"))
		end += strlen(" const");
	return end > text && (g_str_has_prefix(end, "::") || *end == '#') ? end - text : 0;
}

const char *gp_lambda_in(const char *name)
{
	const char *last = NULL;

	for (const char *c = name; *c; c = *c == '<' || *c == '(' ? after_brackets(c) : c + 1)
		if (g_str_has_prefix(c, "::{lambda") || g_str_has_prefix(c, "::$_"))
			last = c + strlen("::");
	return last;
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
	g_autofree char *type = NULL;
	g_autofree char *trait = NULL;
	const char *method = gp_rust_method(name, &type, &trait);
	g_autofree char *plain = method ? g_strconcat(type, method, NULL) : g_strdup(name);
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
		} else if (out->len && (gp_is_word_character(c[-1]) || strchr(">)", c[-1])) &&
			   holders_parameters(c)) {
			c += holders_parameters(c);
		} else if (*c == '<' || *c == '[') {
			if (ends_in(out, "::")) /* Rust's f::<T> */
				g_string_truncate(out, out->len - 2);
			c = after_brackets(c);
		} else {
			g_string_append_c(out, *c++);
		}
	}
	return gp_canonical_name(out->str);
}
