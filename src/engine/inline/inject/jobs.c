/* The jobs that bring the agent into a process, and keep its patches up to date. */
#include "engine/inline/inject/jobs.h"

#include "base/array.h"
#include "engine/inline/inject/dispatching.h"
#include "engine/inline/inject/load.h"
#include "engine/inline/inject/page_copies.h"
#include "engine/inline/inject/repatch.h"
#include "engine/inline/inject/shields.h"
#include "engine/inline/inject/visit.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "linux/sysfs.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct gp_inheritance {
	struct gp_limit limits[GP_LIMITS];
	struct gp_filters filters;
};

struct gp_error *gp_job_prepare_exec(struct gp_tracee *tracee, const struct gp_job *job,
				     struct gp_inheritance **out)
{
	struct gp_inheritance *inheritance = *out = g_malloc(sizeof(*inheritance));

	memset(inheritance, 0, offsetof(struct gp_inheritance, filters.steps));
	GP_TRY(gp_tracee_seize(tracee, job->pid));
	if (job->agent && (!gp_filters_from_agent(tracee, job->agent, &inheritance->filters) ||
			   !gp_tracee_read(tracee, GP_RESIDENT(job->agent, start.limits),
					   inheritance->limits, sizeof(inheritance->limits))))
		return gp_visit_unreadable();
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

static struct gp_error *learn_filters(struct gp_visit *visit)
{
	GP_TRY(gp_visit_check_dispatch(visit));
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		if (gp_thread_may_dispatch_unseen(thread))
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, NULL,
				"it catches SIGSYS, and this kernel does not tell whether that is "
				"for Syscall User Dispatch, so it needs --engine kernel");
	GP_TRY(gp_filters_from_kernel(visit->tracee, &visit->resident->filters));
	GP_TRY(gp_filters_check_complete(&visit->resident->filters, gp_tracee_tid(visit->tracee)));
	return gp_filters_check_loading(&visit->resident->filters);
}

struct gp_error *gp_job_inspect(struct gp_tracee *tracee, const struct gp_job *job)
{
	g_auto(gp_visit) visit = { tracee };

	GP_TRY(check_unreadable_filters(job));
	GP_TRY(gp_visit_begin(&visit, job));
	return learn_filters(&visit);
}

/* Whether each thread has a thread pointer, and one of its own. */
static bool threads_own_tls(const struct gp_visit *visit)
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

static struct gp_error *load_agent(struct gp_visit *visit, const struct gp_channel *channel,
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
			return gp_visit_busy("it has just got an agent");
	GP_TRY(learn_filters(visit));
	GP_TRY(gp_visit_borrow(visit));
	GP_TRY(gp_agent_load(visit->tracee, channel, &visit->resident->filters, start,
			     &visit->agent));
	report_range(report, (struct gp_own_code){ visit->agent, gp_agent_code_bytes() });
	return NULL;
}

static struct gp_module *module_for(const struct gp_visit *visit,
				    const struct gp_placed_set *placed)
{
	struct gp_module *modules = visit->resident->modules;

	for (unsigned i = 0; i < visit->resident->n_modules; i++)
		if (modules[i].used && modules[i].bias == placed->bias &&
		    modules[i].patch_set == placed->patch_set)
			return &modules[i];
	return NULL;
}

/* An object's pages keep their protection, and their copies, when its gates change. */
static struct gp_module new_module(struct gp_resident *resident, const struct gp_placed_set *placed)
{
	struct gp_module module = { .bias = placed->bias,
				    .patch_set = placed->patch_set,
				    .used = true };

	for (struct gp_module *old = resident->modules;
	     old < resident->modules + resident->n_modules; old++) {
		if (!old->used || old->bias != placed->bias || !old->is_shielded)
			continue;
		module.is_shielded = true;
		module.is_remapped = old->is_remapped;
		module.self_protected = old->self_protected;
		if (old->originals.bytes)
			module.originals = old->originals;
		old->originals = (struct gp_originals){ 0 };
	}
	return module;
}

/* Pages that were moved aside look like one more object, and may be all that shows of their own. */
static uint64_t true_bias(const struct gp_resident *resident, uint64_t bias)
{
	for (const struct gp_module *module = resident->modules;
	     module < resident->modules + resident->n_modules; module++)
		if (module->used && module->bias + module->originals.distance == bias)
			return module->bias;
	return bias;
}

static void correct_biases(const struct gp_resident *resident, struct gp_job *job)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < job->n_sets; i++) {
		struct gp_placed_set placed = job->sets[i];
		bool is_new = true;

		placed.bias = true_bias(resident, placed.bias);
		for (unsigned j = 0; j < kept; j++)
			is_new &= job->sets[j].bias != placed.bias ||
				  job->sets[j].patch_set != placed.patch_set;
		if (is_new)
			job->sets[kept++] = placed;
	}
	job->n_sets = kept;
}

