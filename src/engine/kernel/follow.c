/*
 * A thread that is about to load, fork or exec is held until the new code has its probes. What
 * slips past the holds is probed late, and the counts are marked. So are they if a process turns
 * out to have lost a probe: each is looked at as it ends or execs, as the run ends, and in turn
 * while it runs.
 */
#include "engine/kernel/follow.h"

#include "base/clock.h"
#include "engine/debuggers.h"
#include "engine/kernel/processes.h"
#include "engine/kernel/remap.h"
#include "engine/kernel/targets.h"
#include "engine/kernel/vouch.h"
#include "engine/live_code.h"
#include "linux/proc.h"
#include "plan/target.h"

#define TICK_NS 100000000
#define REST_PER_CHECK 200 /* times as long as a check took: they get 0.5% of a CPU at most */
#define DEBUGGER_GRACE_NS 1000000000 /* a debugger starts by tracing a few short-lived children */
#define MAX_ROUNDS_OF_DESCENDANTS 4

struct kernel_follower {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	struct kernel_probes *probes;
	struct kernel_closer *closer;
	struct gp_tally *notes;
	struct kernel_attachments *attachments;
	struct kernel_processes *processes;

	bool missed_code, gates_are_out, has_let_go;
	GHashTable *hopeless; /* pids whose probes cannot be put back */
	GHashTable *
		debugged; /* tids; while there is one, or until `debugged_ns`, all probes are out */
	uint64_t debugged_ns;
	uint64_t timeouts; /* the board's, when every process was last scanned */
	uint64_t tick_ns, check_ns;
	GArray *to_check; /* pid_t */
};

struct kernel_follower *kernel_follower_new(const struct kernel_programs *programs,
					    struct kernel_tables *tables,
					    struct kernel_probes *probes,
					    struct kernel_closer *closer, struct gp_tally *notes)
{
	struct kernel_follower *follower = g_new(struct kernel_follower, 1);

	*follower = (struct kernel_follower){ programs, tables, probes, closer, notes };
	follower->attachments = kernel_attachments_new(programs, probes, closer, notes);
	follower->processes =
		kernel_processes_new(programs, tables, probes, closer, follower->attachments);
	follower->hopeless = g_hash_table_new(NULL, NULL);
	follower->debugged = g_hash_table_new(NULL, NULL);
	follower->to_check = GP_ARRAY_OF(pid_t);
	return follower;
}

void kernel_follower_free(struct kernel_follower *follower)
{
	kernel_processes_free(follower->processes);
	kernel_attachments_free(follower->attachments);
	g_hash_table_unref(follower->hopeless);
	g_hash_table_unref(follower->debugged);
	g_array_unref(follower->to_check);
	g_free(follower);
}

bool kernel_follower_missed_code(const struct kernel_follower *follower)
{
	return follower->missed_code || kernel_misses_a_process(follower->attachments);
}

unsigned kernel_follower_most_links(const struct kernel_follower *follower)
{
	return kernel_most_links(follower->attachments);
}

void kernel_follower_list(const struct kernel_follower *follower, GArray *pids)
{
	kernel_list_processes(follower->processes, pids);
}

struct gp_object *kernel_object_at(struct kernel_follower *follower, pid_t pid, uint64_t address,
				   uint64_t *file_offset)
{
	return kernel_process_object_at(follower->processes, pid, address, file_offset);
}

__attribute__((format(printf, 2, 3))) static void mark(struct kernel_follower *follower,
						       const char *format, ...)
{
	g_autofree char *reason = NULL;
	va_list arguments;

	va_start(arguments, format);
	reason = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	follower->missed_code = true;
	gp_tally_note(follower->notes, GP_WHOLE, "spans may be missing: %s", reason);
}

/* A process that has gone needs no probes; any other failure leaves a hole in the counts. */
static void mark_failure(struct kernel_follower *follower, struct gp_error *failure)
{
	g_autoptr(gp_error) error = failure;

	if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
		mark(follower, "%s%s%s", gp_error_message(error),
		     gp_error_remedy(error) ? "; " : "", gp_error_remedy(error) ?: "");
}

