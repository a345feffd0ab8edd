#include "engine/counter/task_log.h"

#include "linux/proc.h"
#include "pmu/event.h"
#include "pmu/rings.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#define SIDE_RING_BYTES ((size_t)256 * 1024)
#define EXIT_RING_BYTES ((size_t)MAX(4 * GP_TASK_LOG_WAKEUP_BYTES, getpagesize()))
#define MAX_ANCESTORS 4096 /* thread ids are reused, so a line of parents could be a loop */

struct task {
	uint32_t parent;
	const char *name;
	uint64_t named_ns;
	unsigned births, shares; /* more than one birth where its id was reused */
};

struct shares {
	GPtrArray *list; /* struct gp_task_share */
	GHashTable *index;
};

struct gp_task_log {
	bool per_thread, wants_switches, on, lost;
	int epoll_fd;
	struct gp_rings *side_rings; /* by CPU */
	struct gp_rings *exit_rings; /* by the number of a counter */
	GArray *fds;		     /* int: every event that the log opened */
	GHashTable *tasks;	     /* tid -> struct task */
	struct shares exits, switches;
};

/* What ends every side record. */
struct sample_id {
	uint32_t pid, tid;
	uint64_t time_ns;
};

static guint hash_share(const void *data)
{
	const struct gp_task_share *share = data;

	return share->tid * 8191 + share->source;
}

static gboolean same_share(const void *left, const void *right)
{
	const struct gp_task_share *a = left;
	const struct gp_task_share *b = right;

	return a->tid == b->tid && a->pid == b->pid && a->source == b->source;
}

static struct shares new_shares(void)
{
	return (struct shares){ g_ptr_array_new_with_free_func(g_free),
				g_hash_table_new(hash_share, same_share) };
}

static void add_share(struct shares *shares, struct gp_task_share more)
{
	struct gp_task_share *share = g_hash_table_lookup(shares->index, &more);

	if (share) {
		share->reading.value += more.reading.value;
		share->reading.enabled_ns += more.reading.enabled_ns;
		share->reading.running_ns += more.reading.running_ns;
		return;
	}
	share = g_memdup2(&more, sizeof(more));
	g_ptr_array_add(shares->list, share);
	g_hash_table_add(shares->index, share);
}

struct gp_error *gp_task_log_new(bool per_thread, bool switches, struct gp_task_log **out)
{
	int epoll_fd = epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return gp_error_errno(errno, NULL, "cannot watch the target's threads");
	*out = g_new(struct gp_task_log, 1);
	**out = (struct gp_task_log){
		.per_thread = per_thread,
		.wants_switches = switches,
		.epoll_fd = epoll_fd,
		.side_rings = gp_rings_new(),
		.exit_rings = gp_rings_new(),
		.fds = g_array_new(FALSE, FALSE, sizeof(int)),
		.tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.exits = new_shares(),
		.switches = new_shares(),
	};
	GP_TRY(gp_rings_watch((*out)->side_rings, epoll_fd));
	return gp_rings_watch((*out)->exit_rings, epoll_fd);
}

void gp_task_log_free(struct gp_task_log *log)
{
	if (!log)
		return;
	gp_rings_free(log->side_rings);
	gp_rings_free(log->exit_rings);
	for (unsigned i = 0; i < log->fds->len; i++)
		close(g_array_index(log->fds, int, i));
	close(log->epoll_fd);
	g_array_unref(log->fds);
	g_hash_table_unref(log->tasks);
	g_hash_table_unref(log->exits.index);
	g_ptr_array_unref(log->exits.list);
	g_hash_table_unref(log->switches.index);
	g_ptr_array_unref(log->switches.list);
	g_free(log);
}

static struct task *task_of(struct gp_task_log *log, uint32_t tid)
{
	struct task *task = g_hash_table_lookup(log->tasks, GUINT_TO_POINTER(tid));

	if (!task) {
		task = g_new0(struct task, 1);
		g_hash_table_insert(log->tasks, GUINT_TO_POINTER(tid), task);
	}
	return task;
}

