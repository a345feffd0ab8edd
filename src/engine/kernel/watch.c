#include "engine/kernel/watch.h"

#include "engine/kernel/links.h"
#include "linux/proc.h"
#include "symbols/symtab.h"

#include <bpf/bpf.h>
#include <linux/hw_breakpoint.h>

struct watch {
	const struct gp_point *point;
	struct kernel_draft *draft;
};

struct kernel_watches {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	GArray *all; /* struct watch */
};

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

static void draft_watch(struct kernel_watches *watches, const struct gp_hook *hook)
{
	struct watch fresh = { .point = hook->point };

	for (unsigned i = 0; i < watches->all->len; i++) {
		struct watch *watch = &g_array_index(watches->all, struct watch, i);

		if (!g_strcmp0(watch->point->name, hook->point->name) &&
		    watch->point->offset == hook->point->offset) {
			gp_actions_add_hook(watches->programs->plan, watch->draft->actions, hook,
					    false);
			return;
		}
	}
	fresh.draft = kernel_draft_new(TRAP_BREAKPOINT);
	gp_actions_add_hook(watches->programs->plan, fresh.draft->actions, hook, false);
	g_array_append_val(watches->all, fresh);
}

struct kernel_watches *kernel_watches_new(const struct kernel_programs *programs,
					  struct kernel_tables *tables)
{
	struct kernel_watches *watches = g_new(struct kernel_watches, 1);

	*watches = (struct kernel_watches){ programs, tables, GP_ARRAY_OF(struct watch) };
	EACH_HOOK(hook, programs->plan)
		if (hook->point->kind == GP_POINT_WATCH)
			draft_watch(watches, hook);
	return watches;
}

void kernel_watches_free(struct kernel_watches *watches)
{
	GP_EACH(struct watch, watch, watches->all)
		kernel_draft_free(watch->draft);
	g_array_unref(watches->all);
	g_free(watches);
}

static bool find_in(struct gp_object *object, const struct gp_point *point, uint64_t *address,
		    uint64_t *size)
{
	return (!point->object || gp_object_is_named(object, point->object)) &&
	       gp_object_find_variable(object, point->name, address, size);
}

static bool locate(const struct watched_process *process, const struct gp_point *point,
		   uint64_t *address, uint64_t *size)
{
	if (!point->name) {
		*address = point->offset;
		*size = sizeof(uint64_t);
		return true;
	}
	if (process->program)
		return gp_object_is_fixed(process->program) &&
		       find_in(process->program, point, address, size);
	/* The program comes first, and has the copy that counts of a library's variable. */
	for (unsigned i = 0; i < process->mappings->len; i++) {
		const struct gp_mapping *mapping =
			&g_array_index(process->mappings, struct gp_mapping, i);
		uint64_t bias;

		if (find_in(mapping->object, point, address, size) &&
		    gp_object_code_bias(mapping->object, mapping->start, mapping->end,
					mapping->file_offset, &bias)) {
			*address += bias;
			return true;
		}
	}
	return false;
}

static struct gp_error *arm(struct kernel_watches *watches, pid_t pid, struct perf_event_attr attr,
			    GArray *fds)
{
	struct bpf_program *program = watches->programs->bpf->progs.on_watch;
	g_autoptr(GArray) threads = NULL;

	if (!pid)
		return kernel_attach_on_cpus(watches->programs, program, attr, 0, fds);
	/* Threads inherit it. A child process gets its own, as it does of every probe. */
	attr.inherit = attr.inherit_thread = true;
	attr.remove_on_exec = true;
	threads = gp_proc_threads(pid);
	for (unsigned i = 0; i < threads->len; i++) {
		g_autoptr(gp_error) error = kernel_attach_event(
			program, attr, g_array_index(threads, pid_t, i), -1, 0, fds);

		if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&error);
	}
	return NULL;
}

/* A static program has no loader to stop in, so its breakpoint is set now, to start at the exec. */
static struct gp_error *arm_at_exec(struct kernel_watches *watches, pid_t pid,
				    struct perf_event_attr attr, GArray *fds)
{
	attr.inherit = attr.inherit_thread = true;
	attr.disabled = attr.enable_on_exec = true;
	return kernel_attach_event(watches->programs->bpf->progs.on_watch, attr, pid, -1, 0, fds);
}

struct gp_error *kernel_arm_watches(struct kernel_watches *watches,
				    const struct watched_process *process, uint64_t *armed,
				    GArray *fds)
{
	struct gp_object *program = process->program;

	if (program && gp_object_interpreter(program))
		return NULL;
	for (unsigned i = 0; i < watches->all->len; i++) {
		const struct watch *watch = &g_array_index(watches->all, struct watch, i);
		uint64_t address, size, bit = 1ull << (i % 64);
		struct gp_error *error;

		if (*armed & bit || !locate(process, watch->point, &address, &size))
			continue;
		*armed |= bit;
		GP_TRY(kernel_commit(watches->tables, watch->draft));
		bpf_map_update_elem(bpf_map__fd(watches->programs->bpf->maps.watches), &address,
				    &watch->draft->id, BPF_ANY);
		error = (program ? arm_at_exec : arm)(watches, process->pid,
						      kernel_breakpoint(address, size), fds);
		if (error)
			return gp_error_prefix(error, "%s (a thread has at most four breakpoints)",
					       watch->point->text);
	}
	return NULL;
}
