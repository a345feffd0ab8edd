/*
 * The functions that switch from one fibre to another.
 *
 * swapcontext() is told where to save and what to load, and those two addresses identify the
 * fibres. Any other switch is known by what it does: it calls nothing, saves the stack pointer, and
 * loads another. It later returns to its caller as if nothing had happened, though on some other
 * call's behalf, so the caller's stack pointer identifies the fibre at both ends.
 */
#include "locate/stack_switches.h"

#include "locate/go_switches.h"
#include "locate/match.h"
#include "locate/summary.h"
#include "symbols/symtab.h"

#define LARGEST_SWITCH 1024 /* bytes */

struct search {
	struct gp_object *object;
	const struct gp_isa *isa;
	struct gp_stack_switches *found;
	GHashTable *seen; /* struct gp_function */
};

static struct gp_function *function_named(struct gp_object *object, const char *symbol)
{
	uint64_t offset, address;

	if (!gp_object_find_function(object, symbol, &offset) ||
	    !gp_object_address_of(object, offset, &address))
		return NULL;
	return gp_function_at(object, address);
}

static void add_site(const struct search *search, enum gp_site_role role,
		     const struct gp_instruction *at, uint8_t reg, int64_t offset)
{
	struct gp_site site = gp_site_at(search->object, role, at);

	site.coroutine =
		(struct gp_operand){ GP_OPERAND_REGISTER, reg, .size = 8, .offset = offset };
	g_array_append_val(search->found->sites, site);
}

/* A wrapper that calls the real thing, such as a sanitizer's, does not. */
static bool switches_stack(const struct search *search, const struct gp_body *body)
{
	bool switches = false;

	for (size_t i = 0; i < body->count; i++) {
		if (gp_instruction_is_call(&body->instructions[i]))
			return false;
		switches |= gp_switches_stack(search->isa, &body->instructions[i]);
	}
	return switches;
}

static const struct gp_instruction *first_probeable(const struct gp_body *body)
{
	for (size_t i = 0; i < body->count; i++)
		if (body->instructions[i].probeable || body->instructions[i].operation != GP_OP_NOP)
			return &body->instructions[i];
	return NULL;
}

static struct gp_body *body_named(const struct search *search, const char *symbol)
{
	struct gp_function *function = function_named(search->object, symbol);

	if (!function || !g_hash_table_add(search->seen, function))
		return NULL;
	return gp_body_new(search->object, function);
}

static void add_ucontext(const struct search *search)
{
	g_autoptr(gp_body) swap = body_named(search, "swapcontext");
	g_autoptr(gp_body) set = body_named(search, "setcontext");
	g_autoptr(gp_body) make = body_named(search, "makecontext");
	const uint8_t *arguments = search->isa->arguments;

	/* arm64's swapcontext() leaves the switch to setcontext(). */
	if (!swap || !(switches_stack(search, swap) || (set && switches_stack(search, set))))
		return;
	add_site(search, GP_SITE_SUSPEND, first_probeable(swap), arguments[0], 0);
	add_site(search, GP_SITE_RESUME, first_probeable(swap), arguments[1], 0);
	if (set && first_probeable(set))
		add_site(search, GP_SITE_RESUME, first_probeable(set), arguments[0], 0);
	if (make && first_probeable(make))
		add_site(search, GP_SITE_ABANDON, first_probeable(make), arguments[0], 0);
}

/* longjmp() loads a stack pointer too, but saves none. A large frame is left through a register. */
static bool saves_and_loads(const struct search *search, const struct gp_body *body)
{
	const struct gp_isa *isa = search->isa;
	uint32_t copies = 1U << isa->stack_pointer;
	bool saved = false;

	for (const struct gp_instruction *at = body->instructions;
	     at < body->instructions + body->count; at++) {
		bool copies_it = (at->operation == GP_OP_MOVE || at->operation == GP_OP_ADDRESS) &&
				 at->reads & copies;

		if (gp_switches_stack(isa, at))
			return saved && !(at->reads & copies);
		saved |= at->stores && at->source < isa->registers && copies >> at->source & 1 &&
			 at->base < isa->registers && !(copies >> at->base & 1);
		copies = (copies_it ? copies | at->writes : copies & ~at->writes) |
			 1U << isa->stack_pointer;
	}
	return false;
}

