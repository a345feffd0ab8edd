/*
 * Keeping every process of the target probed, in every object that it loads.
 *
 * A uprobe on no process traps in every program that maps the file, which for libc is the whole
 * machine. So each process gets its own probes, and a thread that is about to load, fork or exec
 * is held until the new code has them. What slips past the holds is probed late, and marked.
 */
#include "engine/kernel/follow.h"

#include "engine/kernel/watch.h"
#include "engine/live_code.h"
#include "linux/proc.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#define MAX_RESUMES 1024 /* in one process */
#define AFTER_ITS_START " could be probed only after it had started"

struct process {
	pid_t pid;	     /* 0 stands for all, on a whole machine */
	GHashTable *objects; /* struct gp_object -> a bit for each enum probe_group attached */
	bool has_gates;
	bool expects_exec; /* it is ready for the next */
	GArray *fds;	   /* int */
	GArray *mappings;  /* struct gp_mapping */
	GArray *image_fds; /* int: probes that mean nothing after an exec */
	GArray *resumes;   /* uint64_t: return addresses that were asked about */
	uint64_t watched;  /* for kernel_arm_watches() */
};

struct kernel_follower {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	struct kernel_probes *probes;
	struct kernel_closer *closer;
	struct gp_tally *notes;
	struct kernel_watches *watches;
	GHashTable *processes; /* pid -> struct process */
	bool missed_code;
};

static struct process *find_process(struct kernel_follower *follower, pid_t pid)
{
	return g_hash_table_lookup(follower->processes, GINT_TO_POINTER(pid));
}

static struct process *process_of(struct kernel_follower *follower, pid_t pid)
{
	struct process *process = find_process(follower, pid);

	if (process)
		return process;
	process = g_new0(struct process, 1);
	process->pid = pid;
	process->objects = g_hash_table_new(NULL, NULL);
	process->fds = GP_ARRAY_OF(int);
	process->image_fds = GP_ARRAY_OF(int);
	process->mappings = GP_ARRAY_OF(struct gp_mapping);
	process->resumes = GP_ARRAY_OF(uint64_t);
	g_hash_table_insert(follower->processes, GINT_TO_POINTER(pid), process);
	return process;
}

static void process_free(struct process *process)
{
	g_hash_table_unref(process->objects);
	g_array_unref(process->fds);
	g_array_unref(process->image_fds);
	g_array_unref(process->mappings);
	g_array_unref(process->resumes);
	g_free(process);
}

struct kernel_follower *kernel_follower_new(const struct kernel_programs *programs,
					    struct kernel_tables *tables,
					    struct kernel_probes *probes,
					    struct kernel_closer *closer, struct gp_tally *notes)
{
	struct kernel_follower *follower = g_new(struct kernel_follower, 1);

	*follower = (struct kernel_follower){ programs, tables, probes, closer, notes };
	follower->watches = kernel_watches_new(programs, tables);
	follower->processes = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)process_free);
	return follower;
}

void kernel_follower_free(struct kernel_follower *follower)
{
	kernel_watches_free(follower->watches);
	g_hash_table_unref(follower->processes);
	g_free(follower);
}

bool kernel_follower_missed_code(const struct kernel_follower *follower)
{
	return follower->missed_code;
}

static struct gp_error *arm_watches(struct kernel_follower *follower, struct process *process,
				    struct gp_object *program)
{
	struct watched_process watched = { process->pid, process->mappings, program };

	return kernel_arm_watches(follower->watches, &watched, &process->watched,
				  program ? process->fds : process->image_fds);
}

