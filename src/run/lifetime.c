#include "run/lifetime.h"

#include "base/array.h"
#include "linux/proc.h"
#include "plan/target.h"
#include "run/child.h"
#include "run/survivors.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TICK_MS                                                                                    \
	50 /* how soon an attached run sees that its gates are spent or its threads gone           \
	    */

struct gp_lifetime {
	struct gp_loop *loop;
	struct gp_lifetime_owner owner;
	struct gp_survivors *survivors;
	struct gp_child child;
	char *command_name;
	GArray *tids;		 /* of -t */
	unsigned live_processes; /* of -p */
	bool waits_for_all, ends_when_spent, is_machine, command_is_timer;
	bool named_ended; /* the command has, or all that -p and -t named */
	bool stopped;
};

struct gp_lifetime *gp_lifetime_new(struct gp_loop *loop, const struct gp_lifetime_owner *owner)
{
	struct gp_lifetime *lifetime = g_new(struct gp_lifetime, 1);

	*lifetime = (struct gp_lifetime){ loop, *owner, gp_survivors_new(loop) };
	return lifetime;
}

void gp_lifetime_free(struct gp_lifetime *lifetime)
{
	gp_child_clear(&lifetime->child);
	gp_survivors_free(lifetime->survivors);
	g_clear_pointer(&lifetime->tids, g_array_unref);
	g_free(lifetime->command_name);
	g_free(lifetime);
}

static struct gp_engines *engines_of(const struct gp_lifetime *lifetime)
{
	return lifetime->owner.engines(lifetime->owner.context);
}

static struct gp_error *end_unless_any_is_left(void *context, int fd)
{
	struct gp_lifetime *lifetime = context;
	bool any = false;

	if (lifetime->waits_for_all && !lifetime->stopped)
		GP_TRY(gp_survivors_await(lifetime->survivors, engines_of(lifetime),
					  end_unless_any_is_left, lifetime, &any));
	return any ? NULL : lifetime->owner.ended(lifetime->owner.context);
}

static struct gp_error *command_ended(void *context, int fd)
{
	struct gp_lifetime *lifetime = context;
	g_autoptr(gp_error) error = NULL;

	lifetime->named_ended = !lifetime->command_is_timer;
	error = end_unless_any_is_left(lifetime, -1);
	gp_loop_unwatch(lifetime->loop, fd);
	GP_TRY(gp_child_reap(&lifetime->child, lifetime->command_name));
	return g_steal_pointer(&error);
}

static struct gp_error *tick(void *context, int fd)
{
	struct gp_lifetime *lifetime = context;
	bool lives = lifetime->live_processes || lifetime->is_machine;

	GP_EACH(pid_t, tid, lifetime->tids)
		lives = lives || gp_proc_thread_lives(*tid);
	if (!lives && !lifetime->named_ended) {
		lifetime->named_ended = true;
		return end_unless_any_is_left(lifetime, -1);
	}
	if (lifetime->ends_when_spent && gp_engines_spent(engines_of(lifetime)))
		return lifetime->owner.ended(lifetime->owner.context);
	return NULL;
}

static struct gp_error *process_ended(void *context, int fd)
{
	struct gp_lifetime *lifetime = context;

	gp_loop_unwatch(lifetime->loop, fd);
	lifetime->live_processes--;
	return tick(lifetime, -1);
}

static struct gp_error *watch_tasks(struct gp_lifetime *lifetime, const struct gp_target *target)
{
	lifetime->tids = g_array_copy(target->tids);
	for (unsigned i = 0; i < target->n_named; i++) {
		pid_t pid = g_array_index(target->pids, pid_t, i);
		int fd = (int)syscall(SYS_pidfd_open, pid, 0);

		if (fd < 0 && errno == ESRCH)
			continue;
		if (fd < 0)
			return gp_error_errno(errno, NULL, "cannot watch process %d", pid);
		GP_TRY(gp_loop_adopt(lifetime->loop, fd, process_ended, lifetime));
		lifetime->live_processes++;
	}
	return gp_loop_timer(lifetime->loop, TICK_MS, true, tick, lifetime, NULL);
}

static struct gp_error *fork_command(struct gp_lifetime *lifetime, const struct gp_target *target,
				     const struct gp_run_options *options)
{
	pid_t tracer = gp_target_is_command(target) ? gp_engines_tracer(engines_of(lifetime)) : 0;

	lifetime->command_name = g_strdup(target->command[0]);
	lifetime->command_is_timer = !gp_target_is_command(target);

	GP_TRY(gp_child_fork(&lifetime->child, target->program, target->command, tracer, options));
	return gp_loop_watch(lifetime->loop, lifetime->child.pidfd, command_ended, lifetime);
}

static struct gp_error *follow_descendants(struct gp_lifetime *lifetime,
					   const struct gp_target *target)
{
	int cpu = g_array_index(target->cpus, int, 0);

	if (target->command)
		return gp_survivors_follow(lifetime->survivors, lifetime->child.pid, cpu);
	GP_EACH(pid_t, pid, target->pids)
		GP_TRY(gp_survivors_follow(lifetime->survivors, *pid, cpu));
	return NULL;
}

struct gp_error *gp_lifetime_begin(struct gp_lifetime *lifetime, const struct gp_plan *plan,
				   const struct gp_run_options *options)
{
	const struct gp_target *target = &plan->target;
	g_autoptr(gp_error) unfollowed = NULL;

	lifetime->waits_for_all = plan->spec->wait_all;
	lifetime->is_machine = target->machine;
	/* In a live plan, more gates may follow those that are spent. */
	lifetime->ends_when_spent = plan->gates->len && !plan->live;
	GP_TRY(target->command ? fork_command(lifetime, target, options)
			       : watch_tasks(lifetime, target));
	unfollowed = lifetime->waits_for_all ? follow_descendants(lifetime, target) : NULL;
	/* Where perf events are barred, the inline engine still knows its own processes. */
	return plan->gates->len ? NULL : g_steal_pointer(&unfollowed);
}

void gp_lifetime_release(struct gp_lifetime *lifetime)
{
	gp_child_release(&lifetime->child);
}

pid_t gp_lifetime_child(const struct gp_lifetime *lifetime)
{
	return lifetime->child.pid;
}

int gp_lifetime_exit_status(const struct gp_lifetime *lifetime)
{
	return lifetime->child.exit_status;
}

void gp_lifetime_stopped(struct gp_lifetime *lifetime, GArray *probed)
{
	if (lifetime->stopped)
		return;
	lifetime->stopped = true;
	/* A user who ends the run, or gives it a timer, knows that the target goes on. */
	if (!lifetime->named_ended)
		g_array_set_size(probed, 0);
	gp_survivors_leave(lifetime->survivors, probed, lifetime->waits_for_all);
}

void gp_lifetime_mark(const struct gp_lifetime *lifetime, const struct gp_plan *plan,
		      struct gp_tally *tally)
{
	gp_survivors_mark(lifetime->survivors, plan, tally);
}
