#include "pmu/tracefs.h"

#include "base/text.h"
#include "linux/sysfs.h"

#include <errno.h>
#include <event-parse.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#define PRIVILEGE_REMEDY "run as root, or mount tracefs so that this user can read it"

static int open_mounted(void)
{
	static const char *const places[] = { "/sys/kernel/tracing", "/sys/kernel/debug/tracing" };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
		struct statfs info;

		if (statfs(places[i], &info) == 0 && info.f_type == TRACEFS_MAGIC)
			return open(places[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
	}
	return -1;
}

/* A descriptor of tracefs, or -errno. */
static int open_root(void)
{
	int root = open_mounted();
	int context;

	if (root >= 0)
		return root;
	context = fsopen("tracefs", FSOPEN_CLOEXEC);
	if (context < 0)
		return -errno;
	if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	if (root < 0)
		root = -errno;
	close(context);
	return root;
}

/* A path to tracefs. The mount is kept, since taking one down waits for an RCU grace period. */
static struct gp_error *find_root(char **path)
{
	static GMutex lock;
	static int root = -1;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

	if (root < 0)
		root = open_root();
	if (root == -ENODEV)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use a kernel built with CONFIG_FTRACE",
				    "this kernel has no tracepoints");
	if (root < 0)
		return gp_error_errno(
			-root, PRIVILEGE_REMEDY,
			"tracepoints need tracefs, which is not mounted and cannot be");
	if (faccessat(root, "events", R_OK | X_OK, AT_EACCESS) != 0)
		return gp_error_errno(errno, PRIVILEGE_REMEDY,
				      "cannot read tracepoints in tracefs");
	*path = g_strdup_printf("/proc/self/fd/%d", root);
	return NULL;
}

struct gp_error *gp_tracefs_read(const char *path, char **text, size_t *size)
{
	g_autofree char *root = NULL;
	g_autofree char *whole = NULL;
	g_autoptr(GError) error = NULL;

	GP_TRY(find_root(&root));
	whole = g_build_filename(root, path, NULL);
	if (g_file_get_contents(whole, text, size, &error))
		return NULL;
	if (error->code == G_FILE_ERROR_ACCES || error->code == G_FILE_ERROR_PERM)
		return gp_error_errno(EACCES, PRIVILEGE_REMEDY, "cannot read %s in tracefs", path);
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "tracefs has no %s", path);
}

static void list_system(const char *root, const char *system, const char *glob, GPtrArray *found)
{
	static const char *const controls[] = { "enable", "filter", NULL };
	g_autoptr(GPtrArray) names = gp_sysfs_list("%s/events/%s", root, system);

	for (unsigned i = 0; i < names->len; i++)
		if (fnmatch(glob, names->pdata[i], FNM_CASEFOLD) == 0 &&
		    !g_strv_contains(controls, names->pdata[i]))
			g_ptr_array_add(found, g_strconcat(system, ":", names->pdata[i], NULL));
}

struct gp_error *gp_tracepoint_list(const char *systems, const char *names, GPtrArray **out)
{
	g_autofree char *root = NULL;
	g_autoptr(GPtrArray) all = NULL;

	GP_TRY(find_root(&root));
	all = gp_sysfs_list("%s/events", root);
	*out = g_ptr_array_new_with_free_func(g_free);
	/* ftrace's entries describe its own records, and are no tracepoints. */
	for (unsigned i = 0; i < all->len; i++)
		if (fnmatch(systems, all->pdata[i], FNM_CASEFOLD) == 0 &&
		    !g_str_equal(all->pdata[i], "ftrace"))
			list_system(root, all->pdata[i], names, *out);
	return NULL;
}

static struct gp_error *not_found(const char *system, const char *name)
{
	g_autofree char *typed = g_strconcat(system, ":", name, NULL);
	g_autoptr(gp_nearest) nearest = gp_nearest_new(typed);
	g_autoptr(GPtrArray) all = NULL;
	g_autofree char *hint = NULL;

