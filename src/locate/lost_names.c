/*
 * Three tools merge identical functions and drop the symbol of one, whose calls then pass for the
 * other's. Each leaves a different trace, if there is debug information:
 *
 *	GCC		an entry for a function that has no code and was not inlined
 *	gold, mold	two sequences of lines for the same code
 *	rustc		a call that names another function in the source; or rust_source.c
 *
 * With none, the count is marked wherever the tool could have done it.
 */
#include "locate/lost_names.h"

#include "base/text.h"
#include "locate/abi.h"
#include "locate/callers.h"
#include "locate/dwarf_index.h"
#include "locate/rust_source.h"
#include "locate/shared_code.h"
#include "locate/source_text.h"
#include "symbols/pattern.h"

#include <dwarf.h>

#define MAY_BE_SHARED "other functions may share its code, and there is no debug information"

enum {
	LONGEST_CHAIN = 64, /* of functions that have one caller each */
};

/* The size of an entry's type; 0 for void, and where DWARF has no types. */
static Dwarf_Word type_size(Dwarf_Die *die)
{
	Dwarf_Word size = 0;
	Dwarf_Die type;

	if (gp_die_follow(die, DW_AT_type, &type))
		dwarf_aggregate_size(&type, &size);
	return size;
}

/* A hash of the sizes of the result and the parameters, which identical functions agree in. */
static uint64_t signature_hash(Dwarf_Die *function)
{
	uint64_t hash = type_size(function);
	Dwarf_Die child;

	for (int end = dwarf_child(function, &child); !end; end = dwarf_siblingof(&child, &child))
		if (dwarf_tag(&child) == DW_TAG_formal_parameter)
			hash = hash * 31 + 1 + type_size(&child);
	return hash;
}

/*
 * A function may also have no code because all its calls were worked out while compiling. LTO does
 * not tell that from a merge, and -g1 has no types to compare, so there the file must be the same,
 * or may_be_merged_by_lto() must hold.
 */
static bool may_be_identical(Dwarf_Die *function, Dwarf_Die *other)
{
	uint64_t hash;

	if (function->cu != other->cu || dwarf_hasattr_integrate(other, DW_AT_external))
		return false;
	hash = signature_hash(function);
	return hash == signature_hash(other) &&
	       ((hash && dwarf_hasattr(function, DW_AT_inline)) ||
		gp_die_number(function, DW_AT_decl_file) == gp_die_number(other, DW_AT_decl_file));
}

/* Whether a name has no symbol, or one for the candidate's own code. */
static bool has_no_other_code(struct gp_object *object, const struct gp_candidate *candidate,
			      const char *name)
{
	g_autoptr(gp_lookup) lookup = gp_lookup_new(object, name, GP_LOOKUP_SYMBOLS);
	const struct gp_candidate *found =
		lookup->candidates->len ? lookup->candidates->pdata[0] : NULL;

	return !found ||
	       (candidate->inlined->len &&
		gp_addresses_contain(candidate->entries, gp_candidate_address(object, found)));
}

/* A merged function keeps its symbol unless the survivor is then inlined or cloned. */
static bool find_inlined_or_cloned(struct gp_object *object, const struct gp_candidate *candidate,
				   Dwarf_Die *die)
{
	if (candidate->inlined->len) {
		*die = gp_instance(object, g_array_index(candidate->inlined, uint64_t, 0))->die;
		return true;
	}
	for (unsigned i = 0; i < candidate->symbols->len; i++)
		if (gp_symbol_is_clone(candidate->symbols->pdata[i]))
			return gp_subprogram_at(object, gp_candidate_address(object, candidate),
						die);
	return false;
}

static bool is_made_by_lto(struct gp_object *object, uint64_t address)
{
	Dwarf_Die unit;

	return gp_unit_at(object, address, &unit) &&
	       !g_strcmp0(dwarf_diename(&unit), "<artificial>");
}

/* The places in the source (struct gp_source_frame) of the candidate's calls. */
static GArray *find_call_places(struct gp_object *object, const struct gp_candidate *candidate)
{
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);
	GArray *places = GP_ARRAY_OF(struct gp_source_frame);
	struct gp_source_frame place;

	GP_EACH(const uint64_t, number, candidate->inlined) {
		place = gp_call_site(object, &gp_instance(object, *number)->die);
		g_array_append_val(places, place);
	}
	GP_EACH(const uint64_t, entry, candidate->entries)
		if (gp_function_at(object, *entry))
			gp_find_callers(object, gp_function_at(object, *entry), calls);
	GP_EACH(const struct gp_instruction, call, calls)
		if (gp_source_line_at(object, call->address, &place))
			g_array_append_val(places, place);
	return places;
}

