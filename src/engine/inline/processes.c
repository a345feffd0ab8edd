/*
 * No list of the processes with an agent can be kept, since a fork makes one without a word. They
 * are found in /proc instead, among those that were attached to and those that have started since.
 */
#include "engine/inline/processes.h"

#include "base/array.h"
#include "base/clock.h"

#include "linux/maps.h"
#include "linux/proc.h"
#include "plan/target.h"

#include <errno.h>

#include <string.h>

#define MOST_RANGES 65536
#define FIRST_PAUSE_US 500
#define LONGEST_PAUSE_US 50000
#define PATIENCE_NS UINT64_C(3000000000)
#define FEWEST_TRIES 20 /* on a busy machine, a few take all the patience */
#define OVERDUE_NS UINT64_C(2000000000)
#define MOST_ROUNDS 64 /* of looking for children that were forked meanwhile */

struct arrival {
	uint64_t since_ns;
	char *program;
	char *refusal; /* why it gets no agent, and is held for another engine; or NULL */
};

struct gp_processes {
	struct gp_processes_parts parts;
	GHashTable *strangers; /* the pids that ran before we did, less those attached to */
	uint64_t strangers_ns; /* since boot, when they were listed */
	GArray *code;	       /* struct gp_own_code, by rising start */
	struct gp_job *job;
	GHashTable *arrivals; /* pid -> struct arrival: its agent has yet to speak */
};

static void free_arrival(void *pointer)
{
	struct arrival *arrival = pointer;

	g_free(arrival->program);
	g_free(arrival->refusal);
	g_free(arrival);
}

