/*
 * Keeping every process of the target probed, in every object that it loads.
 *
 * A uprobe on no process traps in every program that maps the file, which for libc is the whole
 * machine. So each process gets its own probes, and a thread that is about to load, fork or exec
 * is held until the new code has them. What slips past the holds is probed late, and marked.
 */
#include "engine/kernel/kernel.h"
#include "linux/proc.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#define MAX_RESUMES 1024 /* in one process */
#define AFTER_ITS_START " could be probed only after it had started"

static GArray *new_array(size_t item_size)
{
	return g_array_new(FALSE, FALSE, item_size);
}

static struct process *find_process(struct kernel *kernel, pid_t pid)
{
	return g_hash_table_lookup(kernel->processes, GINT_TO_POINTER(pid));
}

static struct process *process_of(struct kernel *kernel, pid_t pid)
{
	struct process *process = find_process(kernel, pid);

	if (process)
		return process;
	process = g_new0(struct process, 1);
	process->pid = pid;
	process->objects = g_hash_table_new(NULL, NULL);
	process->fds = new_array(sizeof(int));
	process->image_fds = new_array(sizeof(int));
	process->mappings = new_array(sizeof(struct gp_mapping));
	process->resumes = new_array(sizeof(uint64_t));
	g_hash_table_insert(kernel->processes, GINT_TO_POINTER(pid), process);
	return process;
}

void kernel_process_free(struct process *process)
{
	g_hash_table_unref(process->objects);
	g_array_unref(process->fds);
	g_array_unref(process->image_fds);
	g_array_unref(process->mappings);
	g_array_unref(process->resumes);
	g_free(process);
}

static struct gp_error *attach_object(struct kernel *kernel, struct process *process,
				      struct gp_object *object, unsigned *new_gates)
{
	const struct probe_set *set = kernel_probe_set(kernel, object);
	unsigned done = GPOINTER_TO_UINT(g_hash_table_lookup(process->objects, object));
	struct gp_error *error = NULL;

	if (set->failure && !done) {
		g_hash_table_insert(process->objects, object, GUINT_TO_POINTER(~0u));
		return gp_error_new(gp_error_code(set->failure), gp_error_remedy(set->failure),
				    "%s: %s", gp_object_path(object),
				    gp_error_message(set->failure));
	}
	/* Backwards, so that no entry is probed before its return is. */
	for (int group = PROBE_GROUPS - 1; group >= 0 && !error; group--) {
		bool holds = group == PROBES_HOLDS;

		if (done & 1u << group || (!holds && !process->has_gates))
			continue;
		done |= 1u << group;
		*new_gates += group == PROBES_SITES && set->has_gates;
		error = kernel_attach_uprobes(kernel,
					      holds ? kernel->bpf->progs.on_hold_site
						    : kernel->bpf->progs.on_user_site,
					      gp_object_fd(object), set->groups[group],
					      group == PROBES_RETURNS, process->pid, process->fds);
	}
	g_hash_table_insert(process->objects, object, GUINT_TO_POINTER(done));
	return error ? gp_error_prefix(error, "%s", gp_object_path(object)) : NULL;
}

/* Probes `objects` in a process, and counts those that had gates and were not probed before. */
static struct gp_error *attach_objects(struct kernel *kernel, struct process *process,
				       const GPtrArray *objects, unsigned *new_gates)
{
	struct gp_error *first_error = NULL;

	/* On a whole machine one set of probes serves all. */
	if (kernel->config.machine)
		process = process_of(kernel, 0);
	/* A shell on the way to the program needs no probes on longjmp. */
	for (unsigned i = 0; i < objects->len; i++)
		process->has_gates |= kernel_probe_set(kernel, objects->pdata[i])->has_gates;
	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_error *error =
			attach_object(kernel, process, objects->pdata[i], new_gates);

		if (first_error)
			gp_error_free(error);
		else
			first_error = error;
	}
	return first_error;
}

static struct gp_error *read_mappings(struct kernel *kernel, struct process *process)
{
	g_autoptr(GArray) mappings = new_array(sizeof(struct gp_mapping));

