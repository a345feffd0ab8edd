/* The functions of libc and the loader that the agent watches, whatever the plan. */
#include "engine/inline/probes.h"
#include "locate/body.h"
#include "symbols/symtab.h"

#include <string.h>

struct watched {
	const char *symbol;
	uint8_t on_entry, on_return; /* enum gp_action_kind */
	uint8_t wrapper;
	bool needed; /* without it the target could come to harm, or spans go unseen */
};

#define WRAPPER(symbol, wrapper, needed)                                                           \
	{                                                                                          \
		symbol, GP_ACTION_WRAPPER, GP_ACTION_NONE, GP_WRAPPER_##wrapper, needed            \
	}
/* What these do depends on the object that called them. */
#define READS_CALLER(symbol)                                                                       \
	{                                                                                          \
		symbol, GP_ACTION_UNDIVERT, GP_ACTION_RETURN, 0, true                              \
	}

static const struct watched in_libc[] = {
	WRAPPER("execve", EXECVE, true),
	WRAPPER("execveat", EXECVEAT, true),
	WRAPPER("fexecve", FEXECVE, true),
	WRAPPER("syscall", SYSCALL, true),
	WRAPPER("prctl", PRCTL, true),
	WRAPPER("vfork", VFORK, true),
	WRAPPER("posix_spawn", VFORK, true),
	WRAPPER("posix_spawnp", VFORK, true),
	WRAPPER("pidfd_spawn", VFORK, true),
	WRAPPER("pidfd_spawnp", VFORK, true),
	WRAPPER("clone", CLONE, true),
	WRAPPER("sigaltstack", SIGALTSTACK, false),
	WRAPPER("_exit", EXIT, false),
	READS_CALLER("dlopen"),
	READS_CALLER("dlmopen"),
	READS_CALLER("dlsym"),
	READS_CALLER("dlvsym"),
	{ "backtrace", GP_ACTION_BACKTRACE, GP_ACTION_BACKTRACE_DONE },
	{ "__call_tls_dtors", GP_ACTION_THREAD_END },
};

static const struct watched in_loader = { "_dl_debug_state", GP_ACTION_LOADER, .needed = true };

static bool find(struct gp_object *object, const char *symbol, uint64_t *address)
{
	uint64_t offset;

	return gp_object_find_function(object, symbol, &offset) &&
	       gp_object_address_of(object, offset, address);
}

static bool add(struct gp_object *object, const struct watched *watched, GArray *list)
{
	struct gp_probe probe = { .action = { watched->on_entry, { watched->wrapper } },
				  .needed = watched->needed ? watched->symbol : NULL };
	g_autoptr(gp_body) body = NULL;
	struct gp_function *function;

	if (!find(object, watched->symbol, &probe.address))
		return false;
	g_array_append_val(list, probe);
	function = gp_function_at(object, probe.address);
	body = function && watched->on_return ? gp_body_new(object, function) : NULL;
	for (size_t i = 0; body && i < body->count; i++) {
		probe = (struct gp_probe){ body->instructions[i].address, { watched->on_return } };
		if (body->instructions[i].flow == GP_FLOW_RETURN)
			g_array_append_val(list, probe);
	}
	return true;
}

static void add_landings(struct gp_object *object, GArray *list)
{
	g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(struct gp_site));

	gp_locate_landings(object, sites);
	for (unsigned i = 0; i < sites->len; i++) {
		const struct gp_site *site = &g_array_index(sites, struct gp_site, i);
		struct gp_probe probe = { site->address, { GP_ACTION_LANDING } };

		probe.action.popped = site->frame.offset;
		g_array_append_val(list, probe);
	}
}

void gp_probes_add_watched(struct gp_probes *probes, GArray *list)
{
	uint64_t unused;

	probes->is_libc = find(probes->object, "gnu_get_libc_version", &unused);
	probes->is_loader = add(probes->object, &in_loader, list);
	for (size_t i = 0; probes->is_libc && i < G_N_ELEMENTS(in_libc); i++)
		add(probes->object, &in_libc[i], list);
	add_landings(probes->object, list);
}
