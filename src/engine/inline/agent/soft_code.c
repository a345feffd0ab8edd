/* Which memory holds code that may be translated, and for how long a translation holds. */
#include "patched_code.h"
#include "soft.h"

#include <fcntl.h>
#include <sys/mman.h>

static uint64_t generation, mapping_changes;
/* By module: the program has made its code writable, or has mapped something over it. */
static bool rewritten[GP_MODULES];

uint64_t code_stamp(void)
{
	uint64_t stamp = LOAD(generation) << 40;

	EACH_MODULE(module)
	stamp += LOAD(module->applied);
	return stamp * 2 + 1;
}

void code_stamp_advance(void)
{
	FETCH_ADD(generation, 1);
}

void code_may_change(uint64_t start, uint64_t bytes)
{
	FETCH_ADD(mapping_changes, 1);
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		bool *flag = &rewritten[module - resident->modules];

		if (!set || LOAD(*flag) || start >= module->bias + set->text_end ||
		    start + bytes <= module->bias + set->text_start)
			continue;
		STORE(*flag, true);
		soft_invalidate();
	}
}

/* A line of /proc/self/maps begins "START-END rwxp". */
struct maps_line {
	uint64_t numbers[2];
	unsigned field, rights;
};

/* True once the line is known to hold the wanted address, in memory that can be read and run. */
static bool take_character(struct maps_line *line, char character, uint64_t wanted)
{
	if (character == '\n')
		*line = (struct maps_line){ 0 };
	else if (character == ' ' || (character == '-' && !line->field))
		line->field++;
	else if (line->field < 2)
		line->numbers[line->field] =
			line->numbers[line->field] * 16 +
			(character <= '9' ? character - '0' : character - 'a' + 10);
	else if (line->field == 2)
		line->rights += character == 'r' || character == 'x';
	return line->rights == 2 && wanted >= line->numbers[0] && wanted < line->numbers[1];
}

static void find_mapping(void *argument)
{
	struct mapping_memo *memo = argument;
	struct maps_line line = { 0 };
	long fd, size;

	memo->start = memo->end = 0;
	memo->changes = LOAD(mapping_changes);
	learn_of_filters();
	fd = SYSCALL(openat, AT_FDCWD, (long)"/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	while (!memo->end && (size = SYSCALL(read, fd, (long)memo->text, sizeof(memo->text))) > 0) {
		for (long i = 0; i < size && !memo->end; i++) {
			if (!take_character(&line, memo->text[i], memo->wanted))
				continue;
			memo->start = line.numbers[0];
			memo->end = line.numbers[1];
		}
	}
	SYSCALL(close, fd);
}

struct code_range code_around(struct task *task, struct mapping_memo *memo, uint64_t address)
{
	if (address - (uintptr_t)__ehdr_start < GP_AGENT_BYTES)
		return (struct code_range){ 0 };
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (set && module->trampolines &&
		    address - module->trampolines < set->reserved_bytes)
			return (struct code_range){ module->trampolines,
						    module->trampolines + set->reserved_bytes,
						    CODE_TRAMPOLINES };
		for (unsigned i = 0; set && i < set->n_segments; i++) {
			const struct gp_code_segment *segment = &set->segments[i];
			uint64_t start = module->bias + segment->start;

			if (address - start >= segment->bytes)
				continue;
			/* The kernel restarts such a sequence only at its own address. */
			if (set->facts.has_restartable_sequences)
				return (struct code_range){ 0 };
			if (!(segment->protection & PROT_WRITE) &&
			    !LOAD(rewritten[module - resident->modules]))
				return (struct code_range){ start, start + segment->bytes,
							    CODE_FIXED };
		}
	}
	if (address < memo->start || address >= memo->end ||
	    memo->changes != LOAD(mapping_changes)) {
		memo->wanted = address;
		on_agent_stack(task, find_mapping, memo);
	}
	if (address < memo->start || address >= memo->end)
		return (struct code_range){ 0 };
	return (struct code_range){ memo->start, memo->end, CODE_CHANGEABLE };
}
