/*
 * Following waits without slowing the target.
 *
 * Copying a stack at each context switch costs a busy server a third of its time, and nearly all
 * of those waits are too short to matter. So the kernel only says when a thread leaves and comes
 * back, and with privilege who woke it and who had its CPU meanwhile:
 *
 *	out                      woken               in
 *	 |------- blocked --------|---- preempted ----|
 *	           ^
 *	           gateprof looks
 *
 * The stack of a sleeping thread does not change. About once a millisecond, gateprof reads the
 * stacks and system calls of the threads that sleep, from outside, and keeps each until its thread
 * comes back. So every wait has its exact length, a long one has its stack, and a short one has it
 * with a chance that is in proportion to its length. That needs no privilege but to trace the
 * target.
 */
#include "record/waits.h"

#include "base/clock.h"
#include "linux/proc.h"
#include "record/synthesize.h"
#include "record/wait_cause.h"
#include "record/wakeups.h"

#include <string.h>

#define INSPECTIONS_AT_ONCE 4	/* outside spans; inside, four times as many */
#define SHORTEST_IDLE_NS 300000 /* a wait outside every span explains nothing if it is shorter */
#define SHORTEST_PATIENCE_NS 1e6
#define LONGEST_PATIENCE_NS 5e6
#define QUIET_SLEEPS_PER_S 4000
#define SHORTEST_RECENT_NS 10e6 /* less time gives no rate to go by */
#define RUNNERS 16
#define MAX_NAMES 4096

struct thread_id {
	uint32_t pid, tid;
};

struct sleep {
	struct thread_id thread, waker;
	uint32_t cpu;
	uint64_t since_ns, woken_ns;
	bool preempted, by_softirq, needs_stack;
	bool assumed; /* the thread has not switched since the start, so it may be running */
	GList link;   /* in `uninspected`, while its data is set */

	uint64_t inspected_ns; /* 0 unless the rest is known */
	struct gp_sleeper sleeper;
	struct gp_wait_cause cause;
	GBytes *stack;
};

/* Who had a CPU lately, and until when. */
struct cpu {
	struct {
		struct thread_id thread;
		uint64_t until_ns;
	} runners[RUNNERS];
	unsigned count;
};

struct gp_waits {
	struct gp_waits_parts parts;
	struct gp_event *switch_event;
	struct gp_wakeups *wakeups;
	GHashTable *asleep; /* struct sleep, by tid */
	GQueue uninspected; /* oldest first */
	GArray *cpus;	    /* struct cpu */
	GHashTable *names;  /* of threads outside the target, by tid */
	uint64_t inspected, hidden;
	double recent_sleeps, recent_ns; /* both fade with each inspection */
	uint64_t inspected_ns;
};

static void sleep_free(void *data)
{
	struct sleep *sleep = data;

	g_free(sleep->cause.what);
	g_clear_pointer(&sleep->stack, g_bytes_unref);
	g_free(sleep);
}

struct gp_waits *gp_waits_new(const struct gp_waits_parts *parts)
{
	struct gp_waits *waits = g_new0(struct gp_waits, 1);

	waits->parts = *parts;
	waits->wakeups = gp_wakeups_new(parts->taps, parts->threads, parts->kernel);
	waits->asleep = g_hash_table_new_full(NULL, NULL, NULL, sleep_free);
	waits->cpus = g_array_new(false, true, sizeof(struct cpu));
	waits->names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return waits;
}

void gp_waits_free(struct gp_waits *waits)
{
	g_hash_table_unref(waits->names);
	g_array_unref(waits->cpus);
	g_hash_table_unref(waits->asleep);
	gp_wakeups_free(waits->wakeups);
	g_clear_pointer(&waits->switch_event, gp_event_free);
	g_free(waits);
}

static void stop_seeking(struct gp_waits *waits, struct sleep *sleep)
{
	if (g_steal_pointer(&sleep->link.data))
		g_queue_unlink(&waits->uninspected, &sleep->link);
}

static void forget(struct gp_waits *waits, uint32_t tid)
{
	struct sleep *sleep = g_hash_table_lookup(waits->asleep, GUINT_TO_POINTER(tid));

	if (sleep)
		stop_seeking(waits, sleep);
	g_hash_table_remove(waits->asleep, GUINT_TO_POINTER(tid));
}

static void begin_sleep(struct gp_waits *waits, struct sleep start)
{
	struct sleep *sleep = g_memdup2(&start, sizeof(start));

	forget(waits, sleep->thread.tid);
	g_hash_table_insert(waits->asleep, GUINT_TO_POINTER(sleep->thread.tid), sleep);
	if (!sleep->preempted) {
		waits->recent_sleeps += !sleep->assumed;
		sleep->link.data = sleep;
		g_queue_push_tail_link(&waits->uninspected, &sleep->link);
	}
}

