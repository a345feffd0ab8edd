#include "engine/kernel/hold_points.h"

#include "base/array.h"
#include "engine/kernel/traps.h"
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
		g_array_append_val(points, point);
	}
	return points;
}