static uint64_t ns_since_boot(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

struct gp_processes *gp_processes_new(struct gp_processes_parts parts)
{
	struct gp_processes *processes = g_new(struct gp_processes, 1);
	g_autoptr(GArray) pids = gp_proc_processes();

	*processes = (struct gp_processes){ parts,
					    g_hash_table_new(NULL, NULL),
					    ns_since_boot(),
					    GP_ARRAY_OF(struct gp_own_code),
					    g_new(struct gp_job, 1),
					    g_hash_table_new_full(NULL, NULL, NULL, free_arrival) };
	GP_EACH(pid_t, pid, pids)
		g_hash_table_add(processes->strangers, GINT_TO_POINTER(*pid));
	return processes;
}

void gp_processes_free(struct gp_processes *processes)
{
	g_hash_table_unref(processes->strangers);
	g_array_unref(processes->code);
	g_free(processes->job);
	g_hash_table_unref(processes->arrivals);
	g_free(processes);
}

void gp_processes_add_code(struct gp_processes *processes, const struct gp_own_code *code)
{
	GArray *all = processes->code;

	if (all->len < MOST_RANGES)
		g_array_insert_vals(
			all, gp_first_from(all->data, all->len, sizeof(*code), code->start + 1),
			code, 1);
}

/* A child has its parent's trampolines, and no other code comes to lie where they do. */
static const struct gp_own_code *code_at(const struct gp_processes *processes, uint64_t address)
{
	const struct gp_own_code *all = (const void *)processes->code->data;
	size_t after = gp_first_from(all, processes->code->len, sizeof(*all), address + 1);

	return after && address - all[after - 1].start < all[after - 1].bytes ? &all[after - 1]
									      : NULL;
}

bool gp_processes_is_agent_code(const struct gp_processes *processes, uint64_t address)
{
	return code_at(processes, address);
}

uint64_t gp_processes_own_address(const struct gp_processes *processes, uint64_t address)
{
	const struct gp_own_code *code = code_at(processes, address);
	uint64_t original = code ? gp_patch_sets_original(processes->parts.sets, code->object,
							  address - code->start)
				 : 0;

	return original ? code->bias + original : address;
}

struct gp_error *gp_processes_follow(struct gp_processes *processes, const struct gp_exec *exec,
				     const char *refusal)
{
	struct arrival *arrival;

	GP_TRY(gp_injector_ask(processes->parts.injector, refusal ? GP_JOB_HOLD : GP_JOB_FOLLOW,
			       exec->tid, exec->agent));
	arrival = g_new(struct arrival, 1);
	*arrival = (struct arrival){ gp_now_ns(), g_strdup(exec->program), g_strdup(refusal) };
	g_hash_table_insert(processes->arrivals, GINT_TO_POINTER(exec->pid), arrival);
	g_hash_table_remove(processes->strangers, GINT_TO_POINTER(exec->pid));
	return NULL;
}

/* Any sooner, and the other engine's probes would land on ours, in a parent of vfork() too. */
void gp_processes_hand_over(struct gp_processes *processes)
{
	const struct gp_sink *sink = processes->parts.sink;
	pid_t pid = gp_injector_take_held(processes->parts.channel);
	const struct arrival *arrival =
		g_hash_table_lookup(processes->arrivals, GINT_TO_POINTER(pid));
	g_autoptr(gp_error) error = NULL;

	if (!pid)
		return;
	if (arrival && sink->hand_over)
		error = sink->hand_over(sink->context, pid);
	gp_injector_release_held(processes->parts.channel);
	if (error)
		gp_inline_mark(processes->parts.notes, GP_UNFOLLOWED,
			       "%s was not measured: %s; and for the kernel engine, %s",
			       arrival->program, arrival->refusal, gp_error_message(error));
	gp_processes_arrived(processes, pid);
}

void gp_processes_cancel(struct gp_processes *processes, pid_t pid, pid_t tid)
{
	if (gp_processes_arrived(processes, pid))
		gp_error_free(gp_injector_ask(processes->parts.injector, GP_JOB_CANCEL, tid, 0));
}

bool gp_processes_arrived(struct gp_processes *processes, pid_t pid)
{
	return g_hash_table_remove(processes->arrivals, GINT_TO_POINTER(pid));
}

static gboolean is_under_way(void *pid, void *arrival, void *unused)
{
	return gp_now_ns() - ((struct arrival *)arrival)->since_ns < OVERDUE_NS &&
	       gp_proc_thread_lives(GPOINTER_TO_INT(pid));
}

void gp_processes_check_arrivals(struct gp_processes *processes, bool at_end)
{
	GHashTableIter next;
	struct arrival *arrival;
	void *pid;

	/* Those that are starting would else be left with an agent that nobody takes out. */
	while (at_end && g_hash_table_find(processes->arrivals, is_under_way, NULL)) {
		processes->parts.serve(processes->parts.context);
		g_usleep(FIRST_PAUSE_US);
	}
	g_hash_table_iter_init(&next, processes->arrivals);
	while (g_hash_table_iter_next(&next, &pid, (void **)&arrival))
		if (is_under_way(pid, arrival, NULL))
			continue;
		else if (arrival->refusal)
			gp_inline_mark(processes->parts.notes, GP_UNFOLLOWED,
				       "%s was not measured: %s", arrival->program,
				       arrival->refusal);
		else
			gp_inline_mark(processes->parts.notes, GP_UNFOLLOWED,
				       "the agent never started in %s", arrival->program);
}

static bool find_bias(const struct gp_mapping *mapping, uint64_t *bias)
{
	GP_EACH(struct gp_segment, segment, gp_object_segments(mapping->object)) {
		if (segment->executable &&
		    mapping->file_offset >= (segment->offset & -GP_PAGE_BYTES) &&
		    mapping->file_offset < segment->offset + segment->size) {
			*bias = mapping->start -
				(segment->address - segment->offset + mapping->file_offset);
			return true;
		}
	}
	return false;
}

GArray *gp_loaded_objects(struct gp_plan *plan, pid_t tid, GArray *maps)
{
	g_autoptr(GArray) mappings = GP_ARRAY_OF(struct gp_mapping);
	GArray *objects = GP_ARRAY_OF(struct gp_loaded);
	struct gp_loaded last = { 0 };

	if (maps)
		gp_objects_in_maps(plan->objects, tid, maps, mappings);
	GP_EACH(struct gp_mapping, mapping, mappings) {
		struct gp_loaded loaded = { mapping->object };

		if (!find_bias(mapping, &loaded.bias) ||
		    (loaded.object == last.object && loaded.bias == last.bias))
			continue;
		g_array_append_val(objects, loaded);
		last = loaded;
	}
	return objects;
}

/* A main thread that has ended shows no memory, though the others run on. */
static GArray *maps_of(pid_t pid, pid_t *tid)
{
	GArray *maps = gp_proc_maps(*tid = pid);
	g_autoptr(GArray) tids = maps && !maps->len ? gp_proc_threads(pid) : NULL;

	for (unsigned i = 1; tids && i < tids->len && !(maps && maps->len); i++) {
		gp_array_clear(&maps);
		maps = gp_proc_maps(*tid = g_array_index(tids, pid_t, i));
	}
	return maps;
}

static uint64_t own_agent(const struct gp_processes *processes, const GArray *maps)
{
	uint64_t agent = 0, inode;
	unsigned index = 0;

	while (maps && (agent = gp_next_agent(maps, &index, &inode)) &&
	       inode != processes->parts.channel->inodes[GP_FILE_CONTROL])
		;
	return agent;
}

static bool has_own_agent(const struct gp_processes *processes, pid_t pid)
{
	pid_t tid;
	g_autoptr(GArray) maps = maps_of(pid, &tid);

	return own_agent(processes, maps);
}

/* Ids come round again, but not within a short run. */
static bool is_stranger(const struct gp_processes *processes, pid_t pid)
{
	return g_hash_table_contains(processes->strangers, GINT_TO_POINTER(pid)) &&
	       (ns_since_boot() - processes->strangers_ns < UINT64_C(1000000000) ||
		gp_proc_start_ns(pid) < processes->strangers_ns - 20000000);
}

void gp_processes_list(struct gp_processes *processes, GArray *pids)
{
	g_autoptr(GArray) all = gp_proc_processes();

	GP_EACH(pid_t, pid, all)
		if (!is_stranger(processes, *pid) && has_own_agent(processes, *pid))
			g_array_append_val(pids, *pid);
}

static struct gp_job *begin_job(struct gp_processes *processes, enum gp_job_kind kind, pid_t pid)
{
	struct gp_job *job = processes->job;

	memset(job, 0, offsetof(struct gp_job, sets));
	job->kind = kind;
	job->pid = pid;
	return job;
}

/* What to do to a process. `agent` is another gateprof's, or 0 for ours. */
struct step {
	struct gp_error *(*take)(struct gp_processes *processes, pid_t pid,
				 const struct step *step);
	bool may_load;
	enum gp_dropping dropping;
	uint64_t agent;
};

static void take_report(struct gp_processes *processes, const struct gp_job_report *report,
			const GArray *objects)
{
	const char *refused = "an object";

	for (unsigned i = 0; i < report->n_ranges; i++)
		gp_processes_add_code(processes, &report->ranges[i]);
	for (unsigned i = 0; i < report->n_left_out; i++)
		gp_patch_sets_note_left_out(processes->parts.sets, report->left_out[i].patch_set,
					    report->left_out[i].first_patch);
	GP_EACH(struct gp_loaded, loaded, objects)
		if (loaded->bias == report->refused_bias)
			refused = gp_object_path(loaded->object);
	if (report->n_refused)
		gp_inline_mark(processes->parts.notes, GP_UNPATCHED,
			       "%s could not be patched: its code is not the file's, as under a "
			       "debugger or another tool's probes, or there is no room near it",
			       refused);
	if (report->n_exposed)
		gp_inline_mark(
			processes->parts.notes, GP_UNPATCHED,
			"code that can be neither made writable nor replaced was not patched, "
			"since another tool's uprobe could then crash it: use --engine kernel, "
			"or --engine inline if no such tool will run");
}

static struct gp_error *sync_once(struct gp_processes *processes, pid_t pid,
				  const struct step *step)
{
	pid_t tid;
	g_autoptr(GArray) maps = maps_of(pid, &tid);
	g_autoptr(GArray) objects = NULL;
	struct gp_job_report report;
	struct gp_job *job;

	if (!maps && errno == EACCES)
		return gp_error_errno(errno, NULL, "its mappings cannot be read");
	if (!maps || !maps->len || (!step->may_load && !own_agent(processes, maps)))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "it has ended");
	job = begin_job(processes, GP_JOB_SYNC, pid);
	job->agent = own_agent(processes, maps);
	job->dropping = step->dropping;
	job->may_expose = !g_strcmp0(processes->parts.plan->spec->engine, "inline");
	job->code_digest = gp_code_digest(maps);
	objects = gp_loaded_objects(processes->parts.plan, tid, maps);
	GP_EACH(struct gp_loaded, loaded, objects) {
		uint32_t set = gp_patch_sets_get(processes->parts.sets, loaded->object);

		if (job->n_sets < GP_MODULES)
			job->sets[job->n_sets++] = (struct gp_placed_set){ loaded->bias, set };
	}
	GP_TRY(gp_injector_do(processes->parts.injector, job, &report));
	take_report(processes, &report, objects);
	return NULL;
}