struct gp_error *gp_waits_start(struct gp_waits *waits, const GArray *tasks, bool on_exec)
{
	g_autoptr(GArray) tids = gp_threads_list(waits->parts.threads);
	g_autoptr(gp_error) no_machine = NULL, no_wakeups = NULL;
	struct gp_tap *switches;

	GP_TRY(gp_event_from_text("dummy:u", &waits->switch_event));
	switches = gp_taps_add(waits->parts.taps, waits->switch_event);
	switches->attr.sample_period = 1;
	switches->attr.context_switch = 1;
	no_machine = gp_tap_start(waits->parts.taps, switches, NULL, false);
	if (no_machine)
		GP_TRY(gp_tap_start(waits->parts.taps, switches, tasks, on_exec));
	else
		no_wakeups = gp_wakeups_start(waits->wakeups, tasks, on_exec);
	if (no_machine || no_wakeups)
		gp_journal_note(waits->parts.setup->journal, "%s",
				"root would add who woke or preempted each thread, and what the "
				"kernel did for it");
	for (unsigned i = 0; !on_exec && i < tids->len; i++) {
		uint32_t tid = g_array_index(tids, pid_t, i);

		begin_sleep(waits, (struct sleep){
					   { gp_threads_find(waits->parts.threads, tid)->pid, tid },
					   .since_ns = gp_now_ns(),
					   .assumed = true });
	}
	return NULL;
}

static void inspect(struct gp_waits *waits, struct sleep *sleep)
{
	pid_t tid = (pid_t)sleep->thread.tid;
	enum gp_sleeper_state state = gp_sleeper_read(tid, &sleep->sleeper);
	uint8_t stack[GP_WHOLE_STACK_BYTES];

	stop_seeking(waits, sleep);
	waits->hidden += state == GP_SLEEPER_HIDDEN;
	if (state != GP_SLEEPER_ASLEEP) {
		if (sleep->assumed && state == GP_SLEEPER_RUNNING)
			forget(waits, sleep->thread.tid);
		return;
	}
	waits->inspected++;
	sleep->stack =
		g_bytes_new(stack, gp_sleeper_copy(tid, sleep->sleeper.sp, stack, sizeof(stack)));
	sleep->inspected_ns = gp_now_ns();
	sleep->cause = gp_wait_cause_of(waits->parts.setup->journal->tasks, waits->parts.threads,
					sleep->thread.pid, sleep->thread.tid, &sleep->sleeper);
}

void gp_waits_inspect(struct gp_waits *waits)
{
	unsigned inside = 4 * INSPECTIONS_AT_ONCE, outside = INSPECTIONS_AT_ONCE;
	uint64_t now_ns = gp_now_ns();

	if (waits->inspected_ns)
		waits->recent_ns =
			0.95 * (waits->recent_ns + (double)(now_ns - waits->inspected_ns));
	waits->recent_sleeps *= 0.95;
	waits->inspected_ns = now_ns;
	for (GList *link = waits->uninspected.head, *next; link && inside; link = next) {
		struct sleep *sleep = link->data;

		next = link->next;
		if (gp_spans_any_open(waits->parts.spans, sleep->thread.tid)) {
			inside--;
			inspect(waits, sleep);
		} else if (outside && now_ns - sleep->since_ns > SHORTEST_IDLE_NS) {
			outside--;
			inspect(waits, sleep);
		}
	}
}

double gp_waits_sleeps_per_s(const struct gp_waits *waits)
{
	return 1e9 * waits->recent_sleeps / MAX(waits->recent_ns, SHORTEST_RECENT_NS);
}

/*
 * A target that sleeps very often is a busy server, which needs the CPU that looking takes, and
 * shows each kind of wait many times. The time is random, so as not to keep step with the target.
 */
long gp_waits_patience_ns(const struct gp_waits *waits)
{
	double haste = gp_waits_sleeps_per_s(waits) / QUIET_SLEEPS_PER_S;

	return (long)(g_random_double_range(0.5, 1.5) * CLAMP(haste * SHORTEST_PATIENCE_NS,
							      SHORTEST_PATIENCE_NS,
							      LONGEST_PATIENCE_NS));
}

static const char *name_of(struct gp_waits *waits, uint32_t tid)
{
	const struct gp_thread *own = gp_threads_find(waits->parts.threads, tid);
	void *name = NULL;

	if (own || !tid)
		return own ? own->name : "";
	if (!g_hash_table_lookup_extended(waits->names, GUINT_TO_POINTER(tid), NULL, &name)) {
		name = gp_proc_name((pid_t)tid);
		g_hash_table_insert(waits->names, GUINT_TO_POINTER(tid), name);
	}
	return name ? name : "";
}