	GP_TRY(gp_objects_mapped(kernel->plan->objects, process->pid, mappings));
	/* A process that has just exited maps nothing, and its callers still need names. */
	if (mappings->len) {
		g_array_unref(process->mappings);
		process->mappings = g_steal_pointer(&mappings);
	}
	return NULL;
}

/* Probes all that a process maps now. */
static struct gp_error *scan(struct kernel *kernel, struct process *process, unsigned *new_gates)
{
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	bool holds_exec = false;

	GP_TRY(read_mappings(kernel, process));
	for (unsigned i = 0; i < process->mappings->len; i++) {
		struct gp_object *object =
			g_array_index(process->mappings, struct gp_mapping, i).object;

		holds_exec |= kernel_probe_set(kernel, object)->holds_exec;
		g_ptr_array_add(objects, object);
	}
	GP_TRY(attach_objects(kernel, process, objects, new_gates));
	/* Nothing will hold this one at an exec, so it is ready for the likeliest. */
	if (!holds_exec)
		GP_TRY(attach_objects(kernel, process, kernel->plan->known_objects,
				      &(unsigned){ 0 }));
	return kernel_arm_watches(kernel, process, NULL);
}

static void forget_image(struct kernel *kernel, struct process *process)
{
	for (unsigned i = 0; i < process->resumes->len; i++) {
		struct resume_key key = { g_array_index(process->resumes, uint64_t, i),
					  process->pid };

		bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.resumes), &key);
	}
	g_array_set_size(process->resumes, 0);
	kernel_close_later(kernel, process->image_fds);
	process->watched = 0;
}

/* NULL for what is no ELF file. */
static struct gp_object *open_in(struct kernel *kernel, pid_t pid, const char *path)
{
	struct gp_object *program = NULL;

	gp_error_free(gp_objects_open(kernel->plan->objects, pid, path, &program));
	return program;
}

/* Probes a program before it is exec'd. Its libraries follow when its loader stops. */
static struct gp_error *expect(struct kernel *kernel, struct process *process, const char *path)
{
	struct gp_object *program = open_in(kernel, process->pid, path);
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	const char *interpreter = program ? gp_object_interpreter(program) : NULL;
	struct gp_object *loader = interpreter ? open_in(kernel, process->pid, interpreter) : NULL;
	unsigned new_gates = 0;

	if (!program)
		return NULL;
	g_ptr_array_add(objects, program);
	if (loader)
		g_ptr_array_add(objects, loader);
	GP_TRY(attach_objects(kernel, process, objects, &new_gates));
	return kernel_arm_watches(kernel, process, program);
}

static struct gp_object *mapped_at(const struct process *process, uint64_t address,
				   uint64_t *file_offset)
{
	for (unsigned i = 0; i < process->mappings->len; i++) {
		const struct gp_mapping *mapping =
			&g_array_index(process->mappings, struct gp_mapping, i);

		if (address >= mapping->start && address < mapping->end) {
			*file_offset = address - mapping->start + mapping->file_offset;
			return mapping->object;
		}
	}
	return NULL;
}

struct gp_object *kernel_object_at(struct kernel *kernel, pid_t pid, uint64_t address,
				   uint64_t *file_offset)
{
	struct process *process = process_of(kernel, pid);
	struct gp_object *object = mapped_at(process, address, file_offset);

	if (object)
		return object;
	gp_error_free(read_mappings(kernel, process));
	return mapped_at(process, address, file_offset);
}

static bool probe_return_address(struct kernel *kernel, struct process *process, uint64_t address)
{
	g_autoptr(GArray) uprobes = new_array(sizeof(struct uprobe));
	g_autoptr(gp_error) error = NULL;
	struct uprobe uprobe = { 0 };
	struct gp_object *object =
		kernel_object_at(kernel, process->pid, address, &uprobe.file_offset);
	struct gp_site site;

	/* The address came off the target's stack, so it is believed only if it follows a call. */
	if (process->resumes->len > MAX_RESUMES || !object ||
	    !gp_locate_return_address(object, uprobe.file_offset, &site))
		return false;
	uprobe.file_offset = site.file_offset;
	uprobe.site = kernel->resume_sites[kernel_trap_at(object, site.address)];
	g_array_append_val(uprobes, uprobe);
	error = kernel_attach_uprobes(kernel, kernel->bpf->progs.on_user_site, gp_object_fd(object),
				      uprobes, false, process->pid, process->image_fds);
	return !error;
}

