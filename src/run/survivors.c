/*
 * A daemon's parent is gone, so /proc does not show whose descendant it is. Becoming a subreaper
 * would, but the target could see that in getppid(). So the engines say which processes have their
 * probes. Where there are no probes, an inherited perf event that counts nothing serves: its
 * descriptor hangs up when the last task that has a copy of it ends.
 */
#include "run/survivors.h"

#include "base/array.h"
#include "linux/proc.h"
#include "pmu/ring.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_NAMED 8

struct tracker {
	int fd;
	void *page; /* with nothing mapped, a perf descriptor always polls as hung up */
};

struct gp_survivors {
	struct gp_loop *loop;
	GArray *trackers;
	int awaited; /* a tracker's descriptor or a pidfd, which is in the loop; or -1 */
	char *note;
};

static void clear_tracker(void *pointer)
{
	struct tracker *tracker = pointer;

	munmap(tracker->page, (size_t)getpagesize());
	close(tracker->fd);
}

struct gp_survivors *gp_survivors_new(struct gp_loop *loop)
{
	struct gp_survivors *survivors = g_new0(struct gp_survivors, 1);

	*survivors = (struct gp_survivors){ loop, GP_ARRAY_OF(struct tracker), -1 };
	g_array_set_clear_func(survivors->trackers, clear_tracker);
	return survivors;
}

static void stop_waiting(struct gp_survivors *survivors)
{
	if (survivors->awaited >= 0)
		gp_loop_unwatch(survivors->loop, survivors->awaited);
	survivors->awaited = -1;
}

void gp_survivors_free(struct gp_survivors *survivors)
{
	stop_waiting(survivors);
	g_array_unref(survivors->trackers);
	g_free(survivors->note);
	g_free(survivors);
}

struct gp_error *gp_survivors_follow(struct gp_survivors *survivors, pid_t pid, int cpu)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.disabled = 1,
		.inherit = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
	g_autoptr(GArray) tids = gp_proc_threads(pid);

	/* An inherited event can be mapped only if it is of one CPU. Which one does not matter. */
	GP_EACH(pid_t, tid, tids) {
		struct tracker tracker = { gp_perf_open(&attr, *tid, cpu, -1, 0) };
		int failure = -tracker.fd;

		if (failure == ESRCH)
			continue;
		if (tracker.fd >= 0) {
			tracker.page = mmap(NULL, (size_t)getpagesize(), PROT_READ, MAP_SHARED,
					    tracker.fd, 0);
			failure = tracker.page == MAP_FAILED ? errno : 0;
		}
		if (failure && tracker.fd >= 0)
			close(tracker.fd);
		if (failure)
			return gp_error_errno(
				failure, NULL,
				"--wait-all cannot follow the descendants of process %d", pid);
		g_array_append_val(survivors->trackers, tracker);
	}
	return NULL;
}

/* Waiting for any one that lives is enough, since the run ends only when all have ended. */
struct gp_error *gp_survivors_await(struct gp_survivors *survivors, struct gp_engines *engines,
				    gp_ready_fn *changed, void *context, bool *any)
{
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);

	stop_waiting(survivors);
	*any = true;
	GP_EACH(struct tracker, tracker, survivors->trackers) {
		if (poll(&(struct pollfd){ tracker->fd }, 1, 0) > 0)
			continue;
		survivors->awaited = tracker->fd;
		return gp_loop_watch(survivors->loop, tracker->fd, changed, context);
	}
	/* One that ends between the listing and the look may have left a child, so look again. */
	for (unsigned attempt = 0; attempt < 2; attempt++) {
		GP_TRY(gp_engines_service(engines));
		gp_engines_list_processes(engines, pids);
		gp_proc_update_processes(pids, false);
		GP_EACH(pid_t, pid, pids) {
			survivors->awaited = (int)syscall(SYS_pidfd_open, *pid, 0);
			if (survivors->awaited >= 0)
				return gp_loop_adopt(survivors->loop, survivors->awaited, changed,
						     context);
		}
	}
	*any = false;
	return NULL;
}

static int compare_pids(const void *a, const void *b)
{
	return *(const pid_t *)a - *(const pid_t *)b;
}

void gp_survivors_leave(struct gp_survivors *survivors, GArray *pids, bool were_awaited)
{
	g_autoptr(GString) names = g_string_new(NULL);
	unsigned count = 0;
	pid_t last = 0;

	stop_waiting(survivors);
	gp_proc_update_processes(pids, false);
	g_array_sort(pids, compare_pids);
	GP_EACH(pid_t, pid, pids) {
		g_autofree char *name = count < MOST_NAMED ? gp_proc_name(*pid) : NULL;

		if (*pid != last && count++ < MOST_NAMED)
			g_string_append_printf(names, "%s%s[%d]", names->len ? ", " : "",
					       name ?: "", *pid);
		last = *pid;
	}
	if (count > MOST_NAMED)
		g_string_append_printf(names, " and %u more", count - MOST_NAMED);
	if (count)
		survivors->note = g_strdup_printf(
			"%s outlived the run, so later spans are not counted%s", names->str,
			were_awaited ? "" : "; --wait-all measures until the last process ends");
}

void gp_survivors_mark(const struct gp_survivors *survivors, const struct gp_plan *plan,
		       struct gp_tally *tally)
{
	if (!survivors->note || !plan->gates->len)
		return;
	gp_tally_note(tally, GP_WHOLE, "%s", survivors->note);
	gp_tally_add_unopened(tally, plan);
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];

		if (row->gate == GP_WHOLE)
			continue;
		row->mark = "processes with probes outlived the run";
		for (unsigned event = 0; event < row->n_counts; event++)
			if (row->counts[event].counted && !row->counts[event].reason)
				row->counts[event].reason = row->mark;
	}
}
