/*
 * Where a call can be suspended, its thread goes on with other work. This file decides whether the
 * plan needs the probes with which spans follow such calls, and marks the gates that cannot.
 */
#include "plan/yielding.h"

#include "locate/summary.h"
#include "plan/binder.h"
#include "symbols/go.h"
#include "symbols/symtab.h"

#include <string.h>

#define MOST_FUNCTIONS_WALKED 256

#define GOROUTINE_MARK                                                                             \
	"spans could not follow this program's goroutines: calls that wait are lost or mixed"
#define SOME_THREADS_MARK                                                                          \
	"goroutines move to threads that -t or --no-inherit leaves out: calls that wait are lost " \
	"or mixed"
#define FIBRE_MARK                                                                                 \
	"the call can switch to another coroutine's stack in a way that spans cannot follow: "     \
	"calls that interleave are lost or mixed"

/* The functions that show what an object is. */
enum {
	LIBC_VERSION,
	SANITIZERS_SWITCH,
	OPENSSL_FIBRES,
	FIRST_SWITCH, /* from here on, of libc, Boost.Context, the two libcos, libcoro, libaco and
			 minicoro */
	FIRST_UNFOLLOWED_SWITCH = FIRST_SWITCH + 3, /* by its name, at least */
};
static const char *const signs[] = {
	[LIBC_VERSION] = "gnu_get_libc_version",
	[SANITIZERS_SWITCH] = "__interceptor_swapcontext",
	[OPENSSL_FIBRES] = "ASYNC_start_job",
	[FIRST_SWITCH] = "swapcontext",
	"jump_fcontext",
	"ontop_fcontext",
	[FIRST_UNFOLLOWED_SWITCH] = "setcontext",
	"co_switch",
	"coctx_swap",
	"coro_transfer",
	"acosw",
	"mco_yield",
	NULL,
};

static const char *const jumps[] = { "setcontext", "longjmp",	    "_longjmp",
				     "siglongjmp", "__longjmp_chk", NULL };

struct runtime {
	bool is_libc; /* which defines the switches for others */
	bool has_sanitizer, has_openssl;
	bool has_fibres; /* going by names */
	/* It may switch where there is no probe: by longjmp(), setcontext(), or code made at run
	 * time. */
	bool may_switch_unseen, switches_only_unseen;
};

static bool imports_any(struct gp_object *object, const char *const *names)
{
	for (; *names; names++)
		if (gp_object_imports(object, *names))
			return true;
	return false;
}

static void init_runtime(struct gp_object *object, void *state)
{
	struct runtime *runtime = state;
	uint64_t defined[G_N_ELEMENTS(signs)];
	bool has_followed = false;

	gp_object_find_functions(object, signs, defined);
	runtime->is_libc = defined[LIBC_VERSION] && strstr(gp_object_path(object), "libc.so");
	runtime->has_sanitizer = defined[SANITIZERS_SWITCH];
	runtime->has_openssl = defined[OPENSSL_FIBRES];
	for (unsigned i = FIRST_SWITCH; signs[i] && !runtime->is_libc; i++) {
		bool is_named = defined[i] || gp_object_imports(object, signs[i]);

		runtime->has_fibres |= is_named;
		has_followed |= is_named && i < FIRST_UNFOLLOWED_SWITCH;
	}
	runtime->switches_only_unseen = runtime->has_fibres && !has_followed;
	runtime->may_switch_unseen = runtime->has_fibres && imports_any(object, jumps);
}

static const struct runtime *runtime_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct runtime), init_runtime };

	return gp_object_state(object, &type);
}

static bool is_switch(const struct gp_function *function)
{
	g_autofree char *name =
		function->symbol ? g_strndup(function->symbol, strcspn(function->symbol, "@."))
				 : NULL;

	return name && g_strv_contains(signs + FIRST_SWITCH, name + strspn(name, "_"));
}

static void visit(struct gp_object *object, GPtrArray *reached, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);

	if (function && reached->len < MOST_FUNCTIONS_WALKED &&
	    !g_ptr_array_find(reached, function, NULL))
		g_ptr_array_add(reached, function);
}

/*
 * Whether the function's calls lead to a switch. In a program, a call that cannot be followed is
 * taken to. In a library it is not: some, such as libcrypto, have fibres that few programs use.
 * Nor is it in a program with a sanitizer or OpenSSL in it, whose switch is there used or not.
 */
