#include "patched_code.h"

#include "task.h"

#include <sys/mman.h>

#define MADV_DONTNEED_LOCKED 24 /* newer than our headers */

struct range {
	uint64_t start, end;
};

static const struct gp_patch_set *next_applied(const struct gp_module *module,
					       const struct gp_patch_set *set)
{
	return set == in_control(module->applied) ? NULL : next_set(set);
}

/* The last moved instruction of a set that starts at or before `key`, in the object or the copy. */
static const struct gp_moved *search(const struct gp_patch_set *set, uint64_t key, bool by_copy)
{
	const struct gp_moved *list = in_control(set->moved);
	unsigned low = 0, high = set->n_moved;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if ((by_copy ? list[middle].probes : list[middle].address) <= key)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? &list[low - 1] : NULL;
}

static struct moved place(const struct gp_module *module, const struct gp_moved *moved)
{
	return (struct moved){ module->bias + moved->address, module->trampolines + moved->probes,
			       module->trampolines + moved->copy, moved->pushed_at };
}

static struct moved find_in_trampolines(uint64_t address, bool at_probes)
{
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		uint64_t offset = address - module->trampolines;
		const struct gp_moved *moved;

		if (!set || !module->trampolines || offset >= set->reserved_bytes)
			continue;
		while (set && offset >= set->code_offset + set->code_bytes)
			set = next_set(set);
		moved = set ? search(set, offset, true) : NULL;
		if (moved && (at_probes ? offset == moved->probes
					: offset - moved->copy < moved->copy_length))
			return place(module, moved);
	}
	return (struct moved){ 0 };
}

struct moved moved_to(uint64_t address)
{
	return find_in_trampolines(address, false);
}

struct moved moved_starting_at(uint64_t address)
{
	return find_in_trampolines(address, true);
}

/* A later set can put one more probe before an instruction, and never copies it again. */
struct moved moved_from(uint64_t address)
{
	struct moved found = { 0 };

	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = module->applied ? first_set(module) : NULL;
		uint64_t in_file = address - module->bias;

		if (!set || in_file < set->text_start || in_file >= set->text_end)
			continue;
		for (; set; set = next_applied(module, set)) {
			const struct gp_moved *moved = search(set, in_file, false);

			if (!moved || moved->address != in_file)
				continue;
			found = found.original ? found : place(module, moved);
			found.probes = module->trampolines + moved->probes;
		}
	}
	return found;
}

static void take_if_first(struct range *first, uint64_t after, uint64_t start, uint64_t end)
{
	struct range pages = { start & -GP_PAGE_BYTES, (end + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES };

	if (pages.end > after && pages.start < first->start)
		*first = pages;
}

/* The lowest pages of patched code or trampolines that reach into `range`; else its end. */
static struct range first_patched(struct range range)
{
	struct range first = { range.end, range.end };

	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		const struct gp_originals *originals = &module->originals;

		/* Copies would come back as zeroes, with patches in them or without. */
		if (originals->bytes)
			take_if_first(&first, range.start,
				      originals->start - originals->distance + GP_PAGE_BYTES,
				      originals->start - originals->distance + originals->bytes -
					      GP_PAGE_BYTES);
		if (!set || !module->applied || !module->trampolines)
			continue;
		take_if_first(&first, range.start, module->bias + set->text_start,
			      module->bias + set->text_end);
		take_if_first(&first, range.start, module->trampolines,
			      module->trampolines + set->reserved_bytes);
	}
	return first;
}

/*
 * Putting the patches back afterwards would be too late. A jump can cross from one page to the
 * next, so with half of the patches gone, another thread could land in the middle of the rest.
 */
bool patches_survive_advice(uint64_t start, uint64_t bytes, int advice)
{
	struct range rest = { start, start + bytes };

	if ((advice != MADV_DONTNEED && advice != MADV_DONTNEED_LOCKED) || start % GP_PAGE_BYTES ||
	    rest.end <= start || first_patched(rest).start == rest.end || SYSCALL(sched_yield, 0))
		return false;
	while (rest.start < rest.end) {
		struct range kept = first_patched(rest);

		if (kept.start > rest.start)
			SYSCALL(madvise, (long)rest.start, (long)(kept.start - rest.start), advice);
		rest.start = kept.end;
	}
	return true;
}

static void tell_of_mapping(void *argument)
{
	const uint64_t *arguments = argument;
	struct gp_request *request = request_new(GP_TELL_CODE_MAPPED);
	struct gp_reply reply;

	if (!request)
		return;
	request->fd = (int)arguments[4];
	request->biases[0] = arguments[5];
	request->biases[1] = arguments[1];
	request_send(request, &reply);
}

void patches_note_mapping(struct task *task, const uint64_t *arguments)
{
	if (arguments[2] & PROT_EXEC && !(arguments[3] & MAP_ANONYMOUS))
		on_agent_stack(task, tell_of_mapping, (void *)arguments);
}

/* Code that cannot be read is not running either. */
static bool is_undone(const struct gp_module *module, const struct gp_patch *patch)
{
	uint8_t found[GP_PATCH_BYTES];
	bool same =
		read_safely(found, module->bias + patch->address, patch->length) == patch->length;

	for (unsigned i = 0; same && i < patch->length; i++)
		same = found[i] == patch->before[i];
	return same;
}

/* Code is discarded or mapped anew by whole pages, so one patch speaks for its page. */
void patches_verify(void)
{
	learn_of_filters();
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = module->applied ? first_set(module) : NULL;
		uint64_t checked = UINT64_MAX;

		for (unsigned i = 0; set && set->facts.has_gates && i < set->n_patches; i++) {
			const struct gp_patch *patch =
				(const struct gp_patch *)in_control(set->patches) + i;

			if (is_left_out_patch(module, patch))
				continue;
			if (patch->address / GP_PAGE_BYTES != checked && is_undone(module, patch))
				report_trouble(GP_TROUBLE_PATCH_GONE);
			checked = patch->address / GP_PAGE_BYTES;
		}
	}
}
