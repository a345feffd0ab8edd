/*
 * Rust's `async fn f` is two functions. f itself only stores its arguments in a future, and is
 * mostly inlined away. The body, named as a closure of f, polls that future. A future does nothing
 * until it is polled, and may move until then, so the span runs from the first poll to the one that
 * finishes.
 */
#include "locate/coroutines.h"

#include "locate/calls.h"
#include "locate/dwarf_index.h"
#include "locate/inlined.h"
#include "locate/summary.h"
#include "locate/types.h"
#include "symbols/symtab.h"

#include <dwarf.h>
#include <string.h>

#define UNFOLLOWED "spans cannot follow some of its futures: each poll of those counts as a call"

/* In the older way to mangle names, and in the newer. */
static const char *const body_suffixes[] = { "::{{closure}}", "::{closure#0}" };

static bool first_die(struct gp_object *object, const struct gp_candidate *candidate,
		      Dwarf_Die *out)
{
	if (candidate->inlined->len)
		*out = gp_instance(object, g_array_index(candidate->inlined, uint64_t, 0))->die;
	else if (!candidate->entries->len ||
		 !gp_subprogram_at(object, g_array_index(candidate->entries, uint64_t, 0), out))
		return false;
	*out = gp_die_origin(*out);
	return dwarf_diename(out);
}

/* As a method under #[async_trait] does, which is `Box::pin(async move { ... })`. */
static bool returns_future(struct gp_object *object, const struct gp_candidate *function)
{
	Dwarf_Die die;
	const char *type = function && first_die(object, function, &die) &&
					   gp_die_follow(&die, DW_AT_type, &die)
				   ? dwarf_diename(&die)
				   : NULL;

	return type && (g_str_has_prefix(type, "{async_block_env#0}") ||
			(g_str_has_prefix(type, "Pin<") && strstr(type, "::Future<")));
}

/*
 * Only DWARF tells a body from a closure by name. Without that, a body is known by its state, and
 * by an f that calls nothing.
 */
static bool is_async_body(struct gp_object *object, const struct gp_candidate *body,
			  const struct gp_candidate *function)
{
	struct gp_function *creator =
		function && function->entries->len
			? gp_function_at(object, gp_candidate_address(object, function))
			: NULL;
	struct gp_operand state;
	unsigned stores;
	Dwarf_Die die;

	if (first_die(object, body, &die))
		return g_str_has_prefix(dwarf_diename(&die), "{async_fn") ||
		       (g_str_has_prefix(dwarf_diename(&die), "{async_block") &&
			returns_future(object, function));
	if (!body->entries->len ||
	    !gp_find_future_state(object, gp_candidate_address(object, body), &state, &stores))
		return false;
	return stores && (!creator || !gp_summary_of(object, creator)->calls);
}

static struct gp_candidate *candidate_named(const struct gp_lookup *lookup, const char *name)
{
	for (unsigned i = 0; i < lookup->candidates->len; i++)
		if (g_str_equal(((struct gp_candidate *)lookup->candidates->pdata[i])->name, name))
			return lookup->candidates->pdata[i];
	return NULL;
}

static void add_bodies(struct gp_object *object, struct gp_lookup *bodies, const char *suffix,
		       struct gp_lookup *lookup)
{
	for (unsigned i = bodies->candidates->len; i--;) {
		struct gp_candidate *body = bodies->candidates->pdata[i], *function;
		g_autofree char *name =
			g_str_has_suffix(body->name, suffix)
				? g_strndup(body->name, strlen(body->name) - strlen(suffix))
				: NULL;

		function = name ? candidate_named(lookup, name) : NULL;
		if (!name || (function && function->future) ||
		    !is_async_body(object, body, function))
			continue;
		if (!function)
			g_ptr_array_add(lookup->candidates, function = gp_candidate_new(name));
		function->future = g_ptr_array_steal_index(bodies->candidates, i);
		lookup->globbed |= bodies->globbed;
	}
}

void gp_lookup_add_futures(struct gp_object *object, const char *name, enum gp_lookup_depth depth,
			   struct gp_lookup *lookup)
{
	for (size_t i = 0; i < G_N_ELEMENTS(body_suffixes) && gp_object_is_rust(object); i++) {
		g_autofree char *body = g_strconcat(name, body_suffixes[i], NULL);
		g_autoptr(gp_lookup) bodies = gp_lookup_new(object, body, depth);

		add_bodies(object, bodies, body_suffixes[i], lookup);
	}
}