static bool has_word(const char *text, const char *word, size_t length)
{
	for (const char *at = text; (at = strchr(at, *word)); at++)
		if (!strncmp(at, word, length) && !gp_is_word_character(at[length]) &&
		    (at == text || !gp_is_word_character(at[-1])))
			return true;
	return false;
}

/*
 * Whether the caller at `place` uses the function, as far as the source can show. Two calls may
 * have become one, so all is read that lies between two lines that start with a closing brace.
 */
static bool may_be_called_near(struct gp_object *object, const struct gp_source_frame *place,
			       Dwarf_Die *function)
{
	const GPtrArray *lines = place->file ? gp_source_lines(object, place->file) : NULL;
	const char *name = dwarf_diename(function);
	unsigned line = place->line;

	if (!lines || line > lines->len)
		return !place->file || !g_str_has_prefix(place->file, "/usr/");
	while (line > 1 && *(const char *)lines->pdata[line - 2] != '}')
		line--;
	for (; line && line <= lines->len && *(const char *)lines->pdata[line - 1] != '}'; line++)
		if (line != gp_die_number(function, DW_AT_decl_line) &&
		    has_word(lines->pdata[line - 1], name, strcspn(name, "<") ?: 1))
			return true;
	return false;
}

/*
 * LTO merges functions of any linkage and of any file. But it also leaves no code of all those that
 * nothing uses, so the other must be named where the candidate is called.
 */
static bool may_be_merged_by_lto(struct gp_object *object, const struct gp_candidate *candidate,
				 const GArray *places, Dwarf_Die *other)
{
	const char *file = dwarf_decl_file(other), *symbol = gp_die_linkage_name(other);
	g_autoptr(gp_pattern) own = gp_pattern_new(candidate->name);

	if ((file && g_str_has_prefix(file, "/usr/include/")) ||
	    gp_pattern_fit(own, symbol ?: dwarf_diename(other), false) != GP_FIT_NONE)
		return false;
	GP_EACH(const struct gp_source_frame, place, places)
		if (may_be_called_near(object, place, other))
			return true;
	return false;
}

void gp_mark_merged_by_gcc(struct gp_object *object, const struct gp_candidate *candidate,
			   struct gp_match *match)
{
	const GArray *codeless = gp_codeless_functions(object);
	g_autoptr(GArray) places = NULL;
	uint64_t signature;
	Dwarf_Die origin;
	bool by_lto;

	if (!codeless || !find_inlined_or_cloned(object, candidate, &origin) ||
	    gp_built_by_llvm(object, gp_candidate_address(object, candidate)))
		return;
	origin = gp_die_origin(origin);
	signature = signature_hash(&origin);
	by_lto = is_made_by_lto(object, gp_candidate_address(object, candidate));
	GP_EACH(Dwarf_Die, other, codeless) {
		bool is_suspect = may_be_identical(&origin, other);

		if (!is_suspect && by_lto && signature_hash(other) == signature) {
			places = places ?: find_call_places(object, candidate);
			is_suspect = may_be_merged_by_lto(object, candidate, places, other);
		}
		if (is_suspect &&
		    has_no_other_code(object, candidate,
				      gp_die_linkage_name(other) ?: dwarf_diename(other))) {
			gp_match_mark(
				match, GP_SHARED_CODE,
				"the compiler left no code of %s, and may have merged it into "
				"this function: -fno-ipa-icf keeps their calls apart",
				dwarf_diename(other));
			return;
		}
	}
}

/* The addresses at which two sequences of lines end, other than copies of one inline function. */
static void find_doubled_lines(struct gp_object *object, void *state)
{
	GArray *doubled = *(GArray **)state = gp_addresses_new();
	g_autoptr(GHashTable) last_lines = g_hash_table_new(NULL, NULL);
	Dwarf_CU *next = NULL;
	Dwarf_Die unit;

	while (!dwarf_get_units(gp_object_dwarf(object), next, &next, NULL, NULL, &unit, NULL)) {
		Dwarf_Addr address, previous = 0;
		Dwarf_Lines *lines;
		size_t count = 0;

		dwarf_getsrclines(&unit, &lines, &count);
		for (size_t row = 0; row < count; row++) {
			Dwarf_Line *line = dwarf_onesrcline(lines, row);
			int number, known;
			bool ends;

			if (dwarf_lineendsequence(line, &ends) || !ends ||
			    dwarf_lineaddr(line, &address) || dwarf_lineno(line, &number))
				continue;
			known = GPOINTER_TO_INT(
				g_hash_table_lookup(last_lines, GSIZE_TO_POINTER(address)));
			if (address == previous || (known && known != number))
				gp_addresses_add(doubled, address);
			g_hash_table_insert(last_lines, GSIZE_TO_POINTER(address),
					    GINT_TO_POINTER(number));
			previous = address;
		}
	}
	gp_addresses_sort(doubled);
}

