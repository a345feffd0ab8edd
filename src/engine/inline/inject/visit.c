#include "engine/inline/inject/visit.h"

#include "base/array.h"
#include "engine/inline/inject/dispatching.h"
#include "engine/inline/inject/load.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void gp_visit_end(struct gp_visit *visit)
{
	gp_array_clear(&visit->maps);
	g_free(visit->resident);
}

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

struct gp_error *gp_visit_busy(const char *why)
{
	return gp_error_new(GP_ERROR_BUSY, NULL, "%s", why);
}

struct gp_error *gp_visit_unreadable(void)
{
	return gp_error_new(GP_ERROR_SYSTEM, NULL, "its agent's memory cannot be read");
}

struct gp_error *gp_visit_begin(struct gp_visit *visit, const struct gp_job *job)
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

bool gp_visit_has_agent(const struct gp_visit *visit)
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
static bool has_thread_in_agent(const struct gp_visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		if (thread->registers.rip - visit->agent < GP_AGENT_BYTES)
			return true;
	return false;
}

struct gp_error *gp_visit_read(struct gp_visit *visit)
{
	struct gp_resident *resident = visit->resident;
	uint64_t address = GP_RESIDENT(visit->agent, entries);
	unsigned count;

	if (!gp_tracee_read(visit->tracee, address, resident,
			    offsetof(struct gp_resident, modules)))
		return gp_visit_unreadable();
	count = MIN(resident->n_modules, GP_MODULES);
	resident->n_modules = count;
	resident->n_left_out = MIN(resident->n_left_out, GP_LEFT_OUT);
	if (!gp_tracee_read(visit->tracee, GP_RESIDENT(visit->agent, modules), resident->modules,
			    count * sizeof(struct gp_module)) ||
	    !gp_filters_from_agent(visit->tracee, visit->agent, &resident->filters))
		return gp_visit_unreadable();
	count = MIN(resident->n_soft_caches, GP_SOFT_CACHES);
	if (count && !gp_tracee_read(visit->tracee, GP_RESIDENT(visit->agent, soft_caches),
				     resident->soft_caches, count * sizeof(uint64_t)))
		return gp_visit_unreadable();
	return resident->updating && has_thread_in_agent(visit)
		       ? gp_visit_busy("it is loading a library")
		       : NULL;
}

void gp_visit_write(const struct gp_visit *visit)
{
	gp_tracee_write(visit->tracee, GP_RESIDENT(visit->agent, entries), visit->resident,
			table_bytes(visit->resident));
}

static struct gp_error *dispatches_calls(void)
{
	return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
			    "it uses Syscall User Dispatch, so it needs --engine kernel");
}

struct gp_error *gp_visit_check_dispatch(const struct gp_visit *visit)
{
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(visit->tracee))
		if (gp_thread_dispatches_calls(thread))
			return dispatches_calls();
	return NULL;
}

struct gp_error *gp_visit_borrow(const struct gp_visit *visit)
{
	if (visit->resident->dispatches_calls)
		return dispatches_calls();
	GP_TRY(gp_visit_check_dispatch(visit));
	return gp_tracee_borrow(visit->tracee, visit->vdso, &visit->resident->filters);
}

struct gp_error *gp_visit_borrow_for_agent(const struct gp_visit *visit)
{
	return gp_filters_check_complete(&visit->resident->filters, gp_tracee_tid(visit->tracee))
		       ?: gp_visit_borrow(visit);
}