/* One that awaits nothing is over with its first poll, so an ordinary span will do. */
static bool may_await(Dwarf_Die *body)
{
	struct gp_future_type type;

	return !gp_future_type_of(body, &type) || type.awaits;
}

static void give_arguments(Dwarf_Die *body, struct gp_copy *copy)
{
	GP_EACH(struct gp_site, site, copy->sites) {
		if (!gp_site_opens(site))
			continue;
		memset(site->arguments, 0, sizeof(site->arguments));
		if (body && site->turn == GP_TURN_POLLS)
			gp_future_arguments(body, site);
	}
}

static void follow_function(struct gp_object *object, struct gp_copy *copy, struct gp_match *match)
{
	struct gp_site *entry = &g_array_index(copy->sites, struct gp_site, 0);
	Dwarf_Die die;
	bool has_die = gp_subprogram_at(object, copy->address, &die);
	unsigned stores;

	if (gp_find_future_state(object, entry->address, &entry->coroutine, &stores) && stores) {
		entry->turn = GP_TURN_POLLS;
		copy->is_coroutine = true;
		copy->return_probe_safe = false;
	} else {
		entry->coroutine = (struct gp_operand){ 0 };
		if (!has_die || may_await(&die))
			gp_match_mark(match, UNFOLLOWED, "the state of its future cannot be found");
	}
	give_arguments(has_die ? &die : NULL, copy);
}

/* Returns false if the copy is left to be gated as any inlined function is. */
static bool follow_inlined(struct gp_object *object, uint64_t number, struct gp_match *match)
{
	struct gp_instance *instance = gp_instance(object, number);
	g_autofree char *place = NULL;
	struct gp_copy *copy;

	if (!gp_subprogram_is_kept(object, &instance->host) || !gp_instance_address(object, number))
		return false;
	copy = gp_add_inlined_future(object, number, match);
	if (copy)
		give_arguments(&instance->die, copy);
	if (copy || !may_await(&instance->die))
		return copy;
	place = gp_place_name(object, gp_instance_address(object, number));
	gp_match_mark(match, UNFOLLOWED, "the state of its future cannot be found at %s", place);
	return false;
}

/* It is dropped by this function, unless that was inlined or has nothing to do. */
static void add_drops(struct gp_object *object, const struct gp_candidate *body,
		      struct gp_match *match)
{
	g_autofree char *name = g_strdup_printf("core::ptr::drop_in_place<%s>", body->name);
	g_autoptr(gp_lookup) lookup = gp_lookup_new(object, name, GP_LOOKUP_SYMBOLS);
	const struct gp_candidate *drop = candidate_named(lookup, name);
	struct gp_copy *copy = NULL;

	for (unsigned i = 0; i < match->copies->len && !copy; i++)
		if (((struct gp_copy *)match->copies->pdata[i])->is_coroutine)
			copy = match->copies->pdata[i];
	for (unsigned i = 0; drop && copy && i < drop->entries->len; i++) {
		uint64_t entry = g_array_index(drop->entries, uint64_t, i);
		struct gp_instruction first;
		struct gp_site site;
		unsigned stores;

		if (!gp_object_decode(object, entry, &first) || !first.probeable)
			continue;
		site = gp_site_at(object, GP_SITE_DESTROY, &first);
		if (gp_find_future_state(object, entry, &site.coroutine, &stores))
			g_array_append_val(copy->sites, site);
	}
}

struct gp_error *gp_add_future(struct gp_object *object, const struct gp_candidate *body,
			       unsigned flags, struct gp_match *match)
{
	g_autoptr(GArray) ordinary = gp_addresses_new();
	g_autoptr(GArray) entries = g_array_copy(body->entries);
	unsigned first;

	flags &= ~(GP_LOCATE_SLIDE | GP_LOCATE_ARGUMENTS);
	gp_addresses_sort(entries);
	GP_EACH(const uint64_t, number, body->inlined)
		if (!gp_addresses_contain(
			    entries,
			    gp_subprogram_entry(object, &gp_instance(object, *number)->host)) &&
		    !follow_inlined(object, *number, match))
			gp_addresses_add(ordinary, *number);
	gp_add_inlined(object, ordinary, entries, flags, match);
	first = match->copies->len;
	GP_TRY(gp_add_functions(object, entries, flags, match));
	for (unsigned i = first; i < match->copies->len; i++)
		follow_function(object, match->copies->pdata[i], match);
	add_drops(object, body, match);
	return NULL;
}
