/* The target's code, copied out of the library's symbols. For one worker's thread. */
#pragma once

#include "common.h"

struct tui_code;

/* The lines of a source file. It lasts as long as the tui_code, and never changes. */
struct tui_source {
	char *text;
	GPtrArray *lines; /* into `text` */
	char *missing;	  /* why there are none, and how to get them; or NULL */
};

struct tui_instruction {
	uint64_t address, target;
	const char *text, *point, *refusal, *target_name; /* these live as long as the body */
	const char *file, *inlined;			  /* interned, or NULL */
	const struct tui_source *source;		  /* of `file` */
	unsigned length, line, outer_line;
	bool is_jump, is_call;
};

/* One function, disassembled. */
struct tui_body {
	struct tui_function function; /* its address is its first */
	uint64_t end;
	const char *file; /* that it is written in; interned, or NULL */
	const struct tui_source *source;
	GArray *instructions; /* struct tui_instruction, by address */
	GStringChunk *strings;
};

struct tui_code *tui_code_new(void);
void tui_code_free(struct tui_code *code);

/* Each makes more objects known. What cannot be read is left out of searches, and that is all. */
void tui_code_add_command(struct tui_code *code, const char *program);
void tui_code_add_process(struct tui_code *code, int pid);
void tui_code_add_object_of(struct tui_code *code, const struct tui_function *function);
void tui_code_add_kernel(struct tui_code *code);
/* Lists the functions of one more object. Returns false once there is none left. */
bool tui_code_catalog_next(struct tui_code *code);
/* Those lists so far, each a GArray of struct tui_function. */
const GPtrArray *tui_code_catalogs(const struct tui_code *code);

/* A stub that calls a library leads to the library's function. */
struct gp_error *tui_code_open(struct tui_code *code, const struct tui_function *function,
			       struct tui_body **out);
void tui_body_free(struct tui_body *body);

/* Why the point cannot be probed, or NULL. `note` gets a warning to free, or NULL. */
struct gp_error *tui_code_check(struct tui_code *code, const char *point, char **note);
