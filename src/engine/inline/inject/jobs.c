#include "engine/inline/inject/jobs.h"

#include "base/array.h"
#include "engine/inline/inject/load.h"
#include "engine/inline/inject/repatch.h"
#include "engine/inline/inject/shields.h"
#include "engine/inline/inject/transfers.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "linux/sysfs.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct gp_inheritance {
	struct gp_limit limits[GP_LIMITS];
	struct gp_filters filters;
};

/* A stopped process, and a copy of what its agent keeps for us. */
struct visit {
	struct gp_tracee *tracee;
	GArray *maps;
	uint64_t agent, vdso;
	struct gp_resident *resident;
};

static void end_visit(struct visit *visit)
{
	gp_array_clear(&visit->maps);
	g_free(visit->resident);
}

#define VISIT __attribute__((cleanup(end_visit))) struct visit

uint64_t gp_code_digest(const GArray *maps)
{
	uint64_t digest = 0;

	GP_EACH(struct gp_vma, vma, maps)
		if (vma->protection & PROT_EXEC && *vma->path == '/')
			digest = ((digest ^ vma->start) * 0x9e3779b97f4a7c15 ^ vma->inode) *
				 0x9e3779b97f4a7c15;
	return digest;
}

/* gateprof itself maps the file too, but for writing. */
uint64_t gp_next_agent(const GArray *maps, unsigned *index, uint64_t *inode)
{
	while (*index < maps->len) {
		const struct gp_vma *vma = &g_array_index(maps, struct gp_vma, (*index)++);

		if (vma->protection == PROT_READ && !vma->file_offset &&
		    g_str_has_prefix(vma->path, "/memfd:" GP_CONTROL_NAME)) {
			*inode = vma->inode;
			return vma->start - GP_AGENT_BYTES;
		}
	}
	return 0;
}

bool gp_agent_is_served(pid_t tid, uint64_t agent)
{
	int memory = gp_proc_open(tid, "mem", O_RDONLY);
	uint32_t life = 0;

	if (memory < 0)
		return false;
	if (pread(memory, &life, sizeof(life),
		  (off_t)(agent + GP_AGENT_BYTES + offsetof(struct gp_control_file, life))) !=
	    sizeof(life))
		life = 0;
	close(memory);
	return life && !(life & FUTEX_OWNER_DIED);
}

static struct gp_error *busy(const char *why)
{
	return gp_error_new(GP_ERROR_BUSY, NULL, "%s", why);
}

static struct gp_error *unreadable(void)
{
	return gp_error_new(GP_ERROR_SYSTEM, NULL, "its agent's memory cannot be read");
}

struct gp_error *gp_job_prepare_exec(struct gp_tracee *tracee, const struct gp_job *job,
				     struct gp_inheritance **out)
{
	struct gp_inheritance *inheritance = *out = g_malloc(sizeof(*inheritance));

	memset(inheritance, 0, offsetof(struct gp_inheritance, filters.steps));
	GP_TRY(gp_tracee_seize(tracee, job->pid));
	if (job->agent && (!gp_filters_from_agent(tracee, job->agent, &inheritance->filters) ||
			   !gp_tracee_read(tracee, GP_RESIDENT(job->agent, start.limits),
					   inheritance->limits, sizeof(inheritance->limits))))
		return unreadable();
	GP_TRY(gp_filters_check_complete(&inheritance->filters, job->pid));
	return gp_filters_check_loading(&inheritance->filters);
}

static uint64_t vdso_of(pid_t pid)
{
	Elf64_auxv_t entries[64];
	int fd = gp_proc_open(pid, "auxv", O_RDONLY);
	ssize_t size = fd < 0 ? 0 : read(fd, entries, sizeof(entries));

	if (fd >= 0)
		close(fd);
	for (ssize_t i = 0; i < size / (ssize_t)sizeof(entries[0]); i++)
		if (entries[i].a_type == AT_SYSINFO_EHDR)
			return entries[i].a_un.a_val;
	return 0;
}

struct gp_error *gp_job_finish_exec(struct gp_tracee *tracee, const struct gp_channel *channel,
				    const struct gp_inheritance *inheritance)
{
	const struct gp_held_thread *thread = (const void *)gp_tracee_threads(tracee)->data;
	struct gp_start start = { .at_exec = true,
				  .stack = thread->registers.rsp,
				  .vdso = vdso_of(thread->tid),
				  .pid = thread->tid };
	uint64_t agent;

	if (thread->registers.cs != GP_USER_CODE_SEGMENT)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "it is not a 64-bit program");
	memcpy(start.limits, inheritance->limits, sizeof(start.limits));
	GP_TRY(gp_tracee_borrow(tracee, start.vdso, &inheritance->filters));
	return gp_agent_load(tracee, channel, &inheritance->filters, start, &agent);
}

