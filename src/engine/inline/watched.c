/* The functions of libc and the loader that the agent watches, whatever the plan. */
#include "engine/inline/probes.h"
#include "engine/inline/program.h"
#include "locate/summary.h"
#include "symbols/go.h"
#include "symbols/symtab.h"

#include <gelf.h>
#include <string.h>

struct watched {
	const char *symbol;
	uint8_t kind; /* enum gp_action_kind */
	uint8_t wrapper;
	bool needed; /* without it the target could come to harm, or spans go unseen */
};

#define WRAPPER(symbol, wrapper, needed)                                                           \
	{                                                                                          \
		symbol, GP_ACTION_WRAPPER, GP_WRAPPER_##wrapper, needed                            \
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
	WRAPPER("setrlimit", SETRLIMIT, false),
	WRAPPER("getrlimit", GETRLIMIT, false),
	WRAPPER("prlimit", PRLIMIT, false),
	WRAPPER("_exit", EXIT, false),
	{ "__call_tls_dtors", GP_ACTION_THREAD_END },
};

static const struct watched in_loader = { "_dl_debug_state", GP_ACTION_LOADER, .needed = true };

static bool find(struct gp_object *object, const char *symbol, uint64_t *address)
{
	uint64_t offset;

	return gp_object_find_function(object, symbol, &offset) &&
	       gp_object_address_of(object, offset, address);
}

static void add_at(uint64_t address, const struct watched *watched, GArray *list)
{
	struct gp_probe probe = { address,
				  { watched->kind, { watched->wrapper } },
				  .needed = watched->needed ? watched->symbol : NULL };

	probe.watches_filters =
		watched->wrapper == GP_WRAPPER_PRCTL || watched->wrapper == GP_WRAPPER_SYSCALL;
	g_array_append_val(list, probe);
}

static bool add(struct gp_object *object, const struct watched *watched, GArray *list)
{
	uint64_t address;

	if (!find(object, watched->symbol, &address))
		return false;
	add_at(address, watched, list);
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

/* See agent/preemption.c. */
static void add_go_runtime(struct gp_object *object, GArray *list)
{
	static const struct watched at_entry[] = {
		{ "runtime.mexit", GP_ACTION_THREAD_END },
		WRAPPER("runtime.sigreturn", SIGNAL_RETURN, true),
		WRAPPER("runtime.sigreturn__sigaction", SIGNAL_RETURN, true), /* from Go 1.21 on */
	};
	const struct gp_go_function *preempt = gp_go_function_named(object, "runtime.asyncPreempt");
	struct gp_function *function = preempt ? gp_function_at(object, preempt->address) : NULL;

	if (!function)
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(at_entry); i++) {
		const struct gp_go_function *found =
			gp_go_function_named(object, at_entry[i].symbol);

		if (found)
			add_at(found->address, &at_entry[i], list);
	}
	GP_EACH(const struct gp_exit, exit, gp_summary_of(object, function)->exits)
		add_at(exit->instruction.address,
		       &(const struct watched)WRAPPER(preempt->name, PREEMPTION_RETURN, true),
		       list);
}

void gp_probes_add_watched(struct gp_probes *probes, GArray *list)
{
	uint64_t unused;

	/* Before 2.34, glibc had a second vfork() in this library. */
	probes->is_libc = find(probes->object, "__libc_start_main", &unused) ||
			  !g_strcmp0(gp_object_dynamic(probes->object)->soname, "libpthread.so.0");
	probes->is_loader = add(probes->object, &in_loader, list);
	for (size_t i = 0; probes->is_libc && i < G_N_ELEMENTS(in_libc); i++)
		add(probes->object, &in_libc[i], list);
	add_landings(probes->object, list);
	add_go_runtime(probes->object, list);
	gp_probes_add_watched_calls(probes, list);
}

/* A static program keeps only some of its libc's names. */
static enum gp_libc libc_in(struct gp_object *object)
{
	uint64_t unused;

	if (find(object, "gnu_get_libc_version", &unused) ||
	    find(object, "__libc_setup_tls", &unused))
		return GP_LIBC_GLIBC;
	if (find(object, "__init_libc", &unused) ||
	    gp_object_find_variable(object, "_dl_debug_addr", &unused, &unused))
		return GP_LIBC_MUSL;
	return GP_LIBC_NONE;
}

/*
 * With cgo, which brings that function, libc makes the threads. A stripped static program keeps
 * none of its names, but only glibc leaves this note.
 */
static enum gp_libc threads_of_go(struct gp_object *object)
{
	GElf_Shdr section;

	if (!gp_go_function_named(object, "crosscall2"))
		return GP_LIBC_GO;
	return gp_elf_section(gp_object_elf(object), ".note.ABI-tag", &section) ? GP_LIBC_GLIBC
										: GP_LIBC_NONE;
}

/* librseq, tcmalloc and the kernel's own examples all describe theirs in this section. */
static bool has_restartable_sequences(Elf *elf)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names))
		return false;
	while ((section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, &header) &&
		    !g_strcmp0(elf_strptr(elf, names, header.sh_name), "__rseq_cs"))
			return true;
	return false;
}

struct gp_object_facts gp_watched_facts(const struct gp_probes *probes)
{
	struct gp_object *object = probes->object;
	struct gp_object_facts facts = { probes->is_libc ? libc_in(object) : GP_LIBC_NONE };
	bool is_only_libc =
		(probes->is_libc || probes->is_loader) && gp_object_dynamic(object)->soname;
	uint64_t size;

	facts.has_go_runtime = gp_object_is_go(object);
	GP_EACH(const struct gp_plan_action, action, probes->actions)
		facts.has_go_gates |= action->copy->go;
	if (!facts.libc && facts.has_go_runtime)
		facts.libc = threads_of_go(object);
	/* In a static program, only libc's own ways to make them are watched. */
	facts.hides_system_calls = !is_only_libc && (probes->hides_system_calls ||
						     probes->is_libc || probes->is_loader);
	facts.has_restartable_sequences =
		probes->counts_in_software && has_restartable_sequences(gp_object_elf(object));
	/* V8 maps its builtins again from the file if they lie in one mapping. If they do not, it
	 * copies them, and a patch's jump leads nowhere from the copy. */
	facts.needs_one_mapping = (probes->n_placements || probes->opens_whole_program) &&
				  find(object, "Builtins_Abort", &size);
	facts.watches_mappings = probes->watches_mappings && !probes->unwatched;
	if (!probes->is_loader ||
	    !gp_object_find_variable(object, "__rseq_offset", &facts.rseq_offset, &size))
		facts.rseq_offset = 0;
	facts.debug_entry = gp_program_debug_entry(gp_object_elf(object));
	if (probes->is_loader &&
	    !gp_object_find_variable(object, "_r_debug", &facts.loader_list, &size))
		facts.loader_list = 0;
	return facts;
}
