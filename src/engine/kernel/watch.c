/* watch: points, which are hardware breakpoints at an address that each process has its own of. */
#include "engine/kernel/kernel.h"
#include "linux/proc.h"
#include "symbols/symtab.h"

#include <bpf/bpf.h>
#include <gelf.h>
#include <linux/hw_breakpoint.h>

struct perf_event_attr kernel_breakpoint(uint64_t address, uint64_t size)
{
	unsigned length = sizeof(uint64_t);

	/* The hardware watches an aligned 1, 2, 4 or 8 bytes. */
	while (length > 1 && (length > size || address % length))
		length /= 2;
	return (struct perf_event_attr){
		.type = PERF_TYPE_BREAKPOINT,
		.bp_type = HW_BREAKPOINT_W,
		.bp_addr = address,
		.bp_len = length,
		.sample_period = 1,
		.exclude_kernel = (int64_t)address >= 0,
	};
}

void kernel_draft_watch(struct kernel *kernel, const struct gp_hook *hook)
{
	struct watch fresh = { .point = hook->point };

	for (unsigned i = 0; i < kernel->watches->len; i++) {
		struct watch *watch = &g_array_index(kernel->watches, struct watch, i);

		if (!g_strcmp0(watch->point->name, hook->point->name) &&
		    watch->point->offset == hook->point->offset) {
			gp_actions_add_hook(kernel->plan, watch->draft->actions, hook, false);
			return;
		}
	}
	fresh.draft = kernel_draft_new(TRAP_BREAKPOINT);
	gp_actions_add_hook(kernel->plan, fresh.draft->actions, hook, false);
	g_array_append_val(kernel->watches, fresh);
}

/* What was added to the object's addresses when it was loaded. */
static uint64_t load_bias(const struct gp_mapping *mapping)
{
	uint64_t end_offset = mapping->file_offset + (mapping->end - mapping->start);
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(gp_object_elf(mapping->object), i, &segment); i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    segment.p_offset < end_offset &&
		    segment.p_offset + segment.p_filesz > mapping->file_offset)
			return mapping->start - mapping->file_offset + segment.p_offset -
			       segment.p_vaddr;
	return 0;
}

static bool find_in(struct gp_object *object, const struct gp_point *point, uint64_t *address,
		    uint64_t *size)
{
	return (!point->object || gp_object_is_named(object, point->object)) &&
	       gp_object_find_variable(object, point->name, address, size);
}

static bool locate(const struct process *process, struct gp_object *program,
		   const struct gp_point *point, uint64_t *address, uint64_t *size)
{
	if (!point->name) {
		*address = point->offset;
		*size = sizeof(uint64_t);
		return true;
	}
	if (program)
		return gp_object_is_fixed(program) && find_in(program, point, address, size);
	/* The program comes first, and has the copy that counts of a library's variable. */
	for (unsigned i = 0; i < process->mappings->len; i++) {
		const struct gp_mapping *mapping =
			&g_array_index(process->mappings, struct gp_mapping, i);

		if (find_in(mapping->object, point, address, size)) {
			*address += load_bias(mapping);
			return true;
		}
	}
	return false;
}

static struct gp_error *arm(struct kernel *kernel, struct process *process,
			    struct perf_event_attr attr)
{
	struct bpf_program *program = kernel->bpf->progs.on_watch;
	g_autoptr(GArray) threads = NULL;

	if (!process->pid) {
		const GArray *cpus = kernel->plan->target.cpus;

		for (unsigned i = 0; i < cpus->len; i++)
			GP_TRY(kernel_attach_event(program, attr, -1, g_array_index(cpus, int, i),
						   0, process->image_fds));
		return NULL;
	}
	/* Threads inherit it. A child process gets its own, as it does of every probe. */
	attr.inherit = attr.inherit_thread = true;
	attr.remove_on_exec = true;
	threads = gp_proc_threads(process->pid);
	for (unsigned i = 0; i < threads->len; i++) {
		g_autoptr(gp_error) error = kernel_attach_event(
			program, attr, g_array_index(threads, pid_t, i), -1, 0, process->image_fds);

		if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&error);
	}
	return NULL;
}

/* A static program has no loader to stop in, so its breakpoint is set now, to start at the exec. */
static struct gp_error *arm_at_exec(struct kernel *kernel, struct process *process,
				    struct perf_event_attr attr)
{
	attr.inherit = attr.inherit_thread = true;
	attr.disabled = attr.enable_on_exec = true;
	return kernel_attach_event(kernel->bpf->progs.on_watch, attr, process->pid, -1, 0,
				   process->fds);
}

struct gp_error *kernel_arm_watches(struct kernel *kernel, struct process *process,
				    struct gp_object *program)
{
	if (program && gp_object_interpreter(program))
		return NULL;
	for (unsigned i = 0; i < kernel->watches->len; i++) {
		const struct watch *watch = &g_array_index(kernel->watches, struct watch, i);
		uint64_t address, size, bit = 1ull << (i % 64);
		struct gp_error *error;

		if (process->watched & bit ||
		    !locate(process, program, watch->point, &address, &size))
			continue;
		process->watched |= bit;
		GP_TRY(kernel_commit(kernel, watch->draft));
		bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.watches), &address,
				    &watch->draft->id, BPF_ANY);
		error = (program ? arm_at_exec : arm)(kernel, process,
						      kernel_breakpoint(address, size));
		if (error)
			return gp_error_prefix(error, "%s (a thread has at most four breakpoints)",
					       watch->point->text);
	}
	return NULL;
}