static const struct gp_vma *mapping_named(const GArray *maps, const char *name)
{
	GP_EACH(struct gp_vma, vma, maps)
		if (!strcmp(vma->path, name))
			return vma;
	return NULL;
}

static struct gp_error *begin_visit(struct visit *visit, const struct gp_job *job)
{
	visit->agent = job->agent;
	visit->resident = g_malloc(sizeof(*visit->resident));
	memset(visit->resident, 0, offsetof(struct gp_resident, modules));
	GP_TRY((job->kind == GP_JOB_YIELD ? gp_tracee_observe : gp_tracee_stop)(visit->tracee,
										job->pid));
	visit->maps = gp_proc_maps(gp_tracee_tid(visit->tracee));
	if (!visit->maps)
		return gp_error_errno(errno, NULL, "its mappings cannot be read");
	visit->vdso = gp_vdso_in(visit->maps);
	return NULL;
}

static bool agent_is_mapped(const struct visit *visit)
{
	uint64_t agent, inode;
	unsigned index = 0;

	while ((agent = gp_next_agent(visit->maps, &index, &inode)) && agent != visit->agent)
		;
	return agent;
}

static size_t table_bytes(const struct gp_resident *resident)
{
	return offsetof(struct gp_resident, modules) +
	       resident->n_modules * sizeof(struct gp_module);
}

/* A child that was forked while another thread updated the modules has the flag, but no such
 * thread. */
static bool has_thread_in_agent(const struct visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		if (thread->registers.rip - visit->agent < GP_AGENT_BYTES)
			return true;
	return false;
}

static struct gp_error *read_resident(struct visit *visit)
{
	struct gp_resident *resident = visit->resident;
	uint64_t address = GP_RESIDENT(visit->agent, entries);
	unsigned count;

	if (!gp_tracee_read(visit->tracee, address, resident,
			    offsetof(struct gp_resident, modules)))
		return unreadable();
	count = MIN(resident->n_modules, GP_MODULES);
	resident->n_modules = count;
	resident->n_left_out = MIN(resident->n_left_out, GP_LEFT_OUT);
	if (!gp_tracee_read(visit->tracee, GP_RESIDENT(visit->agent, modules), resident->modules,
			    count * sizeof(struct gp_module)) ||
	    !gp_filters_from_agent(visit->tracee, visit->agent, &resident->filters))
		return unreadable();
	count = MIN(resident->n_soft_caches, GP_SOFT_CACHES);
	if (count && !gp_tracee_read(visit->tracee, GP_RESIDENT(visit->agent, soft_caches),
				     resident->soft_caches, count * sizeof(uint64_t)))
		return unreadable();
	return resident->updating && has_thread_in_agent(visit) ? busy("it is loading a library")
								: NULL;
}

static void write_resident(const struct visit *visit)
{
	gp_tracee_write(visit->tracee, GP_RESIDENT(visit->agent, entries), visit->resident,
			table_bytes(visit->resident));
}

/* Before the stop, since reading each thread's status takes longer than all the rest. */
static struct gp_error *check_unreadable_filters(const struct gp_job *job)
{
	static const struct gp_filters none;
	g_autoptr(GArray) tids = gp_proc_threads(job->pid);
	struct gp_task_status own;

	if (gp_has_capability(CAP_SYS_ADMIN) && gp_proc_status(getpid(), &own) && !own.seccomp_mode)
		return NULL;
	GP_EACH(pid_t, tid, tids)
		GP_TRY(gp_filters_check_complete(&none, *tid));
	return NULL;
}

static struct gp_error *dispatches_calls(void)
{
	return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
			    "it uses Syscall User Dispatch, so it needs --engine kernel");
}

static struct gp_error *check_user_dispatch(const struct visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		if (gp_thread_dispatches_calls(thread))
			return dispatches_calls();
	return NULL;
}

static struct gp_error *learn_filters(struct visit *visit)
{
	GP_TRY(check_user_dispatch(visit));
	GP_TRY(gp_filters_from_kernel(visit->tracee, &visit->resident->filters));
	GP_TRY(gp_filters_check_complete(&visit->resident->filters, gp_tracee_tid(visit->tracee)));
	return gp_filters_check_loading(&visit->resident->filters);
}

