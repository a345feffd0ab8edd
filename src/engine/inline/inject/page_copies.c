/*
 * A page that cannot have a shield (see ../agent/uprobe_shield.c) is replaced by an anonymous copy,
 * into which the kernel puts no uprobe either. No memory is writable and executable on the way, and
 * none becomes executable later, so PR_SET_MDWE and systemd's MemoryDenyWriteExecute allow it:
 *
 *	code:		| file | copy | file | copy |
 *	originals:	|      | file |      | file |	in a range that the agent has reserved
 *
 * The file's pages are moved aside and not unmapped. So they can go back without a descriptor or a
 * path, they then join their neighbours again, and they have the uprobes that came meanwhile.
 *
 * The code is whole after each system call, in case the injector is killed.
 */
#include "engine/inline/inject/page_copies.h"

#include "base/array.h"
#include "engine/inline/inject/code_copy.h"
#include "linux/maps.h"

#include <sys/mman.h>

#define UNITS 4096 /* larger code is copied in larger units, which bounds its mappings */
#define MOVE (MREMAP_MAYMOVE | MREMAP_FIXED)

static bool move(struct gp_tracee *tracee, uint64_t from, uint64_t bytes, int flags, uint64_t to)
{
	return gp_tracee_syscall(tracee, SYS_mremap,
				 (const long[6]){ (long)from, (long)bytes, (long)bytes, flags,
						  (long)to }) == (long)to;
}

/* A uprobe's breakpoint would belong to nobody in the copy, and kill the process. */
static bool remove_breakpoints(struct gp_tracee *tracee, uint64_t file, uint8_t *code, size_t bytes)
{
	g_autofree uint8_t *stored = g_malloc(bytes);

	if (!gp_tracee_read(tracee, file, stored, bytes))
		return false;
	for (size_t i = 0; i < bytes; i++)
		if (code[i] == GP_BREAKPOINT_BYTE)
			code[i] = stored[i];
	return true;
}

/* MREMAP_DONTUNMAP leaves a mapping of the file behind, with the file's own bytes. */
static bool copy_run(struct gp_tracee *tracee, uint64_t start, uint64_t bytes, int protection,
		     uint64_t aside)
{
	g_autofree uint8_t *code = g_malloc(bytes);
	long copy = gp_tracee_syscall(
		tracee, SYS_mmap,
		(const long[6]){ 0, (long)bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1 });

	if (copy < 0)
		return false;
	if (gp_tracee_read(tracee, start, code, bytes) &&
	    move(tracee, start, bytes, MOVE | MREMAP_DONTUNMAP, aside) &&
	    remove_breakpoints(tracee, start, code, bytes) &&
	    gp_tracee_write(tracee, copy, code, bytes) && move(tracee, copy, bytes, MOVE, start))
		return true;
	gp_tracee_syscall(tracee, SYS_munmap, (const long[6]){ copy, (long)bytes });
	return false;
}

static bool admits_uprobes(const struct gp_vma *vma)
{
	return vma->inode && !vma->shared && !(vma->protection & PROT_WRITE) &&
	       !g_str_has_prefix(vma->path, "/anon_hugepage");
}

static bool copy_range(struct gp_tracee *tracee, const struct gp_module *module, uint64_t start,
		       uint64_t end, const GArray *maps)
{
	const struct gp_originals *originals = &module->originals;

	GP_EACH(const struct gp_vma, vma, maps) {
		uint64_t first = MAX(start, vma->start), past = MIN(end, vma->end);

		if (first >= past || !(vma->protection & PROT_EXEC) || !admits_uprobes(vma))
			continue;
		if (first + originals->distance < originals->start ||
		    past + originals->distance > originals->start + originals->bytes ||
		    !copy_run(tracee, first, past - first, vma->protection,
			      first + originals->distance))
			return false;
	}
	return true;
}

bool gp_page_copies_make(struct gp_tracee *tracee, const struct gp_module *module,
			 const struct gp_patch_set *set, const char *control, const GArray *maps)
{
	uint64_t start = set->text_start & -GP_PAGE_BYTES;
	uint64_t end = (set->text_end + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES;
	uint64_t unit_bytes = ((end - start) / GP_PAGE_BYTES / UNITS + 1) * GP_PAGE_BYTES;
	bool is_patched[UNITS + 1] = { 0 };

	for (; set; set = set->next ? (const void *)(control + set->next) : NULL) {
		const struct gp_patch *patch = (const void *)(control + set->patches);

		for (unsigned i = 0; i < set->n_patches; i++, patch++) {
			is_patched[(patch->address - start) / unit_bytes] = true;
			is_patched[(patch->address + patch->length - 1 - start) / unit_bytes] =
				true;
		}
	}
	for (unsigned first = 0, past; first < UNITS; first = past + 1) {
		for (past = first; is_patched[past];)
			past++;
		if (past > first &&
		    !copy_range(tracee, module, module->bias + start + first * unit_bytes,
				module->bias + MIN(start + past * unit_bytes, end), maps))
			return false;
	}
	return true;
}

/* The program may have put other memory there since, or given the copy another protection. */
static bool is_still_copy(const struct gp_vma *original, uint64_t start, const GArray *maps)
{
	uint64_t end = start + (original->end - original->start);

	GP_EACH(const struct gp_vma, vma, maps)
		if (vma->start <= start && start < vma->end && !vma->inode &&
		    vma->protection == original->protection)
			start = vma->end;
	return start >= end;
}

/* What the program has written to its code would be lost with the copy. */
static bool is_unchanged(struct gp_tracee *tracee, const struct gp_vma *original, uint64_t start)
{
	size_t bytes = original->end - original->start;
	g_autofree uint8_t *copied = g_malloc(bytes);
	g_autofree uint8_t *stored = g_malloc(bytes);

	if (!gp_tracee_read(tracee, start, copied, bytes) ||
	    !gp_tracee_read(tracee, original->start, stored, bytes))
		return false;
	for (size_t i = 0; i < bytes; i++)
		if (copied[i] != stored[i] && stored[i] != GP_BREAKPOINT_BYTE)
			return false;
	return true;
}

void gp_page_copies_remove(struct gp_tracee *tracee, const struct gp_module *module,
			   const GArray *maps)
{
	const struct gp_originals *originals = &module->originals;

	GP_EACH(const struct gp_vma, vma, maps) {
		uint64_t start = vma->start - originals->distance;

		if (vma->start - originals->start < originals->bytes && vma->inode &&
		    is_still_copy(vma, start, maps) && is_unchanged(tracee, vma, start))
			move(tracee, vma->start, vma->end - vma->start, MOVE, start);
	}
	/* The agent will unmap the whole range, so nothing else may come to lie in its holes. */
	gp_tracee_syscall(tracee, SYS_mmap,
			  (const long[6]){ (long)originals->start, (long)originals->bytes,
					   PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
					   -1 });
}
