#include "engine/inline/displaced.h"

#include "base/array.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BY_TASK (GP_BY_THREAD | GP_BY_PROCESS)
#define FEWEST_BEFORE_SWEEP 32
/* The two groups change places in one step, but the kernel reads its clock for each. */
#define SLACK_NS 100000

struct amount {
	uint64_t count, running_ns;
};

struct source {
	int fd;
	unsigned event;
	uint64_t id;
	struct amount last;
};

struct thread {
	pid_t pid, tid;
	GArray *sources; /* struct source; none once it has ended */
	struct amount amounts[GP_MAX_EVENTS];
};

struct gp_displaced {
	const struct gp_plan *plan;
	const struct gp_agent_counters *counters;
	GPtrArray *living, *ended; /* struct thread; without --by, one stands for all that ended */
	unsigned taken, sweep_at;
	bool on;
};

static void close_source(void *source)
{
	close(((struct source *)source)->fd);
}

static void free_thread(void *data)
{
	struct thread *thread = data;

	g_array_unref(thread->sources);
	g_free(thread);
}

struct gp_displaced *gp_displaced_new(const struct gp_plan *plan, const struct gp_channel *channel)
{
	struct gp_displaced *displaced = g_new0(struct gp_displaced, 1);

	displaced->plan = plan;
	displaced->counters = &channel->control->counters;
	displaced->living = g_ptr_array_new_with_free_func(free_thread);
	displaced->ended = g_ptr_array_new_with_free_func(free_thread);
	displaced->sweep_at = FEWEST_BEFORE_SWEEP;
	displaced->on = !plan->starts_disabled;
	return displaced;
}

void gp_displaced_free(struct gp_displaced *displaced)
{
	g_ptr_array_unref(displaced->living);
	g_ptr_array_unref(displaced->ended);
	g_free(displaced);
}

/* A group may have come apart as its thread ended, so each member is read by itself. */
static struct amount read_source(const struct source *source)
{
	struct gp_group_reading reading = { 0 };

	if (read(source->fd, &reading, sizeof(reading)) <= 0)
		return source->last;
	for (unsigned i = 0; i < MIN(reading.count, GP_COUNTER_GROUP_SIZE); i++)
		if (reading.members[i].id == source->id)
			return (struct amount){ reading.members[i].value, reading.running_ns };
	return source->last;
}

static void catch_up(struct thread *thread, bool counts)
{
	GP_EACH(struct source, source, thread->sources) {
		struct amount now = read_source(source);

		if (counts) {
			thread->amounts[source->event].count += now.count - source->last.count;
			thread->amounts[source->event].running_ns +=
				now.running_ns - source->last.running_ns;
		}
		source->last = now;
	}
}

static void catch_up_all(struct gp_displaced *displaced)
{
	for (unsigned i = 0; i < displaced->living->len; i++)
		catch_up(displaced->living->pdata[i], displaced->on);
}

static void retire(struct gp_displaced *displaced, struct thread *thread)
{
	struct thread *all = displaced->ended->len ? displaced->ended->pdata[0] : NULL;

	catch_up(thread, displaced->on);
	g_array_set_size(thread->sources, 0);
	if (!all || displaced->plan->by & BY_TASK) {
		g_ptr_array_add(displaced->ended, thread);
		return;
	}
	for (unsigned i = 0; i < GP_MAX_EVENTS; i++) {
		all->amounts[i].count += thread->amounts[i].count;
		all->amounts[i].running_ns += thread->amounts[i].running_ns;
	}
	free_thread(thread);
}

/* So that descriptors do not pile up, in time that is in proportion to the threads. */
static void sweep(struct gp_displaced *displaced)
{
	for (unsigned i = displaced->living->len; i-- > 0;) {
		const struct thread *thread = displaced->living->pdata[i];

		if (tgkill(thread->pid, thread->tid, 0) != 0 && errno == ESRCH)
			retire(displaced, g_ptr_array_steal_index_fast(displaced->living, i));
	}
	displaced->sweep_at = MAX(2 * displaced->living->len, FEWEST_BEFORE_SWEEP);
}