/* `agent` is another gateprof's, or 0 for ours. */
static struct gp_error *remove_agent(struct gp_processes *processes, pid_t pid, uint64_t agent,
				     pid_t asker, struct gp_job_report *report)
{
	pid_t tid;
	g_autoptr(GArray) maps = agent ? NULL : maps_of(pid, &tid);
	struct gp_job *job = begin_job(processes, GP_JOB_REMOVE, pid);
	struct gp_error *error;

	job->asker = asker;
	job->agent = agent ?: own_agent(processes, maps);
	error = job->agent ? gp_injector_do(processes->parts.injector, job, report) : NULL;
	if (report->lost_patches && !agent)
		gp_inline_mark(processes->parts.notes, GP_PATCHES_GONE,
			       "process %d discarded or replaced pages of its code", pid);
	return error;
}

static struct gp_error *remove_once(struct gp_processes *processes, pid_t pid,
				    const struct step *step)
{
	return remove_agent(processes, pid, step->agent, 0, &(struct gp_job_report){ 0 });
}

struct gp_error *gp_processes_unpatch(struct gp_processes *processes, pid_t pid, pid_t asker,
				      uint64_t *selector)
{
	struct gp_job_report report = { 0 };
	g_autoptr(gp_error) error = remove_agent(processes, pid, 0, asker, &report);

	*selector = report.selector;
	return report.patches_are_out ? NULL : g_steal_pointer(&error);
}

