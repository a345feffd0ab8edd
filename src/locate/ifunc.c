/*
 * An IFUNC's symbol is a resolver, which picks an implementation when the program loads. Running
 * it would run a stranger's code, so every function whose address it takes is probed instead: only
 * the chosen one ever fires.
 */
#include "locate/ifunc.h"

#include "locate/shared_code.h"
#include "locate/summary.h"
#include "symbols/relocations.h"

enum {
	MOST_HELPERS = 16
};

static bool names_vdso(struct gp_object *object, uint64_t address)
{
	const char *text = gp_object_string(object, address);

	return text && (g_str_has_prefix(text, "__vdso_") || g_str_has_prefix(text, "__kernel_"));
}

static bool is_start(struct gp_object *object, uint64_t address)
{
	const struct gp_function *function = gp_function_at(object, address);

	return function && function->address == address && !function->is_stub &&
	       gp_object_is_code(object, address);
}

/* Returns false if the function looks something up in the vDSO. */
static bool add_references(struct gp_object *object, struct gp_function *function, GArray *entries)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	g_autoptr(GArray) references = gp_references(object, body->instructions, body->count);

	GP_EACH(const uint64_t, reference, references) {
		uint64_t pointer;

		if (is_start(object, *reference)) {
			gp_addresses_add(entries, *reference);
			continue;
		}
		if (names_vdso(object, *reference))
			return false;
		/* A slot of the GOT, or a table of implementations. */
		for (uint64_t slot = *reference;
		     gp_object_pointer(object, slot, &pointer) && is_start(object, pointer);
		     slot += sizeof(pointer)) {
			gp_addresses_add(entries, pointer);
			if (gp_object_in_got(object, slot))
				break;
		}
	}
	return true;
}

static void add_helper(GPtrArray *helpers, struct gp_function *function)
{
	if (function && !function->is_stub && helpers->len < MOST_HELPERS &&
	    !g_ptr_array_find(helpers, function, NULL))
		g_ptr_array_add(helpers, function);
}

struct gp_error *gp_add_implementations(struct gp_object *object, const char *name,
					uint64_t resolver, GArray *entries)
{
	g_autoptr(GPtrArray) helpers = g_ptr_array_new();
	unsigned before = entries->len;

	add_helper(helpers, gp_function_at(object, resolver));
	for (unsigned i = 0; i < helpers->len; i++) {
		const struct gp_summary *summary = gp_summary_of(object, helpers->pdata[i]);

		if (!add_references(object, helpers->pdata[i], entries))
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, "gate its caller",
				"%s resolves to code in the vDSO, which cannot be probed", name);
		GP_EACH(const struct gp_exit, exit, summary->exits)
			add_helper(helpers,
				   exit->target ? gp_function_at(object, exit->target) : NULL);
		/* A resolver that names no function itself leaves the choice to one that it calls.
		 */
		GP_EACH(const uint64_t, callee, summary->callees)
			add_helper(helpers,
				   entries->len == before ? gp_function_at(object, *callee) : NULL);
	}
	if (entries->len == before)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "name the implementation itself",
				    "%s in %s is an IFUNC whose implementations cannot be found",
				    name, gp_object_file_name(object));
	return NULL;
}

/* An implementation, and one IFUNC that can resolve to it. */
struct choice {
	uint64_t implementation;
	const struct gp_symbol *ifunc;
};

static void list_choices(struct gp_object *object, void *state)
{
	GArray *choices = *(GArray **)state = GP_ARRAY_OF(struct choice);
	g_autoptr(GArray) entries = gp_addresses_new();
	uint64_t resolver = 0;

	GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object)) {
		if (symbol->type != STT_GNU_IFUNC || symbol->binding == STB_LOCAL)
			continue;
		if (symbol->address != resolver)
			gp_error_free(gp_add_implementations(object, symbol->name, symbol->address,
							     g_array_set_size(entries, 0)));
		resolver = symbol->address;
		GP_EACH(const uint64_t, entry, entries)
			g_array_append_vals(choices, (&(struct choice){ *entry, symbol }), 1);
	}
}

void gp_mark_shared_implementations(struct gp_object *object, const struct gp_candidate *candidate,
				    struct gp_match *match)
{
	static const struct gp_state_type type = { sizeof(GArray *), list_choices, gp_array_clear };
	const GArray *choices =
		candidate->resolvers->len ? *(GArray **)gp_object_state(object, &type) : NULL;
	g_autoptr(GPtrArray) others = g_ptr_array_new();

	if (!choices)
		return;
	GP_EACH(const struct choice, choice, choices) {
		const char *name = choice->ifunc->name;

		if (gp_addresses_contain(candidate->entries, choice->implementation) &&
		    !gp_addresses_contain(candidate->resolvers, choice->ifunc->address) &&
		    !g_ptr_array_find_with_equal_func(others, name, g_str_equal, NULL))
			g_ptr_array_add(others, (void *)name);
	}
	gp_mark_shared(match, others);
}