static void deliver(struct gp_waits *waits, const struct sleep *sleep, struct gp_fact_wait fact,
		    const char *what, uint64_t end_ns, uint64_t now_ns)
{
	const struct gp_register_set *arch = gp_registers_native();
	const char *other = name_of(waits, fact.other_tid);
	g_autoptr(GByteArray) detail = g_byte_array_sized_new(128);
	uint64_t chain[] = { PERF_CONTEXT_USER, sleep->sleeper.pc };
	uint64_t registers[] = { sleep->sleeper.sp, sleep->sleeper.pc };
	struct gp_tick tick;

	tick.sample = (struct gp_perf_sample){ .misc = PERF_RECORD_MISC_USER,
					       .pid = sleep->thread.pid,
					       .tid = sleep->thread.tid,
					       .cpu = sleep->cpu,
					       .time = now_ns,
					       .period = end_ns - fact.since_ns };
	if (fact.kind != GP_WAIT_PREEMPTED && sleep->inspected_ns) {
		tick.sample.ip = sleep->sleeper.pc;
		tick.sample.callchain = (struct gp_words){ (void *)chain, G_N_ELEMENTS(chain) };
		tick.sample.user_regs =
			(struct gp_perf_regs){ sleep->sleeper.sp > UINT32_MAX
						       ? PERF_SAMPLE_REGS_ABI_64
						       : PERF_SAMPLE_REGS_ABI_32,
					       1ull << arch->sp | 1ull << arch->ip,
					       { (void *)registers, G_N_ELEMENTS(registers) } };
		tick.sample.stack = g_bytes_get_data(sleep->stack, &tick.sample.stack_size);
	}
	g_byte_array_append(detail, (const void *)&fact, sizeof(fact));
	g_byte_array_append(detail, (const void *)what, strlen(what) + 1);
	g_byte_array_append(detail, (const void *)other, strlen(other) + 1);
	tick.wait = g_byte_array_append(detail, (const uint8_t[8]){ 0 }, -detail->len & 7);
	waits->parts.deliver(waits->parts.context, &tick);
}

static struct cpu *cpu_at(struct gp_waits *waits, unsigned number)
{
	if (number >= waits->cpus->len)
		g_array_set_size(waits->cpus, number + 1);
	return &g_array_index(waits->cpus, struct cpu, number);
}

/* The thread that had a CPU for the longest stretch between two times. Tid 0 is no thread. */
static struct thread_id longest_runner(const struct cpu *cpu, uint64_t from_ns, uint64_t to_ns)
{
	unsigned oldest = cpu->count - MIN(cpu->count, RUNNERS);
	struct thread_id best = { 0 };
	uint64_t best_ns = 0;

	for (unsigned i = oldest; i < cpu->count; i++) {
		uint64_t until_ns = MIN(cpu->runners[i % RUNNERS].until_ns, to_ns);

		if (until_ns > from_ns && until_ns - from_ns > best_ns) {
			best = cpu->runners[i % RUNNERS].thread;
			best_ns = until_ns - from_ns;
		}
		from_ns = MAX(from_ns, until_ns);
	}
	return best;
}

/* `cpu` is where the thread runs again; NULL if it never did. */
static void end_sleep(struct gp_waits *waits, struct sleep *sleep, const struct cpu *cpu,
		      uint64_t now_ns)
{
	uint64_t ready_ns = sleep->preempted ? sleep->since_ns : sleep->woken_ns;
	struct thread_id rival = { 0 };

	if (waits->parts.setup->sampling->gated && now_ns - sleep->since_ns < SHORTEST_IDLE_NS &&
	    !gp_spans_open_at(waits->parts.spans, sleep->thread.tid, now_ns))
		return;
	if (sleep->needs_stack && !sleep->waker.tid)
		gp_wakeups_resume_stacks(waits->wakeups);
	if (cpu && ready_ns)
		rival = longest_runner(cpu, ready_ns, now_ns);
	/* It was moved to an idle CPU, so it had been waiting on the one that it left. */
	if (cpu && sleep->preempted && !rival.tid)
		rival = longest_runner(cpu_at(waits, sleep->cpu), ready_ns, now_ns);
	/* The time that an idle CPU takes to wake belongs to the sleep. */
	if (!sleep->preempted && !rival.tid)
		ready_ns = now_ns;
	/* It ran again before it had been looked at in full. */
	if (sleep->inspected_ns > now_ns)
		sleep->inspected_ns = 0;
	if (!sleep->preempted) {
		struct gp_wait_cause none = { NULL };
		const struct gp_wait_cause *cause = sleep->inspected_ns ? &sleep->cause : &none;
		bool faults = sleep->inspected_ns && sleep->sleeper.call < 0;
		struct thread_id other =
			cause->holder ? (struct thread_id){ sleep->thread.pid, cause->holder }
				      : sleep->waker;
		const char *what = cause->what ? cause->what : "";

		if (sleep->by_softirq && g_str_equal(what, "an event"))
			what = "the network";
		deliver(waits, sleep,
			(struct gp_fact_wait){ faults ? GP_WAIT_FAULTING : GP_WAIT_BLOCKED,
					       (cause->for_thread ? GP_WAIT_FOR_THREAD : 0) |
						       (cpu ? 0 : GP_WAIT_UNENDED),
					       other.pid, other.tid, sleep->since_ns,
					       cause->object },
			what, ready_ns, now_ns);
	}
	if (ready_ns < now_ns)
		deliver(waits, sleep,
			(struct gp_fact_wait){ GP_WAIT_PREEMPTED, 0, rival.pid, rival.tid,
					       ready_ns },
			"", now_ns, now_ns);
}

