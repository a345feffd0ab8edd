/*
 * A uprobe runs the instruction that the file holds, and goes on after it. Where something has
 * patched the code in memory, as the inline engine does, that lands in the middle of the patch.
 */
#include "engine/kernel/kernel.h"

#include <fcntl.h>
#include <unistd.h>

#define X86_BREAKPOINT 0xcc
#define X86_JUMP_BYTES 5

static bool is_patched(int memory, const struct gp_mapping *mapping, uint64_t file_offset)
{
	uint8_t live[X86_JUMP_BYTES];
	const uint8_t *stored;
	uint64_t address;

	if (file_offset - mapping->file_offset >= mapping->end - mapping->start ||
	    !gp_object_address_of(mapping->object, file_offset, &address))
		return false;
	stored = gp_object_bytes(mapping->object, address, sizeof(live));
	if (!stored ||
	    pread(memory, live, sizeof(live),
		  (off_t)(mapping->start + file_offset - mapping->file_offset)) != sizeof(live))
		return false;
	/* Another tool's uprobes are no obstacle. */
	for (size_t i = 0; i < sizeof(live); i++)
		if (live[i] != stored[i] && live[i] != X86_BREAKPOINT)
			return true;
	return false;
}

static const struct gp_mapping *find_patched(struct kernel *kernel, const struct process *process,
					     int memory)
{
	for (unsigned i = 0; i < process->mappings->len; i++) {
		const struct gp_mapping *mapping =
			&g_array_index(process->mappings, struct gp_mapping, i);
		const struct probe_set *set = kernel_probe_set(kernel, mapping->object);

		if (gp_object_machine(mapping->object) != EM_X86_64)
			continue;
		for (int group = 0; group < PROBE_GROUPS; group++) {
			const struct uprobe *uprobes = (void *)set->groups[group]->data;

			for (unsigned j = 0; j < set->groups[group]->len; j++)
				if (is_patched(memory, mapping, uprobes[j].file_offset))
					return mapping;
		}
	}
	return NULL;
}

struct gp_error *kernel_check_unpatched(struct kernel *kernel, const struct process *process)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/mem", process->pid);
	int memory = open(path, O_RDONLY | O_CLOEXEC);
	const struct gp_mapping *patched;

	if (memory < 0)
		return NULL;
	patched = find_patched(kernel, process, memory);
	close(memory);
	if (!patched)
		return NULL;
	return gp_error_new(GP_ERROR_UNSUPPORTED,
			    "if gateprof started that process, start it with --engine kernel",
			    "process %d has had the code of %s patched, and a probe there could "
			    "crash it",
			    process->pid, gp_object_path(patched->object));
}
