#include "engine/inline/yield.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/debuggers.h"
#include "linux/proc.h"

#define PERIOD_NS UINT64_C(15000000)
#define MOST_AT_ONCE 32 /* processes; more take turns */
#define DEBUGGED "the probes were out while a debugger was attached"

struct gp_yielder {
	const struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_processes *processes;
	struct gp_inline_notes *notes;
	pid_t command;
	GArray *waiting;	/* uint64_t: the pids whose turn has yet to come */
	GHashTable *yielded;	/* pids */
	GHashTable *undebugged; /* by pid: its CPU time just before it was last seen to be so */
	uint64_t next_ns;
};

struct gp_yielder *gp_yielder_new(const struct gp_plan *plan, struct gp_channel *channel,
				  struct gp_processes *processes, struct gp_inline_notes *notes)
{
	struct gp_yielder *yielder = g_new(struct gp_yielder, 1);

	*yielder = (struct gp_yielder){ plan,
					channel,
					processes,
					notes,
					0,
					gp_addresses_new(),
					g_hash_table_new(NULL, NULL),
					g_hash_table_new(NULL, NULL) };
	return yielder;
}

void gp_yielder_free(struct gp_yielder *yielder)
{
	g_array_unref(yielder->waiting);
	g_hash_table_unref(yielder->yielded);
	g_hash_table_unref(yielder->undebugged);
	g_free(yielder);
}

void gp_yielder_watch(struct gp_yielder *yielder, pid_t command)
{
	yielder->command = command;
}

static void list_processes(struct gp_yielder *yielder)
{
	struct gp_arena *arena = yielder->channel->arena;
	uint32_t chunks = GP_PEEK(arena->chunks_used);

	gp_addresses_add(yielder->waiting, yielder->command);
	GP_EACH(pid_t, pid, yielder->plan->target.pids)
		gp_addresses_add(yielder->waiting, *pid);
	for (uint32_t chunk = 0; chunk < MIN(chunks, GP_CHUNKS); chunk++)
		gp_addresses_add(yielder->waiting, GP_PEEK(arena->chunk_owners[chunk]));
	gp_addresses_sort(yielder->waiting);
	/* Most of them have ended. */
	if (g_hash_table_size(yielder->undebugged) > 2 * yielder->waiting->len)
		g_hash_table_remove_all(yielder->undebugged);
}

/*
 * A debugger stops a process, which has to run in order to stop. So one that has used no CPU time
 * has gained no debugger, and that is much cheaper to read than its status.
 */
static bool is_debugged(struct gp_yielder *yielder, pid_t pid)
{
	void *key = GINT_TO_POINTER(pid), *cpu_ns = GSIZE_TO_POINTER(gp_proc_cpu_ns(pid, false));

	if (cpu_ns && cpu_ns == g_hash_table_lookup(yielder->undebugged, key))
		return false;
	if (gp_debugger_of(pid))
		return true;
	g_hash_table_insert(yielder->undebugged, key, cpu_ns);
	return false;
}

static void look_at(struct gp_yielder *yielder, pid_t pid)
{
	bool yielded = g_hash_table_contains(yielder->yielded, GINT_TO_POINTER(pid));
	g_autoptr(gp_error) error = NULL;

	if (pid <= 0 || yielded == is_debugged(yielder, pid))
		return;
	error = yielded ? gp_processes_resume(yielder->processes, pid)
			: gp_processes_yield(yielder->processes, pid);
	if (error && gp_error_code(error) == GP_ERROR_NOT_FOUND)
		g_hash_table_remove(yielder->yielded, GINT_TO_POINTER(pid));
	else if (!yielded)
		gp_inline_mark(yielder->notes, DEBUGGED, "a debugger attached to process %d", pid);
	if (!error && yielded)
		g_hash_table_remove(yielder->yielded, GINT_TO_POINTER(pid));
	else if (!error)
		g_hash_table_add(yielder->yielded, GINT_TO_POINTER(pid));
}

void gp_yielder_look(struct gp_yielder *yielder)
{
	GArray *waiting = yielder->waiting;

	if (gp_now_ns() < yielder->next_ns)
		return;
	yielder->next_ns = gp_now_ns() + PERIOD_NS;
	if (!waiting->len)
		list_processes(yielder);
	for (unsigned i = 0; i < MOST_AT_ONCE && waiting->len; i++) {
		look_at(yielder, (pid_t)g_array_index(waiting, uint64_t, waiting->len - 1));
		g_array_set_size(waiting, waiting->len - 1);
	}
}
