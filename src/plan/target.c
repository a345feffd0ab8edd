#include "plan/target.h"

#include "base/array.h"
#include "linux/proc.h"
#include "pmu/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONGEST_SHEBANG 256

/* 0 if the file can be executed, else why not. */
static int executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) != 0)
		return errno;
	if (!S_ISREG(status.st_mode))
		return S_ISDIR(status.st_mode) ? EISDIR : EACCES;
	return eaccess(path, X_OK) == 0 ? 0 : errno;
}

static struct gp_error *cannot_run(const char *name, int number)
{
	bool absent = number == ENOENT || number == ENOTDIR;
	g_autofree char *remedy = absent && executable(name) == 0
					  ? g_strdup_printf("did you mean ./%s?", name)
					  : NULL;

	if (absent)
		return gp_error_new(GP_ERROR_NO_COMMAND, remedy, "%s: command not found", name);
	return gp_error_new(GP_ERROR_CANNOT_EXECUTE, NULL, "cannot run %s: %s", name,
			    g_strerror(number));
}

struct gp_error *gp_find_program(const char *name, char **path)
{
	const char *search = g_getenv("PATH");
	g_auto(GStrv) folders = g_strsplit(search ? search : "/bin:/usr/bin", ":", -1);
	int failure = ENOENT;

	if (strchr(name, '/')) {
		failure = executable(name);
		*path = failure ? NULL : g_strdup(name);
		return failure ? cannot_run(name, failure) : NULL;
	}
	for (char **folder = folders; *name && *folder; folder++) {
		g_autofree char *candidate = g_build_filename(**folder ? *folder : ".", name, NULL);

		if (executable(candidate) == 0) {
			*path = g_steal_pointer(&candidate);
			return NULL;
		}
		if (g_file_test(candidate, G_FILE_TEST_IS_REGULAR))
			failure = EACCES;
	}
	return cannot_run(name, failure);
}

char *gp_script_line(const char *path)
{
	char head[LONGEST_SHEBANG] = "";
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	ssize_t size = fd < 0 ? -1 : read(fd, head, sizeof(head) - 1);

	if (fd >= 0)
		close(fd);
	if (size < 0 || g_str_has_prefix(head, "\177ELF"))
		return NULL;
	return g_str_has_prefix(head, "#!") ? g_strndup(head + 2, strcspn(head + 2, "\n"))
					    : g_strdup("");
}

/* Known before an engine is chosen, so that no engine's refusal stands in for the real cause. */
static struct gp_error *check_interpreter(const char *name, const char *path)
{
	g_autofree char *line = gp_script_line(path);
	char *interpreter = line ? line + strspn(line, " \t") : NULL;

	if (!interpreter || !*interpreter)
		return NULL;
	interpreter[strcspn(interpreter, " \t")] = '\0';
	if (executable(interpreter) != ENOENT)
		return NULL;
	if (g_str_has_suffix(interpreter, "\r"))
		return gp_error_new(GP_ERROR_NO_COMMAND, "save it with Unix line ends",
				    "cannot run %s: its #! line ends in a carriage return", name);
	return gp_error_new(GP_ERROR_NO_COMMAND, NULL,
			    "cannot run %s: its interpreter %s does not exist", name, interpreter);
}

static bool holds(const GArray *ids, pid_t id)
{
	for (unsigned i = 0; i < ids->len; i++)
		if (g_array_index(ids, pid_t, i) == id)
			return true;
	return false;
}

void gp_target_add_descendants(struct gp_target *target)
{
	g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) family = g_array_copy(target->pids);

	if (!target->inherit || !family->len)
		return;
	GP_EACH(pid_t, pid, target->pids)
		g_hash_table_add(known, GINT_TO_POINTER(*pid));
	gp_proc_update_processes(family, true);
	GP_EACH(pid_t, pid, family) {
		g_autofree char *name = NULL, *note = NULL;
		int maps;

		if (g_hash_table_contains(known, GINT_TO_POINTER(*pid)))
			continue;
		/* This takes the same right as counting its events does. */
		maps = gp_proc_open(*pid, "maps", O_RDONLY);
		if (maps >= 0) {
			close(maps);
			g_array_append_val(target->pids, *pid);
		} else if (errno == EACCES && (name = gp_proc_name(*pid))) {
			note = g_strdup_printf(
				"the descendant %s[%d] is left out: measuring it takes root", name,
				*pid);
			gp_notes_add(&target->notes, GP_NOTE_LEFT_OUT, note);
		}
	}
}

/* Nothing is listed twice, or it would be counted twice. */
static struct gp_error *find_tasks(struct gp_target *target, const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->pids->len; i++) {
		pid_t typed = g_array_index(spec->pids, int, i);
		pid_t pid = gp_proc_process_of(typed);

