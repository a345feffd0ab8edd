/* Reading the counters into a tally: the whole run, and a row for each thread, process or CPU. */
#include "engine/counter/counter.h"

#include <unistd.h>

#define NEVER_RAN "it never got a hardware counter"
#define LOST "the kernel dropped records of the target's threads"
#define UNSPLIT "it includes threads or children of its own that could not be told apart"

struct totals {
	struct gp_counters *counters;
	struct gp_tally *tally;
	struct gp_tally_row *whole;
};

static const struct gp_counter *counter_at(const struct gp_counters *counters, unsigned number)
{
	return &g_array_index(counters->counters, struct gp_counter, number);
}

/* The --by row of a thread on a CPU, or NULL where the plan splits by neither. */
static struct gp_tally_row *row_of(const struct totals *totals, uint32_t pid, uint32_t tid, int cpu)
{
	const struct gp_task_log *log = totals->counters->log;
	unsigned by = totals->counters->plan->by;
	struct gp_tally_key key = { 0 };

	if (by & (GP_BY_THREAD | GP_BY_PROCESS)) {
		key.pid = pid;
		key.tid = by & GP_BY_THREAD ? tid : 0;
		key.comm = gp_task_log_name(log, key.tid ? tid : pid);
	}
	if (by & GP_BY_CPU)
		key.cpu = (uint32_t)cpu;
	if (!(by & (GP_BY_THREAD | GP_BY_PROCESS | GP_BY_CPU)))
		return NULL;
	return gp_tally_row(totals->tally, GP_WHOLE, &key);
}

static void add(struct gp_tally_row *row, unsigned event, struct gp_counter_value reading,
		const char *reason)
{
	struct gp_tally_count *count = row ? &row->counts[event] : NULL;

	if (!count)
		return;
	count->counted = true;
	count->raw += reading.value;
	count->total += reading.value;
	count->enabled_ns += reading.enabled_ns;
	count->running_ns += reading.running_ns;
	if (reason)
		count->reason = reason;
}

/*
 * Adds a counter's reading with the time that it could have run. A thread's counters on the two
 * PMUs of a hybrid CPU are both enabled all along, so only the first brings that time.
 */
static void add_counter(const struct totals *totals, struct gp_tally_row *row, unsigned number,
			struct gp_counter_value reading, const char *reason)
{
	const struct gp_counter *counter = counter_at(totals->counters, number);
	bool repeats = false;

	if (!counter->event) {
		/* A reference: its running time is the enabled time of those that follow it. */
		for (unsigned i = number + 1; i < totals->counters->counters->len; i++) {
			const struct gp_counter *user = counter_at(totals->counters, i);

			if (user->cpu != counter->cpu || user->subject.tid != counter->subject.tid)
				break;
			if (user->reference == (int)number)
				add(row, user->event,
				    (struct gp_counter_value){ 0, reading.running_ns }, NULL);
		}
		return;
	}
	for (unsigned i = number; counter->cpu < 0 && i-- > 0;) {
		const struct gp_counter *earlier = counter_at(totals->counters, i);

		if (earlier->subject.tid != counter->subject.tid)
			break;
		repeats |= earlier->event == counter->event;
	}
	if (!counter->takes_turns || counter->reference >= 0 || repeats)
		reading.enabled_ns = 0;
	if (!counter->takes_turns)
		reading.running_ns = 0;
	add(row, counter->event, reading, reason);
}

static uint64_t less(uint64_t value, uint64_t taken)
{
	return value > taken ? value - taken : 0;
}

/* Gives each thread that exited its share, and takes that off its counter's reading. */
static void add_exits(const struct totals *totals, struct gp_counter_value *readings)
{
	const GPtrArray *exits = gp_task_log_exits(totals->counters->log);

	for (unsigned i = 0; i < exits->len; i++) {
		const struct gp_task_share *share = exits->pdata[i];
		struct gp_counter_value *rest = &readings[share->source];
		int cpu = counter_at(totals->counters, share->source)->cpu;

		add_counter(totals, row_of(totals, share->pid, share->tid, cpu), share->source,
			    share->reading, NULL);
		rest->value = less(rest->value, share->reading.value);
		rest->enabled_ns = less(rest->enabled_ns, share->reading.enabled_ns);
		rest->running_ns = less(rest->running_ns, share->reading.running_ns);
	}
}