/* NULL for what is no ELF file. */
static struct gp_object *open_in(struct kernel_follower *follower, pid_t pid, const char *path)
{
	struct gp_object *program = NULL;

	if (path)
		gp_error_free(
			gp_objects_open(follower->programs->plan->objects, pid, path, &program));
	return program;
}

static void scan(struct kernel_follower *follower, pid_t pid)
{
	mark_failure(follower, kernel_scan(follower->processes, pid, false, &(bool){ false }));
}

static void scan_late(struct kernel_follower *follower, pid_t pid, const char *what)
{
	bool new_gates = false;

	mark_failure(follower, kernel_scan(follower->processes, pid, false, &new_gates));
	if (new_gates)
		mark(follower, "%s could be probed only after it had started", what);
}

static void scan_all(struct kernel_follower *follower)
{
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);

	kernel_list_processes(follower->processes, pids);
	GP_EACH(pid_t, pid, pids)
		scan(follower, *pid);
}

static void update_probing(struct kernel_follower *follower)
{
	enum probing probing = follower->gates_are_out ? PROBING_GUARDS : PROBING_ALL;

	if (follower->has_let_go || follower->debugged_ns)
		probing = PROBING_NOTHING;
	if (probing != PROBING_ALL) {
		follower->programs->board->probes_out = true;
		kernel_forget_resumes(follower->processes);
	}
	mark_failure(follower, kernel_set_probing(follower->attachments, probing));
	if (follower->programs->board->probes_out)
		follower->programs->board->epoch++;
	follower->programs->board->probes_out = probing != PROBING_ALL;
}

void kernel_follower_set_probing(struct kernel_follower *follower, bool in)
{
	follower->gates_are_out = !in;
	update_probing(follower);
}

void kernel_follow_new_gates(struct kernel_follower *follower)
{
	update_probing(follower);
	if (follower->programs->config.machine)
		mark_failure(follower, kernel_follow_running(follower));
	else
		scan_all(follower);
}

void kernel_let_go(struct kernel_follower *follower)
{
	follower->has_let_go = true;
	update_probing(follower);
}

static void yield_to_debugger(struct kernel_follower *follower, pid_t tid)
{
	bool were_in = !follower->debugged_ns;

	g_hash_table_add(follower->debugged, GINT_TO_POINTER(tid));
	follower->debugged_ns = gp_now_ns() + DEBUGGER_GRACE_NS;
	if (!were_in)
		return;
	update_probing(follower);
	mark(follower,
	     "the probes were out while a debugger was attached, to leave it its breakpoints");
}

/* Its process is not followed, but may have a link that is for every process. */
static void meet_debugged_stranger(struct kernel_follower *follower, pid_t tid)
{
	g_autoptr(GPtrArray) objects = kernel_objects_for_everyone(follower->attachments);

	for (unsigned i = 0; i < objects->len; i++) {
		if (!gp_process_runs_object(tid, objects->pdata[i]))
			continue;
		if (follower->programs->config.machine)
			yield_to_debugger(follower, tid);
		else
			mark_failure(follower,
				     kernel_stop_sharing(follower->attachments, objects->pdata[i]));
	}
}

static gboolean is_left_alone(void *tid, void *value, void *unused)
{
	return !gp_debugger_of(GPOINTER_TO_INT(tid));
}

static void look_at_debuggers(struct kernel_follower *follower, uint64_t now_ns)
{
	follower->programs->board->last_traced = 0;
	g_hash_table_foreach_remove(follower->debugged, is_left_alone, NULL);
	if (g_hash_table_size(follower->debugged))
		follower->debugged_ns = now_ns + DEBUGGER_GRACE_NS;
	if (!follower->debugged_ns || now_ns < follower->debugged_ns)
		return;
	follower->debugged_ns = 0;
	kernel_follow_new_gates(follower);
}