struct gp_error *gp_job_inspect(struct gp_tracee *tracee, const struct gp_job *job)
{
	VISIT visit = { tracee };

	GP_TRY(check_unreadable_filters(job));
	GP_TRY(begin_visit(&visit, job));
	return learn_filters(&visit);
}

static struct gp_error *borrow(const struct visit *visit)
{
	if (visit->resident->dispatches_calls)
		return dispatches_calls();
	GP_TRY(check_user_dispatch(visit));
	return gp_tracee_borrow(visit->tracee, visit->vdso, &visit->resident->filters);
}

/* Whether each thread has a thread pointer, and one of its own. */
static bool threads_own_tls(const struct visit *visit)
{
	g_autoptr(GArray) pointers = gp_addresses_new();
	const GArray *threads = gp_tracee_threads(visit->tracee);

	GP_EACH(struct gp_held_thread, thread, threads)
		gp_addresses_add(pointers, thread->blocked ? (uint64_t)thread->tid
							   : thread->registers.fs_base);
	gp_addresses_sort(pointers);
	return threads->len == 1 ||
	       (pointers->len == threads->len && !gp_addresses_contain(pointers, 0));
}

static void report_range(struct gp_job_report *report, struct gp_own_code code)
{
	if (report->n_ranges < G_N_ELEMENTS(report->ranges))
		report->ranges[report->n_ranges++] = code;
}

static struct gp_error *load_agent(struct visit *visit, const struct gp_channel *channel,
				   const struct gp_job *job, struct gp_job_report *report)
{
	const struct gp_vma *stack = mapping_named(visit->maps, "[stack]");
	struct gp_start start = { .stack = stack ? stack->end - sizeof(uint64_t) : 0,
				  .vdso = visit->vdso,
				  .pid = job->pid,
				  .shares_tls = !threads_own_tls(visit) };
	uint64_t inode;

	/* A child of an attached process may have got one since gateprof looked. */
	for (unsigned index = 0; gp_next_agent(visit->maps, &index, &inode);)
		if (inode == channel->inodes[GP_FILE_CONTROL])
			return busy("it has just got an agent");
	GP_TRY(learn_filters(visit));
	GP_TRY(borrow(visit));
	GP_TRY(gp_agent_load(visit->tracee, channel, &visit->resident->filters, start,
			     &visit->agent));
	report_range(report, (struct gp_own_code){ visit->agent, gp_agent_code_bytes() });
	return NULL;
}

static struct gp_module *module_for(const struct visit *visit, const struct gp_placed_set *placed)
{
	struct gp_module *modules = visit->resident->modules;

	for (unsigned i = 0; i < visit->resident->n_modules; i++)
		if (modules[i].used && modules[i].bias == placed->bias &&
		    modules[i].patch_set == placed->patch_set)
			return &modules[i];
	return NULL;
}

/* An object's pages keep their protection when its gates change. */
static struct gp_module new_module(const struct gp_resident *resident,
				   const struct gp_placed_set *placed)
{
	struct gp_module module = { .bias = placed->bias,
				    .patch_set = placed->patch_set,
				    .used = true };

	for (const struct gp_module *old = resident->modules;
	     old < resident->modules + resident->n_modules; old++) {
		if (!old->used || old->bias != placed->bias || !old->is_shielded)
			continue;
		module.is_shielded = true;
		module.is_remapped = old->is_remapped;
		module.self_protected = old->self_protected;
	}
	return module;
}

static void add_modules(struct visit *visit, const struct gp_job *job)
{
	struct gp_resident *resident = visit->resident;
	unsigned free = 0;

	for (const struct gp_placed_set *placed = job->sets; placed < job->sets + job->n_sets;
	     placed++) {
		if (module_for(visit, placed))
			continue;
		while (free < resident->n_modules && resident->modules[free].used)
			free++;
		if (free == GP_MODULES)
			break;
		resident->modules[free] = new_module(resident, placed);
		resident->n_modules = MAX(resident->n_modules, free + 1);
	}
}

/* The target can write the offsets in its modules. */
static const struct gp_patch_set *set_at(const struct gp_channel *channel, uint32_t offset)
{
	return offset && offset < GP_CONTROL_BYTES - sizeof(struct gp_patch_set)
		       ? (const void *)((const char *)channel->control + offset)
		       : NULL;
}

