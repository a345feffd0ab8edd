/* Threads' names and processes' maps, as the kernel's records change them over time. */
#pragma once

#include "perfdata/format.h"
#include "perfdata/images.h"
#include "perfdata/maps.h"

#define GP_MAX_STACK 1024 /* addresses in one stack */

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

/*
 * gp_unwind() on a sample's user registers and stack. Where the copy of the stack runs out, it goes
 * on with the sample's chain of frame pointers, if that reaches further. `probes` may be NULL.
 */
size_t gp_tasks_unwind(struct gp_tasks *tasks, const struct gp_perf_sample *sample,
		       const struct gp_probe_state *probes, uint64_t *addresses, size_t max,
		       bool *whole);

/* For the recorder: the code that a sample's address and call chain lie in must keep its names. */
void gp_tasks_use(struct gp_tasks *tasks, const struct gp_perf_sample *sample);
/* The same for all of a process's code, where the reader will unwind the stack. */
void gp_tasks_use_all(struct gp_tasks *tasks, uint32_t pid);
struct gp_images *gp_tasks_images(struct gp_tasks *tasks);

/* The rest is for the reader. */

struct gp_space;

/* Brings the names of a process's JIT code up to the time of a sample. */
void gp_tasks_advance(struct gp_tasks *tasks, uint32_t pid, uint64_t time_ns);
/* See runtimes.h. */
void gp_tasks_count_sample(struct gp_tasks *tasks, const struct gp_sample *sample);
void gp_tasks_advise(const struct gp_tasks *tasks, GPtrArray *sentences);
/* NULL if the thread was never named. */
const char *gp_tasks_comm(struct gp_tasks *tasks, uint32_t pid, uint32_t tid);
/* The thread's own id, if it was never heard of. */
uint32_t gp_tasks_process_of(struct gp_tasks *tasks, uint32_t tid);
/* A process's maps; with a PERF_RECORD_MISC_* mode other than USER, the kernel's or a guest's. */
struct gp_space *gp_tasks_space(struct gp_tasks *tasks, uint32_t pid, unsigned mode);
/* Never NULL. For `is_call`, `address` is a return address. */
const struct gp_location *gp_tasks_locate(struct gp_tasks *tasks, struct gp_space *space,
					  uint64_t address, bool is_call);
/* As gp_sample_data_symbol(). */
const char *gp_tasks_variable(struct gp_tasks *tasks, uint32_t pid, uint64_t address,
			      const char **mapping);