static bool has_code(const struct gp_error *error, enum gp_error_code code)
{
	return error && gp_error_code(error) == code;
}

/* Tries again while the process is busy. One that has ended is no error. */
static struct gp_error *persist(struct gp_processes *processes, pid_t pid, struct step step)
{
	uint64_t deadline = gp_now_ns() + PATIENCE_NS;

	for (unsigned tries = 1, pause_us = FIRST_PAUSE_US;;
	     tries++, pause_us = MIN(pause_us * 3 / 2, LONGEST_PAUSE_US)) {
		g_autoptr(gp_error) error = step.take(processes, pid, &step);

		if (has_code(error, GP_ERROR_NOT_FOUND))
			return NULL;
		if (!has_code(error, GP_ERROR_BUSY) ||
		    (gp_now_ns() > deadline && tries >= FEWEST_TRIES))
			return g_steal_pointer(&error);
		for (unsigned slept_us = 0; slept_us < pause_us; slept_us += FIRST_PAUSE_US) {
			processes->parts.serve(processes->parts.context);
			g_usleep(FIRST_PAUSE_US);
		}
	}
}

struct gp_error *gp_processes_sync(struct gp_processes *processes, pid_t pid)
{
	return sync_once(processes, pid, &(struct step){ 0 });
}

static struct gp_error *ask_about_agent(struct gp_processes *processes, enum gp_job_kind kind,
					pid_t pid)
{
	pid_t tid;
	g_autoptr(GArray) maps = maps_of(pid, &tid);
	uint64_t agent = own_agent(processes, maps);

	if (!agent)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "it has no agent");
	return gp_injector_ask(processes->parts.injector, kind, pid, agent);
}

struct gp_error *gp_processes_yield(struct gp_processes *processes, pid_t pid)
{
	return ask_about_agent(processes, GP_JOB_YIELD, pid);
}

struct gp_error *gp_processes_recall(struct gp_processes *processes)
{
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);
	struct gp_error *first = NULL;

	gp_processes_list(processes, pids);
	GP_EACH(pid_t, pid, pids) {
		g_autoptr(gp_error) error = ask_about_agent(processes, GP_JOB_RECALL, *pid);

		if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
			gp_error_keep_first(&first, g_steal_pointer(&error));
	}
	return first;
}

struct gp_error *gp_processes_resume(struct gp_processes *processes, pid_t pid)
{
	return sync_once(processes, pid, &(struct step){ .dropping = GP_DROP_ALL });
}

