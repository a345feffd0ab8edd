/* The jobs that take the patches out: for a debugger, and with the agent for good. */
#include "engine/inline/inject/jobs.h"

#include "base/array.h"
#include "engine/inline/inject/dispatching.h"
#include "engine/inline/inject/load.h"
#include "engine/inline/inject/page_copies.h"
#include "engine/inline/inject/repatch.h"
#include "engine/inline/inject/shields.h"
#include "engine/inline/inject/transfers.h"
#include "engine/inline/inject/visit.h"

#include <string.h>
#include <sys/syscall.h>

/* The agent may be an earlier gateprof's, so its control file is read from the process. */
static char *read_control(const struct gp_visit *visit, uint32_t *size)
{
	uint64_t address = visit->agent + GP_AGENT_BYTES;
	g_autofree char *control = NULL;

	if (!gp_tracee_read(visit->tracee, address + offsetof(struct gp_control_file, used_bytes),
			    size, sizeof(*size)) ||
	    *size > GP_CONTROL_BYTES || *size < sizeof(struct gp_control_file))
		return NULL;
	control = g_malloc0(*size);
	/* Its fixed part is large, mostly untouched, and of no use here. */
	return gp_tracee_read(visit->tracee, address + sizeof(struct gp_control_file),
			      control + sizeof(struct gp_control_file),
			      *size - sizeof(struct gp_control_file))
		       ? g_steal_pointer(&control)
		       : NULL;
}

static bool translations_are_in_use(const struct gp_visit *visit, const struct gp_repatch *repatch)
{
	const struct gp_resident *resident = visit->resident;

	for (unsigned i = 0; i < MIN(resident->n_soft_caches, GP_SOFT_CACHES); i++)
		if (resident->soft_caches[i] &&
		    gp_repatch_is_in_use(repatch, resident->soft_caches[i], GP_SOFT_CACHE_BYTES))
			return true;
	return false;
}

/*
 * A translated system call is followed by `movabs $NEXT, %rcx`, where NEXT is the address after the
 * original. All other registers are the program's there, so a waiting thread can simply be moved.
 */
static void leave_translated_call(const struct gp_visit *visit, struct gp_held_thread *thread)
{
	static const uint8_t call_and_load[] = { 0x0f, 0x05, 0x48, 0xb9 };
	const struct gp_resident *resident = visit->resident;
	uint8_t code[sizeof(call_and_load) + sizeof(uint64_t)];
	bool is_translated = false;

	for (unsigned i = 0; i < MIN(resident->n_soft_caches, GP_SOFT_CACHES); i++)
		is_translated |=
			resident->soft_caches[i] &&
			thread->registers.rip - resident->soft_caches[i] < GP_SOFT_CACHE_BYTES;
	if (!is_translated || thread->blocked || (long)thread->registers.orig_rax < 0 ||
	    !gp_tracee_read(visit->tracee, thread->registers.rip - 2, code, sizeof(code)) ||
	    memcmp(code, call_and_load, sizeof(call_and_load)) != 0)
		return;
	memcpy(&thread->registers.rip, code + sizeof(call_and_load), sizeof(uint64_t));
	thread->registers.rcx = thread->registers.rip;
	gp_thread_commit(thread);
}

static struct gp_error *drop_translations(const struct gp_visit *visit)
{
	GP_TRY(gp_visit_borrow_for_agent(visit));
	gp_agent_call(visit->tracee, visit->agent, GP_CALL_RECALL, 0, 0);
	gp_tracee_give_back(visit->tracee);
	return NULL;
}

struct gp_error *gp_job_recall(struct gp_tracee *tracee, const struct gp_job *job)
{
	g_auto(gp_visit) visit = { tracee };

	GP_TRY(gp_visit_begin(&visit, job));
	if (!gp_visit_has_agent(&visit))
		return NULL;
	GP_TRY(gp_visit_read(&visit));
	return visit.resident->n_soft_caches ? drop_translations(&visit) : NULL;
}

/* The other threads go back to the program's own code as soon as they run again. */
static struct gp_error *recall_threads(const struct gp_visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		leave_translated_call(visit, thread);
	GP_TRY(drop_translations(visit));
	return gp_visit_busy("a thread is in translated code");
}

static bool is_in_use(const struct gp_visit *visit, const struct gp_repatch *repatch)
{
	const struct gp_resident *resident = visit->resident;

	for (unsigned i = 0; i < resident->n_modules; i++) {
		const struct gp_module *module = &resident->modules[i];
		const struct gp_patch_set *set = gp_repatch_set(repatch, module->patch_set);

		if (module->used && module->trampolines && set &&
		    gp_repatch_is_in_use(repatch, module->trampolines, set->reserved_bytes))
			return true;
	}
	return gp_repatch_is_in_use(repatch, visit->agent, GP_AGENT_BYTES) ||
	       gp_repatch_is_in_use(repatch, gp_return_code_at(visit->vdso),
				    gp_return_code_bytes());
}

static struct gp_error *unmap_agent(const struct gp_visit *visit, const struct gp_repatch *repatch)
{
	const long reservation[6] = {
		(long)visit->agent, (long)gp_reservation_bytes(visit->resident->start.arena_bytes)
	};
	long result;

