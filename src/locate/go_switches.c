/*
 * A goroutine is known by the address of its descriptor, `g`, which stays when its stack moves.
 *
 *	mcall		SUSPEND	 Every wait and yield goes through it, and preemption by a signal.
 *	newstack	SUSPEND	 It calls the scheduler where a stack check was made to fail.
 *	gogo		RESUME	 It also follows the growth of a stack, when nothing is parked.
 *	deferreturn	LANDING	 A function that has recovered from a panic calls it next.
 *	goexit0		ABANDON	 The goroutine has ended, by runtime.Goexit if it left calls open.
 *
 * Each SUSPEND comes before the runtime lets any other thread take the goroutine. A system call or
 * a call into C keeps its thread, and one that then finds no processor waits through mcall.
 */
#include "locate/go_switches.h"

#include "locate/body.h"
#include "locate/match.h"
#include "symbols/go.h"

struct search {
	struct gp_object *object;
	const struct gp_isa *isa;
	GArray *sites;
};

static struct gp_body *body_named(const struct search *search, const char *name)
{
	const struct gp_go_function *go = gp_go_function_named(search->object, name);
	struct gp_function *function = go ? gp_function_at(search->object, go->address) : NULL;

	return function ? gp_body_new(search->object, function) : NULL;
}

static void add_site(const struct search *search, enum gp_site_role role,
		     const struct gp_instruction *at, uint8_t reg)
{
	struct gp_site site = gp_site_at(search->object, role, at);
	struct gp_operand operand = { GP_OPERAND_REGISTER, reg, .size = sizeof(uint64_t) };

	if (role == GP_SITE_LANDING) {
		site.frame = operand;
		site.frame.offset = search->isa->pushed_by_call;
	} else {
		site.coroutine = operand;
	}
	g_array_append_val(search->sites, site);
}

/* An instruction that the kernel emulates saves its engine a second trap, so one is preferred. */
static bool add_at_start(const struct search *search, const char *name, enum gp_site_role role,
			 uint8_t reg)
{
	g_autoptr(gp_body) body = body_named(search, name);
	const struct gp_instruction *site = body ? body->instructions : NULL;

	if (!site)
		return false;
	for (const struct gp_instruction *at = site; at < body->instructions + body->count; at++) {
		if (at->emulated)
			site = at;
		if (at->emulated || at->flow != GP_FLOW_NEXT || at->writes & 1U << reg)
			break;
	}
	add_site(search, role, site, reg);
	return true;
}

static bool add_preemptions(const struct search *search)
{
	/* In some versions the first of these is inlined, and the second is what it calls. */
	static const char *const schedulers[] = { "runtime.gopreempt_m", "runtime.goschedImpl",
						  "runtime.preemptPark", NULL };
	g_autoptr(gp_body) body = body_named(search, "runtime.newstack");
	unsigned before = search->sites->len;

	for (size_t i = 0; body && i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];
		const struct gp_go_function *callee =
			at->flow == GP_FLOW_CALL ? gp_go_function_at(search->object, at->target)
						 : NULL;

		if (callee && g_strv_contains(schedulers, callee->name))
			add_site(search, GP_SITE_SUSPEND, at, search->isa->go_arguments[0]);
	}
	/* One yields, and one stops for the garbage collector. */
	return search->sites->len >= before + 2;
}

/* The function loads the goroutine into a register, and jumps to a second part that installs it. */
static bool add_resumption(const struct search *search)
{
	g_autoptr(gp_body) first = body_named(search, "runtime.gogo");
	g_autoptr(gp_body) second = body_named(search, "gogo");
	const struct gp_instruction *jump = NULL;

	for (size_t i = 0; first && second && i < first->count; i++)
		if (first->instructions[i].flow == GP_FLOW_JUMP &&
		    first->instructions[i].target == second->function->address)
			jump = &first->instructions[i];
	for (size_t i = 0; jump && i < second->count; i++) {
		const struct gp_instruction *at = &second->instructions[i];

		if (at->operation == GP_OP_MOVE && at->destination == search->isa->go_descriptor) {
			add_site(search, GP_SITE_RESUME, jump, at->source);
			return true;
		}
	}
	return false;
}

void gp_locate_go_switches(struct gp_object *object, GArray *sites)
{
	const struct gp_isa *isa = gp_object_isa(object);
	const struct search search = { object, isa, sites };
	unsigned before = sites->len;

	if (!add_at_start(&search, "runtime.mcall", GP_SITE_SUSPEND, isa->go_descriptor) ||
	    !add_at_start(&search, "runtime.goexit0", GP_SITE_ABANDON, isa->go_arguments[0]) ||
	    !add_preemptions(&search) || !add_resumption(&search))
		g_array_set_size(sites, before);
	else
		add_at_start(&search, "runtime.deferreturn", GP_SITE_LANDING, isa->stack_pointer);
}

/* Assembly may use that register for anything. It is never preempted, so its stack stays. */
bool gp_go_keeps_descriptor(struct gp_object *object, const struct gp_copy *copy)
{
	const struct gp_go_function *go = gp_go_function_at(object, copy->address);
	struct gp_function *function =
		go && go->is_assembly ? gp_function_at(object, copy->address) : NULL;
	g_autoptr(gp_body) body = function ? gp_body_new(object, function) : NULL;

	for (size_t i = 0; body && i < body->count; i++)
		if (body->instructions[i].writes & 1U << gp_object_isa(object)->go_descriptor)
			return false;
	return true;
}
