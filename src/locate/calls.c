/*
 * The sites of a call: where a function is entered, and every way by which it is left.
 *
 *	f:	mov, xor	slid over: these cost a second trap, and change nothing that matters
 *		push		ENTER
 *		jne f.cold	followed: the cold part's exits are f's
 *		ret		RETURN
 *		jmp g		followed: a tail call belongs to the span, so g's exits are f's
 *		jmp h@plt	TAIL: the engine must catch the return where it arrives
 *
 * g's exits also fire when g was called by someone else. The engine tells by the stack pointer.
 */
#include "locate/calls.h"

#include "locate/summary.h"
#include "locate/types.h"

enum {
	LONGEST_SLIDE = 8,
	LONGEST_STACK_CHECK = 12,
	MOST_FOLLOWED = 32,
	MOST_PARTS = 4096
};

struct walk {
	struct gp_object *object;
	struct gp_copy *copy;
	GPtrArray *parts;  /* struct gp_function: the function and all that was followed */
	GArray *jumped_to; /* uint64_t, shared by the copies of a match */
	bool leaves;
};

static struct gp_error *refuse(struct gp_object *object, uint64_t address, const char *remedy,
			       const char *reason)
{
	g_autofree char *place = gp_place_name(object, address);

	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "cannot probe %s: %s", place, reason);
}

/* Whether a probe after this instruction still sees the frame that the call made. */
static bool keeps_frame(const struct gp_isa *isa, const struct gp_instruction *at)
{
	return at->flow == GP_FLOW_NEXT && at->operation != GP_OP_SYSCALL &&
	       !(at->writes & 1U << isa->stack_pointer) &&
	       (isa->link_register == GP_NO_REGISTER || !(at->writes & 1U << isa->link_register));
}

static uint32_t argument_registers(const struct gp_site *site)
{
	uint32_t registers = 0;

	for (size_t i = 0; i < GP_ARGUMENTS; i++)
		if (site->arguments[i].kind == GP_OPERAND_REGISTER)
			registers |= 1U << site->arguments[i].reg;
	return registers;
}

static bool stays(const struct gp_body *body, const struct gp_instruction *at)
{
	return at->flow == GP_FLOW_NEXT || gp_instruction_is_call(at) ||
	       (gp_instruction_jumps_directly(at) && gp_function_holds(body->function, at->target));
}

static bool nothing_enters(struct gp_object *object, const struct gp_body *body,
			   const struct gp_instruction *entry, const struct gp_instruction *at)
{
	return at == entry ||
	       gp_body_entered_within(object, body, entry->address + 1, at->address + 1) == GP_NO;
}

/* The first emulated instruction that the entry can move on to; or NULL. */
static const struct gp_instruction *slide(struct gp_object *object, const struct gp_body *body,
					  const struct gp_instruction *entry, uint32_t kept)
{
	const struct gp_instruction *end = body->instructions + body->count;

	for (const struct gp_instruction *at = entry; at < end && at - entry <= LONGEST_SLIDE;
	     at++) {
		if (at->emulated && stays(body, at))
			return nothing_enters(object, body, entry, at) ? at : NULL;
		if (!keeps_frame(gp_object_isa(object), at) || at->may_fault || at->writes & kept)
			break;
	}
	return NULL;
}

const struct gp_instruction *gp_next_probeable(struct gp_object *object, const struct gp_body *body,
					       const struct gp_instruction *entry)
{
	const struct gp_instruction *end = body->instructions + body->count;

	for (const struct gp_instruction *at = entry; at < end && at - entry < UINT8_MAX; at++) {
		if (!gp_why_unprobeable(body, at))
			return nothing_enters(object, body, entry, at) ? at : NULL;
		if (!keeps_frame(gp_object_isa(object), at))
			break;
	}
	return NULL;
}

static void forget_overwritten(struct gp_site *site, const struct gp_instruction *from,
			       const struct gp_instruction *to)
{
	for (; from < to; from++)
		for (size_t i = 0; i < GP_ARGUMENTS; i++)
			if (site->arguments[i].kind == GP_OPERAND_REGISTER &&
			    from->writes & 1U << site->arguments[i].reg)
				site->arguments[i].kind = GP_OPERAND_NONE;
}

/* Whether the code at `start` makes one call and starts again. A panic before it makes two. */
static bool restarts(const struct gp_body *body, const struct gp_instruction *start)
{
	unsigned calls = 0;

	for (const struct gp_instruction *at = start; at && at < body->instructions + body->count;
	     at++) {
		if (at->flow != GP_FLOW_NEXT && at->flow != GP_FLOW_CALL)
			return calls == 1 && at->flow == GP_FLOW_JUMP &&
			       at->target == body->function->address;
		calls += at->flow == GP_FLOW_CALL;
	}
	return false;
}

/* The first instruction that runs once a call: Go restarts a function whose stack has grown. */
static size_t go_entry(const struct gp_isa *isa, const struct gp_body *body)
{
	size_t entry = 0;

	for (size_t i = 0; i + 1 < body->count && i < LONGEST_STACK_CHECK; i++) {
		const struct gp_instruction *at = &body->instructions[i];

		if (at->writes & 1U << isa->stack_pointer)
			break;
		if (at->flow == GP_FLOW_NEXT)
			continue;
		if (at->flow != GP_FLOW_BRANCH || !restarts(body, gp_body_find(body, at->target)))
			break;
		entry = i + 1;
	}
	return entry;
}

