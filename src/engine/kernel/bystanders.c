#include "engine/kernel/bystanders.h"

#include "base/array.h"
#include "engine/live_code.h"
#include "linux/proc.h"

#define JUMP_BYTES 5

/* A byte of a jump may equal the file's by chance, so the bytes before it are compared too. */
static bool is_near_patch(struct gp_live_code *live, struct gp_object *object, uint64_t bias,
			  uint64_t address)
{
	return gp_live_code_at(live, object, bias, address - (JUMP_BYTES - 1)).state ==
		       GP_CODE_PATCHED ||
	       gp_live_code_at(live, object, bias, address).state == GP_CODE_PATCHED;
}

/* Writes `pid` to the element of `victims` for each probe that would harm the process. */
static void find_collisions(pid_t pid, struct gp_object *object, const GArray *uprobes,
			    pid_t *victims)
{
	g_autoptr(gp_live_code) live = gp_process_has_agent(pid) ? gp_live_code_open(pid) : NULL;
	g_autoptr(GArray) biases = live ? gp_live_code_biases(live, object) : NULL;

	if (!biases)
		return;
	GP_EACH(const uint64_t, bias, biases)
		for (unsigned i = 0; i < uprobes->len; i++)
			if (is_near_patch(live, object, *bias,
					  g_array_index(uprobes, struct uprobe, i).address))
				victims[i] = pid;
}

struct gp_error *kernel_spare_bystanders(const struct kernel_programs *programs,
					 struct gp_object *object, const GArray *uprobes,
					 GArray **safe, pid_t *patched)
{
	g_autoptr(GArray) pids = gp_proc_processes();
	g_autofree pid_t *victims = g_new0(pid_t, uprobes->len);

	*safe = GP_ARRAY_OF(struct uprobe);
	GP_EACH(pid_t, pid, pids)
		find_collisions(*pid, object, uprobes, victims);
	for (unsigned i = 0; i < uprobes->len; i++) {
		const struct uprobe *uprobe = &g_array_index(uprobes, struct uprobe, i);

		if (!victims[i])
			g_array_append_vals(*safe, uprobe, 1);
		else if (KERNEL_ITEM(programs->sites, struct site, uprobe->site)->step == STEP_LAND)
			*patched = victims[i];
		else
			return gp_error_new(GP_ERROR_UNSUPPORTED,
					    "end the gateprof that measures it, or name the "
					    "processes to measure with -p",
					    "process %d has had this code patched, and a probe for "
					    "every process could crash it",
					    victims[i]);
	}
	return NULL;
}
