/*
 * Keeping the agent's memory out of the limits that the target sets on its own.
 *
 * When the target sets RLIMIT_AS or RLIMIT_DATA, the kernel is given that limit plus what the agent
 * has mapped, and the soft limit follows as the agent maps more. When the target asks, it is told
 * what it set. Only the hard limit needs room in advance, since it cannot be raised again.
 */
#include "thread.h"

#include <sys/resource.h>

#define ROOM_TO_GROW (UINT64_C(256) << 20)
/* Of a limit that was set before the agent came, and so has no room for it, it takes this part. */
#define SHARE_OF_LIMIT 8

static const int resources[GP_LIMITS] = { RLIMIT_AS, RLIMIT_DATA };

/* Beyond the reservation: in all, and that which RLIMIT_DATA counts. */
static uint64_t mapped_bytes[GP_LIMITS];

static uint64_t add(uint64_t limit, uint64_t bytes, uint64_t most)
{
	return limit >= most || bytes > most - limit ? most : limit + bytes;
}

static uint64_t agent_bytes(unsigned index)
{
	uint64_t fixed = resources[index] == RLIMIT_AS ? gp_reservation_bytes(control->arena_bytes)
						       : GP_AGENT_BYTES;

	return fixed + LOAD(mapped_bytes[index]);
}

static long change(unsigned index, const struct rlimit *wanted, struct rlimit *old)
{
	return SYSCALL(prlimit64, 0, resources[index], (long)wanted, (long)old);
}

/* Sets the kernel's limit to the target's with the agent on top, and gives that in `raised`. */
static bool raise_limit(unsigned index, const struct gp_limit *limit, struct rlimit *raised)
{
	struct rlimit now = { 0 };

	if (change(index, NULL, &now))
		return false;
	/* Only privilege raises a hard limit, so the target's own attempt must meet the same
	 * answer. */
	raised->rlim_max = add(limit->hard, agent_bytes(index) + ROOM_TO_GROW,
			       limit->hard > now.rlim_max ? RLIM_INFINITY : now.rlim_max);
	raised->rlim_cur = add(limit->soft, agent_bytes(index), raised->rlim_max);
	return !change(index, raised, NULL);
}

void limits_apply(void)
{
	struct rlimit raised;

	for (unsigned i = 0; i < GP_LIMITS; i++)
		if (resident->start.limits[i].raised)
			raise_limit(i, &resident->start.limits[i], &raised);
}

void limits_restore(void)
{
	for (unsigned i = 0; i < GP_LIMITS; i++) {
		const struct gp_limit *limit = &resident->start.limits[i];

		if (limit->raised)
			change(i, &(struct rlimit){ limit->soft, limit->hard }, NULL);
	}
}

void limits_count(int64_t bytes, bool is_data)
{
	FETCH_ADD(mapped_bytes[0], bytes);
	FETCH_ADD(mapped_bytes[1], is_data ? bytes : 0);
	if (resident->start.limits[0].raised || resident->start.limits[1].raised)
		limits_apply();
}

bool limits_have_room(uint64_t bytes)
{
	for (unsigned i = 0; i < GP_LIMITS; i++) {
		const struct gp_limit *limit = &resident->start.limits[i];
		struct rlimit now = { RLIM_INFINITY, RLIM_INFINITY };

		change(i, NULL, &now);
		if (limit->raised ? now.rlim_max - limit->soft < agent_bytes(i) + bytes
				  : LOAD(mapped_bytes[i]) + bytes > now.rlim_cur / SHARE_OF_LIMIT)
			return false;
	}
	return true;
}

struct call {
	unsigned index;
	struct task *task;
	uint64_t *given, *asked;
};

static void mediate(void *argument)
{
	struct call *call = argument;
	struct gp_limit *limit = &resident->start.limits[call->index], before = *limit, wanted;
	struct rlimit *raised = (struct rlimit *)call->task->limit_given;
	const struct rlimit *given = as_pointer(*call->given);
	bool is_given = seems_readable(*call->given, sizeof(*given));

	if (is_given)
		wanted = (struct gp_limit){ given->rlim_cur, given->rlim_max,
					    given->rlim_cur != RLIM_INFINITY };
	/* The kernel checks that the answer can be written, and then it is written over. */
	if (*call->asked && !change(call->index, NULL, as_pointer(*call->asked))) {
		if (before.raised)
			*(struct rlimit *)as_pointer(*call->asked) =
				(struct rlimit){ before.soft, before.hard };
		*call->asked = (uintptr_t)call->task->limit_asked;
	}
	if (!is_given || wanted.soft > wanted.hard || !raise_limit(call->index, &wanted, raised))
		return;
	*call->given = (uintptr_t)raised;
	/* A child of vfork() has limits of its own, but this memory is its parent's. */
	if (SYSCALL(getpid, 0) == process->local_pid)
		*limit = wanted;
}

void limits_watch(struct task *task, int resource, uint64_t *given, uint64_t *asked)
{
	for (unsigned i = 0; i < GP_LIMITS; i++)
		if (resource == resources[i])
			on_agent_stack(task, mediate, &(struct call){ i, task, given, asked });
}
