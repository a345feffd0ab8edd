/* Threads' names and processes' maps, as the kernel's records change them over time. */
#pragma once

#include "perfdata/format.h"
#include "symbols/unwind.h"

#define GP_MAX_STACK 1024 /* addresses in one stack */

struct gp_image;
struct gp_images;

struct gp_map {
	uint64_t start, end, file_offset;
	const char *path; /* as the kernel named it: "/usr/bin/cat", "[uprobes]", "//anon" */
	struct gp_image *image;
	bool executable;
};

/* `live`: the processes still run, so their files are opened as each of them sees it. */
struct gp_tasks *gp_tasks_new(bool live);
void gp_tasks_free(struct gp_tasks *tasks);
GP_AUTOPTR(gp_tasks)

/* Takes in an MMAP, MMAP2, COMM, FORK, EXIT or KSYMBOL record, and ignores any other. */
void gp_tasks_apply(struct gp_tasks *tasks, const void *record, size_t size, bool swap);

/* NULL where nothing is mapped. It lasts until the next gp_tasks_apply(). */
const struct gp_map *gp_tasks_map_at(struct gp_tasks *tasks, uint32_t pid, uint64_t address);

/* What the recorder knew about a sample's probes; see struct gp_unwind_input. */
struct gp_probe_state {
	uint64_t stepped;
	const struct gp_hidden_return *returns;
	size_t n_returns;
};

/* gp_unwind() on a sample's user registers and stack. `probes` may be NULL. */
size_t gp_tasks_unwind(struct gp_tasks *tasks, const struct gp_perf_sample *sample,
		       const struct gp_probe_state *probes, uint64_t *addresses, size_t max,
		       bool *whole);
