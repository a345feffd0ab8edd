#include "locate/callers.h"

#include "symbols/relocations.h"

enum {
	LARGEST_CODE = 64 << 20, /* takes some seconds to decode */
};

/* A way into the start of a function. */
struct way {
	uint64_t target;
	uint64_t from;			  /* the call or jump; 0 where the address is only taken */
	const struct gp_function *holder; /* of the instruction; NULL for data */
};

struct ways {
	GArray *all; /* struct way, by target */
	bool complete;
};

static void add_way(struct gp_object *object, GArray *ways, uint64_t target, uint64_t from,
		    const struct gp_function *holder)
{
	const struct gp_function *function =
		gp_object_is_code(object, target) ? gp_function_at(object, target) : NULL;
	struct way way = { target, from, holder };

	if (function && function->address == target)
		g_array_append_val(ways, way);
}

static void add_code(struct gp_object *object, const struct gp_function *function, GArray *ways)
{
	g_autoptr(GArray) code = GP_ARRAY_OF(struct gp_instruction);
	g_autoptr(GArray) references = NULL;

	gp_decode_function(object, function, code);
	GP_EACH(const struct gp_instruction, at, code)
		if (at->flow == GP_FLOW_CALL ||
		    (at->target && !gp_function_holds(function, at->target)))
			add_way(object, ways, at->target, at->address, function);
	references = gp_references(object, (const struct gp_instruction *)code->data, code->len);
	GP_EACH(const uint64_t, reference, references)
		add_way(object, ways, *reference, 0, function);
}

/* Tables of pointers, and the dynamic symbols too. */
static void add_data(struct gp_object *object, GArray *ways)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(gp_object_elf(object), section));) {
		const uint8_t *bytes =
			gelf_getshdr(section, &header) &&
					(header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC
				? gp_object_bytes(object, header.sh_addr, header.sh_size)
				: NULL;
		uint64_t word;

		/* In a PIE, any other word that looks like an address is just a number. */
		if (!bytes || !(gp_object_is_fixed(object) || header.sh_flags & SHF_WRITE ||
				header.sh_type == SHT_DYNSYM))
			continue;
		for (uint64_t at = -header.sh_addr % sizeof(word);
		     at + sizeof(word) <= header.sh_size; at += sizeof(word)) {
			memcpy(&word, bytes + at, sizeof(word));
			add_way(object, ways, word, 0, NULL);
		}
	}
	GP_EACH(const struct gp_relocation, relocation, gp_object_relocations(object))
		add_way(object, ways, relocation->value, 0, NULL);
}

static void find_ways(struct gp_object *object, void *state)
{
	struct ways *ways = state;
	size_t count;
	const struct gp_function *functions = gp_object_functions(object, &count);
	uint64_t size = 0;

	ways->all = GP_ARRAY_OF(struct way);
	for (size_t i = 0; i < count; i++)
		size += MIN(functions[i].size, LARGEST_CODE);
	ways->complete = size < LARGEST_CODE;
	if (!ways->complete)
		return;
	for (size_t i = 0; i < count; i++)
		add_code(object, &functions[i], ways->all);
	add_data(object, ways->all);
	gp_sort_by_address(ways->all);
}

static const struct ways *ways_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct ways), find_ways, gp_array_clear };

	return gp_object_state(object, &type);
}

size_t gp_count_ways_in(struct gp_object *object, const struct gp_function *function,
			const struct gp_function **holder)
{
	const struct ways *ways = ways_of(object);
	const struct way *all = (const struct way *)ways->all->data;
	size_t first = gp_first_from(all, ways->all->len, sizeof(*all), function->address);
	size_t end = gp_first_from(all, ways->all->len, sizeof(*all), function->address + 1);

	*holder = first < end ? all[first].holder : NULL;
	return ways->complete ? end - first : SIZE_MAX;
}

enum gp_callers gp_find_callers(struct gp_object *object, const struct gp_function *function,
				GArray *calls)
{
	const struct ways *ways = ways_of(object);
	const struct way *all = (const struct way *)ways->all->data;
	enum gp_callers callers = ways->complete ? GP_CALLED_DIRECTLY : GP_CALLERS_UNKNOWN;
	struct gp_instruction call;

	for (size_t i = gp_first_from(all, ways->all->len, sizeof(*all), function->address);
	     i < ways->all->len && all[i].target == function->address; i++) {
		if (all[i].from && gp_object_decode(object, all[i].from, &call))
			g_array_append_val(calls, call);
		else
			callers = GP_CALLED_INDIRECTLY;
	}
	return callers;
}
