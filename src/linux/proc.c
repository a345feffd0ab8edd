#include "linux/proc.h"

#include "base/array.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char *read_file(pid_t id, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", id, name);
	char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return text;
}

/* The first two numbers and the last, on one line of a status file. */
struct numbers {
	unsigned first, second, last;
};

/* The kernel escapes newlines in a thread's name, so a name cannot pass for a `label`. */
static struct numbers numbers_after(const char *text, const char *label)
{
	char *next = strstr(text, label);
	struct numbers numbers = { 0 };

	next = next ? next + strlen(label) : NULL;
	for (unsigned i = 0; next && *next == '\t'; i++) {
		numbers.last = strtoul(next + 1, &next, 10);
		numbers.first = i == 0 ? numbers.last : numbers.first;
		numbers.second = i == 1 ? numbers.last : numbers.second;
	}
	return numbers;
}

static uint64_t mask_after(const char *text, const char *label)
{
	const char *line = g_strstr_len(text, -1, label);

	return line ? strtoull(line + strlen(label), NULL, 16) : 0;
}

bool gp_proc_status(pid_t tid, struct gp_task_status *status)
{
	g_autofree char *text = read_file(tid, "status");
	const char *state = text ? strstr(text, "\nState:\t") : NULL;

	*status = (struct gp_task_status){ 0 };
	if (!state)
		return false;

	struct numbers users = numbers_after(text, "\nUid:");
	struct numbers groups = numbers_after(text, "\nGid:");

	*status = (struct gp_task_status){
		.tid = tid,
		.pid = (pid_t)numbers_after(text, "\nTgid:").first,
		.parent = (pid_t)numbers_after(text, "\nPPid:").first,
		.own_tid = (pid_t)numbers_after(text, "\nNSpid:").last ?: tid,
		.tracer = (pid_t)numbers_after(text, "\nTracerPid:").first,
		.state = state[strlen("\nState:\t")],
		.threads = numbers_after(text, "\nThreads:").first,
		.uid = users.first,
		.effective_uid = users.second,
		.gid = groups.first,
		.effective_gid = groups.second,
		.seccomp_mode = numbers_after(text, "\nSeccomp:").first,
		.seccomp_filters = numbers_after(text, "\nSeccomp_filters:").first,
		.caught_signals = mask_after(text, "\nSigCgt:"),
		.locks_memory = numbers_after(text, "\nVmLck:").first,
		.has_shadow_stack = strstr(text, "\nx86_Thread_features:\tshstk"),
	};
	return true;
}

pid_t gp_proc_process_of(pid_t tid)
{
	struct gp_task_status status;

	return gp_proc_status(tid, &status) ? status.pid : 0;
}

static bool is_zombie(const struct gp_task_status *status)
{
	return status->state == 'Z' || status->state == 'X';
}

bool gp_proc_thread_lives(pid_t tid)
{
	struct gp_task_status status;

	return gp_proc_status(tid, &status) && !is_zombie(&status);
}

uint64_t gp_proc_start_ns(pid_t pid)
{
	enum {
		FIELDS_AFTER_NAME = 20
	};
	g_autofree char *text = read_file(pid, "stat");
	const char *field = text ? strrchr(text, ')') : NULL;

	for (unsigned i = 0; field && i < FIELDS_AFTER_NAME; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoull(field, NULL, 10) * (UINT64_C(1000000000) / sysconf(_SC_CLK_TCK))
		     : 0;
}

char *gp_proc_name(pid_t tid)
{
	char *name = read_file(tid, "comm");

	if (name && *name)
		name[strlen(name) - 1] = '\0';
	return name;
}

char *gp_proc_link(pid_t pid, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);

	return g_file_read_link(path, NULL);
}

int gp_proc_open(pid_t pid, const char *name, int flags)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);

	return open(path, flags | O_CLOEXEC);
}

