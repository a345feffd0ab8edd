/* Counting without gates: ordinary perf events on threads, CPUs or a cgroup. */
#include "engine/counter/counter.h"

#include "base/array.h"
#include "base/clock.h"
#include "linux/proc.h"
#include "pmu/group.h"
#include "pmu/room.h"
#include "pmu/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BY_TASK (GP_BY_THREAD | GP_BY_PROCESS)
/* Threads times CPUs. Each costs a descriptor and a ring for every event. */
#define MAX_SPLIT_PLACES 1024

/* One subject on one CPU, about to get its counters. */
struct place {
	struct gp_subject subject;
	int cpu;
	int cgroup_fd;
	bool from_exec;
	int reference;
};

static struct gp_counters *counters_of(struct gp_engine *engine)
{
	return (struct gp_counters *)engine;
}

static bool names_tasks(const struct gp_target *target)
{
	return (target->pids && target->pids->len) || (target->tids && target->tids->len);
}

static bool counts_cpus(const struct gp_target *target)
{
	return target->machine && !names_tasks(target);
}

static struct gp_error *check(struct gp_plan *plan)
{
	if ((plan->by & BY_TASK) && counts_cpus(&plan->target))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "that takes the kernel engine",
				    "ordinary counters cannot split a whole CPU by thread");
	return NULL;
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	struct gp_task_log *log = NULL;
	struct gp_counters *counters;
	uint32_t logged = 0;
	bool any = false;

	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		any |= !event->missing;
		if (event->kind == GP_EVENT_SWITCHES && event->user_only && !event->missing)
			logged |= UINT32_C(1) << i;
	}
	if (logged || (any && (plan->by & BY_TASK)))
		GP_TRY(gp_task_log_new(plan->by & BY_TASK, logged, &log));
	counters = g_new0(struct gp_counters, 1);
	counters->engine.ops = &gp_counter_engine;
	counters->plan = plan;
	counters->counters = g_array_new(FALSE, FALSE, sizeof(struct gp_counter));
	counters->log = log;
	counters->logged = logged;
	getrlimit(RLIMIT_NOFILE, &counters->files);
	*out = &counters->engine;
	return NULL;
}

static void add_subject(GArray *subjects, GHashTable *seen, pid_t pid, pid_t tid)
{
	if (g_hash_table_add(seen, GINT_TO_POINTER(tid)))
		g_array_append_vals(subjects, &(struct gp_subject){ pid, tid }, 1);
}

/* Threads are listed once, before any is counted: one listed later might have inherited too. */
static GArray *list_subjects(const struct gp_target *target, pid_t child)
{
	GArray *subjects = g_array_new(FALSE, FALSE, sizeof(struct gp_subject));
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

	if (counts_cpus(target))
		add_subject(subjects, seen, -1, -1);
	else if (!names_tasks(target))
		add_subject(subjects, seen, child, child);
	for (unsigned i = 0; target->pids && i < target->pids->len; i++) {
		pid_t pid = g_array_index(target->pids, pid_t, i);
		g_autoptr(GArray) tids = gp_proc_threads(pid);

		GP_EACH(pid_t, tid, tids)
			add_subject(subjects, seen, pid, *tid);
	}
	for (unsigned i = 0; target->tids && i < target->tids->len; i++) {
		pid_t tid = g_array_index(target->tids, pid_t, i);

		add_subject(subjects, seen, gp_proc_process_of(tid) ?: tid, tid);
	}
	return subjects;
}

/* Whether a thread needs counters on each CPU, where one that follows it would be cheaper. */
static bool needs_each_cpu(const struct gp_plan *plan)
{
	g_autoptr(GArray) online = gp_cpus_online();

	if ((plan->by & GP_BY_CPU) || plan->target.cpus->len < online->len)
		return true;
	/* Time on the other kind of core would pass for multiplexing, and be scaled up. */
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		for (unsigned j = 0; event->kind == GP_EVENT_CORE && j < online->len; j++)
			if (!gp_event_part_on(event, g_array_index(online, int, j)))
				return true;
	}
	return false;
}

static void add_counter(struct gp_counters *counters, const struct place *place,
			struct gp_counter counter)
{
	counter.subject = place->subject;
	counter.cpu = place->cpu;
	if (counters->splits_exits)
		gp_task_log_collect(counters->log, counter.fd, counters->counters->len);
	g_array_append_val(counters->counters, counter);
}

