/*
 * Who is asking? A request only claims a thread id. It is believed where /proc shows that thread to
 * map the arena, so that no target can turn gateprof on a process that is not its own.
 */
#include "engine/inline/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_REMEMBERED 65536

struct gp_peers {
	uint64_t arena_inode;
	unsigned own_filters;
	GHashTable *proven; /* pids */
	GHashTable *names;  /* tid -> interned */
};

static char *read_status(const char *directory)
{
	g_autofree char *path = g_build_filename(directory, "status", NULL);
	char *status = NULL;

	g_file_get_contents(path, &status, NULL, NULL);
	return status;
}

/* The first two numbers and the last, on a line of a status file. */
struct numbers {
	unsigned long first, second, last;
};

static struct numbers field(const char *status, const char *label)
{
	char *next = status ? strstr(status, label) : NULL;
	struct numbers numbers = { 0 };

	next = next ? next + strlen(label) : NULL;
	for (unsigned i = 0; next && *next == '\t'; i++) {
		numbers.last = strtoul(next + 1, &next, 10);
		numbers.first = i == 0 ? numbers.last : numbers.first;
		numbers.second = i == 1 ? numbers.last : numbers.second;
	}
	return numbers;
}

struct gp_peers *gp_peers_new(uint64_t arena_inode)
{
	struct gp_peers *peers = g_new0(struct gp_peers, 1);
	g_autofree char *status = read_status("/proc/thread-self");

	peers->arena_inode = arena_inode;
	peers->own_filters = field(status, "\nSeccomp_filters:").first;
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

static bool maps_arena(const struct gp_peers *peers, const char *directory)
{
	g_autofree char *path = g_build_filename(directory, "maps", NULL);
	FILE *maps = fopen(path, "re");
	g_autofree char *line = NULL;
	bool found = false;
	size_t size = 0;

	while (maps && !found && getline(&line, &size, maps) > 0) {
		char *name = strchr(line, '/');
		const char *inode;

		if (!name || !g_str_has_prefix(name, "/memfd:gateprof-arena"))
			continue;
		*name = '\0';
		inode = strrchr(g_strchomp(line), ' ');
		found = inode && strtoull(inode, NULL, 10) == peers->arena_inode;
	}
	if (maps)
		(void)fclose(maps);
	return found;
}

/* The status of the thread in `directory`, if it is the target's and calls itself `tid`. */
static char *status_if_asker(struct gp_peers *peers, const char *directory, uint32_t tid,
			     bool prove)
{
	g_autofree char *status = read_status(directory);
	void *pid = GUINT_TO_POINTER(field(status, "\nTgid:").first);

	if (!pid || field(status, "\nNSpid:").last != tid || GPOINTER_TO_INT(pid) == getpid())
		return NULL;
	if ((prove || !g_hash_table_contains(peers->proven, pid)) && !maps_arena(peers, directory))
		return NULL;
	if (g_hash_table_size(peers->proven) == MOST_REMEMBERED)
		g_hash_table_remove_all(peers->proven);
	g_hash_table_add(peers->proven, pid);
	return g_steal_pointer(&status);
}

/* A thread in a pid namespace of its own has another number here. Two can claim the same. */
static char *search_namespaces(struct gp_peers *peers, uint32_t tid)
{
	g_autofree char *ours = g_file_read_link("/proc/self/ns/pid", NULL);
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
	const char *pid, *task;

	while (processes && (pid = g_dir_read_name(processes))) {
		g_autofree char *link = g_strdup_printf("/proc/%s/ns/pid", pid);
		g_autofree char *theirs =
			g_ascii_isdigit(*pid) ? g_file_read_link(link, NULL) : NULL;
		g_autofree char *parent = g_strdup_printf("/proc/%s/task", pid);
		g_autoptr(GDir) tasks =
			theirs && g_strcmp0(ours, theirs) ? g_dir_open(parent, 0, NULL) : NULL;

		while (tasks && (task = g_dir_read_name(tasks))) {
			g_autofree char *directory = g_build_filename(parent, task, NULL);
			char *status = status_if_asker(peers, directory, tid, true);

			if (status)
				g_ptr_array_add(found, status);
		}
	}
	return found->len == 1 ? g_ptr_array_steal_index(found, 0) : NULL;
}

static void remember_name(struct gp_peers *peers, pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/comm", tid);
	g_autofree char *name = NULL;

	if (g_hash_table_size(peers->names) < MOST_REMEMBERED &&
	    g_file_get_contents(path, &name, NULL, NULL))
		g_hash_table_insert(peers->names, GINT_TO_POINTER(tid),
				    (void *)g_intern_string(g_strchomp(name)));
}

struct gp_peer gp_peers_find(struct gp_peers *peers, uint32_t tid, bool prove, bool remember)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u", tid);
	g_autofree char *status = status_if_asker(peers, directory, tid, prove);
	struct numbers users, groups;
	struct gp_peer peer;
	unsigned filters;

	if (!status)
		status = search_namespaces(peers, tid);
	users = field(status, "\nUid:");
	groups = field(status, "\nGid:");
	filters = field(status, "\nSeccomp_filters:").first;
	peer = (struct gp_peer){ (pid_t)field(status, "\nTgid:").first,
				 (pid_t)field(status, "\nPid:").first,
				 filters - MIN(filters, peers->own_filters),
				 users.first != users.second || groups.first != groups.second };
	if (remember && peer.pid) {
		remember_name(peers, peer.pid);
		remember_name(peers, peer.tid);
	}
	return peer;
}

const char *gp_peers_name(const struct gp_peers *peers, uint32_t tid)
{
	return g_hash_table_lookup(peers->names, GUINT_TO_POINTER(tid));
}
