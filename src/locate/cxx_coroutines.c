/*
 * The compiler splits a C++ coroutine into three functions:
 *
 *	f		makes the frame, and stores the other two's addresses at its start
 *	f.resume	the body, which GCC calls f.actor: each call runs up to a suspension
 *	f.destroy	frees a frame that is suspended, at the end or before it
 *
 * The span opens in f, where the arguments are. The instruction that stores the body's address
 * shows where the frame is, and the other two are given that.
 */
#include "locate/cxx_coroutines.h"

#include "base/table.h"
#include "locate/calls.h"
#include "locate/dwarf_index.h"
#include "locate/pointers.h"
#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#include <string.h>

#define INLINED_BODY                                                                               \
	"the compiler inlined some of the coroutine's body, where spans cannot follow it"
#define VECTOR_REGISTERS (UINT64_C(1) << 32) /* as one, beside the general ones */

bool gp_is_coroutine_body(const char *symbol)
{
	return symbol &&
	       (g_str_has_suffix(symbol, ".actor") || g_str_has_suffix(symbol, ".resume"));
}

static void add_name(GHashTable *bodies, const char *name, struct gp_function *body)
{
	GPtrArray *list = g_hash_table_lookup(bodies, name);

	if (!list)
		g_hash_table_insert(bodies, g_strdup(name), list = g_ptr_array_new());
	if (!g_ptr_array_find(list, body, NULL))
		g_ptr_array_add(list, body);
}

static void list_bodies(struct gp_object *object, void *state)
{
	GHashTable *bodies = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						   (GDestroyNotify)g_ptr_array_unref);
	size_t count;
	struct gp_function *functions = gp_object_functions(object, &count);

	*(GHashTable **)state = bodies;
	for (struct gp_function *body = functions; body < functions + count; body++) {
		g_autofree char *stem =
			gp_is_coroutine_body(body->symbol) && *body->symbol == '_'
				? g_strndup(body->symbol, strcspn(body->symbol, "."))
				: NULL;

		/* GCC names it after its frame's type, whose name ends in the creator's symbol. */
		for (const char *symbol = stem; symbol; symbol = strstr(symbol + 1, "_Z")) {
			g_autofree char *name = gp_source_name(symbol, false);

			add_name(bodies, symbol, body);
			if (name)
				add_name(bodies, name, body);
		}
	}
}

/* The bodies (struct gp_function) of the coroutines with this symbol or name; or NULL. */
static const GPtrArray *bodies_of(struct gp_object *object, const char *name)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), list_bodies,
						   gp_table_clear };

	return name ? g_hash_table_lookup(*(GHashTable **)gp_object_state(object, &type), name)
		    : NULL;
}

uint64_t gp_constant_in(struct gp_object *object, const struct gp_instruction *at)
{
	const uint8_t *bytes = gp_object_bytes(object, gp_instruction_end(at) - 4, 4);
	uint32_t constant = 0;

	if (bytes)
		memcpy(&constant, bytes, sizeof(constant));
	return constant;
}

/* `holders` has the body's address before the instruction. Returns those that have it after. */
static uint64_t follow_address(struct gp_object *object, const struct gp_instruction *at,
			       uint64_t body, uint64_t holders)
{
	const struct gp_isa *isa = gp_object_isa(object);
	bool is_held = at->source < isa->registers && holders >> at->source & 1;
	bool is_constant = at->base == GP_NO_REGISTER && at->index == GP_NO_REGISTER;
	bool to_vector = at->destination == GP_NO_REGISTER && !at->stores;
	uint64_t loaded;

	if (gp_instruction_is_call(at))
		return holders & (gp_callee_saved(isa) | VECTOR_REGISTERS);
	/* arm64 adds the last twelve bits to the address of the page. */
	if (at->operation == GP_OP_ADDRESS)
		is_held = is_constant ? (uint64_t)at->displacement == body && !at->is_page
				      : isa->pages && (uint64_t)at->displacement == body % 4096 &&
						at->base != isa->stack_pointer;
	else if (at->has_memory)
		is_held = is_constant && !at->stores &&
			  gp_object_pointer(object, at->displacement, &loaded) && loaded == body;
	else
		is_held &= at->operation == GP_OP_MOVE || to_vector;
	holders &= ~(uint64_t)at->writes;
	if (is_held && to_vector)
		return holders | VECTOR_REGISTERS;
	return is_held && at->destination < isa->registers
		       ? holders | UINT64_C(1) << at->destination
		       : holders;
}