/* A recording with gates needs the hardware's counters more than it needs the whole run's count. */
static uint32_t left_to_samplers(const struct gp_plan *plan)
{
	uint32_t events = 0;

	for (unsigned i = 1; plan->spec->purpose == GP_FOR_RECORD && i < plan->events->len; i++)
		events |= (uint32_t)gp_event_takes_counter(plan->events->pdata[i]) << i;
	return events;
}

static struct gp_group_use use_at(const struct gp_counters *counters, const struct place *place)
{
	bool in_cgroup = place->cgroup_fd >= 0;

	return (struct gp_group_use){
		.pid = in_cgroup ? place->cgroup_fd : place->subject.tid,
		.cpu = place->cpu,
		.flags = in_cgroup ? PERF_FLAG_PID_CGROUP : 0,
		.skip = counters->logged | left_to_samplers(counters->plan),
		.enable_on_exec = place->from_exec && !counters->plan->starts_disabled,
		.inherit = place->subject.tid > 0 && counters->plan->target.inherit,
		.exit_wakeup_bytes = counters->splits_exits ? GP_TASK_LOG_WAKEUP_BYTES : 0,
	};
}

/* A dummy event, in the name of duration_time: see `reference` in struct gp_counter. */
static struct gp_error *open_reference(struct gp_counters *counters, struct place *place)
{
	struct gp_event_part dummy = { .attr = { .type = PERF_TYPE_SOFTWARE,
						 .config = PERF_COUNT_SW_DUMMY,
						 .exclude_kernel = 1,
						 .exclude_hv = 1 } };
	g_autoptr(GArray) members = GP_ARRAY_OF(struct gp_group_member);
	struct gp_group_use use = use_at(counters, place);
	struct gp_open_group opened = { 0 };

	if (place->reference >= 0 || place->cpu < 0 || place->subject.tid < 0)
		return NULL;
	g_array_append_vals(members, &(struct gp_group_member){ 0, &dummy }, 1);
	GP_TRY(gp_group_open(counters->plan->events, &(struct gp_kernel_group){ members }, &use,
			     &opened));
	place->reference = (int)counters->counters->len;
	add_counter(
		counters, place,
		(struct gp_counter){ .fd = opened.members[0].fd, .leads = true, .reference = -1 });
	return NULL;
}

static struct gp_error *open_group(struct gp_counters *counters, struct place *place,
				   const struct gp_kernel_group *group)
{
	struct gp_group_use use = use_at(counters, place);
	struct gp_open_group opened = { 0 };
	struct gp_error *error;

	GP_TRY(gp_group_open(counters->plan->events, group, &use, &opened));
	error = opened.takes_turns ? open_reference(counters, place) : NULL;
	if (error)
		gp_group_close(&opened);
	for (unsigned i = 0; i < opened.count; i++)
		add_counter(counters, place,
			    (struct gp_counter){
				    .fd = opened.members[i].fd,
				    .event = opened.members[i].event,
				    .leads = i == 0,
				    .takes_turns = opened.takes_turns,
				    .reference = opened.takes_turns ? place->reference : -1,
			    });
	return error;
}

static struct gp_error *open_place(struct gp_counters *counters, const GPtrArray *groups,
				   struct place place)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = groups->pdata[i];

		if (!group->uncore && (place.cpu < 0 || gp_cpus_have(group->cpus, place.cpu)))
			GP_TRY(open_group(counters, &place, group));
	}
	return NULL;
}

static struct gp_error *open_subject(struct gp_counters *counters, const GPtrArray *groups,
				     struct place place, bool each_cpu)
{
	const struct gp_target *target = &counters->plan->target;

	if (counters->log)
		GP_TRY(gp_task_log_follow(counters->log, place.subject.tid, target->cpus,
					  target->inherit, place.from_exec));
	if (!each_cpu)
		return open_place(counters, groups, place);
	for (unsigned i = 0; i < target->cpus->len; i++) {
		place.cpu = g_array_index(target->cpus, int, i);
		GP_TRY(open_place(counters, groups, place));
	}
	return NULL;
}