static bool has_doubled_lines(struct gp_object *object, const struct gp_function *function)
{
	static const struct gp_state_type type = { sizeof(GArray *), find_doubled_lines,
						   gp_array_clear };

	return gp_addresses_contain(*(GArray **)gp_object_state(object, &type),
				    function->address + function->size);
}

/* A linker merges no calls, so what it folded has two ways in, or a caller that was folded too. */
static bool may_be_folded(struct gp_object *object, const struct gp_function *function)
{
	for (int steps = 0; steps < LONGEST_CHAIN; steps++) {
		const struct gp_function *caller;

		if (gp_count_ways_in(object, function, &caller) > 1)
			return true;
		if (!caller || caller == function)
			return false;
		if (gp_code_is_shared(object, caller->address))
			return true;
		if (!gp_is_private(object, caller))
			return false;
		function = caller;
	}
	return true;
}

static void mark_folded_by_linker(struct gp_object *object, const struct gp_function *function,
				  struct gp_match *match)
{
	Dwarf_Die die;

	if (!gp_unit_at(object, function->address, &die)) {
		if (may_be_folded(object, function))
			gp_match_mark(match, MAY_BE_SHARED,
				      "with --icf, gold and mold fold identical functions and keep "
				      "one name: build %s with -g to show whose calls these are",
				      gp_object_file_name(object));
	} else if (!gp_subprogram_at(object, function->address, &die) &&
		   has_doubled_lines(object, function)) {
		gp_match_mark(
			match, GP_SHARED_CODE,
			"the linker folded another function into it: build %s with -g to tell "
			"their calls apart",
			gp_object_file_name(object));
	}
}

/* The function that Rust's source calls at an address; NULL for an operator, or with no source. */
static char *callee_in_source(struct gp_object *object, uint64_t address)
{
	static const char call[] = "^(?:(?:\\w+|<[^()]*>)::)*(\\w+)(?:::<[^()]*>)?\\(";
	g_auto(GStrv) parts = NULL;
	struct gp_source_frame place;
	const GPtrArray *lines;
	const char *text;
	Dwarf_Die unit;
	int column;

	if (!gp_source_line_at(object, address, &place) || !place.file ||
	    !gp_unit_at(object, address, &unit) ||
	    dwarf_linecol(dwarf_getsrc_die(&unit, address), &column) || column < 1)
		return NULL;
	lines = gp_source_lines(object, place.file);
	text = place.line - 1 < lines->len ? lines->pdata[place.line - 1] : "";
	if (!g_utf8_validate(text, -1, NULL) || column > g_utf8_strlen(text, -1))
		return NULL;
	parts = g_regex_split_simple(call, g_utf8_offset_to_pointer(text, column - 1), 0, 0);
	return parts[0] && parts[1] ? g_strdup(parts[1]) : NULL;
}

/* LLVM gives one call that it made of several no line, or on one line, no column. */
static bool is_several_calls(struct gp_object *object, uint64_t address)
{
	Dwarf_Die unit;
	int column;

	return gp_unit_at(object, address, &unit) &&
	       !dwarf_linecol(dwarf_getsrc_die(&unit, address), &column) && !column;
}

/* The standard library's source, under /rustc/, is nowhere, but its callers' may be. */
static bool lacks_source(struct gp_object *object, const struct gp_function *function)
{
	Dwarf_Die die, unit;
	const char *file =
		gp_subprogram_at(object, function->address, &die) ? dwarf_decl_file(&die) : NULL;

	if (!file || !gp_unit_at(object, function->address, &unit))
		return false;
	file = gp_unit_path(object, &unit, file);
	return !g_str_has_prefix(file, "/rustc/") && !gp_source_lines(object, file)->len;
}

