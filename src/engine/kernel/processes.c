#include "engine/kernel/processes.h"

#include "base/table.h"
#include "engine/kernel/resumes.h"
#include "engine/kernel/vouch.h"
#include "engine/kernel/watch.h"

#include <bpf/bpf.h>

struct process {
	struct kernel_processes *all;
	pid_t pid; /* 0 stands for every process, on a whole machine */
	bool has_gates;
	bool expects_exec;		/* it is ready for the next */
	GArray *mappings;		/* struct gp_mapping */
	struct kernel_resumes *resumes; /* or NULL */

	uint64_t watched;	/* for kernel_arm_watches() */
	GArray *watch_fds;	/* int: those that mean nothing after an exec */
	GArray *exec_watch_fds; /* and those that start at one */
};

struct kernel_processes {
	const struct kernel_programs *programs;
	struct kernel_probes *probes;
	struct kernel_closer *closer;
	struct kernel_attachments *attachments;
	struct kernel_watches *watches;
	GHashTable *by_pid; /* struct process */
};

static void forget_image(struct process *process)
{
	g_clear_pointer(&process->resumes, kernel_resumes_free);
	kernel_close_later(process->all->closer, process->watch_fds);
	process->watched = 0;
}

static void process_free(struct process *process)
{
	forget_image(process);
	kernel_close_later(process->all->closer, process->exec_watch_fds);
	g_array_unref(process->mappings);
	g_array_unref(process->watch_fds);
	g_array_unref(process->exec_watch_fds);
	g_free(process);
}

struct kernel_processes *kernel_processes_new(const struct kernel_programs *programs,
					      struct kernel_tables *tables,
					      struct kernel_probes *probes,
					      struct kernel_closer *closer,
					      struct kernel_attachments *attachments)
{
	struct kernel_processes *processes = g_new(struct kernel_processes, 1);

	*processes = (struct kernel_processes){ programs, probes, closer, attachments };
	processes->watches = kernel_watches_new(programs, tables);
	processes->by_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)process_free);
	return processes;
}

void kernel_processes_free(struct kernel_processes *processes)
{
	g_hash_table_unref(processes->by_pid);
	kernel_watches_free(processes->watches);
	g_free(processes);
}

static struct process *find(const struct kernel_processes *processes, pid_t pid)
{
	return g_hash_table_lookup(processes->by_pid, GINT_TO_POINTER(pid));
}

static struct process *find_or_add(struct kernel_processes *processes, pid_t pid)
{
	struct process *process = find(processes, pid);

	if (process)
		return process;
	process = g_new(struct process, 1);
	*process = (struct process){
		.all = processes,
		.pid = pid,
		.mappings = GP_ARRAY_OF(struct gp_mapping),
		.watch_fds = GP_ARRAY_OF(int),
		.exec_watch_fds = GP_ARRAY_OF(int),
	};
	g_hash_table_insert(processes->by_pid, GINT_TO_POINTER(pid), process);
	return process;
}

void kernel_list_processes(const struct kernel_processes *processes, GArray *pids)
{
	GP_EACH_VALUE(struct process, process, processes->by_pid)
		if (process->pid)
			g_array_append_val(pids, process->pid);
}

bool kernel_process_is_scanned(const struct kernel_processes *processes, pid_t pid)
{
	struct probed_code code;

	return bpf_map_lookup_elem(bpf_map__fd(processes->programs->bpf->maps.probed_code), &pid,
				   &code) == 0;
}

bool kernel_process_has_gates(const struct kernel_processes *processes, pid_t pid)
{
	const struct process *process = find(processes, pid);

	return process && process->has_gates;
}

static struct gp_error *arm_watches(struct process *process, struct gp_object *program)
{
	struct watched_process watched = { process->pid, process->mappings, program };

	return kernel_arm_watches(process->all->watches, &watched, &process->watched,
				  program ? process->exec_watch_fds : process->watch_fds);
}

struct gp_error *kernel_probe_objects(struct kernel_processes *processes, pid_t pid,
				      const GPtrArray *objects, bool *new_gates)
{
	struct process *process =
		find_or_add(processes, processes->programs->config.machine ? 0 : pid);
	struct gp_error *error = NULL;

	/* A shell on the way to the program needs no probes on longjmp. */
	for (unsigned i = 0; i < objects->len; i++)
		process->has_gates |=
			kernel_probe_set(processes->probes, objects->pdata[i])->has_gates;
	for (unsigned i = 0; i < objects->len; i++)
		gp_error_keep_first(&error, kernel_attach_object(processes->attachments,
								 process->pid, objects->pdata[i],
								 process->has_gates, new_gates));
	return error || pid ? error : arm_watches(process, NULL);
}

static struct gp_error *read_mappings(struct process *process)
{
	g_autoptr(GArray) mappings = GP_ARRAY_OF(struct gp_mapping);

	GP_TRY(gp_objects_mapped(process->all->programs->plan->objects, process->pid, mappings));
	/* A process that has just exited maps nothing, and its callers still need names. */
	if (mappings->len) {
		g_array_unref(process->mappings);
		process->mappings = g_steal_pointer(&mappings);
	}
	return NULL;
}

/*
 * Ranges come by rising address. When there are too many, the smallest gap is closed: a large one
 * may be a JIT's, whose every change would then hold or stop the process.
 */