struct gp_error *gp_task_log_follow(struct gp_task_log *log, pid_t tid, const GArray *cpus,
				    bool inherit, bool from_exec)
{
	g_autofree char *name = gp_proc_name(tid);
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
	/* An event that is not inherited stops the kernel from swapping counters with a child. */
	int anchor = gp_perf_open(&attr, tid, -1, -1, 0);

	if (anchor >= 0)
		g_array_append_val(log->fds, anchor);
	task_of(log, (uint32_t)tid)->name = g_intern_string(name);
	attr.inherit = inherit;
	attr.disabled = attr.enable_on_exec = from_exec;
	attr.task = attr.comm = log->per_thread;
	attr.context_switch = log->wants_switches;
	attr.sample_id_all = attr.watermark = 1;
	attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	attr.wakeup_watermark = SIDE_RING_BYTES / 4;
	for (unsigned i = 0; i < cpus->len; i++) {
		int cpu = g_array_index(cpus, int, i);
		int fd = gp_perf_open(&attr, tid, cpu, -1, 0);
		g_autoptr(gp_error) error = NULL;

		if (fd < 0)
			return gp_error_errno(-fd, "see 'gateprof doctor'",
					      "cannot follow thread %d", tid);
		g_array_append_val(log->fds, fd);
		error = gp_rings_connect(log->side_rings, cpu, fd, SIDE_RING_BYTES);
		log->lost |= error != NULL;
		if (!gp_rings_get(log->side_rings, cpu))
			return gp_error_new(
				GP_ERROR_LIMIT, "raise 'ulimit -l'",
				"cannot lock the memory to follow the target's threads");
	}
	return NULL;
}

/* A ring to itself: the kernel lets a counter's threads write one at a time, not those of two. */
void gp_task_log_collect(struct gp_task_log *log, int fd, unsigned number)
{
	gp_error_free(gp_rings_connect(log->exit_rings, number, fd, EXIT_RING_BYTES));
}

int gp_task_log_fd(const struct gp_task_log *log)
{
	return log->epoll_fd;
}

static void take_record(void *context, unsigned source, const struct perf_event_header *header)
{
	struct gp_task_log *log = context;
	const struct sample_id *id = (const struct sample_id *)((char *)header + header->size) - 1;
	const uint32_t *words = (const uint32_t *)(header + 1);
	struct task *task;

	switch (header->type) {
	case PERF_RECORD_READ:
		task_of(log, words[1])->shares++;
		add_share(&log->exits,
			  (struct gp_task_share){ words[0], words[1], source,
						  *(const struct gp_counter_value *)&words[2] });
		break;
	case PERF_RECORD_SWITCH:
		if (log->on && (header->misc & PERF_RECORD_MISC_SWITCH_OUT))
			add_share(&log->switches,
				  (struct gp_task_share){ log->per_thread ? id->pid : 0,
							  log->per_thread ? id->tid : 0,
							  source,
							  { 1 } });
		break;
	case PERF_RECORD_FORK: /* pid, ppid, tid, ptid */
		task = task_of(log, words[2]);
		task->parent = words[3];
		task->births++;
		break;
	case PERF_RECORD_COMM:
		task = task_of(log, words[1]);
		if (id->time_ns >= task->named_ns) {
			task->name = g_intern_string((const char *)&words[2]);
			task->named_ns = id->time_ns;
		}
		break;
	case PERF_RECORD_LOST:
		log->lost = true;
		break;
	default:
		break;
	}
}

void gp_task_log_drain(struct gp_task_log *log)
{
	struct gp_ring_reader reader = { take_record, log };
	struct epoll_event ready[64];

	while (epoll_wait(log->epoll_fd, ready, G_N_ELEMENTS(ready), 0) == G_N_ELEMENTS(ready))
		continue;
	if (!gp_rings_drain(log->side_rings, &reader))
		log->lost = true;
	if (!gp_rings_drain(log->exit_rings, &reader))
		log->lost = true;
}

void gp_task_log_enable(struct gp_task_log *log, bool on)
{
	gp_task_log_drain(log);
	log->on = on;
}

const GPtrArray *gp_task_log_exits(const struct gp_task_log *log)
{
	return log->exits.list;
}

const GPtrArray *gp_task_log_switches(const struct gp_task_log *log)
{
	return log->switches.list;
}

static const struct task *find_task(const struct gp_task_log *log, uint32_t tid)
{
	return g_hash_table_lookup(log->tasks, GUINT_TO_POINTER(tid));
}

const char *gp_task_log_name(const struct gp_task_log *log, uint32_t tid)
{
	const struct task *task = find_task(log, tid);

	for (int i = 0; task && !task->name && i < MAX_ANCESTORS; i++)
		task = find_task(log, task->parent);
	return task ? task->name : NULL;
}

bool gp_task_log_complete(const struct gp_task_log *log)
{
	return !log->lost;
}

GHashTable *gp_task_log_ancestors(const struct gp_task_log *log, unsigned shares)
{
	GHashTable *ancestors = g_hash_table_new(NULL, NULL);
	GHashTableIter tasks;
	void *value;

	g_hash_table_iter_init(&tasks, log->tasks);
	while (g_hash_table_iter_next(&tasks, NULL, &value)) {
		const struct task *task = value;

		if (task->shares >= task->births * shares)
			continue;
		while (task && g_hash_table_add(ancestors, GUINT_TO_POINTER(task->parent)))
			task = find_task(log, task->parent);
	}
	return ancestors;
}
