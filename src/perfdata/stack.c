/* A sample's frames: from its call chain, its copy of the stack or its branch records. */
#include "perfdata/visited.h"

struct builder {
	struct gp_visit *visit;
	struct gp_tasks *tasks;
	struct gp_space *space;
	bool at_start; /* the next address is where a context was interrupted, not a return address
			*/
	size_t next_return;
	size_t n_frames;
};

static void enter(struct builder *builder, unsigned mode)
{
	builder->space = gp_tasks_space(builder->tasks, builder->visit->parsed.pid, mode);
	builder->at_start = true;
}

/* In place of a probe's trampoline stands the return address that it hides, or nothing. */
static const struct gp_location *behind_probe(struct builder *builder,
					      const struct gp_location *probe)
{
	const struct gp_probe_state *probes = &builder->visit->tag.probes;

	if (builder->at_start && probes->stepped)
		return gp_tasks_locate(builder->tasks, builder->space, probes->stepped, false);
	if (builder->at_start)
		return builder->n_frames ? NULL : probe;
	if (builder->next_return == probes->n_returns)
		return NULL;
	return gp_tasks_locate(builder->tasks, builder->space,
			       probes->returns[builder->next_return++].address, true);
}

static inline void add(struct builder *builder, uint64_t address)
{
	const struct gp_location *location =
		gp_tasks_locate(builder->tasks, builder->space, address, !builder->at_start);

	if (location->is_probe)
		location = behind_probe(builder, location);
	builder->at_start = false;
	if (!location || builder->n_frames + location->n_frames > GP_MAX_FRAMES)
		return;
	for (size_t i = 0; i < location->n_frames; i++)
		builder->visit->frames[builder->n_frames++] = &location->frames[i];
}

static unsigned mode_of(uint64_t marker)
{
	if (marker == (uint64_t)PERF_CONTEXT_KERNEL)
		return PERF_RECORD_MISC_KERNEL;
	return marker == (uint64_t)PERF_CONTEXT_USER ? PERF_RECORD_MISC_USER
						     : PERF_RECORD_MISC_HYPERVISOR;
}

static void add_chain(struct builder *builder, const struct gp_words *chain, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++) {
		uint64_t address = gp_word(chain, i);

		if (address >= (uint64_t)PERF_CONTEXT_MAX)
			enter(builder, mode_of(address));
		else if (address)
			add(builder, address);
	}
}

static void add_unwound(struct builder *builder)
{
	struct gp_visit *visit = builder->visit;
	const struct gp_words *chain = &visit->parsed.callchain;
	uint64_t addresses[GP_MAX_STACK];
	size_t user = gp_chain_user_part(chain);
	bool whole;
	size_t count = gp_tasks_unwind(builder->tasks, &visit->parsed, &visit->tag.probes,
				       addresses, G_N_ELEMENTS(addresses), &whole);

	add_chain(builder, chain, 0, count ? user : chain->count);
	if (count == 0) {
		visit->metadata->info->cut_stacks += user == chain->count;
		return;
	}
	enter(builder, PERF_RECORD_MISC_USER);
	for (size_t i = 0; i < count; i++)
		add(builder, addresses[i]);
	visit->metadata->info->cut_stacks += !whole;
}

/* In call-stack mode the branch records are the calls that have not returned. */
static void add_branch_calls(struct builder *builder)
{
	const struct gp_perf_sample *parsed = &builder->visit->parsed;
	size_t user = gp_chain_user_part(&parsed->callchain);

	add_chain(builder, &parsed->callchain, 0, MIN(user + 2, parsed->callchain.count));
	enter(builder, PERF_RECORD_MISC_USER);
	if (builder->n_frames == 0)
		add(builder, parsed->ip);
	builder->at_start = false;
	for (size_t i = 0; i < parsed->branches.count; i += 3)
		add(builder, gp_word(&parsed->branches, i) + 1);
}

/*
 * A chain need not start where the sample was taken: it may leave out the kernel, and a precise
 * event's starts a few instructions on. The sample's own address is the one that counts.
 */
static void start_at_ip(struct builder *builder, unsigned mode)
{
	struct gp_visit *visit = builder->visit;
	const struct gp_location *own = gp_tasks_locate(
		builder->tasks, gp_tasks_space(builder->tasks, visit->parsed.pid, mode),
		visit->parsed.ip, false);
	size_t count = builder->n_frames, replaced = 0;

	if (count > 0 && (visit->frames[0] == own->frames || own->is_probe || !visit->parsed.ip))
		return;
	while (replaced + 1 < count && visit->frames[replaced]->inlined)
		replaced++;
	replaced = count > 0 && visit->frames[replaced]->function ==
					   own->frames[own->n_frames - 1].function
			   ? replaced + 1
			   : 0;
	count = MIN(count - replaced, GP_MAX_FRAMES - own->n_frames);
	memmove(visit->frames + own->n_frames, visit->frames + replaced, count * sizeof(void *));
	for (size_t i = 0; i < own->n_frames; i++)
		visit->frames[i] = &own->frames[i];
	builder->n_frames = own->n_frames + count;
}

void gp_stack_build(struct gp_visit *visit)
{
	const struct gp_perf_sample *parsed = &visit->parsed;
	struct builder builder = { .visit = visit, .tasks = visit->tasks };
	unsigned mode = parsed->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	gp_tasks_advance(builder.tasks, parsed->pid, parsed->time);
	enter(&builder, mode);
	if (parsed->stack && parsed->user_regs.mask)
		add_unwound(&builder);
	else if (parsed->branches.count &&
		 visit->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
		add_branch_calls(&builder);
	else
		add_chain(&builder, &parsed->callchain, 0, parsed->callchain.count);
	if (visit->deferred.count) {
		enter(&builder, PERF_RECORD_MISC_USER);
		add_chain(&builder, &visit->deferred, 0, visit->deferred.count);
	}
	if (builder.n_frames > 0 || parsed->fields & PERF_SAMPLE_CALLCHAIN)
		visit->sample.has |= GP_HAS_STACK;
	start_at_ip(&builder, mode);
	visit->sample.n_frames = builder.n_frames;
	gp_tasks_count_sample(builder.tasks, &visit->sample);
}