static void add_range(struct probed_code *code, uint64_t start, uint64_t end)
{
	unsigned last = MAX_CODE_RANGES - 1, before = last;
	uint64_t smallest = start - code->ranges[last].end;

	if (code->count == MAX_CODE_RANGES) {
		for (unsigned i = 0; i < last; i++) {
			if (code->ranges[i + 1].start - code->ranges[i].end < smallest) {
				smallest = code->ranges[i + 1].start - code->ranges[i].end;
				before = i;
			}
		}
		if (before == last) {
			code->ranges[last].end = end;
			return;
		}
		code->ranges[before + 1].start = code->ranges[before].start;
		memmove(&code->ranges[before], &code->ranges[before + 1],
			(last - before) * sizeof(*code->ranges));
		code->count--;
	}
	code->ranges[code->count].start = start;
	code->ranges[code->count++].end = end;
}

/* Tells the programs which changes to the process's memory are worth a hold. */
static void publish_code(const struct process *process)
{
	const struct kernel_processes *processes = process->all;
	struct probed_code code = { .has_gates = process->has_gates };

	GP_EACH(const struct gp_mapping, mapping, process->mappings) {
		const struct probe_set *set = kernel_probe_set(processes->probes, mapping->object);

		/* Any object may have a probe on a return address, later. */
		if (process->has_gates || set->has_gates || set->groups[PROBES_HOLDS]->len)
			add_range(&code, mapping->start, mapping->end);
	}
	bpf_map_update_elem(bpf_map__fd(processes->programs->bpf->maps.probed_code), &process->pid,
			    &code, BPF_ANY);
}

struct gp_error *kernel_scan(struct kernel_processes *processes, pid_t pid, bool carefully,
			     bool *new_gates)
{
	struct process *process = find_or_add(processes, pid);
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	struct gp_error *error;
	bool holds_exec = false;

	GP_TRY(read_mappings(process));
	if (carefully)
		GP_TRY(kernel_check_unpatched(processes->probes, pid, process->mappings));
	GP_EACH(const struct gp_mapping, mapping, process->mappings) {
		holds_exec |= kernel_probe_set(processes->probes, mapping->object)->holds_exec;
		g_ptr_array_add(objects, mapping->object);
	}
	error = kernel_probe_objects(processes, pid, objects, new_gates);
	publish_code(process);
	GP_TRY(error);
	/* Nothing will hold this one at an exec, so it is ready for the likeliest. */
	if (!holds_exec)
		GP_TRY(kernel_probe_objects(processes, pid,
					    processes->programs->plan->known_objects,
					    &(bool){ false }));
	return arm_watches(process, NULL);
}

struct gp_error *kernel_expect_exec(struct kernel_processes *processes, pid_t pid,
				    struct gp_object *program)
{
	struct process *process = find_or_add(processes, pid);
	const char *interpreter = gp_object_interpreter(program);
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	struct gp_object *loader = NULL;

	forget_image(process);
	process->expects_exec = true;
	g_ptr_array_add(objects, program);
	if (interpreter)
		gp_error_free(gp_objects_open(processes->programs->plan->objects, pid, interpreter,
					      &loader));
	if (loader)
		g_ptr_array_add(objects, loader);
	GP_TRY(kernel_probe_objects(processes, pid, objects, &(bool){ false }));
	return arm_watches(process, program);
}

struct gp_object *kernel_process_object_at(struct kernel_processes *processes, pid_t pid,
					   uint64_t address, uint64_t *file_offset)
{
	struct process *process = find_or_add(processes, pid);
	struct gp_object *object = kernel_mapped_at(process->mappings, address, file_offset);

	if (object)
		return object;
	gp_error_free(read_mappings(process));
	return kernel_mapped_at(process->mappings, address, file_offset);
}

bool kernel_follow_tail_call(struct kernel_processes *processes, pid_t pid, uint64_t address)
{
	struct process *process = find_or_add(processes, pid);
	uint64_t file_offset = 0;
	struct gp_object *object = kernel_process_object_at(processes, pid, address, &file_offset);

	if (!process->resumes)
		process->resumes = kernel_resumes_new(processes->programs, processes->probes,
						      processes->closer, pid);
	return kernel_probe_resume(process->resumes, address, object, file_offset);
}

void kernel_after_exec(struct kernel_processes *processes, pid_t pid, bool same_task)
{
	struct process *process = find_or_add(processes, pid);

	/* Probes go by a process's first thread, and an exec by another has replaced that. */
	if (!same_task)
		kernel_detach_process(processes->attachments, pid, true);
	if (!same_task || !process->expects_exec)
		forget_image(process);
	process->expects_exec = false;
}

void kernel_after_exit(struct kernel_processes *processes, pid_t pid)
{
	bpf_map_delete_elem(bpf_map__fd(processes->programs->bpf->maps.probed_code), &pid);
	kernel_detach_process(processes->attachments, pid, false);
	g_hash_table_remove(processes->by_pid, GINT_TO_POINTER(pid));
}

void kernel_forget_resumes(struct kernel_processes *processes)
{
	GP_EACH_VALUE(struct process, process, processes->by_pid)
		g_clear_pointer(&process->resumes, kernel_resumes_free);
}

GArray *kernel_uprobes_in(const struct kernel_processes *processes, pid_t pid,
			  struct gp_object *object)
{
	const struct process *process = find(processes, pid);
	const struct probe_set *set = kernel_probe_set(processes->probes, object);
	GArray *uprobes = GP_ARRAY_OF(struct uprobe);

	/* Not only those that are in at the moment: the copy may have been made earlier. */
	for (int group = 0; group < PROBE_GROUPS; group++)
		g_array_append_vals(uprobes, set->groups[group]->data, set->groups[group]->len);
	if (process && process->resumes)
		kernel_list_resumes(process->resumes, object, uprobes);
	g_array_sort(uprobes, kernel_compare_uprobes);
	return uprobes;
}
