#include "run/tasks.h"

#include <string.h>
#include <unistd.h>

struct task {
	pid_t id, parent;
	bool zombie;
	int threads;
};

static bool read_task(pid_t id, struct task *task)
{
	enum {
		STATE,
		PARENT,
		THREADS = 17
	};
	g_autofree char *path = g_strdup_printf("/proc/%d/stat", id);
	g_autofree char *text = NULL;
	g_auto(GStrv) fields = NULL;

	/* The fields follow the thread's name, which may hold anything. */
	if (!g_file_get_contents(path, &text, NULL, NULL) || !g_strrstr(text, ") "))
		return false;
	fields = g_strsplit(g_strrstr(text, ") ") + 2, " ", THREADS + 2);
	if (g_strv_length(fields) <= THREADS)
		return false;
	*task = (struct task){
		.id = id,
		.parent = (pid_t)g_ascii_strtoll(fields[PARENT], NULL, 10),
		.zombie = strchr("ZX", *fields[STATE]),
		.threads = (int)g_ascii_strtoll(fields[THREADS], NULL, 10),
	};
	return true;
}

bool gp_thread_lives(pid_t tid)
{
	struct task task;

	return read_task(tid, &task) && !task.zombie;
}

static bool read_live_process(pid_t pid, struct task *task)
{
	return read_task(pid, task) && (!task->zombie || task->threads > 1);
}

/* struct task, for all but gateprof's own. */
static GArray *other_processes(void)
{
	GArray *tasks = g_array_new(FALSE, FALSE, sizeof(struct task));
	g_autoptr(GDir) folder = g_dir_open("/proc", 0, NULL);

	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
		struct task task;

		if (pid > 0 && pid != getpid() && read_live_process(pid, &task))
			g_array_append_val(tasks, task);
	}
	return tasks;
}

void gp_processes_update(GArray *pids, bool descendants)
{
	g_autoptr(GArray) others = descendants ? other_processes() : NULL;
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	struct task task;

	for (unsigned i = pids->len; i-- > 0;) {
		if (read_live_process(g_array_index(pids, pid_t, i), &task))
			g_hash_table_add(listed, GINT_TO_POINTER(task.id));
		else
			g_array_remove_index(pids, i);
	}
	for (unsigned i = 0; others && i < pids->len; i++) {
		for (unsigned j = 0; j < others->len; j++) {
			task = g_array_index(others, struct task, j);
			if (task.parent == g_array_index(pids, pid_t, i) &&
			    g_hash_table_add(listed, GINT_TO_POINTER(task.id)))
				g_array_append_val(pids, task.id);
		}
	}
}