static void add_rows(const struct totals *totals, struct gp_counter_value *readings)
{
	const struct gp_task_log *log = totals->counters->log;
	bool by_task = totals->counters->plan->by & (GP_BY_THREAD | GP_BY_PROCESS);
	g_autoptr(GHashTable) ancestors =
		log && by_task ? gp_task_log_ancestors(log, totals->counters->per_subject) : NULL;

	if (ancestors)
		add_exits(totals, readings);
	for (unsigned i = 0; i < totals->counters->counters->len; i++) {
		const struct gp_counter *counter = counter_at(totals->counters, i);
		struct gp_subject subject = counter->subject;
		const char *reason = NULL;

		if (ancestors && g_hash_table_contains(ancestors, GINT_TO_POINTER(subject.tid)))
			reason = UNSPLIT;
		if (ancestors && !gp_task_log_complete(log))
			reason = LOST;
		add_counter(
			totals,
			row_of(totals, (uint32_t)subject.pid, (uint32_t)subject.tid, counter->cpu),
			i, readings[i], reason);
	}
}

static void add_switches(const struct totals *totals, unsigned event)
{
	const struct gp_task_log *log = totals->counters->log;
	const GPtrArray *switches = gp_task_log_switches(log);
	const GPtrArray *rows = totals->tally->rows;

	for (unsigned i = 0; i < switches->len; i++) {
		const struct gp_task_share *share = switches->pdata[i];

		add(totals->whole, event, share->reading, NULL);
		add(row_of(totals, share->pid, share->tid, (int)share->source), event,
		    share->reading, NULL);
	}
	for (unsigned i = 0; i < rows->len; i++)
		if (((struct gp_tally_row *)rows->pdata[i])->gate == GP_WHOLE)
			add(rows->pdata[i], event, (struct gp_counter_value){ 0 },
			    gp_task_log_complete(log) ? NULL : LOST);
}

/* A counter that never ran read 0, and that is no count. */
static void settle(const struct gp_plan *plan, struct gp_tally_row *row)
{
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];
		struct gp_tally_count *count = &row->counts[i];

		if (event->missing || event->kind == GP_EVENT_UNCORE)
			continue;
		if (count->enabled_ns && !count->running_ns)
			*count = (struct gp_tally_count){ .reason = NEVER_RAN };
		else if (!count->counted && event->kind == GP_EVENT_CORE)
			count->reason = "its PMU is not on this CPU";
		count->running_ns = MIN(count->running_ns, count->enabled_ns);
	}
}

void gp_counters_total(struct gp_counters *counters, struct gp_tally *tally)
{
	struct totals totals = { counters, tally, gp_tally_row(tally, GP_WHOLE, NULL) };
	g_autofree struct gp_counter_value *readings =
		g_new0(struct gp_counter_value, counters->counters->len);

	/* Back to back, so that a group's members differ by as little as can be. */
	for (unsigned i = 0; i < counters->counters->len; i++)
		if (read(counter_at(counters, i)->fd, &readings[i], sizeof(*readings)) <= 0)
			readings[i].enabled_ns = counters->elapsed_ns; /* pinned, and put off */
	add(totals.whole, 0, (struct gp_counter_value){ counters->elapsed_ns }, NULL);
	for (unsigned i = 0; i < counters->counters->len; i++)
		add_counter(&totals, totals.whole, i, readings[i], NULL);
	add_rows(&totals, readings);
	for (unsigned i = 1; i < counters->plan->events->len; i++)
		if (counters->logged >> i & 1)
			add_switches(&totals, i);
	for (unsigned i = 0; i < tally->rows->len; i++)
		if (((struct gp_tally_row *)tally->rows->pdata[i])->gate == GP_WHOLE)
			settle(counters->plan, tally->rows->pdata[i]);
}