/* The target may name any descriptor of its own, and a read() of another kind could block. */
static bool is_counter(int fd, uint64_t *id)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *link = g_file_read_link(path, NULL);

	return g_strcmp0(link, "anon_inode:[perf_event]") == 0 &&
	       ioctl(fd, PERF_EVENT_IOC_ID, id) == 0;
}

void gp_displaced_take(struct gp_displaced *displaced, pid_t pid, pid_t tid, const uint64_t *fds)
{
	int process = (int)syscall(SYS_pidfd_open, pid, 0);
	struct thread *thread;

	if (process < 0)
		return;
	if (displaced->living->len >= displaced->sweep_at)
		sweep(displaced);
	thread = g_new0(struct thread, 1);
	*thread = (struct thread){ pid, tid, GP_ARRAY_OF(struct source) };
	g_array_set_clear_func(thread->sources, close_source);
	for (unsigned i = 0; i < displaced->counters->count; i++) {
		struct source source = { -1, displaced->counters->list[i].event };

		if (displaced->counters->list[i].displaces)
			source.fd = (int)syscall(SYS_pidfd_getfd, process, (int)fds[i], 0);
		if (source.fd >= 0 && is_counter(source.fd, &source.id))
			g_array_append_val(thread->sources, source);
		else if (source.fd >= 0)
			close(source.fd);
	}
	close(process);
	g_ptr_array_add(displaced->living, thread);
	displaced->taken++;
}

void gp_displaced_enable(struct gp_displaced *displaced, bool on)
{
	catch_up_all(displaced);
	displaced->on = on;
}

static void add_to_row(struct gp_tally_row *row, const struct thread *thread)
{
	for (unsigned i = 1; row && i < row->n_counts; i++) {
		struct gp_tally_count *count;

		if (!thread->amounts[i].running_ns)
			continue;
		count = &row->counts[i];
		/* The inherited group never ran: the thread had its own from the start. */
		if (!count->counted)
			*count = (struct gp_tally_count){ .counted = true };
		count->raw += thread->amounts[i].count;
		count->total += thread->amounts[i].count;
		count->running_ns += thread->amounts[i].running_ns;
	}
}

static void add_threads(const struct gp_displaced *displaced, const GPtrArray *threads,
			struct gp_tally *tally)
{
	unsigned by = displaced->plan->by;

	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = threads->pdata[i];
		struct gp_tally_key key = { .pid = thread->pid,
					    .tid = by & GP_BY_THREAD ? thread->tid : 0 };

		add_to_row(gp_tally_find(tally, GP_WHOLE, NULL), thread);
		if (by & BY_TASK)
			add_to_row(gp_tally_find(tally, GP_WHOLE, &key), thread);
	}
}

/* While the target runs, the two groups are not read at the same moment either. */
static void judge_times(struct gp_tally_count *count, uint64_t slack_ns)
{
	slack_ns += count->enabled_ns / 1000;
	if (count->enabled_ns && count->running_ns > count->enabled_ns + slack_ns && !count->reason)
		count->reason = "for a time it was counted twice, as more counters became free";
	if (count->running_ns + slack_ns >= count->enabled_ns)
		count->running_ns = count->enabled_ns;
}

void gp_displaced_add(struct gp_displaced *displaced, struct gp_tally *tally)
{
	if (!displaced->taken)
		return;
	catch_up_all(displaced);
	add_threads(displaced, displaced->living, tally);
	add_threads(displaced, displaced->ended, tally);
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];

		for (unsigned j = 0; row->gate == GP_WHOLE && j < displaced->counters->count; j++)
			judge_times(&row->counts[displaced->counters->list[j].event],
				    (uint64_t)SLACK_NS * displaced->taken);
	}
}