static void add_modules(struct gp_visit *visit, const struct gp_job *job)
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
static bool order_shields(struct gp_visit *visit, const struct gp_channel *channel,
			  const struct gp_job *job)
{
	bool ordered = false;

	for (unsigned i = 0; i < job->n_sets; i++) {
		struct gp_module *module = module_for(visit, &job->sets[i]);
		const struct gp_patch_set *first = set_at(channel, job->sets[i].patch_set);
		const struct gp_patch_set *last = module ? set_at(channel, module->applied) : NULL;

		if (!module || !first || !gp_set_needs_trampolines(first) || (last && !last->next))
			continue;
		if (!module->originals.bytes)
			gp_shields_survey(module, first, visit->maps);
		ordered = module->wants_shield = true;
	}
	return ordered;
}

/* For modules whose shield was refused. One that cannot have copies either still `wants_shield`. */
static void copy_pages(struct gp_visit *visit, const struct gp_channel *channel,
		       const struct gp_job *job)
{
	g_autoptr(GArray) maps = NULL;

	for (unsigned i = 0; i < job->n_sets; i++) {
		struct gp_module *module = module_for(visit, &job->sets[i]);

		if (!module || !module->wants_shield)
			continue;
		maps = maps ?: gp_proc_maps(gp_tracee_tid(visit->tracee));
		module->wants_shield =
			!maps || !gp_page_copies_make(visit->tracee, module,
						      set_at(channel, module->patch_set),
						      (const char *)channel->control, maps);
	}
}

static bool lacks_trampolines(const struct gp_visit *visit, const struct gp_channel *channel)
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

static void swap_patches(const struct gp_visit *visit, struct gp_repatch *repatch,
			 const struct gp_placed_set *placed, bool may_expose,
			 struct gp_job_report *report)
{
	struct gp_resident *resident = visit->resident;
	struct gp_module *module = module_for(visit, placed);
	bool is_new = module && !module->applied;

	for (struct gp_module *old = resident->modules;
	     old < resident->modules + resident->n_modules; old++)
		if (old->used && old != module && old->bias == placed->bias)
			gp_repatch_undo(repatch, old);
	if (is_new && module->wants_shield && !may_expose) {
		report->n_exposed++;
	} else if (!module || !gp_repatch_apply(repatch, module)) {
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

/* The thread is given back first, since its program counter may have to move. */
static struct gp_error *prepare_agent(struct gp_visit *visit, const struct gp_channel *channel,
				      struct gp_job *job, bool is_new)
{
	g_autoptr(gp_error) refusal = NULL;
	bool must_call, wants_shields;

	GP_TRY(gp_visit_read(visit));
	if (visit->resident->leaving)
		return gp_visit_busy("its agent is being taken out");
	correct_biases(visit->resident, job);
	add_modules(visit, job);
	wants_shields = order_shields(visit, channel, job);
	gp_visit_write(visit);
	must_call = is_new || job->dropping || lacks_trampolines(visit, channel);
	refusal = must_call || wants_shields ? gp_visit_borrow_for_agent(visit) : NULL;
	if (refusal && must_call)
		return g_steal_pointer(&refusal);
	if (!refusal && (must_call || wants_shields)) {
		if (gp_agent_call(visit->tracee, visit->agent, GP_CALL_PREPARE, job->dropping, 0))
			return gp_visit_busy("its agent did not return");
		GP_TRY(gp_visit_read(visit));
	}
	copy_pages(visit, channel, job);
	gp_tracee_give_back(visit->tracee);
	return NULL;
}

struct gp_error *gp_job_sync(struct gp_tracee *tracee, const struct gp_channel *channel,
			     struct gp_job *job, struct gp_job_report *report)
{
	g_autoptr(gp_repatch) repatch = NULL;
	g_auto(gp_visit) visit = { tracee };

	if (!job->agent)
		GP_TRY(check_unreadable_filters(job));
	GP_TRY(gp_visit_begin(&visit, job));
	if (gp_code_digest(visit.maps) != job->code_digest ||
	    (job->agent && !gp_visit_has_agent(&visit)))
		return gp_visit_busy("it is loading a library");
	if (!job->agent)
		GP_TRY(load_agent(&visit, channel, job, report));
	GP_TRY(prepare_agent(&visit, channel, job, !job->agent));
	repatch = gp_repatch_new(tracee, visit.maps, visit.resident, channel->control,
				 GP_CONTROL_BYTES);
	for (unsigned i = 0; i < job->n_sets; i++)
		swap_patches(&visit, repatch, &job->sets[i], job->may_expose, report);
	if (!gp_repatch_is_safe(repatch))
		return gp_visit_busy("a thread is blocked in the code to be patched");
	/* The table first: whoever clears up must know of every patch that may have been made. */
	gp_visit_write(&visit);
	if (!gp_repatch_commit(repatch))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its code cannot be written");
	return NULL;
}
