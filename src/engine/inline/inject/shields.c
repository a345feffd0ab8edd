#include "engine/inline/inject/shields.h"

#include "base/array.h"
#include "linux/maps.h"

#include <sys/mman.h>

/* Whether a mapping of a segment is as the loader made it, but perhaps for a shield. */
static bool is_as_loaded(const struct gp_vma *vma, const struct gp_module *module,
			 const struct gp_code_segment *segment)
{
	return vma->protection == segment->protection ||
	       (module->is_shielded && vma->protection == (segment->protection | PROT_WRITE));
}

static bool is_remapped(const struct gp_vma *vma)
{
	return !vma->inode || vma->shared || g_str_has_prefix(vma->path, "/anon_hugepage");
}

static bool overlaps(const struct gp_vma *vma, const struct gp_module *module,
		     const struct gp_code_segment *segment)
{
	uint64_t start = module->bias + segment->start;

	return vma->start < start + segment->bytes && vma->end > start;
}

void gp_shields_survey(struct gp_module *module, const struct gp_patch_set *set, const GArray *maps)
{
	for (unsigned i = 0; i < MIN(set->n_segments, GP_CODE_SEGMENTS); i++) {
		GP_EACH(const struct gp_vma, vma, maps) {
			if (!overlaps(vma, module, &set->segments[i]))
				continue;
			module->is_remapped |= is_remapped(vma);
			if (is_remapped(vma) || !is_as_loaded(vma, module, &set->segments[i]))
				gp_add_self_protected(module, set, vma->start, vma->end);
		}
	}
}

static void protect(struct gp_tracee *tracee, uint64_t start, uint64_t end, int protection)
{
	if (start < end)
		gp_tracee_syscall(tracee, SYS_mprotect,
				  (const long[6]){ (long)start, (long)(end - start), protection });
}

static void protect_run(struct gp_tracee *tracee, const struct gp_module *module,
			const struct gp_code_segment *segment, uint64_t start, uint64_t end)
{
	uint64_t kept_start = module->bias + module->self_protected.first * GP_PAGE_BYTES;
	uint64_t kept_end = module->bias + module->self_protected.end * GP_PAGE_BYTES;

	start = MAX(start, module->bias + segment->start);
	end = MIN(end, module->bias + segment->start + segment->bytes);
	protect(tracee, start, MIN(end, kept_start), segment->protection);
	protect(tracee, MAX(start, kept_end), end, segment->protection);
}

/* The whole process waits for each call, so one call takes a whole run of mappings. */
void gp_shields_remove(struct gp_tracee *tracee, const struct gp_module *module,
		       const struct gp_patch_set *set, const GArray *maps)
{
	for (unsigned i = 0; i < MIN(set->n_segments, GP_CODE_SEGMENTS); i++) {
		const struct gp_code_segment *segment = &set->segments[i];
		uint64_t start = 0, end = 0, last_end = 0;

		GP_EACH(const struct gp_vma, vma, maps) {
			if (!overlaps(vma, module, segment) || is_remapped(vma) ||
			    !is_as_loaded(vma, module, segment))
				continue;
			if (vma->start != last_end) {
				protect_run(tracee, module, segment, start, end);
				start = end = 0;
			}
			last_end = vma->end;
			if (vma->protection == segment->protection)
				continue;
			start = start ?: vma->start;
			end = vma->end;
		}
		protect_run(tracee, module, segment, start, end);
	}
}