static void follow_tail_call(struct kernel *kernel, struct process *process, uint64_t address)
{
	int resumes = bpf_map__fd(kernel->bpf->maps.resumes);
	struct resume_key key = { address, process->pid };
	uint32_t answer;

	/* Several threads may have asked. */
	if (bpf_map_lookup_elem(resumes, &key, &answer) == 0)
		return;
	g_array_append_val(process->resumes, address);
	answer = probe_return_address(kernel, process, address) ? RESUME_PROBED : RESUME_REFUSED;
	bpf_map_update_elem(resumes, &key, &answer, BPF_ANY);
	if (answer == RESUME_REFUSED)
		gp_tally_note(
			kernel->notes, GP_WHOLE,
			"some tail calls return to code that cannot be probed; their spans are "
			"missed or unclosed");
}

static void note_unseen(struct kernel *kernel, const char *what, const char *why)
{
	kernel->probed_late = true;
	gp_tally_note(kernel->notes, GP_WHOLE, "spans may be missing: %s%s", what, why);
}

/* A process that has gone needs no probes; any other failure leaves a hole in the counts. */
static void note_failure(struct kernel *kernel, struct gp_error *failure)
{
	g_autoptr(gp_error) error = failure;

	if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
		note_unseen(kernel, "", gp_error_message(error));
}

void kernel_serve_hold(struct kernel *kernel, const struct hold_request *request, pid_t child)
{
	struct process *process = process_of(kernel, child ? child : (pid_t)request->pid);
	unsigned new_gates = 0;

	if (request->hold == HOLD_TAIL) {
		follow_tail_call(kernel, process, request->address);
	} else if (request->hold == HOLD_EXEC) {
		if (!open_in(kernel, process->pid, request->path))
			return;
		forget_image(kernel, process);
		process->expects_exec = true;
		note_failure(kernel, expect(kernel, process, request->path));
	} else {
		note_failure(kernel, scan(kernel, process, &new_gates));
	}
}

static void scan_late(struct kernel *kernel, struct process *process, const char *what)
{
	unsigned new_gates = 0;

	note_failure(kernel, scan(kernel, process, &new_gates));
	if (new_gates)
		note_unseen(kernel, what, AFTER_ITS_START);
}

/* The shared spans of a process end with it. */
static void end_pool(struct kernel *kernel, pid_t pid)
{
	struct pool_key pool = { GP_SCOPE_PROCESS, pid };

	for (unsigned i = 0; i < kernel->gates.used; i++) {
		struct span_key span = { pid, i | SHARED_SPAN };

		if (TABLE_ITEM(kernel->gates, struct gate, i)->scope != GP_SCOPE_PROCESS)
			continue;
		kernel_command(kernel, COMMAND_CUT_SHARED, pid, i);
		bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.spans), &span);
	}
	bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.pools), &pool);
}

static void detach(struct kernel *kernel, struct process *process)
{
	forget_image(kernel, process);
	kernel_close_later(kernel, process->fds);
	g_hash_table_remove_all(process->objects);
}

static void follow_exec(struct kernel *kernel, struct process *process, bool same_task)
{
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	g_autofree char *program = NULL;
	unsigned new_gates = 0;

	/* Probes go by a process's first thread, and an exec by another has replaced that. */
	if (!same_task)
		detach(kernel, process);
	else if (!process->expects_exec)
		forget_image(kernel, process);
	process->expects_exec = false;
	scan_late(kernel, process, "a new program");
	/* On a whole machine no loader is held, so look ahead at what this one will load. */
	program = kernel->config.machine ? gp_proc_link(process->pid, "exe") : NULL;
	if (program && open_in(kernel, process->pid, program)) {
		gp_objects_needed(kernel->plan->objects, process->pid,
				  open_in(kernel, process->pid, program), objects);
		note_failure(kernel, attach_objects(kernel, process, objects, &new_gates));
	}
	if (new_gates)
		note_unseen(kernel, "a library", " could be probed only after it was loaded");
}