	GP_TRY(gp_visit_borrow_for_agent(visit));
	result = gp_agent_call(visit->tracee, visit->agent, GP_CALL_STOP, 0, 0);
	result = result ?: gp_tracee_syscall(visit->tracee, SYS_munmap, reservation);
	if (gp_tracee_give_back(visit->tracee))
		gp_tracee_restore_vdso(visit->tracee, visit->vdso,
				       gp_repatch_is_in_use(repatch,
							    gp_transfer_code_at(visit->vdso),
							    gp_transfer_code_bytes()));
	return result ? gp_error_errno((int)-result, NULL, "the agent cannot be unmapped from it")
		      : NULL;
}

/* Even where the agent has to stay, the code must not stay writable. */
static void remove_shields(const struct gp_visit *visit, const struct gp_repatch *repatch)
{
	struct gp_resident *resident = visit->resident;

	for (struct gp_module *module = resident->modules;
	     module < resident->modules + resident->n_modules; module++) {
		const struct gp_patch_set *set = gp_repatch_set(repatch, module->patch_set);
		g_autoptr(gp_error) error = NULL;

		if (!module->used || !module->is_shielded || !set)
			continue;
		if ((error = gp_visit_borrow_for_agent(visit)))
			return;
		gp_shields_remove(visit->tracee, module, set, visit->maps);
		for (struct gp_module *other = module;
		     other < resident->modules + resident->n_modules; other++)
			other->is_shielded &= other->bias != module->bias;
	}
	gp_visit_write(visit);
}

static void remove_copies(const struct gp_visit *visit)
{
	const struct gp_resident *resident = visit->resident;

	for (const struct gp_module *module = resident->modules;
	     module < resident->modules + resident->n_modules; module++) {
		g_autoptr(gp_error) error = NULL;

		if (!module->used || !module->originals.bytes)
			continue;
		if ((error = gp_visit_borrow_for_agent(visit)))
			return;
		gp_page_copies_remove(visit->tracee, module, visit->maps);
	}
}

struct gp_error *gp_job_yield(struct gp_tracee *tracee, const struct gp_job *job)
{
	g_autoptr(gp_repatch) repatch = NULL;
	g_autofree char *control = NULL;
	g_auto(gp_visit) visit = { tracee };
	uint32_t size;

	GP_TRY(gp_visit_begin(&visit, job));
	GP_TRY(gp_visit_read(&visit));
	control = read_control(&visit, &size);
	if (!control)
		return gp_visit_unreadable();
	repatch = gp_repatch_new(tracee, visit.maps, visit.resident, control, size);
	for (unsigned i = 0; i < visit.resident->n_modules; i++)
		gp_repatch_undo(repatch, &visit.resident->modules[i]);
	/* The debugger would put a byte of the patch back when it takes its breakpoint out. */
	if (!gp_repatch_is_safe(repatch) || gp_repatch_met_foreign_bytes(repatch))
		return gp_visit_busy("a thread or a breakpoint is in a patch");
	if (!gp_repatch_commit(repatch))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its code cannot be written");
	visit.resident->reads_by_call = true;
	gp_visit_write(&visit);
	return NULL;
}

struct gp_error *gp_job_remove(struct gp_tracee *tracee, const struct gp_job *job,
			       struct gp_job_report *report)
{
	g_autoptr(gp_repatch) repatch = NULL;
	g_autofree char *control = NULL;
	g_auto(gp_visit) visit = { tracee };
	uint32_t size;

	GP_TRY(gp_visit_begin(&visit, job));
	if (!gp_visit_has_agent(&visit))
		return NULL;
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(tracee))
		if (thread->tid == job->asker)
			report->selector = gp_thread_only_selector(thread);
	if (!gp_agent_is_this_build(tracee, job->agent))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "it holds the agent of another version of gateprof");
	GP_TRY(gp_visit_read(&visit));
	control = read_control(&visit, &size);
	if (!control)
		return gp_visit_unreadable();
	repatch = gp_repatch_new(tracee, visit.maps, visit.resident, control, size);
	for (unsigned i = 0; i < visit.resident->n_modules; i++) {
		report->lost_patches |=
			gp_repatch_has_lost_patches(repatch, &visit.resident->modules[i]);
		gp_repatch_undo(repatch, &visit.resident->modules[i]);
	}
	if (!gp_repatch_commit(repatch))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its code cannot be written");
	report->patches_are_out = true;
	visit.resident->leaving = visit.resident->reads_by_call = true;
	gp_visit_write(&visit);
	for (unsigned i = 0; i < visit.resident->n_modules; i++)
		gp_repatch_evacuate(repatch, &visit.resident->modules[i]);
	gp_repatch_commit(repatch);
	if (translations_are_in_use(&visit, repatch))
		return recall_threads(&visit);
	remove_shields(&visit, repatch);
	remove_copies(&visit);
	return is_in_use(&visit, repatch) ? gp_visit_busy("a thread is in the agent")
					  : unmap_agent(&visit, repatch);
}