/* A frame that is on the stack belongs to a coroutine that was inlined altogether. */
static bool stores_address(struct gp_object *object, const struct gp_instruction *at, uint64_t body,
			   uint64_t holders)
{
	const struct gp_isa *isa = gp_object_isa(object);

	if (!at->stores || at->base >= isa->registers || at->base == isa->stack_pointer ||
	    at->index != GP_NO_REGISTER || at->displacement || at->access_size < sizeof(uint64_t))
		return false;
	if (at->source < isa->registers)
		return holders >> at->source & 1;
	return holders & VECTOR_REGISTERS || gp_constant_in(object, at) == body;
}

/* The nodes (uint64_t) that start a frame with the body's address. */
static GArray *find_stores(struct gp_object *object, const struct gp_graph *graph, uint64_t body)
{
	g_autofree uint64_t *holders = g_new0(uint64_t, graph->count);
	GArray *stores = gp_addresses_new();

	/* The address is computed before it is used, so loops can be left out. */
	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		const struct gp_instruction *at = graph->nodes[node].instruction;
		uint64_t after = follow_address(object, at, body, holders[node]);

		if (stores_address(object, at, body, holders[node])) {
			gp_addresses_add(stores, node);
			after &= ~VECTOR_REGISTERS;
		}
		GP_EACH_SUCCESSOR(next, graph, node)
			holders[*next] |= after;
	}
	return stores;
}

static bool copy_holds(struct gp_object *object, const struct gp_copy *copy, uint64_t address)
{
	return !copy->instance ||
	       dwarf_haspc(&gp_instance(object, copy->instance - 1)->die, address) > 0;
}

static struct gp_operand in_register(uint8_t reg, int64_t offset)
{
	return (struct gp_operand){ GP_OPERAND_REGISTER, reg, .size = 8, .offset = offset };
}

bool gp_add_coroutine_frames(struct gp_object *object, enum gp_site_role role, uint64_t function,
			     const struct gp_function *body, struct gp_copy *copy)
{
	const struct gp_graph *graph = gp_graph_at(object, function);
	g_autoptr(GArray) stores = graph ? find_stores(object, graph, body->address) : NULL;
	unsigned before = copy->sites->len;

	for (unsigned i = 0; stores && i < stores->len; i++) {
		unsigned node = g_array_index(stores, uint64_t, i);
		uint8_t frame = graph->nodes[node].instruction->base;
		struct gp_site site;

		if (role == GP_SITE_IDENTIFY &&
		    !copy_holds(object, copy, graph->nodes[node].address))
			continue;
		while (!graph->nodes[node].instruction->probeable && node &&
		       gp_graph_runs_on(graph, node - 1) &&
		       !(graph->nodes[node - 1].instruction->writes >> frame & 1))
			node--;
		/* The frame is the same a little later, and no call can have started the body. */
		while (!graph->nodes[node].instruction->probeable &&
		       gp_graph_runs_on(graph, node) &&
		       !(graph->nodes[node].instruction->writes >> frame & 1))
			node++;
		site = gp_site_at(object, role, graph->nodes[node].instruction);
		site.coroutine = in_register(frame, 0);
		site.arguments[0] =
			in_register(GP_REGISTER_SITE, (int64_t)(body->address - site.address));
		if (graph->nodes[node].instruction->probeable)
			g_array_append_val(copy->sites, site);
	}
	return copy->sites->len > before;
}

static void add_frame_site(struct gp_object *object, enum gp_site_role role,
			   const struct gp_instruction *at, struct gp_copy *copy)
{
	struct gp_site site = gp_site_at(object, role, at);

	site.coroutine = in_register(gp_object_isa(object)->arguments[0], 0);
	g_array_append_val(copy->sites, site);
}

