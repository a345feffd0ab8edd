#include "engine/inline/code_writers.h"

#include "base/array.h"
#include "symbols/object.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A writer does not wait for longer than this many tries to reach a process that is busy. */
#define MOST_TRIES 25

struct lease {
	int fd;		 /* -1 once it has been given up */
	uint32_t object; /* gateprof's number for it */
};

struct gp_code_writers {
	struct gp_channel *channel;
	const struct gp_patch_sets *sets;
	struct gp_processes *processes;
	GArray *leases;
	uint32_t watched;  /* objects so far */
	uint32_t recalled; /* `new_writers`, when every thread was last reached */
	unsigned tries;
};

struct gp_code_writers *gp_code_writers_new(struct gp_channel *channel,
					    const struct gp_patch_sets *sets,
					    struct gp_processes *processes)
{
	struct gp_code_writers *writers;

	if (!gp_control_translates(channel->control))
		return NULL;
	writers = g_new(struct gp_code_writers, 1);
	*writers = (struct gp_code_writers){ channel, sets, processes, GP_ARRAY_OF(struct lease) };
	return writers;
}

/* A child that has yet to exec may share the descriptor, so closing it is not enough. */
static void give_up(struct lease *lease)
{
	if (lease->fd < 0)
		return;
	fcntl(lease->fd, F_SETLEASE, F_UNLCK);
	close(lease->fd);
	lease->fd = -1;
}

void gp_code_writers_give_up(struct gp_code_writers *writers)
{
	for (unsigned i = 0; writers && i < writers->leases->len; i++)
		give_up(&g_array_index(writers->leases, struct lease, i));
}

void gp_code_writers_free(struct gp_code_writers *writers)
{
	if (!writers)
		return;
	gp_code_writers_give_up(writers);
	g_array_unref(writers->leases);
	g_free(writers);
}

/* `flag` is in the control file. A thread sees it at its next probe or system call. */
static void announce(struct gp_code_writers *writers, bool *flag)
{
	struct gp_control_file *control = writers->channel->control;

	if (*flag)
		return;
	GP_POKE(*flag, true);
	GP_POKE(control->new_writers, control->new_writers + 1);
}

/* These also say EAGAIN where the server has merely not delegated the file. */
static bool is_remote(int fd)
{
	struct statfs system;

	return fstatfs(fd, &system) || system.f_type == NFS_SUPER_MAGIC ||
	       system.f_type == CIFS_SUPER_MAGIC || system.f_type == SMB2_SUPER_MAGIC;
}

static void take_lease(struct gp_code_writers *writers, struct gp_object *object, uint32_t number)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", gp_object_fd(object));
	struct lease lease = { open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), number };

	if (lease.fd < 0)
		return;
	/* A writer's arrival raises SIGIO, which would end gateprof. SIGURG is ignored. */
	if (!fcntl(lease.fd, F_SETSIG, SIGURG) && !fcntl(lease.fd, F_SETLEASE, F_RDLCK)) {
		fcntl(lease.fd, F_SETOWN, 0);
		g_array_append_val(writers->leases, lease);
		return;
	}
	if (errno == EAGAIN && !is_remote(lease.fd)) {
		bool was_recalled = writers->recalled == writers->channel->control->new_writers;

		/* Nothing of a new object has been translated yet. */
		announce(writers, &writers->channel->control->object_is_writable[number]);
		writers->recalled += was_recalled;
	}
	close(lease.fd);
}

void gp_code_writers_watch(struct gp_code_writers *writers)
{
	struct gp_object *object;

	while (writers && writers->watched + 1 < GP_SOFT_LIBRARIES &&
	       (object = gp_patch_sets_object(writers->sets, writers->watched + 1))) {
		writers->watched++;
		/* The kernel lets nobody write to a program that is running. */
		if (!gp_object_is_program(object))
			take_lease(writers, object, writers->watched);
	}
}

/* Reaches the threads that are in a loop with no probe and no system call. */
static struct gp_error *recall(struct gp_code_writers *writers)
{
	uint32_t announced = writers->channel->control->new_writers;
	g_autoptr(gp_error) error =
		writers->recalled == announced ? NULL : gp_processes_recall(writers->processes);

	if (error && gp_error_code(error) == GP_ERROR_BUSY && ++writers->tries < MOST_TRIES)
		return g_steal_pointer(&error);
	if (error)
		__atomic_fetch_or(&writers->channel->arena->soft_gaps, 1U << GP_SOFT_GAP_WRITTEN,
				  __ATOMIC_RELAXED);
	writers->recalled = announced;
	writers->tries = 0;
	return NULL;
}

void gp_code_writers_admit(struct gp_code_writers *writers)
{
	g_autoptr(gp_error) busy = NULL;
	bool *is_writable;

	if (!writers)
		return;
	is_writable = writers->channel->control->object_is_writable;
	GP_EACH(struct lease, lease, writers->leases)
		if (lease->fd >= 0 && fcntl(lease->fd, F_GETLEASE) != F_RDLCK)
			announce(writers, &is_writable[lease->object]);
	busy = recall(writers);
	GP_EACH(struct lease, lease, writers->leases)
		if (!busy && is_writable[lease->object])
			give_up(lease);
}

struct gp_error *gp_code_writers_admit_to_memory(struct gp_code_writers *writers)
{
	if (!writers)
		return NULL;
	announce(writers, &writers->channel->control->all_code_is_writable);
	return recall(writers);
}
