/*
 * The functions that switch from one fibre to another.
 *
 * swapcontext() is told where to save and what to load, and those two addresses identify the
 * fibres. Any other switch is known by what it does: it calls nothing, saves the stack pointer, and
 * loads another. It later returns to its caller as if nothing had happened, though on some other
 * call's behalf, so the caller's stack pointer identifies the fibre at both ends.
 *
 * Inline assembly does the same in the midst of a function. There one probe does it all, on the
 * instruction that loads: the stack pointer that was just saved identifies the fibre that leaves,
 * and the one that is loaded the fibre that goes on.
 */
#include "locate/stack_switches.h"

#include "locate/go_switches.h"
#include "locate/match.h"
#include "locate/summary.h"
#include "symbols/eh_frame.h"
#include "symbols/symtab.h"

#define LARGEST_SWITCH 1024 /* bytes, of a function that does nothing else */
#define NEAR_SWITCH 32 /* instructions, on either side of the one that loads the stack pointer */
#define REX_W 0x48

enum known {
	SWAPCONTEXT,
	SETCONTEXT,
	MAKECONTEXT,
	JUMP_FCONTEXT,
	ONTOP_FCONTEXT,
	FIRST_HANDWRITTEN /* those of libco, libaco, libcoro and minicoro */
};

static const char *const known_names[] = {
	"swapcontext", "setcontext", "makecontext",   "jump_fcontext", "ontop_fcontext",
	"coctx_swap",  "acosw",	     "coro_transfer", "_mco_switch",   NULL,
};

struct search {
	struct gp_object *object;
	const struct gp_isa *isa;
	struct gp_stack_switches *found;
	GHashTable *seen;			   /* struct gp_function */
	uint64_t known[G_N_ELEMENTS(known_names)]; /* addresses, or 0 */
};

static struct gp_function *known_function(const struct search *search, enum known which)
{
	return search->known[which] ? gp_function_at(search->object, search->known[which]) : NULL;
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

static struct gp_body *known_body(const struct search *search, enum known which)
{
	struct gp_function *function = known_function(search, which);

