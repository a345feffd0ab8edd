/*
 * The C++ coroutines that a gate's may await get the same probes as its own, and are adopted if
 * they are created during one of its turns. They are those that its direct calls can create. Once
 * it calls through a pointer or into a library, they are all that there are.
 */
#include "locate/cxx_coroutines.h"

#include "locate/summary.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#define MOST_REACHED 4096 /* functions, by direct calls */

/* Nearly every coroutine calls these, and they create none. */
static bool is_of_runtime(const char *symbol)
{
	static const char *const prefixes[] = { "_Znw",	    "_Zdl",	      "__cxa_",
						"_Unwind_", "_ZSt9terminate", "__stack_chk_fail" };

	for (size_t i = 0; symbol && i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(symbol, prefixes[i]))
			return true;
	return false;
}

/* Returns false where the search cannot follow. */
static bool reach(struct gp_object *object, GPtrArray *reached, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);

	if (function && is_of_runtime(function->symbol))
		return true;
	if (!function || function->is_stub || reached->len >= MOST_REACHED)
		return false;
	if (!g_ptr_array_find(reached, function, NULL))
		g_ptr_array_add(reached, function);
	return true;
}

/* The bodies (struct gp_function) whose addresses a function takes. */
static GPtrArray *bodies_named_in(struct gp_object *object, const struct gp_function *function)
{
	g_autoptr(GArray) code = GP_ARRAY_OF(struct gp_instruction);
	g_autoptr(GArray) references = NULL;
	GPtrArray *bodies = g_ptr_array_new();
	uint64_t loaded;

	gp_decode_function(object, function, code);
	references = gp_references(object, (const struct gp_instruction *)code->data, code->len);
	/* Code at a fixed address takes a function's as a constant. */
	GP_EACH(const struct gp_instruction, at, code)
		if (gp_object_is_fixed(object) && (at->operation == GP_OP_ADDRESS || at->stores))
			gp_addresses_add(references, gp_constant_in(object, at));
		else if (at->pc_relative && !at->stores && at->access_size >= sizeof(loaded) &&
			 gp_object_pointer(object, at->displacement, &loaded))
			gp_addresses_add(references, loaded);
	gp_addresses_sort(references);
	GP_EACH(const uint64_t, address, references) {
		struct gp_function *body = gp_function_at(object, *address);

		if (body && body->address == *address && gp_is_coroutine_body(body->symbol))
			g_ptr_array_add(bodies, body);
	}
	return bodies;
}

/* Appends to `reached`, unless that is NULL, the bodies that the match did not have yet. */
static void adopt_from(struct gp_object *object, const struct gp_function *function,
		       GPtrArray *reached, GHashTable *added, struct gp_match *match,
		       struct gp_copy *copy)
{
	g_autoptr(GPtrArray) bodies = bodies_named_in(object, function);

	for (unsigned i = 0; i < bodies->len; i++) {
		struct gp_function *body = bodies->pdata[i];
		enum gp_body_relation relation = GPOINTER_TO_INT(g_hash_table_lookup(added, body));

		if (relation == GP_BODY_OWN ||
		    !gp_add_coroutine_frames(object, GP_SITE_ADOPT, function->address, body,
					     copy) ||
		    relation == GP_BODY_ADOPTED)
			continue;
		if (!gp_add_coroutine_body(object, body, copy))
			gp_match_mark(match, GP_UNSEEN_AWAITED,
				      "it may await %s, which cannot be probed", body->symbol);
		g_hash_table_insert(added, body, GINT_TO_POINTER(GP_BODY_ADOPTED));
		if (reached && !g_ptr_array_find(reached, body, NULL))
			g_ptr_array_add(reached, body);
	}
}

bool gp_object_has_coroutines(struct gp_object *object)
{
	const GArray *symbols = gp_object_symbols(object);

	GP_EACH(const struct gp_symbol, symbol, symbols)
		if (*symbol->name == '_' && gp_is_coroutine_body(symbol->name))
			return true;
	return false;
}

/* This decodes all of the object's code, since a creator may be inlined anywhere. */
static void list_creators(struct gp_object *object, void *state)
{
	GArray *creators = *(GArray **)state = gp_addresses_new();
	size_t count = 0;
	const struct gp_function *all =
		gp_object_has_coroutines(object) ? gp_object_functions(object, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		g_autoptr(GPtrArray) bodies = bodies_named_in(object, &all[i]);

		if (bodies->len)
			gp_addresses_add(creators, all[i].address);
	}
}

/* The addresses of the functions that may make a frame. */
static const GArray *creators_in(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(GArray *), list_creators,
						   gp_array_clear };

	return *(GArray **)gp_object_state(object, &type);
}

struct gp_match *gp_locate_awaited(struct gp_object *object, const char *name)
{
	const GArray *creators = creators_in(object);
	g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
	g_autoptr(gp_match) match = gp_match_new(name);
	struct gp_copy *copy = NULL;

	GP_EACH(const uint64_t, address, creators) {
		const struct gp_function *creator = gp_function_at(object, *address);

		copy = copy ?: gp_match_add_copy(match, object, creator);
		copy->is_coroutine = true;
		adopt_from(object, creator, NULL, added, match, copy);
	}
	return copy && copy->sites->len ? g_steal_pointer(&match) : NULL;
}

void gp_add_awaited(struct gp_object *object, GHashTable *added, struct gp_match *match)
{
	g_autoptr(GPtrArray) reached = g_ptr_array_new();
	g_autoptr(GList) bodies = g_hash_table_get_keys(added);
	struct gp_copy *first = NULL;

	for (const GList *body = bodies; body; body = body->next)
		g_ptr_array_add(reached, body->data);
	for (unsigned i = 0; i < match->copies->len; i++) {
		struct gp_copy *copy = match->copies->pdata[i];

		first = first || !copy->is_coroutine ? first : copy;
		/* Clang puts all that comes before the first suspension in the creator. */
		if (copy->is_coroutine)
			reach(object, reached, copy->address);
	}
	for (unsigned i = 0; first && i < reached->len; i++) {
		const struct gp_summary *summary = gp_summary_of(object, reached->pdata[i]);

		adopt_from(object, reached->pdata[i], reached, added, match, first);
		match->awaits_any |= summary->opaque || !summary->whole;
		GP_EACH(const uint64_t, callee, summary->callees)
			match->awaits_any |= !reach(object, reached, *callee);
		GP_EACH(const struct gp_exit, exit, summary->exits)
			if (exit->target)
				match->awaits_any |= !reach(object, reached, exit->target);
	}
	if (!match->awaits_any)
		return;
	GP_EACH(const uint64_t, address, creators_in(object))
		if (!g_ptr_array_find(reached, gp_function_at(object, *address), NULL))
			adopt_from(object, gp_function_at(object, *address), NULL, added, match,
				   first);
}
