/*
 * A thread's hardware counters, and the few other events that must be read as counters.
 *
 * The probes' cost is taken off as a constant, so what runs between a counter's two readings must
 * be the same every time. Each end of a stretch therefore runs one rdpmc for every event, whether
 * or not the event is on the hardware just then, and only afterwards looks whether the kernel has
 * written any page meanwhile. If it has, the pages are read again and all the rdpmcs repeated. At
 * the end of a stretch such a repeat is counted too, and has a cost of its own.
 *
 *	counters_start()	counters_end()	   counters_settle()
 *	 |<------------ counted ------------>|	   works out `counted` and `idle`
 */
#pragma once

#include "agent.h"
#include "counter_page.h"

#pragma GCC visibility push(hidden)

/* One open counter: control->counters.list says what it is. */
struct counter_part {
	const volatile struct perf_event_mmap_page *page; /* NULL if it is not open */
	int fd;						  /* of a leader that is read; else -1 */
	uint64_t id;
	/* As read at the start and the end of the stretch; the times are a leader's. */
	uint64_t value[2], enabled_ns[2], running_ns[2];
	uint8_t leader;
	bool unread[2];
};

/* One event. */
struct event_counter {
	uint64_t hardware[2]; /* as rdpmc gave it at the start and the end */
	struct counter_view now, at_start;
	/* Of the last stretch. `idle` has GP_FRACTION_BITS, and is 0 if it counted throughout. */
	uint64_t counted, idle;
	bool elsewhere; /* the thread was on a kind of core that lacks it */
	uint8_t kind;	/* of core: the last that it counted on */
	uint8_t event, width, n_parts, parts[GP_CORE_KINDS];
};

/* What the probes add to an event, in whole counts. */
struct counter_cost {
	uint32_t stretch, repeat;
};

struct counter_costs {
	/* Until it is measured on a kind of core, an event has the cost that was measured first. */
	struct counter_cost on[GP_CORE_KINDS][GP_AGENT_EVENTS];
	uint64_t reading_ticks; /* how long one reading of them all takes */
	/* 1 << each event that was measured: on any kind of core, and on each. */
	uint32_t known, known_on[GP_CORE_KINDS];
	unsigned failures; /* of calibrate_on_this_core() */
	bool tried_in_turns;
};

struct counters {
	unsigned count;
	unsigned by_rdpmc; /* the first so many of `list` */
	unsigned n_locks, n_read, repeats;
	uint32_t locks_sum;
	/* In the arena: how often they were read, for the whole run's sake, and on this kind of
	 * core. */
	struct gp_reading_count *all_readings;
	uint64_t *readings;
	uint32_t uncalibrated; /* 1 << each event whose cost in the last stretch was not known */
	struct counter_rounds *rounds; /* while calibrating */
	uint32_t lost;		       /* 1 << each event whose descriptor has gone */
	const volatile uint32_t *locks[GP_AGENT_COUNTERS];
	struct event_counter list[GP_AGENT_EVENTS];
	struct counter_part parts[GP_AGENT_COUNTERS];
	struct counter_costs *costs, own_costs;
	struct gp_group_reading reading; /* too large for the target's stack */
};

/* NULL without memory. Like all the agent's memory, it is never freed. */
struct counters *counters_new(void);
/* Passes so many probes that do nothing but read and settle the counters. */
typedef void empty_probes_fn(void *argument, unsigned count);
/*
 * Opens them for the calling thread, and returns 1 << each event that it cannot count. The first
 * thread of a process also learns their costs, and one that is `unlike_others` learns its own.
 */
uint32_t counters_open(struct counters *counters, bool unlike_others, empty_probes_fn *run_probes,
		       void *argument);
void counters_close(struct counters *counters);

void counters_view_pages(struct counters *counters);
void counters_view_pages_at_start(struct counters *counters);
void counters_read_groups(struct counters *counters, unsigned end);
/* `cpu_work` is the thread's time on a CPU in the stretch, in ns with GP_FRACTION_BITS. */
void counters_settle(struct counters *counters, uint64_t cpu_work, uint64_t start_ticks,
		     uint64_t end_ticks);

HOT struct counter_cost counter_cost(const struct counters *counters,
				     const struct event_counter *counter)
{
	return counters->costs->on[counter->kind][counter->event];
}

/* False if the kernel has written a page since they were viewed. A page's lock only rises. */
HOT bool counters_take(struct counters *counters, unsigned end)
{
	uint32_t sum = 0;

	++*counters->readings;
	for (unsigned i = 0; i < counters->by_rdpmc; i++)
		counters->list[i].hardware[end] = read_pmc(counters->list[i].now.number);
	for (unsigned i = 0; i < counters->n_locks; i++)
		sum += *counters->locks[i];
	return sum == counters->locks_sum;
}

HOT void counters_start(struct counters *counters)
{
	if (UNLIKELY(counters->n_read))
		counters_read_groups(counters, 0);
	while (UNLIKELY(!counters_take(counters, 0))) {
		counters_view_pages_at_start(counters);
		if (counters->n_read)
			counters_read_groups(counters, 0);
	}
}

HOT void counters_end(struct counters *counters)
{
	while (UNLIKELY(!counters_take(counters, 1))) {
		counters_view_pages(counters);
		counters->repeats++;
	}
	if (UNLIKELY(counters->n_read))
		counters_read_groups(counters, 1);
}

/* Between the counters' own files. */
void counters_note_round(struct counters *counters);
/* Learns the cost of each other event that is counting just now. */
void counters_calibrate(struct counters *counters, empty_probes_fn *run_probes, void *argument);
/* The target may have closed the descriptor, and opened a file of its own under that number. */
bool counter_is_still_ours(const struct counter_part *part);

#pragma GCC visibility pop
