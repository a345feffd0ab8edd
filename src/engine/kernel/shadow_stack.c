#include "engine/kernel/shadow_stack.h"

#include "base/array.h"
#include "linux/proc.h"
#include "symbols/decode.h"

#include <string.h>

static bool any_has_one(const GArray *tasks)
{
	struct gp_task_status status;

	for (unsigned i = 0; tasks && i < tasks->len; i++)
		if (gp_proc_status(g_array_index(tasks, pid_t, i), &status) &&
		    status.has_shadow_stack)
			return true;
	return false;
}

/* glibc turns it on only for a tunable, which children inherit. */
bool kernel_expects_shadow_stack(const struct gp_target *target)
{
	const char *tunables = g_getenv("GLIBC_TUNABLES");
	g_autoptr(GArray) everybody = target->machine ? gp_proc_processes() : NULL;

	return (target->command && tunables && strstr(tunables, "SHSTK")) ||
	       any_has_one(target->pids) || any_has_one(target->tids) || any_has_one(everybody);
}

bool kernel_is_call(struct gp_object *object, uint64_t address)
{
	struct gp_instruction instruction;

	return gp_object_decode(object, address, &instruction) &&
	       gp_instruction_is_call(&instruction);
}
