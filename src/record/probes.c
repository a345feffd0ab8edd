#include "record/probes.h"

#include "arch/instruction.h"
#include "locate/body.h"
#include "perfdata/images.h"

/*
 * A trap returns with interrupts off, so one that falls due meanwhile arrives at the instruction
 * after the probed one, before that has run.
 */
static bool follows_trap(const struct gp_map *map, uint64_t probed, uint64_t ip)
{
	struct gp_instruction instruction;
	struct gp_code code = { 0 };

	if (!map->image || probed < map->start || probed >= map->end)
		return false;
	gp_image_code(map->image, probed, probed - map->start + map->file_offset, &code);

	const struct gp_isa *isa = code.object ? gp_object_isa(code.object) : NULL;
	const uint8_t *bytes =
		isa ? gp_object_bytes(code.object, code.address, GP_LONGEST_INSTRUCTION) : NULL;

	if (!bytes || !isa->decode(bytes, GP_LONGEST_INSTRUCTION, probed, &instruction))
		return false;
	return ip == gp_instruction_end(&instruction) || ip == instruction.target;
}

static bool is_in_agent(struct gp_engine *engine, const struct gp_perf_sample *sample)
{
	uint64_t ip = sample->ip;

	return (gp_in_user_code(sample) ||
		gp_perf_regs_get(&sample->user_regs, gp_registers_native()->ip, &ip)) &&
	       engine->ops->is_probe(engine, (pid_t)sample->pid, ip);
}

/* The kernel's unwinder may get no further than a program's frame, so that is the chain's last. */
static bool is_in_program(struct gp_engine *engine, const struct gp_words *chain)
{
	size_t end = 1;

	while (end < chain->count && gp_word(chain, end) < PERF_CONTEXT_MAX)
		end++;
	return end > 1 && engine->ops->filter->owns(engine, gp_word(chain, end - 1));
}

/*
 * Time and cycles that pass in a probe are the probe's, and so is a fault or a wait in the agent.
 * What an interrupt does meanwhile still happens, as does the fault of an instruction that the
 * kernel runs out of line.
 */
bool gp_is_in_probe(const struct gp_record_setup *setup, const struct gp_event *event,
		    const struct gp_tick *tick, const struct gp_mark *mark, bool in_trap)
{
	const struct gp_perf_sample *sample = &tick->sample;
	bool is_occurrence = event->kind == GP_EVENT_SOFTWARE || event->kind == GP_EVENT_TRACEPOINT;
	enum gp_context context = tick->placement.context;
	struct gp_engine *kernel = gp_engines_find(setup->engines, &gp_kernel_engine);

	if (!setup->engine ||
	    (is_occurrence && (context == GP_CONTEXT_SOFTIRQ || context == GP_CONTEXT_HARDIRQ)))
		return false;
	if (setup->engine->ops->is_probe && is_in_agent(setup->engine, sample))
		return true;
	if (!kernel || is_occurrence || event->kind == GP_EVENT_SWITCHES)
		return false;
	if (!gp_in_user_code(sample))
		return in_trap || is_in_program(kernel, &sample->callchain);

	const struct gp_map *map = gp_tasks_map_at(setup->journal->tasks, sample->pid, sample->ip);

	return map &&
	       (gp_is_probe_path(map->path) || (mark && gp_samples_by_hardirq(event) &&
						follows_trap(map, mark->just_hit, sample->ip)));
}