void kernel_follow_notice(struct kernel *kernel, const struct process_notice *notice)
{
	pid_t pid = (pid_t)notice->pid;
	struct process *process;

	if (!pid)
		return;
	if (notice->kind == NOTICE_EXIT) {
		process = find_process(kernel, pid);
		if (kernel->config.shared_scopes & 1 << GP_SCOPE_PROCESS)
			end_pool(kernel, pid);
		if (process)
			detach(kernel, process);
		g_hash_table_remove(kernel->processes, GINT_TO_POINTER(pid));
	} else if (!kernel->config.frames || kernel->board->stopped) {
		return;
	} else if (notice->kind == NOTICE_EXEC) {
		follow_exec(kernel, process_of(kernel, pid), notice->in_hand);
	} else if (!notice->in_hand) {
		process = find_process(kernel, (pid_t)notice->parent);
		/* It may well be gone by now, having run unprobed from first to last. */
		if (process && process->has_gates)
			note_unseen(kernel, "a child process", AFTER_ITS_START);
		scan_late(kernel, process_of(kernel, pid), "a child process");
	}
}

static struct gp_error *add_target(struct kernel *kernel, pid_t id, bool counting)
{
	struct target target = { .counting = counting };

	if (bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.targets), &id, &target, BPF_ANY))
		return gp_error_errno(errno, NULL, "cannot follow thread %d", id);
	return NULL;
}

static struct gp_error *follow_command(struct kernel *kernel, pid_t child)
{
	const char *program = kernel->plan->target.program;
	struct process *process = process_of(kernel, child);
	unsigned new_gates = 0;

	GP_TRY(add_target(kernel, child, false));
	if (!kernel->config.frames)
		return NULL;
	process->expects_exec = true;
	GP_TRY(attach_objects(kernel, process, kernel->plan->known_objects, &new_gates));
	if (program && open_in(kernel, child, program))
		return expect(kernel, process, program);
	/* A script's interpreter most likely has the shell's loader, which will stop for us. */
	return expect(kernel, process, "/bin/sh");
}

static struct gp_error *follow_running(struct kernel *kernel, pid_t id, bool whole_process)
{
	pid_t pid = gp_proc_process_of(id) ?: id;
	unsigned new_gates = 0;

	if (whole_process && kernel->config.by_tid) {
		g_autoptr(GArray) threads = gp_proc_threads(pid);

		for (unsigned i = 0; i < threads->len; i++)
			GP_TRY(add_target(kernel, g_array_index(threads, pid_t, i), true));
	} else {
		GP_TRY(add_target(kernel, whole_process ? pid : id, true));
	}
	if (!kernel->config.frames)
		return NULL;
	GP_TRY(read_mappings(kernel, process_of(kernel, pid)));
	GP_TRY(kernel_check_unpatched(kernel, process_of(kernel, pid)));
	return scan(kernel, process_of(kernel, pid), &new_gates);
}

static struct gp_error *follow_machine(struct kernel *kernel)
{
	struct process *all = process_of(kernel, 0);
	unsigned new_gates = 0;

	if (!kernel->config.frames)
		return NULL;
	GP_TRY(attach_objects(kernel, all, kernel->plan->known_objects, &new_gates));
	return kernel_arm_watches(kernel, all, NULL);
}

struct gp_error *kernel_follow_target(struct kernel *kernel, pid_t child)
{
	const struct gp_target *target = &kernel->plan->target;
	unsigned n_pids = target->pids ? target->pids->len : 0;
	unsigned n_tids = target->tids ? target->tids->len : 0;

	if (target->machine)
		return follow_machine(kernel);
	for (unsigned i = 0; i < n_pids; i++)
		GP_TRY(follow_running(kernel, g_array_index(target->pids, pid_t, i), true));
	for (unsigned i = 0; i < n_tids; i++)
		GP_TRY(follow_running(kernel, g_array_index(target->tids, pid_t, i), false));
	/* Beside -p or -t, a command only says how long to measure. */
	return child && !n_pids && !n_tids ? follow_command(kernel, child) : NULL;
}

void kernel_let_go(struct kernel *kernel)
{
	GHashTableIter processes;
	void *process;

	g_hash_table_iter_init(&processes, kernel->processes);
	while (g_hash_table_iter_next(&processes, NULL, &process))
		detach(kernel, process);
}