static bool calls_delete(struct gp_object *object, const struct gp_instruction *at)
{
	const struct gp_function *callee = at->flow == GP_FLOW_CALL || at->flow == GP_FLOW_JUMP
						   ? gp_function_at(object, at->target)
						   : NULL;
	const char *symbol = callee && callee->address == at->target ? callee->symbol : NULL;

	return symbol && (g_str_has_prefix(symbol, "_ZdlPv") || strstr(symbol, "dlEPv") ||
			  g_str_equal(symbol, "free") || g_str_equal(symbol, "free@plt"));
}

/* A coroutine that does not suspend at its end frees its own frame. */
static void add_frees(struct gp_object *object, uint64_t address, struct gp_copy *copy)
{
	const struct gp_graph *graph = gp_graph_at(object, address);

	for (unsigned node = 0; graph && node < graph->count; node++)
		if (calls_delete(object, graph->nodes[node].instruction) &&
		    copy_holds(object, address == copy->address ? copy : &(struct gp_copy){ 0 },
			       graph->nodes[node].address))
			add_frame_site(object, GP_SITE_FREE, graph->nodes[node].instruction, copy);
}

static void add_destructor(struct gp_object *object, const struct gp_function *body,
			   const char *suffix, struct gp_copy *copy)
{
	g_autofree char *symbol = g_strdup_printf(
		"%.*s.%s", (int)(strrchr(body->symbol, '.') - body->symbol), body->symbol, suffix);
	g_autoptr(gp_body) code = NULL;
	const struct gp_instruction *entry;
	struct gp_function *function;
	uint64_t offset, address;

	if (!gp_object_find_function(object, symbol, &offset) ||
	    !gp_object_address_of(object, offset, &address) ||
	    !(function = gp_function_at(object, address)))
		return;
	code = gp_body_new(object, function);
	entry = code->count ? gp_next_probeable(object, code, code->instructions) : NULL;
	if (entry)
		add_frame_site(object, GP_SITE_DESTROY, entry, copy);
}

bool gp_add_coroutine_body(struct gp_object *object, const struct gp_function *body,
			   struct gp_copy *copy)
{
	const struct gp_isa *isa = gp_object_isa(object);
	g_autoptr(gp_match) turns = gp_match_new(body->symbol);
	g_autoptr(GArray) entries = gp_addresses_new();
	g_autoptr(gp_error) error = NULL;

	gp_addresses_add(entries, body->address);
	error = gp_add_functions(object, entries, GP_LOCATE_SPAN, turns);
	if (error)
		return false;
	GP_EACH(struct gp_site, site, ((struct gp_copy *)turns->copies->pdata[0])->sites) {
		struct gp_instruction at;

		if (site->role == GP_SITE_ENTER) {
			site->turn = GP_TURN_CONTINUES;
			site->slid_instructions = 0;
			site->coroutine = in_register(isa->arguments[0], 0);
		} else if (site->role == GP_SITE_TAIL &&
			   gp_object_decode(object, site->address, &at)) {
			if (calls_delete(object, &at))
				continue;
			/*
			 * It suspends, and jumps to the body of another coroutine. The stack is
			 * then as it was entered, so the frame is known without unwinding tables.
			 */
			site->role = GP_SITE_END;
			site->frame = in_register(isa->stack_pointer, isa->pushed_by_call);
		}
		g_array_append_val(copy->sites, *site);
	}
	add_frees(object, body->address, copy);
	add_destructor(object, body, "destroy", copy);
	add_destructor(object, body, "cleanup", copy);
	return true;
}

/* The bodies that a copy may create. An overload has the same name, so a symbol decides first. */
static const GPtrArray *bodies_for(struct gp_object *object, const struct gp_match *match,
				   const struct gp_copy *copy)
{
	const struct gp_function *function = gp_function_at(object, copy->address);
	const char *symbol =
		copy->instance ? gp_die_linkage_name(&gp_instance(object, copy->instance - 1)->die)
		: function     ? function->symbol
			       : NULL;
	g_autofree char *stem = symbol ? g_strndup(symbol, gp_symbol_stem(symbol)) : NULL;

	if (symbol && gp_symbol_is_outlined(symbol))
		return NULL;
	return bodies_of(object, stem ? stem : match->name);
}