static void take_switch(struct gp_waits *waits, const struct perf_event_header *record)
{
	const struct gp_trailer *at = gp_trailer_of(record);
	struct cpu *cpu = cpu_at(waits, at->cpu);
	struct sleep *sleep;

	if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT)) {
		sleep = g_hash_table_lookup(waits->asleep, GUINT_TO_POINTER(at->tid));
		if (sleep && at->time > sleep->since_ns)
			end_sleep(waits, sleep, cpu, at->time);
		forget(waits, at->tid);
		return;
	}
	/* A record of one task's own says nothing of the others on its CPU. */
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
		cpu->runners[cpu->count % RUNNERS].thread = (struct thread_id){ at->pid, at->tid };
		cpu->runners[cpu->count++ % RUNNERS].until_ns = at->time;
	}
	if (gp_threads_find(waits->parts.threads, at->tid))
		begin_sleep(waits,
			    (struct sleep){ { at->pid, at->tid },
					    .cpu = at->cpu,
					    .since_ns = at->time,
					    .preempted = record->misc &
							 PERF_RECORD_MISC_SWITCH_OUT_PREEMPT });
}

static bool take_wakeup(struct gp_waits *waits, const struct perf_event_header *record)
{
	struct gp_wakeup wakeup;
	struct sleep *sleep;

	if (!gp_wakeups_read(waits->wakeups, record, &wakeup))
		return false;
	sleep = g_hash_table_lookup(waits->asleep, GUINT_TO_POINTER(wakeup.wakee));
	if (!sleep || sleep->preempted)
		return true;
	sleep->woken_ns = sleep->woken_ns ? sleep->woken_ns : wakeup.time_ns;
	sleep->by_softirq = wakeup.by_softirq;
	sleep->needs_stack = wakeup.needs_stack;
	if (wakeup.waker_tid)
		sleep->waker = (struct thread_id){ wakeup.waker_pid, wakeup.waker_tid };
	return true;
}

/* A thread wakes those that join it after it has left the target. */
static void take_exit(struct gp_waits *waits, uint32_t tid)
{
	const struct gp_thread *thread = gp_threads_find(waits->parts.threads, tid);

	forget(waits, tid);
	if (g_hash_table_size(waits->names) >= MAX_NAMES)
		g_hash_table_remove_all(waits->names);
	if (thread)
		g_hash_table_insert(waits->names, GUINT_TO_POINTER(tid), g_strdup(thread->name));
}

bool gp_waits_take(struct gp_waits *waits, const struct perf_event_header *record)
{
	switch (record->type) {
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		take_switch(waits, record);
		return true;
	case PERF_RECORD_SAMPLE:
		return take_wakeup(waits, record);
	case PERF_RECORD_EXIT:
		take_exit(waits, ((const struct gp_task_record *)record)->tid);
		return false;
	default:
		return false;
	}
}

void gp_waits_end(struct gp_waits *waits, uint64_t end_ns)
{
	GHashTableIter next;
	struct sleep *sleep;

	g_hash_table_iter_init(&next, waits->asleep);
	while (g_hash_table_iter_next(&next, NULL, (void **)&sleep))
		if (end_ns > sleep->since_ns && (!sleep->assumed || sleep->inspected_ns))
			end_sleep(waits, sleep, NULL, end_ns);
	if (waits->hidden > 10 && !waits->inspected)
		gp_journal_note(waits->parts.setup->journal, "%s",
				"waits have no stacks, since this user may not trace the target: "
				"let gateprof start it, or run as root");
}