static struct gp_error *attach_object(struct kernel_follower *follower, struct process *process,
				      struct gp_object *object, unsigned *new_gates)
{
	const struct probe_set *set = kernel_probe_set(follower->probes, object);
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
		error = kernel_attach_uprobes(
			follower->programs,
			&(struct uprobe_link){ holds ? follower->programs->bpf->progs.on_hold_site
						     : follower->programs->bpf->progs.on_user_site,
					       gp_object_fd(object), group == PROBES_RETURNS,
					       process->pid },
			set->groups[group], process->fds);
	}
	g_hash_table_insert(process->objects, object, GUINT_TO_POINTER(done));
	return error ? gp_error_prefix(error, "%s", gp_object_path(object)) : NULL;
}

/* Probes `objects` in a process, and counts those that had gates and were not probed before. */
static struct gp_error *attach_objects(struct kernel_follower *follower, struct process *process,
				       const GPtrArray *objects, unsigned *new_gates)
{
	struct gp_error *first_error = NULL;

	/* On a whole machine one set of probes serves all. */
	if (follower->programs->config.machine)
		process = process_of(follower, 0);
	/* A shell on the way to the program needs no probes on longjmp. */
	for (unsigned i = 0; i < objects->len; i++)
		process->has_gates |=
			kernel_probe_set(follower->probes, objects->pdata[i])->has_gates;
	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_error *error =
			attach_object(follower, process, objects->pdata[i], new_gates);

		if (first_error)
			gp_error_free(error);
		else
			first_error = error;
	}
	return first_error;
}

static struct gp_error *read_mappings(struct kernel_follower *follower, struct process *process)
{
	g_autoptr(GArray) mappings = GP_ARRAY_OF(struct gp_mapping);

	GP_TRY(gp_objects_mapped(follower->programs->plan->objects, process->pid, mappings));
	/* A process that has just exited maps nothing, and its callers still need names. */
	if (mappings->len) {
		g_array_unref(process->mappings);
		process->mappings = g_steal_pointer(&mappings);
	}
	return NULL;
}

/* Probes all that a process maps now. */
static struct gp_error *scan(struct kernel_follower *follower, struct process *process,
			     unsigned *new_gates)
{
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	bool holds_exec = false;

	GP_TRY(read_mappings(follower, process));
	for (unsigned i = 0; i < process->mappings->len; i++) {
		struct gp_object *object =
			g_array_index(process->mappings, struct gp_mapping, i).object;

		holds_exec |= kernel_probe_set(follower->probes, object)->holds_exec;
		g_ptr_array_add(objects, object);
	}
	GP_TRY(attach_objects(follower, process, objects, new_gates));
	/* Nothing will hold this one at an exec, so it is ready for the likeliest. */
	if (!holds_exec)
		GP_TRY(attach_objects(follower, process, follower->programs->plan->known_objects,
				      &(unsigned){ 0 }));
	return arm_watches(follower, process, NULL);
}

static void forget_image(struct kernel_follower *follower, struct process *process)
{
	for (unsigned i = 0; i < process->resumes->len; i++) {
		struct resume_key key = { g_array_index(process->resumes, uint64_t, i),
					  process->pid };

		bpf_map_delete_elem(bpf_map__fd(follower->programs->bpf->maps.resumes), &key);
	}
	g_array_set_size(process->resumes, 0);
	kernel_close_later(follower->closer, process->image_fds);
	process->watched = 0;
}

/* NULL for what is no ELF file. */
static struct gp_object *open_in(struct kernel_follower *follower, pid_t pid, const char *path)
{
	struct gp_object *program = NULL;

	gp_error_free(gp_objects_open(follower->programs->plan->objects, pid, path, &program));
	return program;
}

/* Probes a program before it is exec'd. Its libraries follow when its loader stops. */
static struct gp_error *expect(struct kernel_follower *follower, struct process *process,
			       const char *path)
{
	struct gp_object *program = open_in(follower, process->pid, path);
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	const char *interpreter = program ? gp_object_interpreter(program) : NULL;
	struct gp_object *loader =
		interpreter ? open_in(follower, process->pid, interpreter) : NULL;
	unsigned new_gates = 0;

	if (!program)
		return NULL;
	g_ptr_array_add(objects, program);
	if (loader)
		g_ptr_array_add(objects, loader);
	GP_TRY(attach_objects(follower, process, objects, &new_gates));
	return arm_watches(follower, process, program);
}

