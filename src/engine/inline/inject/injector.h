/*
 * The injector: the process that does all of the inline engine's ptrace work.
 *
 * It is a process apart, in a session of its own, because a tracer that is stopped freezes what it
 * holds, and one that is killed cannot tidy up. No signal to gateprof reaches it. It finishes each
 * job without gateprof's help, and ends when gateprof does.
 */
#pragma once

#include "engine/debuggers.h"
#include "engine/inline/channel.h"
#include "engine/inline/inject/job.h"

struct gp_injector;

/* Without a channel it can only inspect. gateprof must serve the channel from the calling thread.
 */
struct gp_error *gp_injector_start(const struct gp_channel *channel, struct gp_injector **out);
void gp_injector_free(struct gp_injector *injector);
GP_AUTOPTR(gp_injector)

pid_t gp_injector_pid(const struct gp_injector *injector);
/* A process that is held before its first instruction, or 0. It must then be released. */
pid_t gp_injector_take_held(struct gp_channel *channel);
void gp_injector_release_held(struct gp_channel *channel);
/* Whether a thread belongs to any gateprof's injector, which never traces for long; or has ended.
 */
bool gp_is_injector(pid_t tid);

/*
 * Waits until the job is done; for FOLLOW, until the thread is traced. An error's message speaks of
 * the process as "it", and GP_ERROR_NOT_FOUND means that it has ended. `report` may be NULL.
 */
struct gp_error *gp_injector_do(struct gp_injector *injector, const struct gp_job *job,
				struct gp_job_report *report);
/* For a job about one process or thread that has no patch sets. */
struct gp_error *gp_injector_ask(struct gp_injector *injector, enum gp_job_kind kind, pid_t pid,
				 uint64_t agent);