/* Asks the agent to shield each module that is about to get patches. False if there is none. */
static bool order_shields(struct visit *visit, const struct gp_channel *channel,
			  const struct gp_job *job)
{
	bool ordered = false;

	for (unsigned i = 0; i < job->n_sets; i++) {
		struct gp_module *module = module_for(visit, &job->sets[i]);
		const struct gp_patch_set *first = set_at(channel, job->sets[i].patch_set);
		const struct gp_patch_set *last = module ? set_at(channel, module->applied) : NULL;

		if (!module || !first || !gp_set_needs_trampolines(first) || (last && !last->next))
			continue;
		gp_shields_survey(module, first, visit->maps);
		ordered = module->wants_shield = true;
	}
	return ordered;
}

static bool lacks_trampolines(const struct visit *visit, const struct gp_channel *channel)
{
	const struct gp_resident *resident = visit->resident;

	for (unsigned i = 0; i < resident->n_modules; i++) {
		const struct gp_module *module = &resident->modules[i];
		const struct gp_patch_set *set = set_at(channel, module->patch_set);

		if (module->used && set && !module->trampolines && gp_set_needs_trampolines(set))
			return true;
	}
	return false;
}

static void report_left_out(const struct gp_resident *resident, const struct gp_module *module,
			    struct gp_job_report *report)
{
	for (unsigned i = 0; module->has_left_out && i < resident->n_left_out; i++)
		if (resident->left_out[i].module == module - resident->modules &&
		    report->n_left_out < GP_LEFT_OUT)
			report->left_out[report->n_left_out++] =
				(struct gp_left_out_function){ module->patch_set,
							       resident->left_out[i].first };
}

static void swap_patches(const struct visit *visit, struct gp_repatch *repatch,
			 const struct gp_placed_set *placed, struct gp_job_report *report)
{
	struct gp_resident *resident = visit->resident;
	struct gp_module *module = module_for(visit, placed);
	bool is_new = module && !module->applied;

	for (struct gp_module *old = resident->modules;
	     old < resident->modules + resident->n_modules; old++)
		if (old->used && old != module && old->bias == placed->bias)
			gp_repatch_undo(repatch, old);
	if (!module || !gp_repatch_apply(repatch, module)) {
		report->n_refused++;
		report->refused_bias = placed->bias;
	} else if (is_new && module->applied && module->trampolines) {
		const struct gp_patch_set *set = gp_repatch_set(repatch, module->patch_set);

		report_range(report, (struct gp_own_code){ module->trampolines, set->reserved_bytes,
							   set->object, module->bias });
	}
	if (!module)
		return;
	report_left_out(resident, module, report);
	resident->hides_filters |= gp_repatch_hides_filters(repatch, module);
}

static struct gp_error *borrow_for_agent(const struct visit *visit)
{
	return gp_filters_check_complete(&visit->resident->filters, gp_tracee_tid(visit->tracee))
		       ?: borrow(visit);
}

/* The thread is given back first, since its program counter may have to move. */
static struct gp_error *prepare_agent(struct visit *visit, const struct gp_channel *channel,
				      const struct gp_job *job, bool is_new)
{
	g_autoptr(gp_error) refusal = NULL;
	bool must_call, wants_shields;

	GP_TRY(read_resident(visit));
	if (visit->resident->leaving)
		return busy("its agent is being taken out");
	add_modules(visit, job);
	wants_shields = order_shields(visit, channel, job);
	write_resident(visit);
	must_call = is_new || job->dropping || lacks_trampolines(visit, channel);
	refusal = must_call || wants_shields ? borrow_for_agent(visit) : NULL;
	if (refusal && must_call)
		return g_steal_pointer(&refusal);
	if (!refusal && (must_call || wants_shields)) {
		if (gp_agent_call(visit->tracee, visit->agent, GP_CALL_PREPARE, job->dropping, 0))
			return busy("its agent did not return");
		GP_TRY(read_resident(visit));
	}
	gp_tracee_give_back(visit->tracee);
	return NULL;
}

struct gp_error *gp_job_sync(struct gp_tracee *tracee, const struct gp_channel *channel,
			     const struct gp_job *job, struct gp_job_report *report)
{
	g_autoptr(gp_repatch) repatch = NULL;
	VISIT visit = { tracee };

	if (!job->agent)
		GP_TRY(check_unreadable_filters(job));
	GP_TRY(begin_visit(&visit, job));
	if (gp_code_digest(visit.maps) != job->code_digest ||
	    (job->agent && !agent_is_mapped(&visit)))
		return busy("it is loading a library");
	if (!job->agent)
		GP_TRY(load_agent(&visit, channel, job, report));
	GP_TRY(prepare_agent(&visit, channel, job, !job->agent));
	repatch = gp_repatch_new(tracee, visit.maps, visit.resident, channel->control,
				 GP_CONTROL_BYTES);
	for (unsigned i = 0; i < job->n_sets; i++)
		swap_patches(&visit, repatch, &job->sets[i], report);
	if (!gp_repatch_is_safe(repatch))
		return busy("a thread is blocked in the code to be patched");
	/* The table first: whoever clears up must know of every patch that may have been made. */
	write_resident(&visit);
	if (!gp_repatch_commit(repatch))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its code cannot be written");
	return NULL;
}

