#include "locate/lookup.h"

#include "locate/aliases.h"
#include "locate/dwarf_index.h"
#include "symbols/function.h"
#include "symbols/pattern.h"

#include <string.h>

enum {
	SEARCHES_BEFORE_INDEX = 8
};

/* Names by their last word, made once an object has been searched often. */
struct word_index {
	unsigned searches;
	GHashTable *places; /* a word -> a GArray of uint64_t */
};

static void clear_word_index(void *state)
{
	g_clear_pointer(&((struct word_index *)state)->places, g_hash_table_unref);
}

static const struct gp_state_type symbol_words = { sizeof(struct word_index), NULL,
						   clear_word_index };
static const struct gp_state_type inline_words = { sizeof(struct word_index), NULL,
						   clear_word_index };

struct search {
	struct gp_object *object;
	struct gp_pattern *pattern;
	const char *name, *version;
	struct gp_lookup *lookup;
	GHashTable *by_name;
	enum gp_lookup_depth depth;
	enum gp_fit best;
	bool found_local; /* a function that the object does not export */
};

/* NOLINTNEXTLINE(misc-no-recursion): a future has none of its own */
static void candidate_free(void *data)
{
	struct gp_candidate *candidate = data;

	if (candidate->future)
		candidate_free(candidate->future);
	g_free(candidate->name);
	g_ptr_array_unref(candidate->symbols);
	g_array_unref(candidate->entries);
	g_array_unref(candidate->resolvers);
	g_array_unref(candidate->inlined);
	g_free(candidate);
}

struct gp_candidate *gp_candidate_new(const char *name)
{
	struct gp_candidate *candidate = g_new0(struct gp_candidate, 1);

	candidate->name = g_strdup(name);
	candidate->symbols = g_ptr_array_new();
	candidate->entries = gp_addresses_new();
	candidate->resolvers = gp_addresses_new();
	candidate->inlined = gp_addresses_new();
	return candidate;
}

static struct gp_candidate *candidate_named(struct search *search, const char *name)
{
	struct gp_candidate *candidate = g_hash_table_lookup(search->by_name, name);

	if (candidate)
		return candidate;
	candidate = gp_candidate_new(name);
	g_ptr_array_add(search->lookup->candidates, candidate);
	g_hash_table_insert(search->by_name, candidate->name, candidate);
	return candidate;
}

/* `write` is libc's, not some class's method, in a library or in a program that calls libc's. */
static bool takes_lone_word(const struct search *search)
{
	return search->depth != GP_LOOKUP_USUAL ||
	       (gp_object_is_program(search->object) &&
		!gp_object_imports(search->object, search->name));
}

/* The candidate that a symbol belongs to, if it fits as well as the best so far; or NULL. */
static struct gp_candidate *offer(struct search *search, const char *symbol)
{
	enum gp_fit fit = gp_pattern_fit(search->pattern, symbol, gp_object_is_go(search->object));
	g_autofree char *meaning = NULL;

	if (!fit || fit < search->best || (fit == GP_FIT_TAIL && !takes_lone_word(search)))
		return NULL;
	if (fit > search->best) {
		g_hash_table_remove_all(search->by_name);
		g_ptr_array_set_size(search->lookup->candidates, 0);
		search->best = fit;
	}
	meaning = gp_pattern_meaning(search->pattern, symbol, gp_object_is_go(search->object));
	return candidate_named(search, meaning);
}

static struct gp_candidate *offer_to_glob(struct search *search, const char *symbol)
{
	g_autofree char *name = NULL;

	if (!gp_pattern_globs(search->pattern, symbol, gp_object_is_go(search->object)))
		return NULL;
	name = gp_source_name(symbol, gp_object_is_go(search->object));
	return candidate_named(search, name);
}

static void add_symbol(struct search *search, struct gp_candidate *candidate,
		       const struct gp_symbol *symbol)
{
	if (!candidate)
		return;
	gp_addresses_add(symbol->type == STT_GNU_IFUNC ? candidate->resolvers : candidate->entries,
			 symbol->address);
	g_ptr_array_add(candidate->symbols, (void *)symbol->name);
	search->found_local |= symbol->binding == STB_LOCAL;
}

/* A piece that was split off a function is found only by its own name. */
static bool is_entry(const struct search *search, const struct gp_symbol *symbol)
{
	if (gp_object_is_go(search->object) || !strchr(symbol->name, '.'))
		return true;
	return (!gp_symbol_is_cold(symbol->name) || gp_symbol_is_cold(search->name)) &&
	       (!g_str_has_suffix(symbol->name, ".resolver") || strstr(search->name, ".resolver"));
}

static GHashTable *index_words(const GArray *items, size_t name_offset, bool is_go)
{
	GHashTable *places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						   (GDestroyNotify)g_array_unref);
	size_t item_size = g_array_get_element_size((GArray *)items);

	for (size_t i = 0; i < items->len; i++) {
		g_autofree char *word = gp_symbol_last_word(
			G_STRUCT_MEMBER(const char *, items->data + i * item_size, name_offset),
			is_go);
		GArray *list = g_hash_table_lookup(places, word);

		if (!list)
			g_hash_table_insert(places, g_steal_pointer(&word),
					    list = gp_addresses_new());
		gp_addresses_add(list, i);
	}
	return places;
}