/* `was_held` says that the process has run no code since it may have lost its probes. */
static void vouch(struct kernel_follower *follower, pid_t pid, bool mend, bool was_held)
{
	struct probe_loss loss = kernel_vouch(
		follower->attachments, follower->probes, pid,
		mend && !g_hash_table_contains(follower->hopeless, GINT_TO_POINTER(pid)));

	if (loss.is_hopeless)
		g_hash_table_add(follower->hopeless, GINT_TO_POINTER(pid));
	/* A remap that this look has caught half done still waits for this thread to finish it. */
	if (mend && !g_strcmp0(loss.reason, KERNEL_REMAPPED) &&
	    __atomic_load_n(&follower->programs->board->remaps, __ATOMIC_SEQ_CST))
		return;
	if (loss.object && !(was_held && loss.is_mended))
		mark(follower, "the code of %s %s", gp_object_path(loss.object), loss.reason);
}

static void mark_remapped(struct kernel_follower *follower, pid_t pid)
{
	const GPtrArray *known = follower->programs->plan->known_objects;

	for (unsigned i = 0; i < known->len; i++)
		if (kernel_has_remapped(follower->probes, pid, known->pdata[i]))
			mark(follower, "the code of %s " KERNEL_REMAPPED,
			     gp_object_path(known->pdata[i]));
}

/* The copies may be gone again before the process is looked at. */
static void mark_injected_copies(struct kernel_follower *follower)
{
	uint32_t pid = __atomic_exchange_n(&follower->programs->board->copied_by_injector, 0,
					   __ATOMIC_RELAXED);

	if (pid)
		mark(follower, "another gateprof put code of process %u where no probe fires", pid);
}

void kernel_vouch_for_all(struct kernel_follower *follower)
{
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);

	mark_injected_copies(follower);
	kernel_list_processes(follower->processes, pids);
	GP_EACH(pid_t, pid, pids)
		if (kernel_process_has_gates(follower->processes, *pid))
			vouch(follower, *pid, false, false);
}

static void check_next_process(struct kernel_follower *follower, uint64_t now_ns)
{
	GArray *pids = follower->to_check;
	pid_t pid;

	if (!pids->len)
		kernel_list_processes(follower->processes, pids);
	if (!pids->len)
		return;
	pid = g_array_index(pids, pid_t, pids->len - 1);
	g_array_set_size(pids, pids->len - 1);
	if (kernel_process_has_gates(follower->processes, pid))
		vouch(follower, pid, true, false);
	follower->check_ns =
		now_ns + MIN(REST_PER_CHECK * (gp_now_ns() - now_ns), 100ull * TICK_NS);
}

void kernel_follower_tick(struct kernel_follower *follower)
{
	struct board *board = follower->programs->board;
	uint64_t now_ns = gp_now_ns(), trapped;

	if (now_ns < follower->tick_ns || board->stopped || !follower->programs->config.frames)
		return;
	follower->tick_ns = now_ns + TICK_NS / 2;
	look_at_debuggers(follower, now_ns);
	mark_injected_copies(follower);
	trapped = __atomic_exchange_n(&board->bystander_uprobe, 0, __ATOMIC_RELAXED);
	if (trapped)
		mark_failure(follower,
			     kernel_stop_sharing(follower->attachments,
						 kernel_object_of(follower->probes, trapped)));
	/* Nothing else tells of a library that was loaded without a hold. */
	if (follower->timeouts != board->timeouts) {
		follower->timeouts = board->timeouts;
		scan_all(follower);
	}
	if (now_ns >= follower->check_ns)
		check_next_process(follower, gp_now_ns());
}

/* Whether the held thread is all of its process, so that nothing has run meanwhile. */
static bool holds_process(const struct hold_job *job)
{
	struct gp_task_status status;

	return job->is_stopped && gp_proc_status((pid_t)job->request.tid, &status) &&
	       status.threads == 1 && status.state == 't';
}

