#include "plan/kernel_points.h"

#include "base/text.h"
#include "linux/kallsyms.h"
#include "pmu/tracefs.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define ENTER "sys_enter_"

static void add_named(GPtrArray *points, const struct gp_point *like, const char *name)
{
	struct gp_point *point = gp_point_copy(like);

	g_free(point->name);
	point->name = g_strdup(name);
	g_ptr_array_add(points, point);
}

/* Calls whose tracepoints have another name than their manual pages. */
static const char *traced_as(const char *call)
{
	static const char *const names[][2] = {
		{ "stat", "newstat" },	      { "lstat", "newlstat" },	  { "fstat", "newfstat" },
		{ "fstatat", "newfstatat" },  { "uname", "newuname" },	  { "umount2", "umount" },
		{ "sendfile", "sendfile64" }, { "pread", "pread64" },	  { "pwrite", "pwrite64" },
		{ "prlimit", "prlimit64" },   { "fadvise", "fadvise64" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (g_str_equal(call, names[i][0]))
			return names[i][1];
	return call;
}

static struct gp_error *no_such_call(const struct gp_point *point)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(point->name);
	g_autoptr(GPtrArray) all = NULL;
	g_autofree char *hint = NULL;

	GP_TRY(gp_tracepoint_list("syscalls", ENTER "*", &all));
	if (!all->len)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "it needs a kernel built with CONFIG_FTRACE_SYSCALLS",
				    "this kernel has no tracepoints for system calls");
	for (unsigned i = 0; i < all->len; i++)
		gp_nearest_offer(nearest, strstr(all->pdata[i], ENTER) + strlen(ENTER), NULL);
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND,
			    hint ? hint : "see gateprof list events 'syscalls:*'",
			    "this kernel has no system call '%s'", point->name);
}

static struct gp_error *system_calls(const struct gp_point *point, GPtrArray *points)
{
	g_autofree char *pattern = g_strconcat(ENTER, traced_as(point->name), NULL);
	g_autoptr(GPtrArray) found = NULL;

	GP_TRY(gp_tracepoint_list("syscalls", pattern, &found));
	for (unsigned i = 0; i < found->len; i++)
		add_named(points, point, strstr(found->pdata[i], ENTER) + strlen(ENTER));
	return found->len ? NULL : no_such_call(point);
}

static struct gp_error *tracepoints(const struct gp_point *point, GPtrArray *points)
{
	g_autoptr(gp_tracepoint) exact = NULL;
	g_autoptr(GPtrArray) found = NULL;

	GP_TRY(gp_tracepoint_list(point->group, point->name, &found));
	for (unsigned i = 0; i < found->len; i++) {
		const char *colon = strchr(found->pdata[i], ':');
		struct gp_point *added;

		add_named(points, point, colon + 1);
		added = points->pdata[points->len - 1];
		g_free(added->group);
		added->group = g_strndup(found->pdata[i], colon - (char *)found->pdata[i]);
	}
	/* Opening it fails, with the nearest names. */
	return found->len ? NULL : gp_tracepoint_open(point->group, point->name, &exact);
}

/* The name of the next function that can be probed, or NULL at the end. */
static const char *next_function(struct gp_kallsyms *symbols)
{
	struct gp_kallsym symbol;

	while (gp_kallsyms_next(symbols, &symbol))
		if (g_ascii_tolower(symbol.type) == 't' && !strstr(symbol.name, ".cold"))
			return symbol.name;
	return NULL;
}

static bool is_clone_of(const char *symbol, const char *name)
{
	return g_str_has_prefix(symbol, name) && symbol[strlen(name)] == '.';
}

static struct gp_error *no_such_function(const struct gp_point *point, struct gp_kallsyms *symbols)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(point->name);
	g_autofree char *hint = NULL;

	gp_kallsyms_rewind(symbols);
	for (const char *name; (name = next_function(symbols));)
		gp_nearest_offer(nearest, name, NULL);
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND,
			    hint ? hint : "it may be inlined, or in a module that is not loaded",
			    "the kernel has no function '%s'", point->name);
}

static struct gp_error *match_functions(const struct gp_point *point, struct gp_kallsyms *symbols,
					GPtrArray *points)
{
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	bool glob = gp_point_is_glob(point);

	for (const char *name; (name = next_function(symbols));) {
		/* An offset means something in one symbol only. */
		if ((glob ? fnmatch(point->name, name, 0) == 0
			  : g_str_equal(name, point->name) ||
				     (!point->has_offset && is_clone_of(name, point->name))) &&
		    g_hash_table_add(seen, g_strdup(name)))
			add_named(points, point, name);
	}
	return points->len ? NULL : no_such_function(point, symbols);
}

