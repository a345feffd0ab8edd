/* What the injector's jobs share: a stopped process, and a copy of what its agent keeps for us. */
#pragma once

#include "engine/inline/inject/job.h"
#include "engine/inline/inject/tracee.h"
#include "engine/inline/resident.h"

typedef struct gp_visit {
	struct gp_tracee *tracee;
	GArray *maps;
	uint64_t agent, vdso;
	struct gp_resident *resident;
} gp_visit;

/* Stops the job's process, and reads its mappings. The caller has set `tracee`. */
struct gp_error *gp_visit_begin(struct gp_visit *visit, const struct gp_job *job);
void gp_visit_end(struct gp_visit *visit);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(gp_visit, gp_visit_end)

bool gp_visit_has_agent(const struct gp_visit *visit);
/* Copy `resident` from the process, and back. */
struct gp_error *gp_visit_read(struct gp_visit *visit);
void gp_visit_write(const struct gp_visit *visit);

/* Refuses a process whose system calls go to a handler of its own. */
struct gp_error *gp_visit_check_dispatch(const struct gp_visit *visit);
/* Takes a thread to run code in. The second first checks that the agent knows every filter. */
struct gp_error *gp_visit_borrow(const struct gp_visit *visit);
struct gp_error *gp_visit_borrow_for_agent(const struct gp_visit *visit);

/* The error of a job that is worth trying again. */
struct gp_error *gp_visit_busy(const char *why);
struct gp_error *gp_visit_unreadable(void);
