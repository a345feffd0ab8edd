#include "engine/kernel/hold_points.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "engine/kernel/bare_calls.h"
#include "engine/kernel/traps.h"
#include "symbols/function.h"
#include "symbols/symtab.h"

static const struct {
	const char *symbol, *otherwise;
	enum hold hold;
} functions[] = {
	{ "_dl_debug_state", NULL, HOLD_LOAD },
	{ "execve", NULL, HOLD_EXEC },
	{ "_Fork", "fork", HOLD_FORK }, /* _Fork runs once fork has all its locks */
	{ "vfork", NULL, HOLD_FORK },
	{ "posix_spawn", NULL, HOLD_FORK },
	{ "posix_spawnp", NULL, HOLD_FORK },
	{ "pidfd_spawn", NULL, HOLD_FORK },
	{ "pidfd_spawnp", NULL, HOLD_FORK },
	{ "clone", NULL, HOLD_CLONE },
	{ "syscall.rawVforkSyscall.abi0", "syscall.rawVforkSyscall", HOLD_FORK },
	{ "_exit", NULL, HOLD_EXIT },
	{ "mmap", "mmap64", HOLD_MAP },
	{ "mremap", NULL, HOLD_MOVE },
	{ "mprotect", NULL, HOLD_PROTECT },
	{ "pkey_mprotect", NULL, HOLD_PROTECT },
	{ "madvise", NULL, HOLD_DISCARD },
};

static bool find(struct gp_object *object, const char *symbol, uint64_t *address)
{
	uint64_t offset;

	return symbol && gp_object_find_function(object, symbol, &offset) &&
	       gp_object_address_of(object, offset, address);
}

static void add_call(GArray *points, enum hold hold, uint64_t address)
{
	struct hold_point point = { hold, address };

	for (int i = 0; i < GP_ARGUMENTS; i++)
		point.arguments[i] =
			(struct gp_operand){ GP_OPERAND_REGISTER, GP_NATIVE_ISA->arguments[i] };
	g_array_append_val(points, point);
}

/* libc and the loader can be run as programs too. */
static bool is_plain_program(const struct gp_object *object)
{
	return gp_object_is_program(object) && !gp_object_dynamic(object)->soname;
}

/* They make these calls for their own ends only, or in the functions above. */
static bool is_libc_or_loader(struct gp_object *object)
{
	uint64_t unused;

	return !is_plain_program(object) &&
	       (find(object, "__libc_start_main", &unused) ||
		find(object, "_dl_debug_state", &unused) ||
		!g_strcmp0(gp_object_dynamic(object)->soname, "libpthread.so.0"));
}

GArray *kernel_hold_points(struct gp_object *object, bool forks)
{
	GArray *points = GP_ARRAY_OF(struct hold_point);
	uint64_t address;
	/* A loader that is not libc too has copies of these functions for its own use. */
	bool only_loads =
		find(object, "_dl_debug_state", &address) && !find(object, "exit", &address);

	for (size_t i = 0; i < G_N_ELEMENTS(functions); i++) {
		struct hold_point point = { functions[i].hold };

		if ((only_loads && point.hold != HOLD_LOAD) ||
		    (!forks && (point.hold == HOLD_FORK || point.hold == HOLD_CLONE)) ||
		    !(find(object, functions[i].symbol, &point.address) ||
		      find(object, functions[i].otherwise, &point.address)))
			continue;
		/* These are called often, and seldom wait. */
		if (HOLD_CHANGES_MEMORY(point.hold))
			point.address = kernel_cheapest_entry(object, point.address);
		add_call(points, point.hold, point.address);
	}
	if (!is_libc_or_loader(object))
		kernel_find_bare_calls(object, points);
	return points;
}

static bool is_stub_of(const struct gp_function *function, const char *name)
{
	return name && function->is_stub && function->symbol &&
	       g_str_has_prefix(function->symbol, name) &&
	       g_str_equal(function->symbol + strlen(name), "@plt");
}

GArray *kernel_remap_points(struct gp_object *object)
{
	GArray *points = GP_ARRAY_OF(struct hold_point);
	size_t count;
	const struct gp_function *all = gp_object_functions(object, &count);
	uint64_t address;

	for (size_t i = 0; i < G_N_ELEMENTS(functions); i++) {
		if (!HOLD_IS_VITAL(functions[i].hold))
			continue;
		if (is_plain_program(object) && find(object, functions[i].symbol, &address))
			add_call(points, functions[i].hold, address);
		for (const struct gp_function *function = all; function < all + count; function++)
			if (is_stub_of(function, functions[i].symbol) ||
			    is_stub_of(function, functions[i].otherwise))
				add_call(points, functions[i].hold, function->address);
	}
	if (!is_libc_or_loader(object))
		kernel_find_bare_calls(object, points);
	return points;
}