/* Which items of a list can fit: `count` of them, at `places`, or if that is NULL the first. */
struct shortlist {
	const uint64_t *places;
	size_t count;
};

/* One search is quickest as a scan, and a file of a thousand gates needs an index. */
static struct shortlist shortlist(const struct search *search, const struct gp_state_type *words,
				  const GArray *items, size_t name_offset)
{
	const char *word = search->lookup->globbed ? NULL : gp_pattern_last_word(search->pattern);
	struct word_index *index = gp_object_state(search->object, words);
	const GArray *list;

	if (!word || index->searches++ < SEARCHES_BEFORE_INDEX)
		return (struct shortlist){ NULL, items->len };
	if (!index->places)
		index->places = index_words(items, name_offset, gp_object_is_go(search->object));
	list = g_hash_table_lookup(index->places, word);
	return (struct shortlist){ list ? (const uint64_t *)list->data : NULL,
				   list ? list->len : 0 };
}

static void match_symbols(struct search *search)
{
	const GArray *symbols = gp_object_symbols(search->object);
	struct shortlist list =
		shortlist(search, &symbol_words, symbols, offsetof(struct gp_symbol, name));
	const char *key = gp_pattern_key(search->pattern, false);

	for (size_t i = 0; i < list.count; i++) {
		const struct gp_symbol *symbol =
			&g_array_index(symbols, struct gp_symbol, list.places ? list.places[i] : i);

		if (strstr(symbol->name, key) && is_entry(search, symbol) &&
		    (!search->version || !g_strcmp0(symbol->version, search->version)))
			add_symbol(search, offer(search, symbol->name), symbol);
	}
}

/* Of a function's aliases, the one that people know: exported, with few underscores, short. */
static bool is_plainer(const struct gp_symbol *a, const struct gp_symbol *b)
{
	if ((a->binding == STB_LOCAL) != (b->binding == STB_LOCAL))
		return b->binding == STB_LOCAL;
	if (strspn(a->name, "_") != strspn(b->name, "_"))
		return strspn(a->name, "_") < strspn(b->name, "_");
	return strlen(a->name) < strlen(b->name);
}

