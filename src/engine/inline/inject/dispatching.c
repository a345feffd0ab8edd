#include "engine/inline/inject/dispatching.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>

#define GET_USER_DISPATCH_CONFIG 0x4211 /* a request of ptrace(), from Linux 6.4 */

struct config {
	uint64_t mode, selector, exempt_start, exempt_bytes;
};

static bool catches(const struct gp_task_status *status, int signal)
{
	return status->caught_signals >> (signal - 1) & 1;
}

/* Shells and Go's runtime catch every signal that would end them, and SIGSYS only as one of those.
 */
bool gp_may_dispatch_calls(const struct gp_task_status *status)
{
	return catches(status, SIGSYS) && !(catches(status, SIGXCPU) && catches(status, SIGVTALRM));
}

/* False, with errno set, if it cannot be read. */
static bool read_config(const struct gp_held_thread *thread, struct config *config)
{
	*config = (struct config){ 0 };
	return !gp_ptrace(GET_USER_DISPATCH_CONFIG, thread->tid, sizeof(*config),
			  (uintptr_t)config);
}

bool gp_thread_dispatches_calls(const struct gp_held_thread *thread)
{
	struct config config;

	return read_config(thread, &config) && config.mode;
}

uint64_t gp_thread_only_selector(const struct gp_held_thread *thread)
{
	struct config config;

	return read_config(thread, &config) && config.mode && !config.exempt_bytes ? config.selector
										   : 0;
}

bool gp_thread_may_dispatch_unseen(const struct gp_held_thread *thread)
{
	struct gp_task_status status;
	struct config config;

	return !read_config(thread, &config) && errno == EIO &&
	       !prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0) &&
	       gp_proc_status(thread->tid, &status) && gp_may_dispatch_calls(&status);
}
