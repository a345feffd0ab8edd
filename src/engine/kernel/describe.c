#include "engine/kernel/describe.h"

#include "engine/kernel/hooks.h"
#include "engine/kernel/traps.h"
#include "locate/epilogue.h"

static const char *const roles[] = {
	[GP_SITE_HIT] = "point",	   [GP_SITE_ENTER] = "entry",
	[GP_SITE_RETURN] = "return",	   [GP_SITE_TAIL] = "tail call",
	[GP_SITE_BEGIN] = "begin",	   [GP_SITE_END] = "end",
	[GP_SITE_LANDING] = "landing",	   [GP_SITE_IDENTIFY] = "coroutine's frame",
	[GP_SITE_DESTROY] = "destruction", [GP_SITE_FREE] = "free",
	[GP_SITE_ADOPT] = "awaited frame",
};

/* Whether this is done depends on the other probes near it, which are known only in a run. */
static void describe_epilogue(struct gp_object *object, uint64_t address, GString *out)
{
	struct gp_epilogue epilogue;

	if (!gp_locate_epilogue(object, address, &epilogue))
		return;
	g_string_append(out, "; if nothing else is probed there, emulated at");
	for (unsigned i = 0; i < epilogue.n_entries; i++)
		g_string_append_printf(out, " 0x%" G_GINT64_MODIFIER "x",
				       epilogue.entries[i].address);
}

static void describe_copy(const struct gp_plan *plan, struct gp_object *object,
			  const struct gp_binding *binding, const struct gp_copy *copy,
			  GString *out)
{
	bool return_probe =
		binding->effect == GP_EFFECT_SPAN && kernel_uses_return_probe(plan, copy);

	for (unsigned i = 0; i < copy->sites->len; i++) {
		const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, i);

		if (return_probe && site->role != GP_SITE_ENTER)
			continue;
		g_string_append_printf(out, "  uprobe 0x%" G_GINT64_MODIFIER "x  %s, %s",
				       site->address, roles[site->role],
				       site->emulated ? "emulated" : "single-stepped");
		if (site->slid_instructions)
			g_string_append_printf(out, ", slid over %u", site->slid_instructions);
		if (site->role == GP_SITE_RETURN && !copy->go)
			describe_epilogue(object, site->address, out);
		if (site->role == GP_SITE_TAIL)
			g_string_append(out, ", followed to its return address");
		g_string_append(out, return_probe ? ", with a return probe\n" : "\n");
	}
}

static void describe_object(struct gp_plan *plan, struct gp_object *object, GString *out)
{
	const GArray *bindings = gp_plan_bind(plan, object, GP_LOCATE_SLIDE);
	g_autofree char *path = gp_printable(gp_object_path(object));

	for (unsigned i = 0; i < bindings->len; i++) {
		const struct gp_binding *binding = &g_array_index(bindings, struct gp_binding, i);
		g_autofree char *name = gp_printable(binding->match->name);

		g_string_append_printf(out, "%s in %s\n", name, path);
		for (unsigned j = 0; j < binding->match->copies->len; j++)
			describe_copy(plan, object, binding,
				      g_ptr_array_index(binding->match->copies, j), out);
	}
}

static const char *mechanism_of(const struct gp_hook *hook)
{
	switch (hook->point->kind) {
	case GP_POINT_KERNEL:
		if (hook->effect == GP_EFFECT_SPAN)
			return "kprobe and kretprobe";
		return hook->point->is_return ? "kretprobe" : "kprobe";
	case GP_POINT_WATCH:
		return "hardware breakpoint";
	case GP_POINT_EVENT:
		return kernel_overflows(hook->event)
			       ? "overflow on each CPU, so the period is approximate"
			       : "counted at each occurrence";
	default:
		return "tracepoint";
	}
}

void kernel_describe(struct gp_plan *plan, GString *out)
{
	for (unsigned i = 0; plan->probes_code && i < plan->expected_objects->len; i++)
		describe_object(plan, g_ptr_array_index(plan->expected_objects, i), out);
	EACH_HOOK(hook, plan) {
		g_autofree char *text = gp_printable(hook->point->text);

		g_string_append_printf(out, "%s\n  %s\n", text, mechanism_of(hook));
	}
}