struct gp_object *kernel_object_at(struct kernel_follower *follower, pid_t pid, uint64_t address,
				   uint64_t *file_offset)
{
	struct process *process = process_of(follower, pid);
	struct gp_object *object = kernel_mapped_at(process->mappings, address, file_offset);

	if (object)
		return object;
	gp_error_free(read_mappings(follower, process));
	return kernel_mapped_at(process->mappings, address, file_offset);
}

static bool probe_return_address(struct kernel_follower *follower, struct process *process,
				 uint64_t address)
{
	g_autoptr(GArray) uprobes = GP_ARRAY_OF(struct uprobe);
	g_autoptr(gp_error) error = NULL;
	struct uprobe uprobe = { 0 };
	struct gp_object *object =
		kernel_object_at(follower, process->pid, address, &uprobe.file_offset);

	/* The address came off the target's stack, so it is believed only if it follows a call. */
	if (process->resumes->len > MAX_RESUMES || !object ||
	    !kernel_probe_return_address(follower->probes, object, uprobe.file_offset, &uprobe))
		return false;
	g_array_append_val(uprobes, uprobe);
	error = kernel_attach_uprobes(
		follower->programs,
		&(struct uprobe_link){ follower->programs->bpf->progs.on_user_site,
				       gp_object_fd(object), .pid = process->pid },
		uprobes, process->image_fds);
	return !error;
}

static void follow_tail_call(struct kernel_follower *follower, struct process *process,
			     uint64_t address)
{
	int resumes = bpf_map__fd(follower->programs->bpf->maps.resumes);
	struct resume_key key = { address, process->pid };
	uint32_t answer;

	/* Several threads may have asked. */
	if (bpf_map_lookup_elem(resumes, &key, &answer) == 0)
		return;
	g_array_append_val(process->resumes, address);
	answer = probe_return_address(follower, process, address) ? RESUME_PROBED : RESUME_REFUSED;
	bpf_map_update_elem(resumes, &key, &answer, BPF_ANY);
	if (answer == RESUME_REFUSED)
		gp_tally_note(
			follower->notes, GP_WHOLE,
			"some tail calls return to code that cannot be probed; their spans are "
			"missed or unclosed");
}

static void note_unseen(struct kernel_follower *follower, const char *what, const char *why)
{
	follower->missed_code = true;
	gp_tally_note(follower->notes, GP_WHOLE, "spans may be missing: %s%s", what, why);
}

/* A process that has gone needs no probes; any other failure leaves a hole in the counts. */
static void note_failure(struct kernel_follower *follower, struct gp_error *failure)
{
	g_autoptr(gp_error) error = failure;

	if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
		note_unseen(follower, "", gp_error_message(error));
}

void kernel_serve_hold(struct kernel_follower *follower, const struct hold_request *request,
		       pid_t child)
{
	struct process *process = process_of(follower, child ? child : (pid_t)request->pid);
	unsigned new_gates = 0;

	if (request->hold == HOLD_TAIL) {
		follow_tail_call(follower, process, request->address);
	} else if (request->hold == HOLD_EXEC) {
		if (!open_in(follower, process->pid, request->path))
			return;
		forget_image(follower, process);
		process->expects_exec = true;
		note_failure(follower, expect(follower, process, request->path));
	} else {
		note_failure(follower, scan(follower, process, &new_gates));
	}
}

static void scan_late(struct kernel_follower *follower, struct process *process, const char *what)
{
	unsigned new_gates = 0;

	note_failure(follower, scan(follower, process, &new_gates));
	if (new_gates)
		note_unseen(follower, what, AFTER_ITS_START);
}

