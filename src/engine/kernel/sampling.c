/* The loader's side of bpf/sampling.h. */
#include "engine/kernel/kernel.h"

#include <bpf/bpf.h>
#include <errno.h>

#define MAX_FUNCTIONS 256 /* in one program: the kernel's own limit */

void kernel_fit_sampling(struct kernel *kernel)
{
	const struct gp_plan *plan = kernel->plan;
	struct gates_bpf *bpf = kernel->bpf;
	bool reads_groups = false, tracepoints = false;

	if (!plan->samples)
		return;
	for (unsigned i = 0; i < plan->events->len; i++) {
		reads_groups |= kernel_event(kernel, i)->read_group;
		tracepoints |= kernel_event(kernel, i)->kind == GP_EVENT_TRACEPOINT;
	}
	bpf->rodata->samples_are_gated = plan->gates->len || plan->spec->gates->len;
	bpf_map__set_max_entries(bpf->maps.drafts, GP_MARKS_IN_HAND);
	bpf_map__set_max_entries(bpf->maps.mark_outputs, GP_MARK_SLOTS * kernel->config.cpus);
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
	struct kernel *kernel = kernel_of(engine);

	return put(kernel->bpf->maps.mark_outputs, slot * kernel->config.cpus + cpu, &fd);
}

static int overflow_program(struct gp_engine *engine, bool drop)
{
	struct gates_bpf *bpf = kernel_of(engine)->bpf;

	return bpf_program__fd(drop ? bpf->progs.filter_overflow : bpf->progs.mark_every_overflow);
}

static struct gp_error *attach_tracepoint(struct gp_engine *engine, int fd, unsigned slot,
					  const struct gp_mark_layout *layout, int *link)
{
	struct gates_bpf *bpf = kernel_of(engine)->bpf;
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

struct extent {
	uint64_t start, size;
};

static void list_code(const struct bpf_program *program, GArray *code)
{
	uint64_t starts[MAX_FUNCTIONS] = { 0 };
	uint32_t sizes[MAX_FUNCTIONS] = { 0 }, length = sizeof(struct bpf_prog_info);
	struct bpf_prog_info info = {
		.nr_jited_ksyms = MAX_FUNCTIONS,
		.nr_jited_func_lens = MAX_FUNCTIONS,
		.jited_ksyms = (uintptr_t)starts,
		.jited_func_lens = (uintptr_t)sizes,
	};

	if (!bpf_program__autoload(program) ||
	    bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &length))
		return;
	for (unsigned i = 0; i < MAX_FUNCTIONS && starts[i]; i++) {
		struct extent extent = { starts[i], sizes[i] };

		g_array_append_val(code, extent);
	}
}

static bool owns(struct gp_engine *engine, uint64_t address)
{
	struct kernel *kernel = kernel_of(engine);
	struct bpf_program *program;

	if (!kernel->code) {
		kernel->code = g_array_new(false, false, sizeof(struct extent));
		bpf_object__for_each_program(program, kernel->bpf->obj)
			list_code(program, kernel->code);
	}
	for (unsigned i = 0; i < kernel->code->len; i++) {
		const struct extent *extent = &g_array_index(kernel->code, struct extent, i);

		if (address - extent->start < extent->size)
			return true;
	}
	return false;
}

const struct gp_filter_ops kernel_filter = { set_output, overflow_program, attach_tracepoint,
					     owns };
