/* The injector's jobs, each in the thread that traces the process. See enum gp_job_kind. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/inline/inject/tracee.h"

/* What an agent passes on to that of the next program. Free it with g_free(). */
struct gp_inheritance;

/* FOLLOW, before the exec and after it. */
struct gp_error *gp_job_prepare_exec(struct gp_tracee *tracee, const struct gp_job *job,
				     struct gp_inheritance **out);
struct gp_error *gp_job_finish_exec(struct gp_tracee *tracee, const struct gp_channel *channel,
				    const struct gp_inheritance *inheritance);

struct gp_error *gp_job_inspect(struct gp_tracee *tracee, const struct gp_job *job);
struct gp_error *gp_job_sync(struct gp_tracee *tracee, const struct gp_channel *channel,
			     struct gp_job *job, struct gp_job_report *report);
struct gp_error *gp_job_yield(struct gp_tracee *tracee, const struct gp_job *job);
struct gp_error *gp_job_recall(struct gp_tracee *tracee, const struct gp_job *job);
struct gp_error *gp_job_remove(struct gp_tracee *tracee, const struct gp_job *job,
			       struct gp_job_report *report);