/* The shared spans of a process end with it. */
static void end_pool(struct kernel_follower *follower, pid_t pid)
{
	struct pool_key pool = { GP_SCOPE_PROCESS, pid };

	for (unsigned i = 0; i < kernel_gate_count(follower->tables); i++) {
		struct span_key span = { pid, i | SHARED_SPAN };

		if (kernel_gate(follower->programs, i)->scope != GP_SCOPE_PROCESS)
			continue;
		kernel_command(follower->programs, COMMAND_CUT_SHARED, pid, i);
		bpf_map_delete_elem(bpf_map__fd(follower->programs->bpf->maps.spans), &span);
	}
	bpf_map_delete_elem(bpf_map__fd(follower->programs->bpf->maps.pools), &pool);
}

static void detach(struct kernel_follower *follower, struct process *process)
{
	forget_image(follower, process);
	kernel_close_later(follower->closer, process->fds);
	g_hash_table_remove_all(process->objects);
}

static void follow_exec(struct kernel_follower *follower, struct process *process, bool same_task)
{
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	g_autofree char *program = NULL;
	unsigned new_gates = 0;

	/* Probes go by a process's first thread, and an exec by another has replaced that. */
	if (!same_task)
		detach(follower, process);
	else if (!process->expects_exec)
		forget_image(follower, process);
	process->expects_exec = false;
	scan_late(follower, process, "a new program");
	/* On a whole machine no loader is held, so look ahead at what this one will load. */
	program = follower->programs->config.machine ? gp_proc_link(process->pid, "exe") : NULL;
	if (program && open_in(follower, process->pid, program)) {
		gp_objects_needed(follower->programs->plan->objects, process->pid,
				  open_in(follower, process->pid, program), objects);
		note_failure(follower, attach_objects(follower, process, objects, &new_gates));
	}
	if (new_gates)
		note_unseen(follower, "a library", " could be probed only after it was loaded");
}

void kernel_follow_message(struct kernel_follower *follower, const struct process_message *message)
{
	pid_t pid = (pid_t)message->pid;
	struct process *process;

	if (!pid)
		return;
	if (message->kind == MESSAGE_EXIT) {
		process = find_process(follower, pid);
		if (follower->programs->config.shared_scopes & 1 << GP_SCOPE_PROCESS)
			end_pool(follower, pid);
		if (process)
			detach(follower, process);
		g_hash_table_remove(follower->processes, GINT_TO_POINTER(pid));
	} else if (!follower->programs->config.frames || follower->programs->board->stopped) {
		return;
	} else if (message->kind == MESSAGE_EXEC) {
		follow_exec(follower, process_of(follower, pid), message->in_hand);
	} else if (!message->in_hand) {
		process = find_process(follower, (pid_t)message->parent);
		/* It may well be gone by now, having run unprobed from first to last. */
		if (process && process->has_gates)
			note_unseen(follower, "a child process", AFTER_ITS_START);
		scan_late(follower, process_of(follower, pid), "a child process");
	}
}

static struct gp_error *add_target(struct kernel_follower *follower, pid_t id, bool counting)
{
	struct target target = { .counting = counting };

	if (bpf_map_update_elem(bpf_map__fd(follower->programs->bpf->maps.targets), &id, &target,
				BPF_ANY))
		return gp_error_errno(errno, NULL, "cannot follow thread %d", id);
	return NULL;
}

static struct gp_error *follow_command(struct kernel_follower *follower, pid_t child)
{
	const char *program = follower->programs->plan->target.program;
	struct process *process = process_of(follower, child);
	unsigned new_gates = 0;

	GP_TRY(add_target(follower, child, false));
	if (!follower->programs->config.frames)
		return NULL;
	process->expects_exec = true;
	GP_TRY(attach_objects(follower, process, follower->programs->plan->known_objects,
			      &new_gates));
	if (program && open_in(follower, child, program))
		return expect(follower, process, program);
	/* A script's interpreter most likely has the shell's loader, which will stop for us. */
	return expect(follower, process, "/bin/sh");
}