	if (!function || !g_hash_table_add(search->seen, function))
		return NULL;
	return gp_body_new(search->object, function);
}

static void add_ucontext(const struct search *search)
{
	g_autoptr(gp_body) swap = known_body(search, SWAPCONTEXT);
	g_autoptr(gp_body) set = known_body(search, SETCONTEXT);
	g_autoptr(gp_body) make = known_body(search, MAKECONTEXT);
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
	g_autoptr(gp_body) jump = known_body(search, JUMP_FCONTEXT);
	g_autoptr(gp_body) ontop = known_body(search, ONTOP_FCONTEXT);

	if (jump && switches_stack(search, jump))
		add_switch(search, jump, false);
	if (ontop && switches_stack(search, ontop))
		add_switch(search, ontop, true);
}

/* A variable-length array's function keeps the stack pointer too, but in its own frame. */
static bool saves_stack_pointer(const struct gp_isa *isa, const struct gp_instruction *at,
				uint32_t copies)
{
	return at->stores && at->source < isa->registers && copies >> at->source & 1 &&
	       at->base != isa->stack_pointer &&
	       (at->base != isa->frame_pointer || at->displacement >= 0);
}

/* Whether the code that runs straight into `load` has saved the stack pointer as it is there. */
static bool follows_save(const struct gp_isa *isa, const struct gp_body *body,
			 const struct gp_instruction *load)
{
	const struct gp_instruction *at = load;
	uint32_t copies = 1U << isa->stack_pointer;
	bool saved = false;

	while (at > body->instructions && load - at < NEAR_SWITCH && at[-1].flow == GP_FLOW_NEXT &&
	       !(at[-1].writes >> isa->stack_pointer & 1))
		at--;
	for (; at < load; at++) {
		saved |= saves_stack_pointer(isa, at, copies);
		copies = at->operation == GP_OP_MOVE && at->reads & copies ? copies | at->writes
									   : copies & ~at->writes;
	}
	return saved && !(load->reads & copies);
}

/* Whether it goes on with what was saved on the new stack. A call merely borrows that stack. */
static bool resumes_after(const struct gp_isa *isa, const struct gp_body *body,
			  const struct gp_instruction *load)
{
	for (const struct gp_instruction *at = load + 1;
	     at < body->instructions + body->count && at - load < NEAR_SWITCH; at++) {
		if (at->flow != GP_FLOW_NEXT)
			return at->flow == GP_FLOW_RETURN || at->flow == GP_FLOW_JUMP_INDIRECT;
		if (at->writes >> isa->stack_pointer & 1)
			return at->writes != 1U << isa->stack_pointer; /* a pop */
	}
	return false;
}

static bool find_loaded(const struct gp_instruction *load, struct gp_operand *out)
{
	bool is_absolute = load->base == GP_NO_REGISTER;

	if (load->operation == GP_OP_MOVE)
		*out = (struct gp_operand){ GP_OPERAND_REGISTER, load->source, .size = 8 };
	else
		*out = (struct gp_operand){
			GP_OPERAND_MEMORY,
			is_absolute ? GP_REGISTER_SITE : load->base,
			load->index,
			load->index == GP_NO_REGISTER ? 0 : load->scale,
			.size = 8,
			.offset = load->displacement - (is_absolute ? (int64_t)load->address : 0),
		};
	return load->operation == GP_OP_MOVE || load->operation == GP_OP_LOAD;
}

/*
 * Returns whether there is any. Code with no unwinding rules is left alone: it comes from no
 * compiler of C, and may be a runtime's, which runs a copy of it.
 */
static bool add_inline_switches(const struct search *search, const struct gp_body *body)
{
	const struct gp_isa *isa = search->isa;
	GArray *sites = search->found->sites;
	unsigned before = sites->len;

	for (const struct gp_instruction *at = body->instructions;
	     at < body->instructions + body->count; at++) {
		g_autofree Dwarf_Frame *rules = NULL;
		struct gp_site resume = gp_site_at(search->object, GP_SITE_RESUME, at);

		if (!gp_switches_stack(isa, at) || !at->probeable || !follows_save(isa, body, at) ||
		    !resumes_after(isa, body, at) || !find_loaded(at, &resume.coroutine) ||
		    !(rules = gp_object_frame_at(search->object, at->address)))
			continue;
		add_site(search, GP_SITE_ABANDON, at, isa->stack_pointer, 0);
		add_site(search, GP_SITE_SUSPEND, at, isa->stack_pointer, 0);
		g_array_append_val(sites, resume);
	}
	return sites->len > before;
}

static void consider(struct search *search, struct gp_function *function)
{
	g_autoptr(gp_body) body = NULL;

	if (!function || !g_hash_table_add(search->seen, function))
		return;
	body = gp_body_new(search->object, function);
	if (!body->whole)
		return;
	if (!add_inline_switches(search, body)) {
		if (function->size > LARGEST_SWITCH || !switches_stack(search, body) ||
		    !saves_and_loads(search, body))
			return;
		add_switch(search, body, false);
	}
	search->found->may_confuse = true;
}

/*
 * After the prefix and the opcode of an x86-64 `mov`, a byte names a register and a place. A place
 * below %rbp, or by %rsp itself, is in the function's own frame.
 */
static void consider_move(void *context, uint64_t address, const uint8_t *at, size_t before)
{
	struct search *search = context;
	unsigned mode = at[2] >> 6, base = at[2] & 7;
	bool is_memory = mode != 3;
	bool is_in_frame =
		at[0] == REX_W && ((base == 5 && mode && (int8_t)at[mode == 1 ? 3 : 6] < 0) ||
				   (base == 4 && at[3] == 0x24));

	if (is_memory && !is_in_frame && gp_may_start_instruction(at, before))
		consider(search, gp_function_at(search->object, address));
}

static void add_handwritten(struct search *search)
{
	/* A load or a store of %rsp, with any base. */
	static const struct gp_code_pattern move = { { REX_W, 0x89, 0x20 }, { 0xfe, 0xfd, 0x38 } };

	for (enum known which = FIRST_HANDWRITTEN; known_names[which]; which++)
		consider(search, known_function(search, which));
	if (search->isa == &gp_isa_x86_64)
		gp_search_code(search->object, &move, consider_move, search);
}

static void find_switches(struct gp_object *object, void *state)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct search search = { object, gp_object_isa(object), state, seen };

	search.found->sites = GP_ARRAY_OF(struct gp_site);
	if (!search.isa)
		return;
	gp_object_find_functions(object, known_names, search.known);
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
