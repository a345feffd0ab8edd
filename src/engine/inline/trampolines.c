#include "engine/inline/trampolines.h"

#include "engine/inline/program.h"
#include "locate/site.h"
#include "symbols/eh_frame.h"

#include <gelf.h>
#include <sys/mman.h>

#define MOST_OBJECTS UINT16_MAX
/* For probes at return addresses, which take about 64 bytes each. Only used pages cost memory. */
#define SPARE_BYTES (256U << 10)
#define MOST_RETURNS 65536 /* that are remembered for an object */

struct patched {
	struct gp_object *object;
	struct gp_machine_code *code;
	/* How much of each of the code's arrays is in a set already. */
	unsigned bytes, fixups, patches, moved;
	uint32_t last_set;   /* 0 once no set can be added */
	GHashTable *returns; /* a return address -> its jump, or 0 where it was refused */
};

struct gp_trampolines {
	struct gp_channel *channel;
	GPtrArray *objects; /* struct patched, by their numbers less one */
	uint32_t returned,
		signal_returned; /* the actions at a return address, and at libc's restorer */
};

static void free_patched(void *pointer)
{
	struct patched *patched = pointer;

	gp_machine_code_free(patched->code);
	g_hash_table_unref(patched->returns);
	g_free(patched);
}

struct gp_trampolines *gp_trampolines_new(struct gp_channel *channel)
{
	static const struct gp_action returned[2] = { { GP_ACTION_RETURNED } };
	static const struct gp_action signal_returned[3] = {
		{ GP_ACTION_RETURNED }, { GP_ACTION_WRAPPER, { GP_WRAPPER_SIGNAL_RETURN } }
	};
	struct gp_trampolines *trampolines = g_new(struct gp_trampolines, 1);

	*trampolines =
		(struct gp_trampolines){ channel, g_ptr_array_new_with_free_func(free_patched),
					 gp_channel_add(channel, returned, sizeof(returned)),
					 gp_channel_add(channel, signal_returned,
							sizeof(signal_returned)) };
	return trampolines;
}

void gp_trampolines_free(struct gp_trampolines *trampolines)
{
	g_ptr_array_unref(trampolines->objects);
	g_free(trampolines);
}

