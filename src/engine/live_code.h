/*
 * What a running process has where a file's code should be. An engine asks this before it probes,
 * and again to vouch for a count: a program can discard its pages of code, and the probes with
 * them, or move the code to anonymous memory, as servers do to get huge pages.
 */
#pragma once

#include "symbols/object.h"

/* A snapshot of a process's mappings, and a handle on its memory. */
struct gp_live_code;

/* NULL if the process has ended, or may not be read. */
struct gp_live_code *gp_live_code_open(pid_t pid);
void gp_live_code_free(struct gp_live_code *live);
GP_AUTOPTR(gp_live_code)

/*
 * What may have been added to the object's addresses when it was loaded (uint64_t). Any mapping of
 * the file will do, so an object is found even when none of its code is mapped from it. At a wrong
 * guess, all of its code is GP_CODE_ABSENT.
 */
GArray *gp_live_code_biases(const struct gp_live_code *live, struct gp_object *object);

enum gp_code_state {
	GP_CODE_ABSENT,	    /* nothing that can run is there, or it cannot be read */
	GP_CODE_ORIGINAL,   /* the file's bytes */
	GP_CODE_BREAKPOINT, /* the file's bytes, with a uprobe or a debugger's breakpoint first */
	GP_CODE_PATCHED,    /* other bytes, within the length of a jump */
};

struct gp_code_status {
	enum gp_code_state state;
	bool remapped;	/* the memory is not the file's, so no uprobe works there */
	int protection; /* PROT_READ and so on */
	size_t breakpoint_size;
};

/* Looks at one address of the object. Addresses in rising order are read a page at a time. */
struct gp_code_status gp_live_code_at(struct gp_live_code *live, struct gp_object *object,
				      uint64_t bias, uint64_t address);
/* The same, for memory that need not be executable: a copy of the code that is still being made. */
struct gp_code_status gp_live_code_peek(struct gp_live_code *live, struct gp_object *object,
					uint64_t bias, uint64_t address);

/* Whether a process maps the object's file as code. */
bool gp_process_runs_object(pid_t pid, const struct gp_object *object);
/* Whether a process holds the agent of any gateprof's inline engine. */
bool gp_process_has_agent(pid_t pid);
