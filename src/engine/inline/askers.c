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

struct gp_askers {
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

struct gp_askers *gp_askers_new(uint64_t arena_inode)
{
	struct gp_askers *askers = g_new0(struct gp_askers, 1);
	g_autofree char *status = read_status("/proc/thread-self");

	askers->arena_inode = arena_inode;
	askers->own_filters = field(status, "\nSeccomp_filters:").first;
	askers->proven = g_hash_table_new(NULL, NULL);
	askers->names = g_hash_table_new(NULL, NULL);
	return askers;
}

void gp_askers_free(struct gp_askers *askers)
{
	if (!askers)
		return;
	g_hash_table_unref(askers->proven);
	g_hash_table_unref(askers->names);
	g_free(askers);
}

static bool maps_arena(const struct gp_askers *askers, const char *directory)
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
		found = inode && strtoull(inode, NULL, 10) == askers->arena_inode;
	}
	if (maps)
		(void)fclose(maps);
	return found;
}

/* The status of the thread in `directory`, if it is the target's and calls itself `tid`. */
static char *status_if_asker(struct gp_askers *askers, const char *directory, uint32_t tid,
			     bool prove)
{
	g_autofree char *status = read_status(directory);
	void *pid = GUINT_TO_POINTER(field(status, "\nTgid:").first);

	if (!pid || field(status, "\nNSpid:").last != tid || GPOINTER_TO_INT(pid) == getpid())
		return NULL;
	if ((prove || !g_hash_table_contains(askers->proven, pid)) &&
	    !maps_arena(askers, directory))
		return NULL;
	if (g_hash_table_size(askers->proven) == MOST_REMEMBERED)
		g_hash_table_remove_all(askers->proven);
	g_hash_table_add(askers->proven, pid);
	return g_steal_pointer(&status);
}

/* A thread in a pid namespace of its own has another number here. Two can claim the same. */
static char *search_namespaces(struct gp_askers *askers, uint32_t tid)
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
			char *status = status_if_asker(askers, directory, tid, true);

			if (status)
				g_ptr_array_add(found, status);
		}
	}
	return found->len == 1 ? g_ptr_array_steal_index(found, 0) : NULL;
}

static void remember_name(struct gp_askers *askers, pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/comm", tid);
	g_autofree char *name = NULL;

	if (g_hash_table_size(askers->names) < MOST_REMEMBERED &&
	    g_file_get_contents(path, &name, NULL, NULL))
		g_hash_table_insert(askers->names, GINT_TO_POINTER(tid),
				    (void *)g_intern_string(g_strchomp(name)));
}

struct gp_asker gp_askers_find(struct gp_askers *askers, uint32_t tid, bool prove, bool remember)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u", tid);
	g_autofree char *status = status_if_asker(askers, directory, tid, prove);
	struct numbers users, groups;
	struct gp_asker asker;
	unsigned filters;

	if (!status)
		status = search_namespaces(askers, tid);
	users = field(status, "\nUid:");
	groups = field(status, "\nGid:");
	filters = field(status, "\nSeccomp_filters:").first;
	asker = (struct gp_asker){ (pid_t)field(status, "\nTgid:").first,
				   (pid_t)field(status, "\nPid:").first,
				   filters - MIN(filters, askers->own_filters),
				   users.first != users.second || groups.first != groups.second };
	if (remember && asker.pid) {
		remember_name(askers, asker.pid);
		remember_name(askers, asker.tid);
	}
	return asker;
}

const char *gp_askers_name(const struct gp_askers *askers, uint32_t tid)
{
	return g_hash_table_lookup(askers->names, GUINT_TO_POINTER(tid));
}
