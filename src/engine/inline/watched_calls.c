/*
 * The system calls that the agent watches at the `syscall` instruction itself. That needs no
 * symbol, so it also serves stripped static programs, and code that goes around libc.
 */
#include "base/array.h"
#include "engine/inline/probes.h"
#include "symbols/eh_frame.h"

#include <sys/syscall.h>

/* Of the rest, libc's are watched in the functions that watched.c knows by name. */
#define EVERYWHERE SYS_rt_sigaction, SYS_madvise, SYS_fork, SYS_vfork, SYS_clone, SYS_clone3

/* Without these the target could come to harm, or a whole program go unseen. */
static bool is_needed(long number)
{
	return number == SYS_execve || number == SYS_execveat || number == SYS_prctl ||
	       number == SYS_seccomp;
}

/*
 * libc's restorer normally gets its probe at the first fault that needs it: see agent/faults.c. If
 * gateprof had been killed by then, a handler could not throw. So one that may has it beforehand.
 */
static void add_restorers(struct gp_object *object, GArray *list)
{
	g_autoptr(GArray) calls = gp_rewriter.find_system_calls(
		object, (const long[]){ SYS_rt_sigreturn, GP_NO_MORE_CALLS });

	GP_EACH(const struct gp_system_call, call, calls) {
		struct gp_probe probe = { call->loaded_at,
					  { GP_ACTION_WRAPPER, { GP_WRAPPER_SIGNAL_RETURN } } };
		g_autofree Dwarf_Frame *rules = gp_object_frame_at(object, probe.address);

		if (rules && gp_is_signal_return(object, probe.address))
			g_array_append_val(list, probe);
	}
}

static void add_wrapper(GArray *list, uint64_t address, enum gp_wrapper wrapper, const char *needed)
{
	struct gp_probe probe = { address, { GP_ACTION_WRAPPER, { wrapper } }, .needed = needed };

	if (address)
		g_array_append_val(list, probe);
}

/* A change of protection can end a shield: see agent/uprobe_shield.c. */
static void add_protections(struct gp_object *object, GArray *list)
{
	g_autoptr(GArray) calls = gp_rewriter.find_system_calls(
		object, (const long[]){ SYS_mprotect, SYS_pkey_mprotect, GP_NO_MORE_CALLS });

	GP_EACH(const struct gp_system_call, call, calls)
		add_wrapper(list, call->address, GP_WRAPPER_INSTRUCTION, NULL);
}

/* A translation holds only while its code stays as it is: see agent/soft_code.h. */
static void add_code_changes(struct gp_object *object, GArray *list)
{
	static const long numbers[] = { SYS_mprotect, SYS_pkey_mprotect, SYS_mmap,
					SYS_munmap,   SYS_mremap,	 SYS_shmdt,
					SYS_open,     SYS_openat,	 GP_NO_MORE_CALLS };
	g_autoptr(GArray) calls = gp_rewriter.find_system_calls(object, numbers);

	GP_EACH(const struct gp_system_call, call, calls) {
		bool protects = call->number == SYS_mprotect || call->number == SYS_pkey_mprotect;

		/* mmap() and mremap() are watched in every run. */
		if (call->number != SYS_mmap && call->number != SYS_mremap)
			add_wrapper(list, call->address, GP_WRAPPER_INSTRUCTION,
				    protects ? "mprotect" : NULL);
		if (call->number != SYS_open && call->number != SYS_openat)
			add_wrapper(list, call->after, GP_WRAPPER_AFTER_MAPPING, NULL);
	}
}

void gp_probes_add_watched_calls(struct gp_probes *probes, GArray *list)
{
	/* The loader's own mappings of code are announced, and patched. */
	static const long in_loader[] = { EVERYWHERE, SYS_arch_prctl, GP_NO_MORE_CALLS };
	static const long in_libc[] = { EVERYWHERE, SYS_mmap, SYS_mremap, GP_NO_MORE_CALLS };
	static const long elsewhere[] = { EVERYWHERE,	    SYS_mmap,	      SYS_mremap,
					  SYS_execve,	    SYS_execveat,     SYS_prctl,
					  SYS_seccomp,	    SYS_sigaltstack,  SYS_exit_group,
					  GP_COMPUTED_CALL, GP_POSSIBLE_CALL, GP_NO_MORE_CALLS };
	const long *numbers = probes->is_loader ? in_loader : probes->is_libc ? in_libc : elsewhere;
	g_autoptr(GArray) calls = NULL;

	if (probes->is_libc && probes->unwinds_from_signals)
		add_restorers(probes->object, list);
	if (probes->counts_in_software && (probes->is_libc || !probes->is_loader))
		add_code_changes(probes->object, list);
	else if (probes->is_libc || !probes->is_loader)
		add_protections(probes->object, list);
	calls = gp_rewriter.find_system_calls(probes->object, numbers);
	GP_EACH(const struct gp_system_call, call, calls) {
		struct gp_probe probe = { call->address,
					  { GP_ACTION_WRAPPER, { GP_WRAPPER_INSTRUCTION } },
					  .needed = is_needed(call->number) ? "a system call"
									    : NULL };

		probe.watches_filters = call->number == SYS_prctl || call->number == SYS_seccomp ||
					call->number == GP_COMPUTED_CALL;
		if (call->number == SYS_rt_sigaction)
			probe = (struct gp_probe){
				call->after, { GP_ACTION_WRAPPER, { GP_WRAPPER_AFTER_SIGACTION } }
			};
		/* glibc sets the thread pointer between loading the first libraries and relocating
		 * them. */
		if (call->number == SYS_arch_prctl)
			probe = (struct gp_probe){ call->address,
						   { GP_ACTION_WRAPPER, { GP_WRAPPER_LOADED } } };
		if (call->number == GP_POSSIBLE_CALL)
			probes->hides_system_calls = true;
		else if (probe.address)
			g_array_append_val(list, probe);
	}
}