static bool is_patched(struct gp_live_code *live, struct gp_object *object, const GArray *uprobes)
{
	g_autoptr(GArray) biases = gp_live_code_biases(live, object);
	uint64_t address;

	GP_EACH(uint64_t, bias, biases)
		GP_EACH(const struct uprobe, uprobe, uprobes)
			if (gp_object_address_of(object, uprobe->file_offset, &address) &&
			    gp_live_code_at(live, object, *bias, address).state == GP_CODE_PATCHED)
				return true;
	return false;
}

/*
 * A uprobe runs the instruction that the file holds, and goes on after it. Where something has
 * patched the code in memory, as the inline engine does, that lands in the middle of the patch.
 */
static struct gp_error *check_unpatched(struct kernel_follower *follower,
					const struct process *process)
{
	g_autoptr(gp_live_code) live = gp_live_code_open(process->pid);

	GP_EACH(const struct gp_mapping, mapping, process->mappings) {
		const struct probe_set *set = kernel_probe_set(follower->probes, mapping->object);

		for (int group = 0; live && group < PROBE_GROUPS; group++)
			if (is_patched(live, mapping->object, set->groups[group]))
				return gp_error_new(GP_ERROR_UNSUPPORTED,
						    "if gateprof started that process, start it "
						    "with --engine kernel",
						    "process %d has had the code of %s patched, "
						    "and a probe there could "
						    "crash it",
						    process->pid, gp_object_path(mapping->object));
	}
	return NULL;
}

static struct gp_error *follow_running(struct kernel_follower *follower, pid_t id,
				       bool whole_process)
{
	pid_t pid = gp_proc_process_of(id) ?: id;
	unsigned new_gates = 0;

	if (whole_process && follower->programs->config.by_tid) {
		g_autoptr(GArray) threads = gp_proc_threads(pid);

		for (unsigned i = 0; i < threads->len; i++)
			GP_TRY(add_target(follower, g_array_index(threads, pid_t, i), true));
	} else {
		GP_TRY(add_target(follower, whole_process ? pid : id, true));
	}
	if (!follower->programs->config.frames)
		return NULL;
	GP_TRY(read_mappings(follower, process_of(follower, pid)));
	GP_TRY(check_unpatched(follower, process_of(follower, pid)));
	return scan(follower, process_of(follower, pid), &new_gates);
}

static struct gp_error *follow_machine(struct kernel_follower *follower)
{
	struct process *all = process_of(follower, 0);
	unsigned new_gates = 0;

	if (!follower->programs->config.frames)
		return NULL;
	GP_TRY(attach_objects(follower, all, follower->programs->plan->known_objects, &new_gates));
	return arm_watches(follower, all, NULL);
}

struct gp_error *kernel_follow_target(struct kernel_follower *follower, pid_t child)
{
	const struct gp_target *target = &follower->programs->plan->target;
	unsigned n_pids = target->pids ? target->pids->len : 0;
	unsigned n_tids = target->tids ? target->tids->len : 0;

	if (target->machine)
		return follow_machine(follower);
	for (unsigned i = 0; i < n_pids; i++)
		GP_TRY(follow_running(follower, g_array_index(target->pids, pid_t, i), true));
	for (unsigned i = 0; i < n_tids; i++)
		GP_TRY(follow_running(follower, g_array_index(target->tids, pid_t, i), false));
	/* Beside -p or -t, a command only says how long to measure. */
	return child && !n_pids && !n_tids ? follow_command(follower, child) : NULL;
}

void kernel_let_go(struct kernel_follower *follower)
{
	GHashTableIter processes;
	void *process;

	g_hash_table_iter_init(&processes, follower->processes);
	while (g_hash_table_iter_next(&processes, NULL, &process))
		detach(follower, process);
}