static bool reaches_switch(struct gp_object *object, uint64_t address)
{
	g_autofree char *file = g_path_get_basename(gp_object_path(object));
	g_autoptr(GPtrArray) reached = g_ptr_array_new();
	const struct runtime *runtime = runtime_of(object);
	bool is_program = !strstr(file, ".so") && !runtime->has_sanitizer && !runtime->has_openssl;

	visit(object, reached, address);
	for (unsigned i = 0; i < reached->len; i++) {
		struct gp_function *function = reached->pdata[i];
		const struct gp_summary *summary;

		if (is_switch(function))
			return true;
		if (function->is_stub)
			continue;
		summary = gp_summary_of(object, function);
		if (summary->opaque && is_program)
			return true;
		GP_EACH(const uint64_t, callee, summary->callees)
			visit(object, reached, *callee);
		GP_EACH(const struct gp_exit, exit, summary->exits)
			if (exit->target)
				visit(object, reached, exit->target);
	}
	return is_program && reached->len == MOST_FUNCTIONS_WALKED;
}

/* Go's concern no gate on C: a goroutine that calls C keeps its thread until the call is over. */
static bool has_own_switches(struct gp_object *object)
{
	return !runtime_of(object)->is_libc && !gp_object_is_go(object) &&
	       gp_locate_stack_switches(object)->sites->len;
}

/* libcrypto has fibres that few programs use, and nearly every server loads it. */
static bool has_fibres(struct gp_object *object)
{
	return !strstr(gp_object_path(object), "libcrypto.so") &&
	       (runtime_of(object)->has_fibres || has_own_switches(object));
}

static bool target_has_fibres(const struct gp_plan *plan)
{
	for (unsigned i = 0; plan->known_objects && i < plan->known_objects->len; i++)
		if (has_fibres(plan->known_objects->pdata[i]))
			return true;
	return false;
}

static bool may_confuse(struct gp_object *object)
{
	return has_own_switches(object) && gp_locate_stack_switches(object)->may_confuse;
}

static bool target_may_confuse(const struct gp_plan *plan)
{
	for (unsigned i = 0; plan->known_objects && i < plan->known_objects->len; i++)
		if (may_confuse(plan->known_objects->pdata[i]))
			return true;
	return false;
}

/* A tree follows only threads. */
bool gp_plan_may_follow(const struct gp_plan *plan)
{
	return plan->follows_coroutines ||
	       (!plan->binder->yielding_is_settled && !gp_plan_follows_calls(plan));
}

/* Whether the plan follows coroutines, if need be from now on. */
static bool start_following(struct gp_plan *plan)
{
	return plan->follows_coroutines = gp_plan_may_follow(plan);
}

static enum gp_yielding learn_fibres(struct gp_plan *plan, struct gp_gate *gate,
				     struct gp_object *object, const struct runtime *runtime,
				     const struct gp_copy *copy)
{
	bool has_own = has_own_switches(object), in_object = runtime->has_fibres || has_own;
	bool is_followed;

	/* All that such a function calls is known, and none of it switches stacks. */
	if (gp_function_is_harmless(object, gp_function_at(object, copy->address)))
		return GP_YIELDS_NEVER;
	if (!in_object && !target_has_fibres(plan))
		return GP_YIELDS_NEVER;
	is_followed = start_following(plan) &&
		      (has_own || !runtime->switches_only_unseen || target_may_confuse(plan));
	if (!is_followed && in_object && reaches_switch(object, copy->address))
		gate->mark = FIBRE_MARK;
	if (!is_followed || runtime->may_switch_unseen || may_confuse(object) ||
	    target_may_confuse(plan))
		return GP_YIELDS_PERHAPS_FIBRE;
	return GP_YIELDS_FOLLOWED;
}

/* Inline assembly can switch stacks in a function that calls nothing. */
static bool may_switch_stack(struct gp_object *object, const struct gp_copy *copy)
{
	struct gp_function *function = gp_function_at(object, copy->address);

	if (copy->return_probe_safe)
		return false;
	return !copy->leaf || (function && gp_summary_of(object, function)->loads_stack_pointer);
}