static void mark_merged_by_rustc(struct gp_object *object, const struct gp_function *function,
				 struct gp_match *match)
{
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);
	g_autofree char *word = gp_symbol_last_word(function->symbol, false);
	g_autofree char *twin = NULL;
	bool all_name_it;
	Dwarf_Die unit;

	if (!gp_unit_at(object, function->address, &unit)) {
		if (!gp_is_unoptimised(object, function))
			gp_match_mark(
				match, MAY_BE_SHARED,
				"rustc merges identical private functions and keeps one name: "
				"build %s with -g to show whose calls these are",
				gp_object_file_name(object));
		return;
	}
	/* A closure is called by the name of a variable. */
	if (dwarf_srclang(&unit) != DW_LANG_Rust || strstr(function->symbol, "closure") ||
	    gp_is_unoptimised(object, function))
		return;
	if (lacks_source(object, function))
		gp_match_mark(match,
			      "other functions may share its code, and its source is missing",
			      "rustc merges identical private functions, and only the source shows "
			      "whose calls these are: put it where it was compiled");
	all_name_it = gp_find_callers(object, function, calls) == GP_CALLED_DIRECTLY;
	if (!all_name_it)
		gp_match_warn(match,
			      "calls through a pointer count too if they are of an identical "
			      "function that rustc merged into it");
	GP_EACH(const struct gp_instruction, call, calls) {
		g_autofree char *callee =
			match->mark ? NULL : callee_in_source(object, call->address);

		all_name_it &= callee != NULL;
		if (callee && !g_str_equal(callee, word))
			gp_match_mark(match, GP_SHARED_CODE,
				      "the source's calls of %s go to it too, as when rustc merges "
				      "identical functions",
				      callee);
		else if (is_several_calls(object, call->address))
			gp_match_mark(
				match, GP_SHARED_CODE,
				"rustc made one call of several, which may have been calls of "
				"identical functions that it merged");
	}
	twin = match->mark ? NULL : gp_rust_find_lost_twin(object, function, all_name_it);
	if (twin)
		gp_match_mark(match, GP_SHARED_CODE,
			      "rustc left no code of %s, and may have merged it into this function",
			      twin);
}

static bool is_rust_symbol(struct gp_object *object, const char *symbol)
{
	return gp_object_is_rust(object) &&
	       g_regex_match_simple("^_R|^_ZN.*17h[0-9a-f]{16}E", symbol, 0, 0);
}

void gp_mark_lost_names(struct gp_object *object, const struct gp_candidate *candidate,
			struct gp_match *match)
{
	if (gp_is_system_library(object) || gp_object_is_go(object))
		return;
	GP_EACH(const uint64_t, entry, candidate->entries) {
		const struct gp_function *function = gp_function_at(object, *entry);

		if (match->mark || !function || !function->symbol ||
		    !gp_is_private(object, function))
			continue;
		if (is_rust_symbol(object, function->symbol))
			mark_merged_by_rustc(object, function, match);
		if (gp_linker_drops_names(object))
			mark_folded_by_linker(object, function, match);
	}
}

/* Whether it is optimised code that DWARF does not cover. Nothing inlines main(). */
static bool may_hide_copies(struct gp_object *object, const struct gp_function *function)
{
	Dwarf_Die unit;

	return function && gp_object_elf(object) && !gp_is_system_library(object) &&
	       g_strcmp0(function->symbol, "main") && !gp_is_unoptimised(object, function) &&
	       !gp_unit_at(object, function->address, &unit);
}

void gp_mark_unseen_copies(struct gp_object *object, const struct gp_candidate *candidate,
			   struct gp_match *match)
{
	const char *file = gp_object_file_name(object);
	const struct gp_error *problem = gp_debug_exists(object) ? gp_debug_problem(object) : NULL;

	if (problem && !gp_is_system_library(object))
		gp_match_mark(
			match,
			"the debug information cannot be read, so inlined calls are not counted",
			"calls that were inlined are not counted, because the debug information of "
			"%s "
			"cannot be read: %s",
			file, gp_error_message(problem));
	for (unsigned i = 0; !gp_debug_exists(object) && i < candidate->symbols->len; i++)
		if (gp_symbol_is_part(candidate->symbols->pdata[i]) &&
		    !gp_symbol_is_part(candidate->name))
			gp_match_mark(
				match, "its start was inlined, and there is no debug information",
				"the compiler inlined its start into its callers: build %s with -g "
				"to count the calls that end there",
				file);
	GP_EACH(const uint64_t, entry, candidate->entries)
		if (may_hide_copies(object, gp_function_at(object, *entry)))
			gp_match_warn(
				match,
				"%s has no debug information%s, so any calls that its compiler "
				"inlined are not counted",
				file, gp_debug_exists(object) ? " for this code" : "");
}