	GP_TRY(gp_tracepoint_list("*", "*", &all));
	for (unsigned i = 0; i < all->len; i++)
		gp_nearest_offer(nearest, all->pdata[i], NULL);
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : "see 'gateprof list events'",
			    "this kernel has no tracepoint '%s'", typed);
}

static void clear_field(void *data)
{
	struct gp_tracepoint_field *field = data;

	g_free(field->name);
	g_free(field->type);
}

static void add_fields(GArray *fields, const struct tep_format_field *from)
{
	for (; from; from = from->next) {
		struct gp_tracepoint_field field = {
			.name = g_strdup(from->name),
			.type = g_strdup(from->type),
			.offset = (unsigned)from->offset,
			.size = (unsigned)from->size,
			.is_signed = from->flags & TEP_FIELD_IS_SIGNED,
			.is_pointer = from->flags & TEP_FIELD_IS_POINTER,
			.is_array = from->flags & TEP_FIELD_IS_ARRAY,
			.is_dynamic = from->flags & TEP_FIELD_IS_DYNAMIC,
			.is_relative = from->flags & TEP_FIELD_IS_RELATIVE,
		};

		field.is_string = field.is_array && !field.is_pointer && strstr(field.type, "char");
		g_array_append_val(fields, field);
	}
}

static struct gp_error *parse_format(struct gp_tracepoint *tracepoint)
{
	/* The print format needs helpers that only the kernel has, and says nothing of the fields.
	 */
	const char *print = strstr(tracepoint->format, "print fmt:");
	int length = print ? (int)(print - tracepoint->format) : -1;
	g_autofree char *text =
		g_strdup_printf("%.*sprint fmt: \"\"\n", length, tracepoint->format);
	struct tep_handle *parser = tep_alloc();
	struct tep_event *event = NULL;

	tep_parse_format(parser, &event, text, strlen(text), tracepoint->system);
	if (event) {
		tracepoint->id = (uint64_t)event->id;
		add_fields(tracepoint->fields, event->format.common_fields);
		add_fields(tracepoint->fields, event->format.fields);
	}
	tep_free(parser);
	if (!tracepoint->fields->len)
		return gp_error_new(GP_ERROR_FORMAT, NULL, "cannot read the format of %s:%s",
				    tracepoint->system, tracepoint->name);
	return NULL;
}

struct gp_error *gp_tracepoint_open(const char *system, const char *name,
				    struct gp_tracepoint **out)
{
	g_autoptr(gp_tracepoint) tracepoint = g_new0(struct gp_tracepoint, 1);
	g_autofree char *path = g_strdup_printf("events/%s/%s/format", system, name);
	g_autoptr(gp_error) error = NULL;

	tracepoint->system = g_strdup(system);
	tracepoint->name = g_strdup(name);
	tracepoint->fields = g_array_new(FALSE, TRUE, sizeof(struct gp_tracepoint_field));
	g_array_set_clear_func(tracepoint->fields, clear_field);
	if (strpbrk(system, "/.") || strpbrk(name, "/."))
		return not_found(system, name);
	error = gp_tracefs_read(path, &tracepoint->format, NULL);
	if (error && gp_error_code(error) == GP_ERROR_NOT_FOUND)
		return not_found(system, name);
	if (error)
		return g_steal_pointer(&error);
	GP_TRY(parse_format(tracepoint));
	*out = g_steal_pointer(&tracepoint);
	return NULL;
}

void gp_tracepoint_free(struct gp_tracepoint *tracepoint)
{
	if (!tracepoint)
		return;
	g_free(tracepoint->system);
	g_free(tracepoint->name);
	g_free(tracepoint->format);
	g_array_unref(tracepoint->fields);
	g_free(tracepoint);
}

const struct gp_tracepoint_field *gp_tracepoint_field(const struct gp_tracepoint *tracepoint,
						      const char *name)
{
	for (unsigned i = 0; i < tracepoint->fields->len; i++) {
		const struct gp_tracepoint_field *field =
			&g_array_index(tracepoint->fields, struct gp_tracepoint_field, i);

		if (g_str_equal(field->name, name))
			return field;
	}
	return NULL;
}