const char *gp_plainest_symbol(struct gp_object *object, uint64_t address)
{
	const GArray *symbols = gp_object_symbols(object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data, *best = NULL;

	for (size_t i = gp_symbols_from(symbols, address);
	     i < symbols->len && all[i].address == address; i++)
		if (all[i].type != STT_GNU_IFUNC && (!best || is_plainer(&all[i], best)))
			best = &all[i];
	return best ? best->name : NULL;
}

/* One gate for each function, however many names it has. */
static void glob_symbols(struct search *search)
{
	const GArray *symbols = gp_object_symbols(search->object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;
	g_autoptr(GPtrArray) fitting = g_ptr_array_new();

	for (size_t i = 0; i < symbols->len;) {
		const struct gp_symbol *best = NULL;

		g_ptr_array_set_size(fitting, 0);
		for (uint64_t address = all[i].address;
		     i < symbols->len && all[i].address == address; i++) {
			if (!is_entry(search, &all[i]) ||
			    !gp_pattern_globs(search->pattern, all[i].name,
					      gp_object_is_go(search->object)))
				continue;
			g_ptr_array_add(fitting, (void *)&all[i]);
			best = !best || is_plainer(&all[i], best) ? &all[i] : best;
		}
		for (unsigned j = 0; best && j < fitting->len; j++) {
			const struct gp_symbol *symbol = fitting->pdata[j];

			if (symbol == best || !gp_is_alias(search->object, symbol, best))
				add_symbol(search, offer_to_glob(search, symbol->name), symbol);
		}
	}
}

/*
 * A function whose body was found brings its inlined copies, whatever DWARF calls it. Returns those
 * functions.
 */
static GHashTable *match_by_body(struct search *search)
{
	GHashTable *matched = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < search->lookup->candidates->len; i++) {
		struct gp_candidate *candidate = search->lookup->candidates->pdata[i];

		GP_EACH(const uint64_t, entry, candidate->entries) {
			const struct gp_dwarf_function *function =
				gp_dwarf_function_at(search->object, *entry);
			const char *symbol =
				function ? gp_function_at(search->object, *entry)->symbol : NULL;

			/* One clone, named as such, stands for itself alone. */
			if (!function || gp_code_is_shared(search->object, *entry) ||
			    (symbol && gp_symbol_is_clone(symbol) &&
			     gp_symbol_is_clone(search->name)))
				continue;
			g_array_append_vals(candidate->inlined, function->copies->data,
					    function->copies->len);
			g_hash_table_add(matched, (void *)function);
		}
	}
	return matched;
}

static void match_inlined(struct search *search)
{
	struct gp_object *object = search->object;
	bool globbed = search->lookup->globbed;
	/*
	 * A system library's DWARF takes longer to unpack than many runs last, so it is read only
	 * for a function that the library does not export, or when the point names the library.
	 */
	bool symbols_only = search->depth == GP_LOOKUP_USUAL && gp_is_system_library(object);
	g_autoptr(GHashTable) matched = NULL;
	const GArray *inlines;
	struct shortlist list;

	if (search->depth == GP_LOOKUP_SYMBOLS || search->version)
		return;
	if (!search->found_local && (symbols_only || (!globbed && search->lookup->candidates->len &&
						      gp_is_system_library(object))))
		return;
	inlines = gp_dwarf_functions(object, gp_pattern_key(search->pattern, globbed));
	if (!inlines)
		return;
	matched = match_by_body(search);
	list = shortlist(search, &inline_words, inlines,
			 offsetof(struct gp_dwarf_function, symbol));
	for (size_t i = 0; i < list.count; i++) {
		const struct gp_dwarf_function *function = &g_array_index(
			inlines, struct gp_dwarf_function, list.places ? list.places[i] : i);
		struct gp_candidate *candidate;

		if (g_hash_table_contains(matched, function) ||
		    (globbed && symbols_only &&
		     !g_hash_table_contains(search->by_name, function->symbol)))
			continue;
		candidate = (globbed ? offer_to_glob : offer)(search, function->symbol);
		if (candidate)
			g_array_append_vals(candidate->inlined, function->copies->data,
					    function->copies->len);
		if (candidate && function->is_fortran)
			g_array_append_vals(candidate->entries, function->bodies->data,
					    function->bodies->len);
	}
}

static void match_folded(struct search *search)
{
	bool globbed = search->lookup->globbed;

	if (search->depth == GP_LOOKUP_SYMBOLS || search->version)
		return;
	GP_EACH(const struct gp_symbol, symbol, gp_folded_symbols(search->object))
		add_symbol(search, (globbed ? offer_to_glob : offer)(search, symbol->name), symbol);
}

static struct gp_lookup *look_up(struct gp_object *object, const char *name,
				 enum gp_lookup_depth depth)
{
	const char *at = gp_object_is_go(object) ? NULL : strchr(name, '@');
	g_autofree char *bare = at ? g_strndup(name, at - name) : g_strdup(name);
	g_autoptr(gp_pattern) pattern = gp_pattern_new(bare);
	g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
	struct gp_lookup *lookup = g_new0(struct gp_lookup, 1);
	struct search search = { object, pattern, name, at ? at + strspn(at, "@") : NULL,
				 lookup, by_name, depth };

	lookup->candidates = g_ptr_array_new_with_free_func(candidate_free);
	if (!gp_name_is_glob(name) || strpbrk(name, "(<[") || strstr(name, "operator")) {
		match_symbols(&search);
		match_folded(&search);
		match_inlined(&search);
	}
	if (!lookup->candidates->len && gp_name_is_glob(name)) {
		lookup->globbed = true;
		glob_symbols(&search);
		match_folded(&search);
		match_inlined(&search);
	}
	for (unsigned i = 0; i < lookup->candidates->len; i++) {
		struct gp_candidate *candidate = lookup->candidates->pdata[i];

		gp_addresses_sort(candidate->entries);
		gp_addresses_sort(candidate->resolvers);
		gp_addresses_sort(candidate->inlined);
	}
	return lookup;
}

struct gp_lookup *gp_lookup_new(struct gp_object *object, const char *name,
				enum gp_lookup_depth depth)
{
	struct gp_lookup *lookup = look_up(object, name, depth);
	g_autofree char *lower = g_ascii_strdown(name, -1);
	g_autofree char *external = g_strconcat(lower, "_", NULL);
	/* Fortran ignores letter case, and a procedure outside any module gains an underscore. */
	const char *fortran[] = { lower, external };

	for (size_t i = g_str_equal(name, lower);
	     i < G_N_ELEMENTS(fortran) && !lookup->candidates->len && gp_object_is_fortran(object);
	     i++) {
		gp_lookup_free(lookup);
		lookup = look_up(object, fortran[i], depth);
	}
	return lookup;
}

uint64_t gp_candidate_address(struct gp_object *object, const struct gp_candidate *candidate)
{
	const GArray *symbols =
		candidate->resolvers->len ? candidate->resolvers : candidate->entries;
	uint64_t address = symbols->len ? g_array_index(symbols, uint64_t, 0) : 0;

	for (unsigned i = 0; !address && i < candidate->inlined->len; i++)
		address =
			gp_instance_address(object, g_array_index(candidate->inlined, uint64_t, i));
	return address;
}

void gp_lookup_free(struct gp_lookup *lookup)
{
	if (!lookup)
		return;
	g_ptr_array_unref(lookup->candidates);
	g_free(lookup);
}