static void serve_remap(struct kernel_follower *follower, struct hold_job *job)
{
	pid_t pid = (pid_t)job->request.pid;
	bool on_machine = follower->programs->config.machine;
	g_autoptr(GPtrArray) objects =
		kernel_attached_objects(follower->attachments, on_machine ? 0 : pid);
	unsigned pages = 0;

	/* A process that ran before the start is not known, and would be held at every such call.
	 */
	if (on_machine && !job->has_returned &&
	    !kernel_process_is_scanned(follower->processes, pid))
		scan(follower, pid);
	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		g_autoptr(GArray) uprobes = kernel_uprobes_in(follower->processes, pid, object);
		unsigned moved = uprobes->len ? kernel_follow_remap(job, object, uprobes) : 0;

		pages += moved;
		if (!moved)
			continue;
		/* Another process that runs the object would do the same, and nothing would hold
		 * it. */
		mark_failure(follower, kernel_stop_sharing(follower->attachments, object));
		if (kernel_probe_set(follower->probes, object)->has_gates && !holds_process(job))
			mark(follower, "the code of %s was moved while other threads ran",
			     gp_object_path(object));
	}
	if (job->pages_left && pages >= job->pages_left)
		job->order.count = 0;
	if (job->order.count)
		job->pages_left = pages;
	/* There, nothing else looks at a process again. */
	else if (on_machine && pages && job->has_returned)
		mark_remapped(follower, pid);
}

static void serve_exec(struct kernel_follower *follower, pid_t pid, const char *path)
{
	struct gp_object *program = open_in(follower, pid, path);

	if (kernel_process_has_gates(follower->processes, pid))
		vouch(follower, pid, false, false);
	if (program)
		mark_failure(follower, kernel_expect_exec(follower->processes, pid, program));
}

static void mark_lost_returns(struct kernel_follower *follower, const struct tail_gates *left)
{
	for (unsigned i = 0; i < MIN(left->count, MAX_TAIL_GATES); i++)
		kernel_gate(follower->programs, left->gates[i])->lost_returns = true;
	if (left->count > MAX_TAIL_GATES)
		mark(follower, "a tail call of many gates returns to code that cannot be probed");
}

void kernel_serve_hold(struct kernel_follower *follower, struct hold_job *job)
{
	const struct hold_request *request = &job->request;
	pid_t pid = job->child ?: (pid_t)request->pid;

	/* A job can outlive its thread, and the news of an exit may have come first. */
	if (!gp_proc_thread_lives(job->child ?: (pid_t)request->tid))
		return;
	if (!job->is_stopped && gp_debugger_of((pid_t)request->tid)) {
		yield_to_debugger(follower, (pid_t)request->tid);
		kernel_closer_wait(follower->closer);
	}
	if (request->hold == HOLD_TAIL) {
		if (!follower->debugged_ns &&
		    !kernel_follow_tail_call(follower->processes, pid, request->address))
			mark_lost_returns(follower, &request->tail_gates);
	} else if (request->hold == HOLD_EXEC) {
		serve_exec(follower, pid, request->path);
	} else if (request->hold == HOLD_EXIT) {
		vouch(follower, pid, false, false);
	} else if (request->hold == HOLD_DISCARD) {
		if (job->has_returned)
			vouch(follower, pid, true, holds_process(job));
	} else if (HOLD_CHANGES_MEMORY(request->hold)) {
		serve_remap(follower, job);
	} else {
		scan(follower, pid);
	}
}

static void follow_exec(struct kernel_follower *follower, pid_t pid, bool same_task)
{
	g_autoptr(GPtrArray) objects = g_ptr_array_new();
	g_autofree char *path =
		follower->programs->config.machine ? gp_proc_link(pid, "exe") : NULL;
	struct gp_object *program = open_in(follower, pid, path);
	bool new_gates = false;

	g_hash_table_remove(follower->hopeless, GINT_TO_POINTER(pid));
	kernel_after_exec(follower->processes, pid, same_task);
	scan_late(follower, pid, "a new program");
	if (!program)
		return;
	/* On a whole machine no loader is held, so look ahead at what this one will load. */
	gp_objects_needed(follower->programs->plan->objects, pid, program, objects);
	mark_failure(follower, kernel_probe_objects(follower->processes, pid, objects, &new_gates));
	if (new_gates)
		mark(follower, "a library could be probed only after it was loaded");
}