/* Even a function that calls nothing can be preempted. */
static enum gp_yielding learn_goroutines(struct gp_plan *plan, struct gp_gate *gate,
					 struct gp_object *object)
{
	if (!gp_locate_stack_switches(object)->sites->len || !start_following(plan))
		gate->mark = GOROUTINE_MARK;
	else if (!plan->target.inherit || plan->target.tids->len)
		gate->mark = SOME_THREADS_MARK;
	return GP_YIELDS_FOLLOWED;
}

void gp_gate_learn_yielding(struct gp_plan *plan, struct gp_gate *gate, struct gp_object *object,
			    const struct gp_match *match)
{
	for (unsigned i = 0; i < match->copies->len; i++) {
		const struct gp_copy *copy = match->copies->pdata[i];
		const struct runtime *runtime = runtime_of(object);
		enum gp_yielding yielding = GP_YIELDS_NEVER;

		if (copy->go) {
			yielding = learn_goroutines(plan, gate, object);
		} else if (may_switch_stack(object, copy)) {
			gate->may_switch_stack = true;
			if (!gate->yielding)
				yielding = learn_fibres(plan, gate, object, runtime, copy);
		}
		plan->follows_coroutines |= copy->is_coroutine;
		gate->yielding = MAX(gate->yielding, yielding);
	}
}

/* What has not been found yet may be in a program with coroutines, and so may a gate to come. */
void gp_plan_settle_yielding(struct gp_plan *plan)
{
	bool is_open = plan->live;

	for (unsigned i = 0; plan->probes_code && i < plan->gates->len; i++)
		is_open |= !((const struct gp_gate *)plan->gates->pdata[i])->resolved;
	if (is_open)
		start_following(plan);
	plan->binder->yielding_is_settled = true;
}

/* Another program, and most of what a whole machine loads, has nothing to do with the gates. */
void gp_plan_learn_late_fibres(struct gp_plan *plan, struct gp_object *object)
{
	bool any_may_switch = false;

	if (!plan->binder->yielding_is_settled || plan->follows_coroutines ||
	    !plan->known_objects || g_ptr_array_find(plan->known_objects, object, NULL) ||
	    gp_object_is_program(object))
		return;
	for (unsigned i = 0; i < plan->gates->len; i++)
		any_may_switch |= ((const struct gp_gate *)plan->gates->pdata[i])->may_switch_stack;
	plan->binder->has_late_fibres |= any_may_switch && !plan->target.machine &&
					 !runtime_of(object)->has_sanitizer && has_fibres(object);
}

GArray *gp_plan_stack_switches(const struct gp_plan *plan, struct gp_object *object, bool has_gates)
{
	/* A Go program's goroutines run only its own code, and that of its plugins. */
	if (!plan->follows_coroutines ||
	    (gp_object_is_go(object) && !has_gates && !gp_go_function_named(object, "plugin.open")))
		return GP_ARRAY_OF(struct gp_site);
	return g_array_copy(gp_locate_stack_switches(object)->sites);
}

bool gp_gate_can_show_stack(const struct gp_plan *plan, unsigned gate)
{
	return gate >= plan->gates->len ||
	       !((const struct gp_gate *)plan->gates->pdata[gate])->mark;
}

static bool depends_on_stack(const struct gp_plan *plan, const struct gp_gate *gate)
{
	uint64_t guards = gate->needs | gate->paused_by;

	for (unsigned i = 0; guards && i < plan->gates->len; i++) {
		const struct gp_gate *other = plan->gates->pdata[i];

		if (other->guard >= 0 && guards >> other->guard & 1 && other->may_switch_stack)
			return true;
	}
	return gate->may_switch_stack;
}

const char *gp_yielding_mark(const struct gp_plan *plan, const struct gp_gate *gate,
			     bool any_unclosed, bool saw_other_stack)
{
	if ((saw_other_stack || plan->binder->has_late_fibres) && depends_on_stack(plan, gate))
		return FIBRE_MARK;
	/* Breakpoints follow only threads. */
	if (gate->yielding == GP_YIELDS_FOLLOWED)
		return gate->delegated ? FIBRE_MARK : NULL;
	return gate->yielding == GP_YIELDS_PERHAPS_FIBRE && any_unclosed ? FIBRE_MARK : NULL;
}
