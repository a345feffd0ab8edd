/* Whether the agent can live in a program, from its file alone. Reasons are static. */
#pragma once

#include "symbols/object.h"

struct gp_program {
	const char
		*refusal; /* why the agent cannot be loaded into it ("cannot be read"); or NULL */
	bool is_static, is_go;
	bool is_script, may_gain_privilege;
	bool runs; /* false: exec() is bound to fail */
};

/* `path` is in our own view. A script's interpreter is looked up as process `pid` would. */
struct gp_program gp_program_vet(pid_t pid, const char *path);

/* The refusal for the program that a thread is running, or NULL. */
const char *gp_program_vet_running(pid_t tid);

/* The address of the word in which the loader tells debuggers of its list; or 0. */
uint64_t gp_program_debug_entry(Elf *elf);

/* Why no code of this object may be patched, or NULL. */
const char *gp_program_unpatchable(Elf *elf);
