#include "engine/kernel/bystanders.h"

#include "base/array.h"
#include "engine/live_code.h"
#include "linux/proc.h"

#include <sys/mman.h>

#define JUMP_BYTES 5

/* For one probe, a process that it would harm and one that it would not get into; or 0. */
struct collision {
	pid_t harmed, shielded;
};

/* A byte of a jump may equal the file's by chance, so the bytes before it are compared too. */
static bool is_near_patch(struct gp_live_code *live, struct gp_object *object, uint64_t bias,
			  uint64_t address)
{
	return gp_live_code_at(live, object, bias, address - (JUMP_BYTES - 1)).state ==
		       GP_CODE_PATCHED ||
	       gp_live_code_at(live, object, bias, address).state == GP_CODE_PATCHED;
}

static void find_collisions(pid_t pid, struct gp_object *object, const GArray *uprobes,
			    struct collision *collisions)
{
	g_autoptr(gp_live_code) live = gp_process_has_agent(pid) ? gp_live_code_open(pid) : NULL;
	g_autoptr(GArray) biases = live ? gp_live_code_biases(live, object) : NULL;

	if (!biases)
		return;
	GP_EACH(const uint64_t, bias, biases) {
		for (unsigned i = 0; i < uprobes->len; i++) {
			uint64_t address = g_array_index(uprobes, struct uprobe, i).address;
			struct gp_code_status code = gp_live_code_at(live, object, *bias, address);

			if (code.protection & PROT_WRITE ||
			    (code.remapped && code.state != GP_CODE_ABSENT))
				collisions[i].shielded = pid;
			else if (is_near_patch(live, object, *bias, address))
				collisions[i].harmed = pid;
		}
	}
}

struct gp_error *kernel_spare_bystanders(const struct kernel_programs *programs,
					 struct gp_object *object, const GArray *uprobes,
					 struct kernel_bystanders *found)
{
	g_autoptr(GArray) pids = gp_proc_processes();
	g_autofree struct collision *collisions = g_new0(struct collision, uprobes->len);

	*found = (struct kernel_bystanders){ GP_ARRAY_OF(struct uprobe) };
	GP_EACH(pid_t, pid, pids)
		find_collisions(*pid, object, uprobes, collisions);
	for (unsigned i = 0; i < uprobes->len; i++) {
		const struct uprobe *uprobe = &g_array_index(uprobes, struct uprobe, i);
		const struct site *site = KERNEL_ITEM(programs->sites, struct site, uprobe->site);

		if (collisions[i].shielded && !site->hold && site->step != STEP_LAND &&
		    site->step != STEP_EXIT)
			found->unseen = collisions[i].shielded;
		if (!collisions[i].harmed)
			g_array_append_vals(found->safe, uprobe, 1);
		else if (site->step == STEP_LAND)
			found->patched = collisions[i].harmed;
		else
			return gp_error_new(GP_ERROR_UNSUPPORTED,
					    "end the gateprof that measures it, or name the "
					    "processes to measure with -p",
					    "process %d has had this code patched, and a probe for "
					    "every process could crash it",
					    collisions[i].harmed);
	}
	return NULL;
}