/* A process may fork while it waits for its turn, so this looks until it finds no new one. */
static void for_all(struct gp_processes *processes, struct step step,
		    void (*failed)(struct gp_processes *, pid_t, const struct gp_error *))
{
	g_autoptr(GHashTable) done = g_hash_table_new(NULL, NULL);
	bool found = true;

	for (unsigned round = 0; found && round < MOST_ROUNDS; round++) {
		g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);

		found = false;
		gp_processes_list(processes, pids);
		GP_EACH(pid_t, pid, pids) {
			g_autoptr(gp_error) error = NULL;

			if (!g_hash_table_add(done, GINT_TO_POINTER(*pid)))
				continue;
			found = true;
			error = persist(processes, *pid, step);
			if (error)
				failed(processes, *pid, error);
			processes->parts.serve(processes->parts.context);
		}
	}
}

static void mark_unpatched(struct gp_processes *processes, pid_t pid, const struct gp_error *error)
{
	gp_inline_mark(processes->parts.notes, GP_UNPATCHED, "process %d could not be patched: %s",
		       pid, gp_error_message(error));
}

void gp_processes_sync_all(struct gp_processes *processes, enum gp_dropping dropping)
{
	for_all(processes, (struct step){ sync_once, .dropping = dropping }, mark_unpatched);
}

static void note_left_behind(struct gp_processes *processes, pid_t pid,
			     const struct gp_error *error)
{
	gp_inline_note(processes->parts.notes,
		       "the agent stays in process %d, idle, until the next attach: %s", pid,
		       gp_error_message(error));
}

void gp_processes_leave(struct gp_processes *processes)
{
	for_all(processes, (struct step){ remove_once }, note_left_behind);
}

/* An agent that cannot be unmapped has still lost its patches, and is in nobody's way. */
static struct gp_error *clear_up(struct gp_processes *processes, pid_t pid)
{
	pid_t tid;
	g_autoptr(GArray) maps = maps_of(pid, &tid);
	uint64_t agent, inode;

	for (unsigned index = 0; maps && (agent = gp_next_agent(maps, &index, &inode));) {
		g_autoptr(gp_error) error = NULL;

		if (inode == processes->parts.channel->inodes[GP_FILE_CONTROL])
			continue;
		if (gp_agent_is_served(tid, agent))
			return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
					    "another gateprof is attached to it");
		error = persist(processes, pid, (struct step){ remove_once, .agent = agent });
		if (error && !has_code(error, GP_ERROR_BUSY))
			return g_steal_pointer(&error);
	}
	return NULL;
}

static struct gp_error *attach_one(struct gp_processes *processes, pid_t pid)
{
	g_hash_table_remove(processes->strangers, GINT_TO_POINTER(pid));
	if (has_own_agent(processes, pid))
		return NULL;
	GP_TRY(clear_up(processes, pid));
	return persist(processes, pid, (struct step){ sync_once, .may_load = true });
}

static struct gp_error *attach_named(struct gp_processes *processes, pid_t pid)
{
	struct gp_error *error = pid ? attach_one(processes, pid) : NULL;

	if (!error)
		return NULL;
	gp_processes_leave(processes);
	return gp_error_prefix(error, "cannot attach to process %d", pid);
}

struct gp_error *gp_processes_attach(struct gp_processes *processes)
{
	struct gp_target *target = &processes->parts.plan->target;
	g_autoptr(GHashTable) done = g_hash_table_new(NULL, NULL);
	bool found = true;

	GP_EACH(pid_t, tid, target->tids)
		GP_TRY(attach_named(processes, gp_proc_process_of(*tid)));
	for (unsigned i = 0; i < target->n_named; i++)
		GP_TRY(attach_named(processes, g_array_index(target->pids, pid_t, i)));
	/* A child that is forked after its parent was patched has the agent from birth. */
	for (unsigned round = 0; found && round < MOST_ROUNDS; round++) {
		found = false;
		gp_target_add_descendants(target);
		for (unsigned i = target->n_named; i < target->pids->len; i++) {
			pid_t pid = g_array_index(target->pids, pid_t, i);
			g_autoptr(gp_error) error = NULL;

			if (!g_hash_table_add(done, GINT_TO_POINTER(pid)) ||
			    has_own_agent(processes, pid) ||
			    g_hash_table_contains(processes->arrivals, GINT_TO_POINTER(pid)))
				continue;
			found = true;
			error = attach_one(processes, pid);
			if (error)
				gp_inline_mark(processes->parts.notes, GP_UNFOLLOWED,
					       "process %d was not measured: %s", pid,
					       gp_error_message(error));
			processes->parts.serve(processes->parts.context);
		}
	}
	return NULL;
}