static struct gp_error *add_entry(struct gp_object *object, struct gp_function *function,
				  unsigned flags, struct gp_copy *copy)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	const struct gp_instruction *entry, *at = NULL;
	struct gp_site arguments = { .address = function->address }, site;

	if (!body->instructions)
		return refuse(object, function->address, NULL, "its code cannot be decoded");
	entry = body->instructions + (copy->go ? go_entry(gp_object_isa(object), body) : 0);
	if (flags & GP_LOCATE_ARGUMENTS) {
		gp_site_take_arguments(object, copy, &arguments);
		if (!copy->go)
			gp_correct_arguments(object, function, &arguments);
	}
	if (flags & GP_LOCATE_SLIDE)
		at = slide(object, body, entry, argument_registers(&arguments));
	if (!at)
		at = gp_next_probeable(object, body, entry);
	if (!at)
		return refuse(object, entry->address, "gate its caller",
			      gp_why_unprobeable(body, entry));
	site = gp_site_at(object, GP_SITE_ENTER, at);
	site.slid_instructions = at - body->instructions;
	memcpy(site.arguments, arguments.arguments, sizeof(site.arguments));
	forget_overwritten(&site, entry, at);
	g_array_append_val(copy->sites, site);
	return NULL;
}

/* Takes the function around `target` into the span, if its exits can all be found. */
static bool follow(struct walk *walk, uint64_t target, unsigned limit)
{
	struct gp_function *next = gp_function_at(walk->object, target);

	if (!next || next->is_stub)
		return false;
	if (!g_ptr_array_find(walk->parts, next, NULL)) {
		if (walk->parts->len >= limit || !gp_summary_of(walk->object, next)->whole)
			return false;
		g_ptr_array_add(walk->parts, next);
	}
	gp_addresses_add(walk->jumped_to, target);
	return true;
}

static struct gp_error *add_exit(struct walk *walk, const struct gp_exit *exit)
{
	const struct gp_instruction *at = &exit->instruction;
	struct gp_site site = gp_site_at(
		walk->object, at->flow == GP_FLOW_RETURN ? GP_SITE_RETURN : GP_SITE_TAIL, at);

	if (exit->target && follow(walk, exit->target, MOST_FOLLOWED))
		return NULL;
	/* With its frame still up, the jump is to another part of the function, or never returns.
	 */
	if (exit->target && gp_stack_is_as_entered(walk->object, at->address) == GP_NO) {
		follow(walk, exit->target, MOST_PARTS);
		walk->leaves = true;
		return NULL;
	}
	if (!at->probeable)
		return refuse(walk->object, at->address, "gate its caller",
			      "the kernel cannot probe this exit");
	walk->leaves |= site.role == GP_SITE_TAIL;
	g_array_append_val(walk->copy->sites, site);
	return NULL;
}

static struct gp_error *add_exits(struct gp_object *object, struct gp_function *function,
				  struct gp_copy *copy, GArray *jumped_to)
{
	g_autoptr(GPtrArray) parts = g_ptr_array_new();
	struct walk walk = { object, copy, parts, jumped_to };

	if (!gp_summary_of(object, function)->whole)
		return refuse(
			object, function->address, "use --on and --off",
			"it holds bytes that are no instruction, so its exits cannot be found");
	g_ptr_array_add(parts, function);
	for (unsigned i = 0; i < parts->len; i++) {
		const struct gp_summary *summary = gp_summary_of(object, parts->pdata[i]);
		const struct gp_function *part = parts->pdata[i];

		GP_EACH(const struct gp_exit, exit, summary->exits)
			GP_TRY(add_exit(&walk, exit));
		GP_EACH(const uint64_t, target, summary->outer_cases)
			follow(&walk, *target, MOST_PARTS);
		if (summary->loops_to_entry)
			gp_addresses_add(jumped_to, part->address);
		walk.leaves |= summary->calls;
	}
	copy->leaf = !walk.leaves;
	copy->return_probe_safe = copy->sites->len > 1 && gp_function_is_harmless(object, function);
	return NULL;
}

static struct gp_error *add_function(struct gp_object *object, uint64_t address, unsigned flags,
				     struct gp_match *match, GArray *jumped_to)
{
	struct gp_function *function = gp_function_at(object, address);
	struct gp_copy *copy;

	if (!function || !gp_object_is_code(object, address))
		return refuse(object, address, NULL, "the file holds no code there");
	/* Whatever its name, code that starts inside a frame has no return address to probe. */
	if (function->address != address || function->is_cold || function->is_stub ||
	    ((!function->symbol || flags & GP_LOCATE_SPAN) &&
	     gp_stack_is_as_entered(object, address) == GP_NO))
		return refuse(object, address, "name the function that it is part of",
			      "no call starts there");
	copy = gp_match_add_copy(match, object, function);
	GP_TRY(add_entry(object, function, flags, copy));
	return flags & GP_LOCATE_SPAN ? add_exits(object, function, copy, jumped_to) : NULL;
}

struct gp_error *gp_add_functions(struct gp_object *object, const GArray *entries, unsigned flags,
				  struct gp_match *match)
{
	g_autoptr(GArray) jumped_to = gp_addresses_new();
	unsigned first = match->copies->len;

	GP_EACH(const uint64_t, entry, entries)
		GP_TRY(add_function(object, *entry, flags, match, jumped_to));
	gp_addresses_sort(jumped_to);
	for (unsigned i = first; i < match->copies->len; i++) {
		struct gp_copy *copy = match->copies->pdata[i];
		struct gp_site *entry = &g_array_index(copy->sites, struct gp_site, 0);

		/* Go's jump to the start comes before the entry has fired. */
		entry->rejoined = gp_addresses_contain(jumped_to, copy->address) &&
				  !(copy->go && entry->slid_instructions);
		/* Each pass would stack another return probe, and the kernel keeps only 64. */
		copy->return_probe_safe &= !entry->rejoined;
	}
	return NULL;
}