/* The agent may be an earlier gateprof's, so its control file is read from the process. */
static char *read_control(const struct visit *visit, uint32_t *size)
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

static bool translations_are_in_use(const struct visit *visit, const struct gp_repatch *repatch)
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
static void leave_translated_call(const struct visit *visit, struct gp_held_thread *thread)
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

/* The other threads go back to the program's own code as soon as they run again. */
static struct gp_error *recall_threads(const struct visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		leave_translated_call(visit, thread);
	GP_TRY(borrow_for_agent(visit));
	gp_agent_call(visit->tracee, visit->agent, GP_CALL_RECALL, 0, 0);
	gp_tracee_give_back(visit->tracee);
	return busy("a thread is in translated code");
}

static bool is_in_use(const struct visit *visit, const struct gp_repatch *repatch)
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

static struct gp_error *unmap_agent(const struct visit *visit, const struct gp_repatch *repatch)
{
	const long reservation[6] = {
		(long)visit->agent, (long)gp_reservation_bytes(visit->resident->start.arena_bytes)
	};
	long result;

	GP_TRY(borrow_for_agent(visit));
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
static void remove_shields(const struct visit *visit, const struct gp_repatch *repatch)
{
	struct gp_resident *resident = visit->resident;

	for (struct gp_module *module = resident->modules;
	     module < resident->modules + resident->n_modules; module++) {
		const struct gp_patch_set *set = gp_repatch_set(repatch, module->patch_set);
		g_autoptr(gp_error) error = NULL;

		if (!module->used || !module->is_shielded || !set)
			continue;
		if ((error = borrow_for_agent(visit)))
			return;
		gp_shields_remove(visit->tracee, module, set, visit->maps);
		for (struct gp_module *other = module;
		     other < resident->modules + resident->n_modules; other++)
			other->is_shielded &= other->bias != module->bias;
	}
	write_resident(visit);
}

struct gp_error *gp_job_yield(struct gp_tracee *tracee, const struct gp_job *job)
{
	g_autoptr(gp_repatch) repatch = NULL;
	g_autofree char *control = NULL;
	VISIT visit = { tracee };
	uint32_t size;

	GP_TRY(begin_visit(&visit, job));
	GP_TRY(read_resident(&visit));
	control = read_control(&visit, &size);
	if (!control)
		return unreadable();
	repatch = gp_repatch_new(tracee, visit.maps, visit.resident, control, size);
	for (unsigned i = 0; i < visit.resident->n_modules; i++)
		gp_repatch_undo(repatch, &visit.resident->modules[i]);
	/* The debugger would put a byte of the patch back when it takes its breakpoint out. */
	if (!gp_repatch_is_safe(repatch) || gp_repatch_met_foreign_bytes(repatch))
		return busy("a thread or a breakpoint is in a patch");
	if (!gp_repatch_commit(repatch))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its code cannot be written");
	visit.resident->reads_by_call = true;
	write_resident(&visit);
	return NULL;
}

struct gp_error *gp_job_remove(struct gp_tracee *tracee, const struct gp_job *job,
			       struct gp_job_report *report)
{
	g_autoptr(gp_repatch) repatch = NULL;
	g_autofree char *control = NULL;
	VISIT visit = { tracee };
	uint32_t size;

	GP_TRY(begin_visit(&visit, job));
	if (!agent_is_mapped(&visit))
		return NULL;
	if (!gp_agent_is_this_build(tracee, job->agent))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "it holds the agent of another version of gateprof");
	GP_TRY(read_resident(&visit));
	control = read_control(&visit, &size);
	if (!control)
		return unreadable();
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
	write_resident(&visit);
	for (unsigned i = 0; i < visit.resident->n_modules; i++)
		gp_repatch_evacuate(repatch, &visit.resident->modules[i]);
	gp_repatch_commit(repatch);
	if (translations_are_in_use(&visit, repatch))
		return recall_threads(&visit);
	remove_shields(&visit, repatch);
	return is_in_use(&visit, repatch) ? busy("a thread is in the agent")
					  : unmap_agent(&visit, repatch);
}
