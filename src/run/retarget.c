#include "run/retarget.h"

#include "linux/proc.h"
#include "plan/target.h"

static struct gp_error *set_ids(struct gp_spec *spec, const char *option, const GArray *ids)
{
	g_autoptr(GString) list = g_string_new(NULL);

	for (unsigned i = 0; i < ids->len; i++)
		g_string_append_printf(list, "%d,", g_array_index(ids, int, i));
	return ids->len ? gp_spec_set(spec, option, list->str) : NULL;
}

struct gp_error *gp_retarget(struct gp_spec *spec, const struct gp_plan *plan, pid_t child)
{
	static const char *const replaced[] = {
		"pid", "tid", "all-cpus", "cpu", "cgroup", "delay"
	};
	const struct gp_target *target = &plan->target;
	g_autoptr(GArray) pids = g_array_copy(target->pids);
	g_autoptr(GArray) tids = g_array_copy(target->tids);

	for (size_t i = 0; i < G_N_ELEMENTS(replaced); i++)
		gp_spec_unset(spec, replaced[i]);
	gp_spec_set_command(spec, NULL);
	if (target->cgroup)
		GP_TRY(gp_spec_set(spec, "cgroup", target->cgroup));
	if (target->machine)
		return plan->spec->cpus->len ? set_ids(spec, "cpu", plan->spec->cpus)
					     : gp_spec_set(spec, "all-cpus", NULL);
	if (gp_target_is_command(target))
		g_array_append_val(pids, child);
	gp_proc_update_processes(pids, target->inherit);
	for (unsigned i = tids->len; i-- > 0;)
		if (!gp_proc_thread_lives(g_array_index(tids, pid_t, i)))
			g_array_remove_index(tids, i);
	if (!pids->len && !tids->len)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "the target has ended");
	GP_TRY(set_ids(spec, "pid", pids));
	return set_ids(spec, "tid", tids);
}