/* False if the code is spread over more segments than a set can name, or cannot be read. */
static bool describe_segments(Elf *elf, struct gp_patch_set *set)
{
	size_t count = 0;
	GElf_Phdr header;

	set->start = set->text_start = UINT64_MAX;
	elf_getphdrnum(elf, &count);
	for (size_t i = 0; i < count; i++) {
		struct gp_code_segment *segment = set->segments + set->n_segments;

		if (!gelf_getphdr(elf, (int)i, &header) || header.p_type != PT_LOAD)
			continue;
		set->start = MIN(set->start, header.p_vaddr);
		set->end = MAX(set->end, header.p_vaddr + header.p_memsz);
		if (!(header.p_flags & PF_X))
			continue;
		set->text_start = MIN(set->text_start, header.p_vaddr);
		set->text_end = MAX(set->text_end, header.p_vaddr + header.p_memsz);
		if (set->n_segments == GP_CODE_SEGMENTS || !(header.p_flags & PF_R))
			return false;
		set->n_segments++;
		segment->start = header.p_vaddr & -GP_PAGE_BYTES;
		segment->bytes =
			((header.p_vaddr + header.p_filesz + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES) -
			segment->start;
		segment->protection =
			PROT_READ | PROT_EXEC | (header.p_flags & PF_W ? PROT_WRITE : 0);
	}
	return true;
}

/* Copies an array's elements from `*written` on, and counts them. */
static uint32_t write_rest(struct gp_channel *channel, GArray *array, unsigned *written,
			   uint32_t *count)
{
	size_t size = g_array_get_element_size(array);

	*count = array->len - *written;
	*written = array->len;
	return gp_channel_add(channel, *count ? array->data + (*written - *count) * size : NULL,
			      *count * size);
}

/* Makes a set of all the code that is in none yet. `set` has the fields that all share. */
static uint32_t write_set(struct gp_channel *channel, struct patched *patched,
			  struct gp_patch_set set)
{
	const struct gp_machine_code *code = patched->code;

	set.code_offset = patched->bytes;
	set.code_bytes = code->bytes->len - patched->bytes;
	set.code = gp_channel_add(channel, code->bytes->data + set.code_offset, set.code_bytes);
	patched->bytes = code->bytes->len;
	set.fixups = write_rest(channel, code->fixups, &patched->fixups, &set.n_fixups);
	set.patches = write_rest(channel, code->patches, &patched->patches, &set.n_patches);
	set.moved = write_rest(channel, code->moved, &patched->moved, &set.n_moved);
	/* Once anything has not fitted, nothing does: so no set refers to what is not there. */
	return patched->last_set = gp_channel_add(channel, &set, sizeof(set));
}

uint32_t gp_trampolines_add(struct gp_trampolines *trampolines, struct gp_object *object,
			    struct gp_machine_code *code, struct gp_object_facts facts)
{
	struct gp_patch_set set = { .facts = facts,
				    .object = trampolines->objects->len + 1,
				    .reserved_bytes = code->bytes->len / 2 * 3 + SPARE_BYTES };
	bool can_patch = describe_segments(gp_object_elf(object), &set);
	struct patched *patched;
	uint32_t offset;

	if (set.object > MOST_OBJECTS || (!can_patch && code->patches->len)) {
		gp_machine_code_free(code);
		return 0;
	}
	patched = g_new(struct patched, 1);
	*patched = (struct patched){ object, code, .returns = g_hash_table_new(NULL, NULL) };
	g_ptr_array_add(trampolines->objects, patched);
	offset = write_set(trampolines->channel, patched, set);
	if (!can_patch || gp_program_unpatchable(gp_object_elf(object)))
		patched->last_set = 0;
	return offset;
}

static struct patched *find(const struct gp_trampolines *trampolines, uint64_t number)
{
	return number - 1 < trampolines->objects->len ? trampolines->objects->pdata[number - 1]
						      : NULL;
}

struct gp_object *gp_trampolines_object(const struct gp_trampolines *trampolines, uint64_t number)
{
	const struct patched *patched = find(trampolines, number);

	return patched ? patched->object : NULL;
}

static uint64_t add_return(struct gp_trampolines *trampolines, struct patched *patched,
			   uint64_t address)
{
	struct gp_patch_set *last =
		(void *)((char *)trampolines->channel->control + patched->last_set);
	struct gp_call call = { address, GP_ENTRY_GENERAL,
				gp_is_signal_return(patched->object, address)
					? trampolines->signal_returned
					: trampolines->returned };
	uint64_t jump = patched->last_set
				? gp_rewriter.emit_at_return(patched->code, patched->object, &call)
				: 0;

	if (!jump)
		return 0;
	if (patched->code->bytes->len > last->reserved_bytes)
		return patched->last_set = 0;
	GP_POKE(last->next, write_set(trampolines->channel, patched, *last));
	return patched->last_set ? jump : 0;
}

uint64_t gp_trampolines_watch_return(struct gp_trampolines *trampolines, uint64_t number,
				     uint64_t address)
{
	struct patched *patched = find(trampolines, number);
	void *key = GSIZE_TO_POINTER(address);

	if (!patched)
		return 0;
	if (!g_hash_table_contains(patched->returns, key) &&
	    g_hash_table_size(patched->returns) < MOST_RETURNS)
		g_hash_table_insert(patched->returns, key,
				    GSIZE_TO_POINTER(add_return(trampolines, patched, address)));
	return GPOINTER_TO_SIZE(g_hash_table_lookup(patched->returns, key));
}

uint64_t gp_trampolines_original(const struct gp_trampolines *trampolines, uint64_t number,
				 uint64_t offset)
{
	const struct patched *patched = find(trampolines, number);
	const struct gp_moved *list = patched ? (const void *)patched->code->moved->data : NULL;
	unsigned low = 0, high = list ? patched->code->moved->len : 0;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (list[middle].copy <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low--)
		return 0;
	/* An interrupt that falls due in an instruction arrives just after it. */
	if (offset == list[low].copy + list[low].copy_length)
		return list[low].address + list[low].length;
	return offset < list[low].copy + list[low].copy_length ? list[low].address : 0;
}

void gp_trampolines_copy_returns(struct gp_trampolines *trampolines, uint64_t from, uint64_t to)
{
	const struct patched *old = find(trampolines, from);
	GHashTableIter next;
	void *address, *jump;

	if (!old)
		return;
	g_hash_table_iter_init(&next, old->returns);
	while (g_hash_table_iter_next(&next, &address, &jump))
		if (jump)
			gp_trampolines_watch_return(trampolines, to, GPOINTER_TO_SIZE(address));
}
