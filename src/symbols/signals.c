/* Whether an object may unwind the stack from a signal handler, judged by what it calls. */
#include "symbols/private.h"

#include <string.h>

enum {
	HANDLES = 1 << 0,
	THROWS = 1 << 1,
	WALKS = 1 << 2,
	CANCELS = 1 << 3,
	THROWS_ON_FAULTS = 1 << 4,
};

static const struct {
	const char *symbol;
	unsigned habit;
} habits[] = {
	{ "sigaction", HANDLES },
	{ "signal", HANDLES },
	{ "__sysv_signal", HANDLES },
	{ "__cxa_throw", THROWS },
	{ "backtrace", WALKS },
	{ "_Unwind_Backtrace", WALKS },
	{ "pthread_setcanceltype", CANCELS },
	{ "__gnat_personality_v0", THROWS_ON_FAULTS },
	{ "__gccgo_personality_v0", THROWS_ON_FAULTS },
};

static Elf_Data *find_section(Elf *elf, const char *name, GElf_Shdr *header)
{
	Elf_Scn *section = NULL;
	size_t names;

	while (elf && !elf_getshdrstrndx(elf, &names) && (section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, header) &&
		    !g_strcmp0(elf_strptr(elf, names, header->sh_name), name))
			return elf_getdata(section, NULL);
	return NULL;
}

/* By what it imports; for a static program, by what was linked into it. */
static unsigned habits_of(Elf *elf)
{
	GElf_Shdr header;
	Elf_Data *data = find_section(elf, ".dynsym", &header);
	bool is_static = !data || data->d_size <= sizeof(Elf64_Sym);
	unsigned found = 0;
	GElf_Sym symbol;

	if (is_static)
		data = find_section(elf, ".symtab", &header);
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *name = is_static || symbol.st_shndx == SHN_UNDEF
					   ? elf_strptr(elf, header.sh_link, symbol.st_name)
					   : NULL;

		for (size_t j = 0; name && j < G_N_ELEMENTS(habits); j++)
			if (!strcmp(name, habits[j].symbol))
				found |= habits[j].habit;
	}
	return found;
}

/* GCC lists its options in the debug information. */
static bool was_built_with(Elf *elf, const char *option)
{
	GElf_Shdr header;
	const Elf_Data *strings = find_section(elf, ".debug_str", &header);

	return strings && strings->d_buf &&
	       memmem(strings->d_buf, strings->d_size, option, strlen(option));
}

bool gp_object_may_unwind_from_signals(struct gp_object *object)
{
	unsigned found = habits_of(gp_object_elf(object));

	return found & (CANCELS | THROWS_ON_FAULTS) ||
	       (found & HANDLES && found & (THROWS | WALKS));
}

bool gp_object_throws_on_faults(struct gp_object *object)
{
	unsigned found = habits_of(gp_object_elf(object));

	return found & THROWS_ON_FAULTS ||
	       (found & HANDLES && found & THROWS &&
		was_built_with(gp_object_elf(object), " -fnon-call-exceptions"));
}