/* Adds up `count` numbers of ticks, after skipping `skipped` words. */
static uint64_t sum_ticks_ns(const char *text, unsigned skipped, unsigned count)
{
	uint64_t ticks = 0;

	for (unsigned i = 0; text && i < skipped + count; i++) {
		text += strspn(text, " ");
		ticks += i < skipped ? 0 : strtoull(text, NULL, 10);
		text = strchr(text, ' ');
	}
	return ticks * (1000000000 / (uint64_t)sysconf(_SC_CLK_TCK));
}

/* In a stat file, counted from the parenthesis that ends the name. */
enum {
	OWN_TIMES = 12,
	CHILDREN_TIMES = 14,
};

uint64_t gp_proc_cpu_ns(pid_t pid, bool reaped)
{
	g_autofree char *text = reaped ? read_file(pid, "stat") : NULL;
	struct timespec used = { 0 };
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) == 0)
		clock_gettime(clock, &used);
	return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec +
	       sum_ticks_ns(text ? strrchr(text, ')') : NULL, CHILDREN_TIMES, 2);
}

uint64_t gp_proc_thread_cpu_ns(pid_t tid)
{
	g_autofree char *name = g_strdup_printf("task/%d/stat", tid);
	g_autofree char *text = read_file(tid, name);

	return sum_ticks_ns(text ? strrchr(text, ')') : NULL, OWN_TIMES, 2);
}

uint64_t gp_proc_busy_ns(const GArray *cpus)
{
	g_autofree char *text = NULL;
	const char *line;
	uint64_t busy_ns = 0;

	g_file_get_contents("/proc/stat", &text, NULL, NULL);
	line = text;
	GP_EACH(const int, cpu, cpus) {
		g_autofree char *label = g_strdup_printf("\ncpu%d ", *cpu);

		line = line ? strstr(line, label) : NULL;
		/* User, nice and system; then, after idle and iowait, the two kinds of interrupt.
		 */
		busy_ns += sum_ticks_ns(line, 1, 3) + sum_ticks_ns(line, 6, 2);
	}
	return busy_ns;
}

static GArray *ids_in(const char *path)
{
	g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
	GArray *ids = GP_ARRAY_OF(pid_t);

	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		pid_t id = (pid_t)strtol(name, NULL, 10);

		if (id > 0)
			g_array_append_val(ids, id);
	}
	return ids;
}

GArray *gp_proc_processes(void)
{
	return ids_in("/proc");
}

GArray *gp_proc_threads(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);

	return ids_in(path);
}

/* A process lives on after its first thread has ended, as long as it has another. */
static bool read_live_process(pid_t pid, struct gp_task_status *status)
{
	return gp_proc_status(pid, status) && (!is_zombie(status) || status->threads > 1);
}

/* Maps each process that has live children, gateprof aside, to a list of them. */
static GHashTable *children_by_parent(void)
{
	GHashTable *families =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autoptr(GArray) pids = gp_proc_processes();

	GP_EACH(pid_t, pid, pids) {
		struct gp_task_status status;
		GArray *children;

		if (*pid == getpid() || !read_live_process(*pid, &status))
			continue;
		children = g_hash_table_lookup(families, GINT_TO_POINTER(status.parent));
		if (!children) {
			children = GP_ARRAY_OF(pid_t);
			g_hash_table_insert(families, GINT_TO_POINTER(status.parent), children);
		}
		g_array_append_val(children, *pid);
	}
	return families;
}

void gp_proc_update_processes(GArray *pids, bool descendants)
{
	g_autoptr(GHashTable) families = descendants ? children_by_parent() : NULL;
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	struct gp_task_status status;

	for (unsigned i = pids->len; i-- > 0;) {
		if (read_live_process(g_array_index(pids, pid_t, i), &status))
			g_hash_table_add(listed, GINT_TO_POINTER(status.tid));
		else
			g_array_remove_index(pids, i);
	}
	for (unsigned i = 0; families && i < pids->len; i++) {
		GArray *children = g_hash_table_lookup(
			families, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));

		if (!children)
			continue;
		GP_EACH(pid_t, child, children)
			if (g_hash_table_add(listed, GINT_TO_POINTER(*child)))
				g_array_append_val(pids, *child);
	}
}