void kernel_follow_message(struct kernel_follower *follower, const struct process_message *message)
{
	const struct config *config = &follower->programs->config;
	pid_t pid = (pid_t)message->pid;

	if (!pid)
		return;
	if (message->kind == MESSAGE_EXIT) {
		kernel_cut_parked(follower->programs, pid);
		if (config->shared_scopes & 1 << GP_SCOPE_PROCESS)
			kernel_end_pool(follower->programs, kernel_gate_count(follower->tables),
					pid);
		kernel_after_exit(follower->processes, pid);
		g_hash_table_remove(follower->hopeless, GINT_TO_POINTER(pid));
	} else if (!config->frames || follower->programs->board->stopped) {
		return;
	} else if (message->kind == MESSAGE_EXEC) {
		follow_exec(follower, pid, message->in_hand);
	} else if (message->kind == MESSAGE_TRACED) {
		if (gp_debugger_of(pid))
			(message->in_hand ? yield_to_debugger : meet_debugged_stranger)(follower,
											pid);
	} else if (!message->in_hand) {
		/* It may well be gone by now, having run unprobed from first to last. */
		if (kernel_process_has_gates(follower->processes, (pid_t)message->parent))
			mark(follower, "a child process could be probed only after it had started");
		scan_late(follower, pid, "a child process");
	}
}

struct gp_error *kernel_follow_command(struct kernel_follower *follower, pid_t child)
{
	const struct gp_plan *plan = follower->programs->plan;
	struct gp_object *program;

	GP_TRY(kernel_add_target(follower->programs, child, false));
	if (!follower->programs->config.frames)
		return NULL;
	GP_TRY(kernel_probe_objects(follower->processes, child, plan->known_objects,
				    &(bool){ false }));
	/* A script's interpreter most likely has the shell's loader, which will stop for us. */
	program = open_in(follower, child, plan->target.program)
			  ?: open_in(follower, child, "/bin/sh");
	return program ? kernel_expect_exec(follower->processes, child, program) : NULL;
}

static struct gp_error *follow_process(struct kernel_follower *follower, pid_t pid)
{
	if (!follower->programs->config.frames)
		return NULL;
	GP_TRY(gp_check_no_debugger(pid));
	GP_TRY(kernel_scan(follower->processes, pid, true, &(bool){ false }));
	if (follower->programs->board->stopped)
		return NULL;
	/* An object with no code left in its file's pages is in no scan. */
	mark_remapped(follower, pid);
	vouch(follower, pid, false, false);
	return NULL;
}

/* From `first` on. All are made targets first, so that none is taken for a bystander. */
static struct gp_error *follow_processes(struct kernel_follower *follower, unsigned first)
{
	const struct gp_target *target = &follower->programs->plan->target;
	const pid_t *pids = (const pid_t *)target->pids->data;

	for (unsigned i = first; i < target->pids->len; i++)
		GP_TRY(kernel_add_process(follower->programs, pids[i]));
	for (unsigned i = first; i < target->pids->len; i++) {
		struct gp_error *error = follow_process(follower, pids[i]);

		if (error && i < target->n_named)
			return error;
		mark_failure(follower, error);
	}
	return NULL;
}

struct gp_error *kernel_follow_one(struct kernel_follower *follower, pid_t pid)
{
	GP_TRY(kernel_add_process(follower->programs, pid));
	return follow_process(follower, pid);
}

struct gp_error *kernel_follow_running(struct kernel_follower *follower)
{
	struct gp_plan *plan = follower->programs->plan;
	struct gp_target *target = &plan->target;

	if (target->machine)
		return follower->programs->config.frames
			       ? kernel_probe_objects(follower->processes, 0, plan->known_objects,
						      &(bool){ false })
			       : NULL;
	GP_EACH(pid_t, tid, target->tids) {
		GP_TRY(kernel_add_target(follower->programs, *tid, true));
		GP_TRY(follow_process(follower, gp_proc_process_of(*tid) ?: *tid));
	}
	/* A process can fork between being listed and becoming a target. */
	for (unsigned round = 0, done = 0;
	     round < MAX_ROUNDS_OF_DESCENDANTS && done < target->pids->len; round++) {
		GP_TRY(follow_processes(follower, done));
		done = target->pids->len;
		gp_target_add_descendants(target);
	}
	return NULL;
}