static void follow_copy(struct gp_object *object, const GPtrArray *bodies, GHashTable *added,
			struct gp_copy *copy, struct gp_match *match)
{
	unsigned own_sites = copy->sites->len;

	for (unsigned i = 0; i < bodies->len && !copy->is_coroutine; i++) {
		const struct gp_function *body = bodies->pdata[i];

		copy->is_coroutine = gp_add_coroutine_frames(object, GP_SITE_IDENTIFY,
							     copy->address, body, copy) &&
				     (g_hash_table_contains(added, body) ||
				      gp_add_coroutine_body(object, body, copy));
		if (copy->is_coroutine)
			g_hash_table_insert(added, (void *)body, GINT_TO_POINTER(GP_BODY_OWN));
	}
	if (!copy->is_coroutine) {
		g_array_set_size(copy->sites, own_sites);
		gp_match_mark(match, copy->inlined ? INLINED_BODY : GP_ONLY_CREATOR,
			      "its frame cannot be found in %s",
			      gp_object_function_at(object, copy->address, NULL));
		return;
	}
	add_frees(object, copy->address, copy);
	copy->leaf = copy->return_probe_safe = false;
	for (unsigned i = 0; i < own_sites; i++) {
		struct gp_site *site = &g_array_index(copy->sites, struct gp_site, i);

		if (gp_site_opens(site))
			site->turn = GP_TURN_CREATES;
	}
}

void gp_add_coroutine_bodies(struct gp_object *object, unsigned flags, struct gp_match *match)
{
	g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < match->copies->len; i++) {
		const GPtrArray *bodies = bodies_for(object, match, match->copies->pdata[i]);

		if (bodies && flags & GP_LOCATE_COROUTINES)
			follow_copy(object, bodies, added, match->copies->pdata[i], match);
		else if (bodies)
			gp_match_mark(match, GP_ONLY_CREATOR,
				      "its body is %s: a gate on that has a span each time that it "
				      "is resumed",
				      ((const struct gp_function *)bodies->pdata[0])->symbol);
	}
	gp_add_awaited(object, added, match);
}

/* GCC gives the body and the destructor the coroutine's own name, and a frame as their parameter.
 */
static bool is_part_of_coroutine(Dwarf_Die *function)
{
	Dwarf_Die origin = gp_die_origin(*function), parameter;
	const char *symbol = gp_die_linkage_name(&origin), *name = NULL;

	if (!dwarf_child(&origin, &parameter))
		name = dwarf_diename(&parameter);
	return (symbol && gp_symbol_is_outlined(symbol)) || !g_strcmp0(name, "frame_ptr");
}

/* Whether a copy of the body lies in a function whose probes see it run. */
static bool is_inside_coroutine(struct gp_object *object, const struct gp_candidate *candidate,
				uint64_t number)
{
	uint64_t address = gp_instance_address(object, number);
	const struct gp_function *host = gp_function_at(object, address);

	if (!host || gp_addresses_contain(candidate->entries, host->address) ||
	    (host->symbol && strstr(host->symbol, ".destroy")))
		return true;
	GP_EACH(const uint64_t, other, candidate->inlined)
		if (!is_part_of_coroutine(&gp_instance(object, *other)->die) &&
		    dwarf_haspc(&gp_instance(object, *other)->die, address) > 0)
			return true;
	return false;
}

void gp_drop_inlined_bodies(struct gp_object *object, struct gp_candidate *candidate,
			    struct gp_match *match)
{
	for (unsigned i = bodies_of(object, candidate->name) ? candidate->inlined->len : 0; i--;) {
		uint64_t number = g_array_index(candidate->inlined, uint64_t, i);

		if (!is_part_of_coroutine(&gp_instance(object, number)->die))
			continue;
		if (!is_inside_coroutine(object, candidate, number))
			gp_match_mark(match, INLINED_BODY, "its body was inlined into %s",
				      gp_object_function_at(
					      object, gp_instance_address(object, number), NULL));
		g_array_remove_index(candidate->inlined, i);
	}
}
