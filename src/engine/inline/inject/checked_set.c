#include "engine/inline/inject/checked_set.h"

static bool holds(size_t size, uint64_t offset, uint64_t count, size_t item_bytes)
{
	return offset % sizeof(uint64_t) == 0 && offset + count * item_bytes <= size;
}

const struct gp_patch_set *gp_checked_set(const char *control, size_t size, uint32_t offset)
{
	const struct gp_patch_set *set = (const void *)(control + offset);
	const struct gp_patch *patches;
	const uint32_t *fixups;

	if (!offset || !holds(size, offset, 1, sizeof(*set)) ||
	    (set->next && set->next <= offset) || !holds(size, set->code, set->code_bytes, 1) ||
	    !holds(size, set->fixups, set->n_fixups, sizeof(*fixups)) ||
	    !holds(size, set->patches, set->n_patches, sizeof(*patches)) ||
	    !holds(size, set->moved, set->n_moved, sizeof(struct gp_moved)) ||
	    !holds(size, set->facts.semaphores, set->facts.n_semaphores, sizeof(uint64_t)))
		return NULL;
	patches = (const void *)(control + set->patches);
	fixups = (const void *)(control + set->fixups);
	for (unsigned i = 0; i < set->n_patches; i++)
		if (patches[i].length > GP_PATCH_BYTES ||
		    (patches[i].field != GP_NO_FIELD && patches[i].field > 1))
			return NULL;
	for (unsigned i = 0; i < set->n_fixups; i++)
		if (fixups[i] < set->code_offset ||
		    fixups[i] - set->code_offset + sizeof(uint32_t) > set->code_bytes)
			return NULL;
	return set;
}