		if (!pid)
			return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "there is no process %d",
					    typed);
		if (!holds(target->pids, pid))
			g_array_append_val(target->pids, pid);
	}
	target->n_named = target->pids->len;
	gp_target_add_descendants(target);
	for (unsigned i = 0; i < spec->tids->len; i++) {
		pid_t tid = g_array_index(spec->tids, int, i);
		pid_t pid = gp_proc_process_of(tid);

		if (!pid)
			return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "there is no thread %d", tid);
		if (!holds(target->pids, pid))
			g_array_append_val(target->tids, tid);
	}
	return NULL;
}

static struct gp_error *find_cpus(struct gp_target *target, const struct gp_spec *spec)
{
	g_autoptr(GArray) online = gp_cpus_online();
	g_autofree char *listed = gp_cpus_text(online);

	for (unsigned i = 0; i < spec->cpus->len; i++) {
		int cpu = g_array_index(spec->cpus, int, i);

		if (!gp_cpus_have(online, cpu))
			return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
					    "CPU %d is not online: this machine has %s", cpu,
					    listed);
	}
	for (unsigned i = 0; i < online->len; i++)
		if (!spec->cpus->len || holds(spec->cpus, g_array_index(online, int, i)))
			g_array_append_val(target->cpus, g_array_index(online, int, i));
	return NULL;
}

/* The hierarchy that perf events use: version 1's own, where that is mounted. */
static char *cgroup_root(void)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char *root = NULL;
	const struct mntent *mount;

	while (mounts && (mount = getmntent(mounts))) {
		if ((g_str_equal(mount->mnt_type, "cgroup") && hasmntopt(mount, "perf_event")) ||
		    (g_str_equal(mount->mnt_type, "cgroup2") && !root)) {
			g_free(root);
			root = g_strdup(mount->mnt_dir);
		}
	}
	if (mounts)
		endmntent(mounts);
	return root;
}

static bool is_cgroup(const char *folder)
{
	g_autofree char *members = g_build_filename(folder, "cgroup.procs", NULL);

	return g_file_test(members, G_FILE_TEST_EXISTS);
}

static struct gp_error *find_cgroup(struct gp_target *target, const char *name)
{
	g_autofree char *root = cgroup_root();
	g_auto(GStrv) names = g_strsplit(name, ",", -1);

	/* perf names a group for each event, so "web,web" is common. */
	for (char **other = names; *other; other++)
		if (!g_str_equal(*other, names[0]))
			return gp_error_new(GP_ERROR_UNSUPPORTED, "start one gateprof for each",
					    "-G takes one control group, for all events");
	if (!root)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "-G needs a cgroup file system, and none is mounted");
	target->cgroup = g_path_is_absolute(names[0]) && is_cgroup(names[0])
				 ? g_strdup(names[0])
				 : g_build_filename(root, names[0], NULL);
	if (!is_cgroup(target->cgroup))
		return gp_error_new(GP_ERROR_NOT_FOUND, "a process's group is in /proc/PID/cgroup",
				    "no control group '%s' under %s", names[0], root);
	return NULL;
}

/* With these, a command only sets the length of the run. */
static char *name_of(const struct gp_spec *spec)
{
	const GArray *ids = spec->pids->len ? spec->pids : spec->tids;
	g_autofree char *name = ids->len ? gp_proc_name(g_array_index(ids, int, 0)) : NULL;

	if (ids->len)
		return g_strdup_printf("%s (%s %d)%s", name ? name : "a process",
				       ids == spec->pids ? "pid" : "thread",
				       g_array_index(ids, int, 0),
				       ids->len > 1 ? " and others" : "");
	if (spec->cgroup)
		return g_strconcat("the control group ", spec->cgroup, NULL);
	if (spec->cpus->len)
		return g_strdup("some of the CPUs");
	return spec->all_cpus ? g_strdup("the whole machine") : NULL;
}

struct gp_error *gp_target_init(struct gp_target *target, const struct gp_spec *spec)
{
	*target = (struct gp_target){
		.command = g_strdupv(spec->command),
		.pids = g_array_new(FALSE, FALSE, sizeof(pid_t)),
		.tids = g_array_new(FALSE, FALSE, sizeof(pid_t)),
		.cpus = g_array_new(FALSE, FALSE, sizeof(int)),
		.machine = spec->all_cpus || spec->cpus->len || spec->cgroup,
		.inherit = !spec->no_inherit,
		.name = name_of(spec),
		.since_s = g_get_real_time() / G_USEC_PER_SEC,
	};
	if (spec->command) {
		GP_TRY(gp_find_program(spec->command[0], &target->program));
		GP_TRY(check_interpreter(spec->command[0], target->program));
	}
	if (spec->cgroup)
		GP_TRY(find_cgroup(target, spec->cgroup));
	GP_TRY(find_tasks(target, spec));
	return find_cpus(target, spec);
}

void gp_target_clear(struct gp_target *target)
{
	g_strfreev(target->command);
	g_free(target->program);
	g_free(target->name);
	g_clear_pointer(&target->pids, g_array_unref);
	g_clear_pointer(&target->tids, g_array_unref);
	g_clear_pointer(&target->cpus, g_array_unref);
	g_free(target->cgroup);
	g_clear_pointer(&target->notes, g_ptr_array_unref);
}
