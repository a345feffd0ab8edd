/* Whether the agent can live in a program, from its file alone. Reasons are static. */
#pragma once

#include "symbols/object.h"

#define GP_LIBRARY_NAME_BYTES 64

struct gp_program {
	const char *refusal; /* why the agent cannot be loaded into it ("is static"); or NULL */
	bool is_static;	     /* and that is the only refusal */
	bool is_script;
	bool runs;			   /* false: exec() is bound to fail */
	char first[GP_LIBRARY_NAME_BYTES]; /* a sanitizer's runtime, which must come first; or "" */
};

/* `path` is in our own view. A script's interpreter is looked up as process `pid` would. */
struct gp_program gp_program_vet(pid_t pid, const char *path);

/* Whether the agent's mappings would take much of the address space that a process is allowed. */
bool gp_program_is_cramped(pid_t pid);

/* Why no code of this object may be patched, or NULL. */
const char *gp_program_unpatchable(Elf *elf);

/* Something that the object does which the agent would not see or would disturb; or NULL. */
const char *gp_program_hazard(struct gp_object *object);
