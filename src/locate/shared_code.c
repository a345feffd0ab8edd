/*
 * A probe in a shared body cannot know which function was meant. But for optimised code, DWARF
 * also says whom each call instruction was calling. So where every way into the body is such a
 * call, a span runs from the call to the instruction after it.
 */
#include "locate/shared_code.h"

#include "locate/callers.h"
#include "locate/calls.h"
#include "locate/dwarf_index.h"
#include "symbols/names.h"

enum {
	NAMES_SHOWN = 3,
	NEIGHBOURS = 64,       /* functions on either side: those of one source file lie together */
	LONGEST_WRAPPER = 128, /* bytes, with a stack protector's or a profiler's code */
};

static bool is_listed(const GPtrArray *names, const char *name)
{
	return g_ptr_array_find_with_equal_func((GPtrArray *)names, name, g_str_equal, NULL);
}

/* Whether the symbol is one of the candidate's, or an alias of one. */
static bool is_meant(struct gp_object *object, const struct gp_candidate *candidate,
		     const GArray *symbols, const struct gp_symbol *symbol)
{
	bool any_listed = false;

	if (is_listed(candidate->symbols, symbol->name))
		return true;
	GP_EACH(const struct gp_symbol, other, symbols) {
		bool listed = is_listed(candidate->symbols, other->name);

		if (listed && gp_is_alias(object, other, symbol))
			return true;
		any_listed |= listed;
	}
	/* It was found by a name that only DWARF has. */
	return !any_listed && !gp_code_is_shared(object, symbol->address);
}

/* The symbol that a call was meant for, or NULL. */
static const struct gp_symbol *callee_of(struct gp_object *object, const GArray *symbols,
					 const struct gp_instruction *call)
{
	const char *name = gp_callee_before(object, gp_instruction_end(call));
	const struct gp_function *caller = gp_function_at(object, call->address);

	/* A call in code that is itself shared was several calls. */
	if (!name || call->flow != GP_FLOW_CALL || !caller ||
	    gp_code_is_shared(object, caller->address))
		return NULL;
	GP_EACH(const struct gp_symbol, symbol, symbols)
		if (gp_symbol_has_stem(symbol->name, name))
			return symbol;
	return NULL;
}

static bool add_call(struct gp_object *object, const struct gp_instruction *call, unsigned flags,
		     struct gp_match *match)
{
	struct gp_function *caller = gp_function_at(object, call->address);
	g_autoptr(gp_body) body = gp_body_new(object, caller);
	const struct gp_instruction *after = gp_body_find(body, gp_instruction_end(call));
	struct gp_site sites[2];
	struct gp_copy *copy;

	after = after ? gp_next_probeable(object, body, after) : NULL;
	if (!after || !call->probeable)
		return false;
	sites[0] = gp_border_at(object, GP_SITE_BEGIN, call);
	sites[1] = gp_border_at(object, GP_SITE_END, after);
	copy = gp_match_add_copy(match, object, caller);
	copy->inlined = true;
	g_array_append_vals(copy->sites, sites, flags & GP_LOCATE_SPAN ? 2 : 1);
	return true;
}

/* Gates the candidate's calls of a shared body. Where some cannot be told, adds nothing. */
static bool add_own_calls(struct gp_object *object, const struct gp_candidate *candidate,
			  const struct gp_function *function, unsigned flags,
			  struct gp_match *match)
{
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);
	g_autoptr(GArray) symbols = gp_symbols_at(object, function->address);
	unsigned before = match->copies->len;
	bool told = !(flags & GP_LOCATE_ARGUMENTS) && gp_knows_callees(object) &&
		    gp_find_callers(object, function, calls) == GP_CALLED_DIRECTLY;

	GP_EACH(const struct gp_instruction, call, calls) {
		const struct gp_symbol *callee = told ? callee_of(object, symbols, call) : NULL;

		told = callee && (!is_meant(object, candidate, symbols, callee) ||
				  add_call(object, call, flags, match));
	}
	if (!told)
		g_ptr_array_set_size(match->copies, (int)before);
	else if (match->copies->len == before)
		gp_match_add_copy(match, object, function)->inlined = true; /* nothing calls it */
	return told;
}

static bool is_same_instruction(const struct gp_instruction *a, const struct gp_instruction *b)
{
	return a->length == b->length && a->flow == b->flow && a->operation == b->operation &&
	       a->reads == b->reads && a->writes == b->writes &&
	       a->displacement == b->displacement &&
	       (a->flow != GP_FLOW_CALL || a->target == b->target);
}

/*
 * Of two identical functions that must keep different addresses, GCC sends the calls of one to the
 * other. What it leaves under the first name is a wrapper or a second copy, which DWARF does not
 * cover.
 */
