#include "engine/kernel/sampling.h"

#include <bpf/bpf.h>
#include <errno.h>

void kernel_fit_sampling(const struct kernel_programs *programs)
{
	const struct gp_plan *plan = programs->plan;
	struct gates_bpf *bpf = programs->bpf;
	bool reads_groups = false, tracepoints = false;

	if (!plan->samples)
		return;
	for (unsigned i = 0; i < plan->events->len; i++) {
		reads_groups |= kernel_event(programs, i)->read_group;
		tracepoints |= kernel_event(programs, i)->kind == GP_EVENT_TRACEPOINT;
	}
	bpf->rodata->samples_are_gated = plan->gates->len || plan->spec->gates->len;
	bpf_map__set_max_entries(bpf->maps.drafts, GP_MARKS_IN_HAND);
	bpf_map__set_max_entries(bpf->maps.mark_outputs, GP_MARK_SLOTS * programs->config.cpus);
	bpf_map__set_max_entries(bpf->maps.mark_layouts, GP_MARK_SLOTS);
	bpf_program__set_autoload(bpf->progs.filter_overflow, true);
	bpf_program__set_autoload(bpf->progs.mark_every_overflow,
				  reads_groups || plan->spec->purpose != GP_FOR_RECORD);
	/* --control may add one. */
	bpf_program__set_autoload(bpf->progs.mark_tracepoint, tracepoints || plan->spec->control);
}

static struct gp_error *put(struct bpf_map *map, uint32_t key, const void *value)
{
	if (bpf_map_update_elem(bpf_map__fd(map), &key, value, BPF_ANY))
		return gp_error_errno(errno, NULL, "cannot prepare the filtering of samples");
	return NULL;
}

static struct gp_error *set_output(struct gp_engine *engine, unsigned slot, int cpu, int fd)
{
	const struct kernel_programs *programs = kernel_programs_of(engine);

	return put(programs->bpf->maps.mark_outputs, slot * programs->config.cpus + cpu, &fd);
}

static int overflow_program(struct gp_engine *engine, bool drop)
{
	struct gates_bpf *bpf = kernel_programs_of(engine)->bpf;

	return bpf_program__fd(drop ? bpf->progs.filter_overflow : bpf->progs.mark_every_overflow);
}

static struct gp_error *attach_tracepoint(struct gp_engine *engine, int fd, unsigned slot,
					  const struct gp_mark_layout *layout, int *link)
{
	struct gates_bpf *bpf = kernel_programs_of(engine)->bpf;
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = slot);

	if (layout)
		GP_TRY(put(bpf->maps.mark_layouts, slot, layout));
	*link = bpf_link_create(bpf_program__fd(bpf->progs.mark_tracepoint), fd, BPF_PERF_EVENT,
				&options);
	if (*link == -EEXIST)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "add --share-sampler",
				    "a tracepoint cannot be sampled twice inside gates");
	return *link < 0 ? gp_error_errno(-*link, NULL, "cannot filter a tracepoint's samples")
			 : NULL;
}

static bool owns(struct gp_engine *engine, uint64_t address)
{
	return kernel_programs_own(kernel_programs_of(engine), address);
}

const struct gp_filter_ops kernel_filter = { set_output, overflow_program, attach_tracepoint,
					     owns };
