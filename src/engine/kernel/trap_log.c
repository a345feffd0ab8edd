#include "engine/kernel/trap_log.h"

#include "base/clock.h"
#include "pmu/pmu.h"
#include "pmu/topology.h"

#include <sched.h>

#define ROUNDS 100
#define FEWEST_ROUNDS 15
#define LONGEST_WAIT_NS 400000000 /* for the turns of all events */

struct kernel_trap_log {
	const struct config *config;
	unsigned hits;
	GArray *kinds[CORE_KINDS]; /* struct calibration_hit, round after round */
};

static unsigned kind_of(const struct board *board, int cpu)
{
	return board->second_kind[cpu / 64 % KIND_WORDS] >> cpu % 64 & 1;
}

void kernel_find_core_kinds(const struct kernel_programs *programs)
{
	g_autoptr(GPtrArray) pmus = programs->config.hardware ? gp_pmus_load() : g_ptr_array_new();
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(pmus, GP_PMU_CORE);

	for (unsigned i = 0; i < cores->len; i++) {
		const GArray *cpus = ((const struct gp_pmu *)cores->pdata[i])->cpus;

		if (gp_cpus_have(cpus, g_array_index(programs->plan->target.cpus, int, 0)))
			continue;
		GP_EACH(const int, cpu, cpus)
			programs->board->second_kind[*cpu / 64 % KIND_WORDS] |= 1ULL << *cpu % 64;
	}
}

/* Only the target's CPUs have counters. False if none of that kind can be used. */
static bool move_to_kind(const struct kernel_programs *programs, unsigned kind)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	GP_EACH(const int, cpu, programs->plan->target.cpus)
		if (kind_of(programs->board, *cpu) == kind)
			CPU_SET(*cpu, &set);
	return CPU_COUNT(&set) && sched_setaffinity(0, sizeof(set), &set) == 0;
}

/* What the column counted in the rounds that it counted throughout. */
static GArray *values_of(const struct kernel_trap_log *log, unsigned kind, unsigned hit,
			 unsigned column)
{
	const GArray *hits = log->kinds[kind]->len ? log->kinds[kind] : log->kinds[0];
	unsigned idle = log->config->idle_column[column];
	GArray *values = GP_ARRAY_OF(int64_t);

	for (unsigned i = hit; i < hits->len; i += log->hits) {
		const __u64 *counts = g_array_index(hits, struct calibration_hit, i).counts;

		if (idle && !log->config->plain_reads && !counts[log->config->perf_clock_column] &&
		    !counts[column])
			continue;
		if (!idle || !counts[idle])
			g_array_append_vals(values, &counts[column], 1);
	}
	return values;
}

static bool all_had_turns(const struct kernel_trap_log *log, unsigned kind)
{
	for (unsigned column = 0; column < log->config->columns; column++) {
		g_autoptr(GArray) values = log->config->idle_column[column]
						   ? values_of(log, kind, log->hits - 1, column)
						   : NULL;

		if (values && values->len < FEWEST_ROUNDS)
			return false;
	}
	return true;
}

/* Rounds that something else cut in on are left out: an interrupt's hit would shift the log. */
static void run_rounds(const struct kernel_programs *programs, void (*round)(void *),
		       void *argument, unsigned hits, GArray *into)
{
	struct board *board = programs->board;

	board->calibration_hits = 0;
	for (unsigned i = 0; i < ROUNDS; i++) {
		unsigned before = board->calibration_hits;

		round(argument);
		if (board->calibration_hits != before + hits)
			board->calibration_hits = before;
	}
	for (unsigned i = 0; i < board->calibration_hits; i++)
		g_array_append_vals(
			into, KERNEL_ITEM(programs->calibration, struct calibration_hit, i), 1);
}

struct kernel_trap_log *kernel_trap_log_run(const struct kernel_programs *programs,
					    void (*round)(void *), void *argument, unsigned hits)
{
	struct kernel_trap_log *log = g_new(struct kernel_trap_log, 1);
	cpu_set_t allowed;
	bool moves =
		programs->config.hardware && sched_getaffinity(0, sizeof(allowed), &allowed) == 0;

	*log = (struct kernel_trap_log){ &programs->config, hits };
	for (unsigned kind = 0; kind < CORE_KINDS; kind++) {
		uint64_t until_ns = gp_now_ns() + LONGEST_WAIT_NS;
		bool is_there = moves && move_to_kind(programs, kind);

		log->kinds[kind] = GP_ARRAY_OF(struct calibration_hit);
		if (kind && !is_there)
			continue;
		do
			run_rounds(programs, round, argument, hits, log->kinds[kind]);
		while (log->kinds[kind]->len && !all_had_turns(log, kind) &&
		       gp_now_ns() < until_ns);
	}
	if (moves)
		sched_setaffinity(0, sizeof(allowed), &allowed);
	return log;
}

void kernel_trap_log_free(struct kernel_trap_log *log)
{
	for (unsigned kind = 0; log && kind < CORE_KINDS; kind++)
		g_array_unref(log->kinds[kind]);
	g_free(log);
}

static int by_value(const void *a, const void *b)
{
	return GP_COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

int64_t kernel_trap_log_percentile(const struct kernel_trap_log *log, unsigned kind, unsigned hit,
				   unsigned column, unsigned percent)
{
	g_autoptr(GArray) values = values_of(log, kind, hit, column);

	g_array_sort(values, by_value);
	return values->len ? g_array_index(values, int64_t, values->len * percent / 100) : 0;
}

bool kernel_trap_log_moved(const struct kernel_trap_log *log, unsigned kind, unsigned column)
{
	for (unsigned hit = 0; hit < log->hits; hit++)
		if (kernel_trap_log_percentile(log, kind, hit, column, 50))
			return true;
	return false;
}