static bool is_undescribed_twin(struct gp_object *object, const struct gp_function *function,
				const struct gp_function *original)
{
	g_autoptr(GArray) code = GP_ARRAY_OF(struct gp_instruction);
	g_autoptr(GArray) other = GP_ARRAY_OF(struct gp_instruction);
	const struct gp_instruction *ours, *theirs;
	bool same = function->size == original->size, wraps = false;
	Dwarf_Die die;

	if (!function->symbol || !original->symbol || function->is_stub || function->is_cold ||
	    (!same && function->size > LONGEST_WRAPPER) ||
	    gp_subprogram_at(object, function->address, &die) ||
	    !gp_subprogram_at(object, original->address, &die) ||
	    !gp_decode_function(object, function, code))
		return false;
	same = same && gp_decode_function(object, original, other) && other->len == code->len;
	ours = (const struct gp_instruction *)code->data;
	theirs = (const struct gp_instruction *)other->data;
	for (unsigned i = 0; i < code->len; i++) {
		same = same && is_same_instruction(&ours[i], &theirs[i]);
		wraps |= function->size <= LONGEST_WRAPPER && ours[i].target == original->address;
	}
	return (same || wraps) && !gp_built_by_llvm(object, original->address);
}

/* With no entry at all, it may come from a file that has no debug information. */
static bool is_stand_in(struct gp_object *object, const struct gp_function *function,
			const struct gp_function *original)
{
	return is_undescribed_twin(object, function, original) &&
	       gp_is_defined(object, function->symbol);
}

static void add_other(struct gp_object *object, const char *symbol, GPtrArray *others)
{
	g_autofree char *name = gp_source_name(symbol, gp_object_is_go(object));

	if (!is_listed(others, name))
		g_ptr_array_add(others, g_steal_pointer(&name));
}

static void add_redirected(struct gp_object *object, const struct gp_candidate *candidate,
			   const struct gp_function *function, GPtrArray *others)
{
	size_t count;
	const struct gp_function *all = gp_object_functions(object, &count);
	size_t place = function - all;

	if (!gp_debug_exists(object) || gp_is_system_library(object) || gp_object_is_go(object))
		return;
	for (size_t i = place - MIN(place, NEIGHBOURS); i < MIN(count, place + NEIGHBOURS); i++)
		if (!gp_addresses_contain(candidate->entries, all[i].address) &&
		    (is_stand_in(object, function, &all[i]) ||
		     is_stand_in(object, &all[i], function)))
			add_other(object, all[i].symbol, others);
}

void gp_mark_copies_in_stand_ins(struct gp_object *object, const struct gp_candidate *candidate,
				 struct gp_match *match)
{
	size_t count = 0;
	const struct gp_function *all = candidate->inlined->len
						? gp_object_functions(object, &count)
						: NULL,
				 *last = NULL;

	GP_EACH(const uint64_t, number, candidate->inlined) {
		const struct gp_function *host =
			gp_function_at(object, gp_instance_address(object, *number));
		size_t place = host ? host - all : 0;

		if (!host || host == last || match->mark || gp_object_is_go(object))
			continue;
		last = host;
		for (size_t i = place - MIN(place, NEIGHBOURS); i < MIN(count, place + NEIGHBOURS);
		     i++)
			if (all[i].size == host->size && is_undescribed_twin(object, &all[i], host))
				gp_match_mark(
					match,
					"some of its inlined copies have no debug information",
					"GCC made %s a copy of %s, and left it undescribed: "
					"-fno-ipa-icf keeps them apart",
					gp_object_function_at(object, all[i].address, NULL),
					gp_object_function_at(object, host->address, NULL));
	}
}

void gp_mark_shared(struct gp_match *match, const GPtrArray *others)
{
	g_autoptr(GString) names = g_string_new(NULL);

	for (unsigned i = 0; i < MIN(others->len, NAMES_SHOWN); i++)
		g_string_append_printf(names, "%s%s", i ? ", " : "",
				       (const char *)others->pdata[i]);
	if (others->len > NAMES_SHOWN)
		g_string_append_printf(names, " and %u more", others->len - NAMES_SHOWN);
	if (others->len)
		gp_match_mark(match, GP_SHARED_CODE,
			      "it shares its code with %s, so their calls cannot be told apart",
			      names->str);
}

void gp_separate_shared_code(struct gp_object *object, struct gp_candidate *candidate,
			     unsigned flags, struct gp_match *match)
{
	g_autoptr(GPtrArray) others = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = candidate->entries->len; i--;) {
		uint64_t entry = g_array_index(candidate->entries, uint64_t, i);
		const struct gp_function *function = gp_function_at(object, entry);
		g_autoptr(GArray) symbols = gp_symbols_at(object, entry);
		unsigned before = others->len;
		bool shared = false;

		if (!function || function->address != entry)
			continue;
		GP_EACH(const struct gp_symbol, symbol, symbols) {
			if (!is_meant(object, candidate, symbols, symbol)) {
				add_other(object, symbol->name, others);
				shared = true;
			}
		}
		if (shared && add_own_calls(object, candidate, function, flags, match)) {
			g_ptr_array_set_size(others, (int)before);
			g_array_remove_index(candidate->entries, i);
		}
		add_redirected(object, candidate, function, others);
	}
	gp_mark_shared(match, others);
}