/* `returns_later`: it jumps to a function, which finds the return address on the stack. */
static void add_switch(const struct search *search, const struct gp_body *body, bool returns_later)
{
	const struct gp_isa *isa = search->isa;

	/* A fibre that has ended may have left spans, where another now has its stack. */
	add_site(search, GP_SITE_ABANDON, first_probeable(body), isa->stack_pointer,
		 isa->pushed_by_call);
	add_site(search, GP_SITE_SUSPEND, first_probeable(body), isa->stack_pointer,
		 isa->pushed_by_call);
	for (const struct gp_instruction *at = body->instructions;
	     at < body->instructions + body->count; at++)
		if (at->flow == GP_FLOW_RETURN || at->flow == GP_FLOW_JUMP_INDIRECT)
			add_site(search, GP_SITE_RESUME, at, isa->stack_pointer,
				 at->flow == GP_FLOW_RETURN || returns_later ? isa->pushed_by_call
									     : 0);
}

/* These pass the stack pointer on in a register, and leave the saving to their callers. */
static void add_boost(const struct search *search)
{
	g_autoptr(gp_body) jump = body_named(search, "jump_fcontext");
	g_autoptr(gp_body) ontop = body_named(search, "ontop_fcontext");

	if (jump && switches_stack(search, jump))
		add_switch(search, jump, false);
	if (ontop && switches_stack(search, ontop))
		add_switch(search, ontop, true);
}

static void consider(struct search *search, struct gp_function *function)
{
	g_autoptr(gp_body) body = NULL;

	if (!function || function->size > LARGEST_SWITCH ||
	    !g_hash_table_add(search->seen, function))
		return;
	body = gp_body_new(search->object, function);
	if (!body->whole || !switches_stack(search, body) || !saves_and_loads(search, body))
		return;
	add_switch(search, body, false);
	search->found->may_confuse = true;
}

/* After the prefix and the opcode of an x86-64 `mov`, this byte names a register and a place. */
static void consider_move(void *context, uint64_t address, const uint8_t *at, size_t before)
{
	struct search *search = context;
	bool is_stack_pointer = (at[2] >> 3 & 7) == 4, is_memory = at[2] >> 6 != 3;

	if (is_stack_pointer && is_memory)
		consider(search, gp_function_at(search->object, address));
}

static void add_handwritten(struct search *search)
{
	static const uint8_t loads[] = { 0x48, 0x8b }, stores[] = { 0x48, 0x89 };
	/* Those of libco, libaco, libcoro and minicoro. */
	static const char *const names[] = { "coctx_swap", "acosw", "coro_transfer",
					     "_mco_switch" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		consider(search, function_named(search->object, names[i]));
	if (search->isa != &gp_isa_x86_64)
		return;
	gp_search_code(search->object, loads, consider_move, search);
	gp_search_code(search->object, stores, consider_move, search);
}

static void find_switches(struct gp_object *object, void *state)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct search search = { object, gp_object_isa(object), state, seen };

	search.found->sites = GP_ARRAY_OF(struct gp_site);
	if (!search.isa)
		return;
	add_ucontext(&search);
	add_boost(&search);
	if (gp_object_is_go(object))
		gp_locate_go_switches(object, search.found->sites);
	else
		add_handwritten(&search);
}

static void clear_switches(void *state)
{
	g_array_unref(((struct gp_stack_switches *)state)->sites);
}

const struct gp_stack_switches *gp_locate_stack_switches(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct gp_stack_switches), find_switches,
						   clear_switches };

	return gp_object_state(object, &type);
}

bool gp_stack_switch_comes_first(const GArray *sites, const struct gp_site *site)
{
	GP_EACH(const struct gp_site, other, sites)
		if (other->address == site->address && other->role == GP_SITE_SUSPEND)
			return false;
	return site->role == GP_SITE_RESUME;
}