static struct gp_error *open_subjects(struct gp_counters *counters, pid_t child, int cgroup_fd)
{
	const struct gp_plan *plan = counters->plan;
	g_autoptr(GPtrArray) groups = gp_events_split(plan->events);
	g_autoptr(GArray) subjects = list_subjects(&plan->target, child);
	bool each_cpu;

	counters->splits_exits = counters->log && (plan->by & BY_TASK) && plan->target.inherit &&
				 subjects->len * plan->target.cpus->len <= MAX_SPLIT_PLACES;
	each_cpu = counts_cpus(&plan->target) || counters->splits_exits || needs_each_cpu(plan);
	for (unsigned i = 0; i < subjects->len; i++) {
		struct gp_subject subject = g_array_index(subjects, struct gp_subject, i);
		struct place place = { subject, -1, cgroup_fd, subject.tid == child, -1 };
		unsigned before = counters->counters->len;
		g_autoptr(gp_error) error = open_subject(counters, groups, place, each_cpu);

		counters->per_subject =
			MAX(counters->per_subject, counters->counters->len - before);
		/* A thread that has gone since the listing has nothing more to count. */
		if (error && (gp_error_code(error) != GP_ERROR_NOT_FOUND || place.from_exec))
			return g_steal_pointer(&error);
	}
	return NULL;
}

static void set_running(struct gp_counters *counters, bool on)
{
	uint64_t now_ns = gp_now_ns();

	if (counters->on)
		counters->elapsed_ns += now_ns - counters->enabled_at_ns;
	counters->enabled_at_ns = now_ns;
	counters->on = on;
	if (counters->log)
		gp_task_log_enable(counters->log, on);
}

static void enable(struct gp_engine *engine, bool on)
{
	struct gp_counters *counters = counters_of(engine);

	if (counters->stopped)
		return;
	set_running(counters, on);
	for (unsigned i = 0; i < counters->counters->len; i++) {
		const struct gp_counter *counter =
			&g_array_index(counters->counters, struct gp_counter, i);

		if (counter->leads)
			ioctl(counter->fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	}
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct gp_counters *counters = counters_of(engine);
	const struct gp_target *target = &counters->plan->target;
	const char *cgroup = counts_cpus(target) ? target->cgroup : NULL;
	int cgroup_fd = cgroup ? open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct gp_error *error;

	if (cgroup && cgroup_fd < 0)
		return gp_error_errno(errno, NULL, "cannot open the cgroup %s", cgroup);
	/* The command is forked already, and keeps the limit that it had. */
	setrlimit(RLIMIT_NOFILE,
		  &(struct rlimit){ counters->files.rlim_max, counters->files.rlim_max });
	error = open_subjects(counters, child, cgroup_fd);
	if (cgroup)
		close(cgroup_fd);
	if (error || counters->plan->starts_disabled)
		return error;
	if (target->machine || names_tasks(target))
		enable(engine, true);
	else
		set_running(counters, true);
	return NULL;
}

static int ready_fd(struct gp_engine *engine)
{
	return counters_of(engine)->log ? gp_task_log_fd(counters_of(engine)->log) : -1;
}

static struct gp_error *service(struct gp_engine *engine)
{
	if (counters_of(engine)->log)
		gp_task_log_drain(counters_of(engine)->log);
	return NULL;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	set_running(counters_of(engine), counters_of(engine)->on);
	gp_counters_total(counters_of(engine), tally);
}

static void stop(struct gp_engine *engine)
{
	enable(engine, false);
	counters_of(engine)->stopped = true;
}

static void close_engine(struct gp_engine *engine)
{
	struct gp_counters *counters = counters_of(engine);

	for (unsigned i = 0; i < counters->counters->len; i++)
		close(g_array_index(counters->counters, struct gp_counter, i).fd);
	gp_task_log_free(counters->log);
	setrlimit(RLIMIT_NOFILE, &counters->files);
	g_array_unref(counters->counters);
	g_free(counters);
}

const struct gp_engine_ops gp_counter_engine = {
	.name = "counter",
	.features = GP_FEATURE_BY_TASK | GP_FEATURE_BY_CPU,
	.ignores_gates = true,
	.counts_whole = true,
	.check = check,
	.open = open_engine,
	.attach = attach,
	.fd = ready_fd,
	.service = service,
	.enable = enable,
	.snapshot = snapshot,
	.stop = stop,
	.close = close_engine,
};
