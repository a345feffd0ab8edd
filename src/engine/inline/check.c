/* What the inline engine cannot do, what it does less faithfully than the kernel, and why. */
#include "engine/inline/check.h"

#include "engine/inline/meters.h"
#include "engine/inline/probes.h"
#include "engine/inline/program.h"
#include "engine/inline/tracing.h"
#include "plan/target.h"
#include "symbols/symtab.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define USE_KERNEL "use --engine kernel"
#define REFUSE(...) gp_error_new(GP_ERROR_UNSUPPORTED, USE_KERNEL, __VA_ARGS__)
#define MOST_DESCRIBED 40

struct gp_error *gp_inline_check_machine(void)
{
	struct rlimit limit;

	if (!gp_rewriter.has_steady_ticks())
		return REFUSE(
			"the inline engine needs a time stamp counter that the kernel trusts");
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(struct gp_arena))
		return REFUSE(
			"the limit on file size (ulimit -f) leaves the inline engine no room");

	if (access("/proc/self/fd", X_OK))
		return REFUSE("the inline engine needs /proc");
	return NULL;
}

bool gp_inline_delegates(const struct gp_plan *plan, struct gp_object *object, unsigned gate)
{
	return ((const struct gp_gate *)plan->gates->pdata[gate])->delegated &&
	       g_ptr_array_find(plan->expected_objects, object, NULL);
}

/* A glob may match functions that cannot be patched: only their gates go unmeasured. */
static struct gp_error *check_object(struct gp_plan *plan, struct gp_object *object, bool strict)
{
	const struct gp_probes *probes = gp_probes_of(plan, object);

	if (gp_object_is_go(object) && gp_go_program_refusal(plan))
		return REFUSE("%s %s", gp_object_path(object), gp_go_program_refusal(plan));
	if (probes->unwatched)
		return REFUSE("the inline engine must watch %s in %s, and cannot patch it",
			      probes->unwatched, gp_object_path(object));
	for (unsigned i = 0; i < probes->n_placements; i++) {
		const struct gp_placement *placement = &probes->placements[i];
		const struct gp_binding *binding = placement->binding;
		g_autofree char *why = gp_placement_refusal(probes, placement);

		if (why && !strict && !gp_point_is_glob(binding->point) &&
		    !gp_inline_delegates(plan, object, binding->gate))
			return REFUSE("%s", why);
	}
	/* Of a running process, it can be seen whether it has done so. */
	if (strict && gp_target_is_command(&plan->target) && gp_object_imports(object, "mlockall"))
		return REFUSE("%s may lock all its memory, which would include the agent's",
			      gp_object_path(object));
	return NULL;
}

/* With `strict`, whatever the kernel engine does better is refused too. */
static struct gp_error *check_code(struct gp_plan *plan, bool strict)
{

	for (unsigned i = 0; i < plan->expected_objects->len; i++)
		GP_TRY(check_object(plan, plan->expected_objects->pdata[i], strict));
	return NULL;
}

static struct gp_error *check_all_but_code(struct gp_plan *plan)
{
	GP_TRY(gp_inline_check_machine());

	GP_TRY(gp_meters_check(plan));
	if (!plan->probes_code)
		return REFUSE(
			"there is no point in a program's code for the inline engine to patch");
	return NULL;
}

struct gp_error *gp_inline_check(struct gp_plan *plan)
{
	GP_TRY(check_all_but_code(plan));
	GP_TRY(gp_tracing_check(&plan->target));
	return check_code(plan, false);
}

GArray *gp_inline_unpatchable(struct gp_plan *plan, bool *without_agent)
{
	g_autoptr(gp_error) refusal = check_all_but_code(plan);
	g_autoptr(gp_error) untraceable = refusal ? NULL : gp_tracing_check(&plan->target);
	GArray *points;

	*without_agent = untraceable && gp_target_is_command(&plan->target) &&
			 gp_program_vet(0, plan->target.program).is_static;
	if (refusal || (untraceable && !*without_agent))
		return NULL;
	points = g_array_new(FALSE, FALSE, sizeof(struct gp_refused_point));

	for (unsigned i = 0; i < plan->expected_objects->len; i++) {
		const struct gp_probes *probes =
			gp_probes_of(plan, plan->expected_objects->pdata[i]);

		for (unsigned j = 0; j < probes->n_placements; j++) {
			const struct gp_placement *placement = &probes->placements[j];
			struct gp_refused_point point = {
				probes->object, placement->binding,
				placement->refusal ?: "the program cannot be traced"
			};

			if (*without_agent ||
			    (placement->refusal && !gp_point_is_glob(placement->binding->point)))
				g_array_append_val(points, point);
		}
	}
	return points;
}

/* Why no point can be patched, if that is so. Else there are gates whose speed is worth keeping. */
static struct gp_error *check_some_fit(struct gp_plan *plan)
{
	g_autofree char *why = NULL;

	for (unsigned i = 0; i < plan->expected_objects->len; i++) {
		const struct gp_probes *probes =
			gp_probes_of(plan, plan->expected_objects->pdata[i]);

		for (unsigned j = 0; j < probes->n_placements; j++) {
			if (!probes->placements[j].refusal)
				return NULL;
			why = why ?: gp_placement_refusal(probes, &probes->placements[j]);
		}
	}
	return why ? REFUSE("%s", why) : NULL;
}

struct gp_error *gp_inline_drawback(struct gp_plan *plan)
{
	GP_TRY(gp_tracing_drawback(&plan->target));
	for (unsigned i = 1; i < plan->events->len && !plan->samples; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->kind == GP_EVENT_UNCORE && !event->missing)
			return REFUSE("%s is read from outside the target", event->name);
	}
	if (plan->by & GP_BY_CPU)
		return REFUSE("the probes' cost would stay in the whole run's rows for each CPU");
	GP_TRY(check_code(plan, true));
	return check_some_fit(plan);
}

static void describe_placement(const struct gp_probes *probes, const struct gp_placement *placement,
			       GString *out)
{
	const struct gp_match *match = placement->binding->match;
	g_autofree char *name = gp_printable(match->name);
	g_autofree char *path = gp_printable(gp_object_path(probes->object));
	unsigned sites = 0;

	for (unsigned i = 0; i < match->copies->len; i++)
		sites += ((const struct gp_copy *)match->copies->pdata[i])->sites->len;
	g_string_append_printf(out, "  %s in %s: ", name, path);
	if (placement->refusal)
		g_string_append_printf(out, "not patched: %s\n", placement->refusal);
	else if (placement->exit_lacks_room)
		g_string_append(out, "patched at its entry and where it returns to, since an exit "
				     "has no room\n");
	else
		g_string_append_printf(
			out, "patched at %u site%s%s\n", sites, sites == 1 ? "" : "s",
			placement->tail_calls ? ", and where a tail call returns to" : "");
}

void gp_inline_describe(struct gp_plan *plan, GString *out)
{
	unsigned all = 0, patched = 0;

	for (unsigned i = 0; i < plan->expected_objects->len; i++) {
		const struct gp_probes *probes =
			gp_probes_of(plan, plan->expected_objects->pdata[i]);

		for (unsigned j = 0; j < probes->n_placements; j++) {
			const struct gp_placement *placement = &probes->placements[j];

			patched += !placement->refusal;
			if (all++ < MOST_DESCRIBED || placement->refusal)
				describe_placement(probes, placement, out);
		}
	}
	if (all > 1)
		g_string_append_printf(out, "  %u of %u points patched\n", patched, all);
}
