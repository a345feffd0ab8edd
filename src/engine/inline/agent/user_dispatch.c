/*
 * Syscall User Dispatch turns a system call into SIGSYS according to its address. That would hit
 * the agent's calls, and those of the program that a patch or a translation has moved. So the agent
 * makes no more calls, and all patches come out for good:
 *
 * - before the program turns it on, where the agent sees that;
 * - else at the first such signal, since the agent stands before its handler (see faults.c).
 *
 * The injector takes the patches out. If gateprof is dead or stopped, the agent does what it can.
 */
#include "user_dispatch.h"

#include "patched_code.h"
#include "task.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#define USER_DISPATCH 2 /* SYS_USER_DISPATCH, an si_code that is newer than our headers */
#define TO_ITSELF 0xfe	/* the displacement of a short jump */
#define LANDING_NS 20000000

/* entry.S and signals.S */
extern const char after_syscall[] __attribute__((visibility("hidden")));
extern const char empty_handler[] __attribute__((visibility("hidden")));
extern const char return_from_signal[] __attribute__((visibility("hidden")));
extern const char close_selector[] __attribute__((visibility("hidden")));

/* Returns the thread's selector, if it has turned dispatch on and exempted no code; else 0. */
static uint64_t ask_to_unpatch(void)
{
	struct gp_request *request = request_new(GP_ASK_UNPATCH);
	struct gp_reply reply;

	return request && request_send(request, &reply) ? reply.selector : 0;
}

/* Whether its pages are writable, and hold nothing of the program's own that the file lacks. */
static bool can_discard(const struct gp_module *module)
{
	const struct gp_patch_set *set = first_set(module);

	for (unsigned i = 0; set && i < set->n_segments; i++)
		if (set->segments[i].protection & PROT_WRITE)
			return false;
	return set && module->applied && module->is_shielded && !module->wants_shield &&
	       !module->originals.bytes && !module->self_protected.end;
}

/* Makes each short jump to an island wait where it is, or lets it go again. False if there is none.
 */
static bool hold_short_jumps(const struct gp_module *module, bool holds)
{
	bool found = false;

	for (const struct gp_patch_set *set = first_set(module); set; set = next_set(set)) {
		const struct gp_patch *patch = in_control(set->patches);

		for (unsigned i = 0; i < set->n_patches; i++, patch++) {
			uint8_t *code = as_pointer(module->bias + patch->address);

			if (patch->field == GP_NO_FIELD && code[0] == patch->after[0] &&
			    code[0] != patch->before[0])
				found |= holds ? SWAP_IF(code[1], patch->after[1], TO_ITSELF)
					       : SWAP_IF(code[1], TO_ITSELF, patch->after[1]);
		}
		if (set == in_control(module->applied))
			break;
	}
	return found;
}

static bool discard_code(const struct gp_module *module)
{
	const struct gp_patch_set *set = first_set(module);

	for (unsigned i = 0; i < set->n_segments; i++)
		if (SYSCALL(madvise, (long)(module->bias + set->segments[i].start),
			    (long)set->segments[i].bytes, MADV_DONTNEED))
			return false;
	return true;
}

/*
 * Other threads run on, so the patches go all at once: the pages are discarded, and come back from
 * the file. An island is at no instruction of the file's, so threads first get time to leave those.
 */
static void discard_patches(void)
{
	bool has_islands = false;

	STORE(resident->updating, true);
	STORE(resident->leaving, true);
	STORE(resident->reads_by_call, true);
	EACH_MODULE(module)
	has_islands |= can_discard(module) && hold_short_jumps(module, true);
	if (has_islands)
		SYSCALL(nanosleep, (long)&(struct timespec){ .tv_nsec = LANDING_NS }, 0);
	EACH_MODULE(module)
	if (can_discard(module) && discard_code(module))
		STORE(module->applied, 0);
	else if (can_discard(module))
		hold_short_jumps(module, false);
	STORE(resident->updating, false);
}

static void stop_calling(void)
{
	STORE(resident->dispatches_calls, true);
	sandbox_forbid_all();
}

void user_dispatch_expect(void *unused)
{
	process_admit_injector();
	ask_to_unpatch();
	if (!LOAD(resident->leaving))
		discard_patches();
	stop_calling();
}

/* Where no code is exempt, the return from the signal would be dispatched too. */
static uint64_t way_back(struct signal_frame *frame, uint64_t selector)
{
	if (!selector)
		return (uintptr_t)empty_handler;
	*(volatile char *)as_pointer(selector) = SYSCALL_DISPATCH_FILTER_ALLOW;
	signal_frame_go_through(frame, (uintptr_t)close_selector, selector);
	return (uintptr_t)return_from_signal;
}

uint64_t user_dispatch_intercept(const siginfo_t *info, struct signal_frame *frame)
{
	uint64_t pc = (uintptr_t)info->si_call_addr, selector;
	struct moved moved;

	/* A handler without SA_SIGINFO has whatever lay on the stack in `info`. */
	if (info->si_signo != SIGSYS || info->si_code != USER_DISPATCH ||
	    (uint64_t)info->si_syscall != *signal_frame_result(frame))
		return 0;
	moved = moved_to(pc - GP_SYSCALL_BYTES);
	if (LOAD(resident->dispatches_calls) && pc != (uintptr_t)after_syscall && !moved.original)
		return 0;
	stop_calling();
	selector = ask_to_unpatch();
	if (pc == (uintptr_t)after_syscall)
		*signal_frame_result(frame) = -EPERM;
	else if (moved.original && !moved_from(moved.original).original)
		frame->pc = moved.original; /* from there, the kernel decides anew */
	else
		return 0;
	return way_back(frame, selector);
}