static struct gp_error *functions(const struct gp_point *point, GPtrArray *points)
{
	g_autoptr(gp_kallsyms) symbols = NULL;

	if (!g_file_test("/sys/bus/event_source/devices/kprobe", G_FILE_TEST_EXISTS))
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "use a syscall: or tracepoint: point, or a kernel built with "
				    "CONFIG_KPROBE_EVENTS",
				    "this kernel has no kprobes, which a kernel: point needs");
	GP_TRY(gp_kallsyms_open(&symbols));
	return match_functions(point, symbols, points);
}

struct gp_error *gp_kernel_points(const struct gp_point *point, GPtrArray *points)
{
	if (point->kind == GP_POINT_SYSCALL)
		return system_calls(point, points);
	return point->kind == GP_POINT_KERNEL ? functions(point, points)
					      : tracepoints(point, points);
}

static struct gp_error *tracepoint_event(const char *system, const char *prefix, const char *name,
					 struct gp_event **out)
{
	g_autofree char *text = g_strconcat(system, ":", prefix, name, NULL);

	return gp_event_from_text(text, out);
}

static struct gp_error *trigger_event(const struct gp_point *point, struct gp_event **out)
{
	enum gp_event_kind kind;

	GP_TRY(gp_event_from_text(point->name, out));
	kind = (*out)->kind;
	if (kind == GP_EVENT_DURATION || kind == GP_EVENT_UNCORE)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "use an event that a thread causes, or cpu-clock for time",
				    "%s interrupts no thread, so it cannot be a point",
				    point->name);
	return gp_event_probe(*out, false);
}

struct gp_error *gp_hook_resolve(struct gp_hook *hook)
{
	const struct gp_point *point = hook->point;

	if (point->kind == GP_POINT_EVENT)
		return trigger_event(point, &hook->event);
	if (point->kind == GP_POINT_TRACEPOINT)
		return tracepoint_event(point->group, "", point->name, &hook->event);
	if (point->kind != GP_POINT_SYSCALL)
		return NULL;
	if (hook->effect == GP_EFFECT_SPAN)
		GP_TRY(tracepoint_event("syscalls", "sys_exit_", point->name, &hook->end_event));
	return tracepoint_event("syscalls", point->is_return ? "sys_exit_" : ENTER, point->name,
				&hook->event);
}

static struct gp_type type_in_btf(const struct btf *btf, uint32_t id)
{
	int resolved = btf__resolve_type(btf, id);
	const struct btf_type *type = resolved > 0 ? btf__type_by_id(btf, resolved) : NULL;

	if (type && btf_is_ptr(type))
		return (struct gp_type){ .size = sizeof(void *), .is_pointer = true };
	if (type && btf_is_int(type) && type->size <= sizeof(long))
		return (struct gp_type){ type->size, btf_int_encoding(type) & BTF_INT_SIGNED };
	if (type && btf_is_any_enum(type))
		return (struct gp_type){ type->size, btf_kflag(type) };
	return (struct gp_type){ 0 };
}

const struct btf *gp_kernel_btf(struct btf **btf)
{
	if (!*btf) {
		libbpf_print_fn_t print = libbpf_set_print(NULL);

		*btf = btf__load_vmlinux_btf();
		libbpf_set_print(print);
	}
	return *btf;
}

bool gp_kernel_signature(struct btf **btf, const char *function, struct gp_signature *out)
{
	int id = gp_kernel_btf(btf) ? btf__find_by_name_kind(*btf, function, BTF_KIND_FUNC) : -1;
	const struct btf_type *prototype;

	if (id < 0)
		return false;
	prototype = btf__type_by_id(*btf, btf__type_by_id(*btf, id)->type);
	*out = (struct gp_signature){
		.n_arguments = btf_vlen(prototype),
		.result = type_in_btf(*btf, prototype->type),
		.returns_nothing = !prototype->type,
	};
	for (int i = 0; i < btf_vlen(prototype); i++) {
		if (!btf_params(prototype)[i].type)
			out->n_arguments = -1;
		else if (i < GP_ARGUMENTS)
			out->arguments[i] = type_in_btf(*btf, btf_params(prototype)[i].type);
	}
	return true;
}
