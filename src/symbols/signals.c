#include "symbols/signals.h"

#include <string.h>

enum {
	HANDLES = 1 << 0,
	THROWS = 1 << 1,
	WALKS = 1 << 2,
	CANCELS = 1 << 3,
	THROWS_ON_FAULTS = 1 << 4,
	GETS_CONTEXT = 1 << 5,
};

static const struct {
	const char *symbol;
	unsigned ability;
} signs[] = {
	{ "sigaction", HANDLES | GETS_CONTEXT },
	{ "signal", HANDLES },
	{ "__sysv_signal", HANDLES },
	{ "__cxa_throw", THROWS },
	{ "backtrace", WALKS },
	{ "_Unwind_Backtrace", WALKS },
	{ "pthread_setcanceltype", CANCELS },
	{ "__gnat_personality_v0", THROWS_ON_FAULTS },
	{ "__gccgo_personality_v0", THROWS_ON_FAULTS },
};

/* By what it imports; for a static program, by what was linked into it. */
static unsigned scan(Elf *elf)
{
	GElf_Shdr header;
	Elf_Data *data = elf_getdata(gp_elf_section(elf, ".dynsym", &header), NULL);
	bool is_static = !data || data->d_size <= sizeof(Elf64_Sym);
	unsigned found = 0;
	GElf_Sym symbol;

	if (is_static)
		data = elf_getdata(gp_elf_section(elf, ".symtab", &header), NULL);
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *name = is_static || symbol.st_shndx == SHN_UNDEF
					   ? elf_strptr(elf, header.sh_link, symbol.st_name)
					   : NULL;

		for (size_t j = 0; name && j < G_N_ELEMENTS(signs); j++)
			if (!strcmp(name, signs[j].symbol))
				found |= signs[j].ability;
	}
	return found;
}

static void scan_object(struct gp_object *object, void *state)
{
	*(unsigned *)state = scan(gp_object_elf(object));
}

static unsigned abilities_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(unsigned), scan_object };

	return *(unsigned *)gp_object_state(object, &type);
}

bool gp_object_may_unwind_from_signals(struct gp_object *object)
{
	unsigned found = abilities_of(object);

	return found & (CANCELS | THROWS_ON_FAULTS) ||
	       (found & HANDLES && found & (THROWS | WALKS));
}

bool gp_object_may_read_interrupted_stack(struct gp_object *object)
{
	return abilities_of(object) & GETS_CONTEXT || gp_object_may_unwind_from_signals(object);
}
