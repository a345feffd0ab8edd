/*
 * Who is asking? A request only claims a thread id. It is believed where /proc shows that thread to
 * map the arena, so that no target can turn gateprof on a process that is not its own.
 */
#include "engine/inline/peer_identity.h"
#include "base/array.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <unistd.h>

#define MOST_REMEMBERED 65536

struct gp_peers {
	uint64_t arena_inode;
	unsigned own_filters;
	GHashTable *proven; /* pids */
	GHashTable *names;  /* tid -> interned */
};

struct gp_peers *gp_peers_new(uint64_t arena_inode)
{
	struct gp_peers *peers = g_new0(struct gp_peers, 1);
	struct gp_task_status own;

	gp_proc_status(gettid(), &own);
	peers->arena_inode = arena_inode;
	peers->own_filters = own.seccomp_filters;
	peers->proven = g_hash_table_new(NULL, NULL);
	peers->names = g_hash_table_new(NULL, NULL);
	return peers;
}

void gp_peers_free(struct gp_peers *peers)
{
	if (!peers)
		return;
	g_hash_table_unref(peers->proven);
	g_hash_table_unref(peers->names);
	g_free(peers);
}

static bool maps_arena(const struct gp_peers *peers, pid_t tid)
{
	g_autoptr(GArray) maps = gp_proc_maps(tid);

	if (!maps)
		return false;
	GP_EACH(const struct gp_vma, vma, maps)
		if (vma->inode == peers->arena_inode &&
		    g_str_has_prefix(vma->path, "/memfd:gateprof-arena"))
			return true;
	return false;
}

/* Whether thread `tid` is the target's, and calls itself `claimed`. */
static bool is_peer(struct gp_peers *peers, pid_t tid, uint32_t claimed, bool prove,
		    struct gp_task_status *status)
{
	if (!gp_proc_status(tid, status) || status->own_tid != (pid_t)claimed ||
	    status->pid == getpid())
		return false;
	if ((prove || !g_hash_table_contains(peers->proven, GINT_TO_POINTER(status->pid))) &&
	    !maps_arena(peers, tid))
		return false;
	if (g_hash_table_size(peers->proven) == MOST_REMEMBERED)
		g_hash_table_remove_all(peers->proven);
	g_hash_table_add(peers->proven, GINT_TO_POINTER(status->pid));
	return true;
}

/* A thread in a pid namespace of its own has another number here. Two can claim the same. */
static bool search_namespaces(struct gp_peers *peers, uint32_t claimed,
			      struct gp_task_status *status)
{
	g_autofree char *ours = gp_proc_link(getpid(), "ns/pid");
	g_autoptr(GArray) pids = gp_proc_processes();
	struct gp_task_status candidate;
	unsigned found = 0;

	GP_EACH(pid_t, pid, pids) {
		g_autofree char *theirs = gp_proc_link(*pid, "ns/pid");
		g_autoptr(GArray) tids = NULL;

		if (!theirs || !g_strcmp0(ours, theirs))
			continue;
		tids = gp_proc_threads(*pid);
		GP_EACH(pid_t, tid, tids) {
			if (is_peer(peers, *tid, claimed, true, &candidate)) {
				*status = candidate;
				found++;
			}
		}
	}
	return found == 1;
}

static void remember_name(struct gp_peers *peers, pid_t tid)
{
	g_autofree char *name = gp_proc_name(tid);

	if (name && g_hash_table_size(peers->names) < MOST_REMEMBERED)
		g_hash_table_insert(peers->names, GINT_TO_POINTER(tid),
				    (void *)g_intern_string(name));
}

struct gp_peer gp_peers_find(struct gp_peers *peers, uint32_t tid, bool prove, bool remember)
{
	struct gp_task_status status;

	if (!is_peer(peers, (pid_t)tid, tid, prove, &status) &&
	    !search_namespaces(peers, tid, &status))
		return (struct gp_peer){ 0 };
	if (remember) {
		remember_name(peers, status.pid);
		remember_name(peers, status.tid);
	}
	return (struct gp_peer){ status.pid, status.tid,
				 status.seccomp_filters -
					 MIN(status.seccomp_filters, peers->own_filters) };
}

const char *gp_peers_name(const struct gp_peers *peers, uint32_t tid)
{
	return g_hash_table_lookup(peers->names, GUINT_TO_POINTER(tid));
}
