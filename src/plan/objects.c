/* The objects that a target is known to load, before it is started or attached to. */
#include "base/array.h"
#include "linux/proc.h"
#include "locate/catalog.h"
#include "plan/target.h"
#include "symbols/signals.h"

#include <string.h>
#include <unistd.h>

#define MOST_ARGUMENTS 256

static void know(struct gp_symbols *known, struct gp_object *object)
{
	if (!g_ptr_array_find(known->objects, object, NULL))
		g_ptr_array_add(known->objects, object);
}

static struct gp_error *know_program(struct gp_symbols *known, const char *path)
{
	g_autoptr(GPtrArray) libraries = g_ptr_array_new();
	struct gp_object *program;

	GP_TRY(gp_objects_open(known->cache, 0, path, &program));
	know(known, program);
	gp_objects_needed(known->cache, 0, program, libraries);
	for (unsigned i = 0; i < libraries->len; i++)
		know(known, libraries->pdata[i]);
	return NULL;
}

/* Most words name no program, and that is no error. Returns whether this one names a script. */
static bool know_word(struct gp_symbols *known, const char *word)
{
	g_autofree char *local = g_strconcat(strchr(word, '/') ? "" : "./", word, NULL);
	g_autofree char *path = NULL;
	g_autofree char *line = NULL;
	g_autoptr(gp_error) not_here = gp_find_program(local, &path);
	g_autoptr(gp_error) nowhere = not_here ? gp_find_program(word, &path) : NULL;

	if (nowhere)
		return false;
	line = gp_script_line(path);
	if (!line)
		gp_error_free(know_program(known, path));
	return line && *line && !not_here;
}

/* The words of `sh -c 'make && ./app'`, of LD_PRELOAD=./lib.so, or of a "#!" line. */
static bool know_words(struct gp_symbols *known, const char *text)
{
	g_auto(GStrv) words = g_strsplit_set(text, " \t\n;&|()<>='\"", MOST_ARGUMENTS);
	bool scripted = false;

	for (char **word = words; *word; word++)
		if (**word && **word != '-')
			scripted |= know_word(known, *word);
	return scripted;
}

/* Whether the program's -c takes a line of shell; python's does not. */
static bool takes_shell_text(const char *program)
{
	static const char *const others[] = { "su", "sg", "runuser", "flock", "script", NULL };
	g_autofree char *name = g_path_get_basename(program);

	return g_str_has_suffix(name, "sh") || g_strv_contains(others, name);
}

static struct gp_error *know_command(struct gp_symbols *known, const char *program, bool *scripted)
{
	g_autofree char *line = gp_script_line(program);

	if (!line)
		return know_program(known, program);
	*scripted = true;
	know_words(known, line);
	return NULL;
}

static void know_arguments(struct gp_symbols *known, const char *const *arguments, bool *scripted)
{
	bool has_shell = false;

	for (unsigned i = 1; i < MOST_ARGUMENTS && arguments[i]; i++) {
		const char *before = arguments[i - 1];
		bool is_shell_text = has_shell && before[0] == '-' && g_str_has_suffix(before, "c");

		has_shell |= takes_shell_text(before);
		*scripted |= know_word(known, arguments[i]);
		if (is_shell_text || g_str_has_prefix(arguments[i], "LD_PRELOAD="))
			*scripted |= know_words(known, arguments[i]);
	}
}

struct gp_error *gp_symbols_add_command_line(struct gp_symbols *symbols, const char *const *words)
{
	g_autofree char *program = NULL;
	bool scripted = false;

	GP_TRY(gp_find_program(words[0], &program));
	GP_TRY(know_command(symbols, program, &scripted));
	know_arguments(symbols, words, &scripted);
	return NULL;
}

/* What the plan knows, in the form that the functions above add to. */
#define KNOWN(plan) (&(struct gp_symbols){ (plan)->objects, (plan)->known_objects })

static struct gp_error *know_process(struct gp_plan *plan, pid_t pid)
{
	g_autoptr(GArray) mappings = g_array_new(FALSE, FALSE, sizeof(struct gp_mapping));

	GP_TRY(gp_objects_mapped(plan->objects, pid, mappings));
	for (unsigned i = 0; i < mappings->len; i++)
		know(KNOWN(plan), g_array_index(mappings, struct gp_mapping, i).object);
	return NULL;
}

/* A process may end, or be closed to this user, while the list is read. */
static void know_listed(struct gp_plan *plan, pid_t pid)
{
	if (pid > 0 && pid != getpid())
		gp_error_free(know_process(plan, pid));
}

static void know_machine(struct gp_plan *plan)
{
	g_autoptr(GArray) pids = gp_proc_processes();

	GP_EACH(pid_t, pid, pids)
		know_listed(plan, *pid);
}

static void know_cgroup(struct gp_plan *plan, const char *folder)
{
	g_autofree char *path = g_build_filename(folder, "cgroup.procs", NULL);
	g_autoptr(GDir) children = g_dir_open(folder, 0, NULL);
	g_autofree char *text = NULL;
	g_auto(GStrv) members = NULL;

	if (!children || !g_file_get_contents(path, &text, NULL, NULL))
		return;
	members = g_strsplit(text, "\n", -1);
	for (char **member = members; *member; member++)
		know_listed(plan, (pid_t)g_ascii_strtoll(*member, NULL, 10));
	for (const char *name; (name = g_dir_read_name(children));) {
		g_autofree char *child = g_build_filename(folder, name, NULL);

		know_cgroup(plan, child);
	}
}

struct gp_error *gp_plan_find_objects(struct gp_plan *plan, bool *scripted)
{
	const struct gp_target *target = &plan->target;
	bool runs_command = target->command && !target->pids->len && !target->tids->len;

	if (runs_command)
		GP_TRY(know_command(KNOWN(plan), target->program, scripted));
	if (target->cgroup)
		know_cgroup(plan, target->cgroup);
	else if (target->machine)
		know_machine(plan);
	for (unsigned i = 0; i < target->pids->len; i++)
		if (i < target->n_named)
			GP_TRY(know_process(plan, g_array_index(target->pids, pid_t, i)));
		else
			know_listed(plan, g_array_index(target->pids, pid_t, i));
	GP_EACH(pid_t, tid, target->tids)
		GP_TRY(know_process(plan, *tid));
	g_ptr_array_extend(plan->expected_objects, plan->known_objects, NULL, NULL);
	if (runs_command)
		know_arguments(KNOWN(plan), (const char *const *)target->command, scripted);
	return NULL;
}

bool gp_plan_knows_object(struct gp_plan *plan, const char *name)
{
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object;

	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (gp_object_is_named(plan->known_objects->pdata[i], name))
			return true;
	if (!g_file_test(name, G_FILE_TEST_IS_REGULAR))
		return false;
	error = gp_objects_open(plan->objects, 0, name, &object);
	if (!error)
		know(KNOWN(plan), object);
	return !error;
}

bool gp_plan_may_unwind_from_signals(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (gp_object_may_unwind_from_signals(plan->known_objects->pdata[i]))
			return true;
	return false;
}
