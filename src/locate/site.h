/* From a point to the instructions of one object where it fires. */
#pragma once

#include "gate/coroutine.h"
#include "gate/operand.h"
#include "spec/point.h"

struct gp_object;
struct gp_value_program;

enum gp_site_role {
	/* The point fires: an offset, an address, a line, a USDT probe, one side of a marker. */
	GP_SITE_HIT,
	/* A function's entry, or an instruction slid to from it. */
	GP_SITE_ENTER,
	/* A `ret` of the function, of its cold part, or of what it tail-calls in this object. */
	GP_SITE_RETURN,
	/*
	 * A jump that may leave the function for code that cannot be followed here: through the
	 * PLT or a pointer. The stack pointer is back where it was at the entry. The jump may also
	 * be conditional, or stay inside; then a RETURN or another TAIL follows.
	 */
	GP_SITE_TAIL,
	/* Control comes into a line range or an inlined copy, or passes GP_BEGIN. */
	GP_SITE_BEGIN,
	/* Control has left it (or is at a `ret` or tail call inside it), or passes GP_END. */
	GP_SITE_END,
	/* The last jump of longjmp or of the unwinder: the stack pointer is the landing frame's. */
	GP_SITE_LANDING,
	/* A runtime switches stacks: see gate/coroutine.h. Like landings, these are of no gate. */
	GP_SITE_SUSPEND,
	GP_SITE_RESUME,
	GP_SITE_ABANDON,
	/* A C++ coroutine that is being created has its frame. Argument 0 is its body's address. */
	GP_SITE_IDENTIFY,
	/* A stackless coroutine is destroyed, whether or not it has finished. */
	GP_SITE_DESTROY,
	/* One that has finished frees its own frame, if that is what is being freed. */
	GP_SITE_FREE,
	/* Another C++ coroutine, which the gate's may await, has its frame. */
	GP_SITE_ADOPT,
};

struct gp_site {
	enum gp_site_role role;
	uint64_t address;	   /* virtual, as the ELF file has it */
	uint64_t file_offset;	   /* what a uprobe takes */
	uint64_t semaphore_offset; /* in the file, of a USDT semaphore; or 0 */
	bool emulated;		   /* the kernel emulates this instruction, saving a second trap */
	bool is_call;		   /* the instruction is a call */
	/*
	 * ENTER: the function's own code jumps here too (a loop, or `f` going on to `f.part.0`), so
	 * a hit with the stack pointer of the open span continues that span.
	 */
	bool rejoined;
	/* ENTER, for a calibration that is exact: the instructions that were slid over. */
	uint8_t slid_instructions;
	/*
	 * BEGIN and END, but for markers: the frame's CFA, which tells recursive calls apart.
	 * LANDING: the stack pointer after the jump.
	 */
	struct gp_operand frame;
	/* What identifies the coroutine: from SUSPEND on, and where a `turn` starts. */
	struct gp_operand coroutine;
	enum gp_turn turn; /* of an ENTER or a BEGIN */
	/* ENTER, BEGIN and HIT, on GP_LOCATE_ARGUMENTS. NONE: not available at this site. */
	struct gp_operand arguments[GP_ARGUMENTS];
	const struct gp_value_program
		*program; /* the plan's, for its gate's values here; or NULL */
};

/* Whether a span or a switch can open here, so that values are read. */
static inline bool gp_site_opens(const struct gp_site *site)
{
	return (site->role == GP_SITE_HIT || site->role == GP_SITE_ENTER ||
		site->role == GP_SITE_BEGIN) &&
	       site->turn != GP_TURN_CONTINUES;
}

/* One copy of the code: a function, a clone, an inlined copy, a range in one function. */
struct gp_copy {
	uint64_t address, size; /* of the function that it is, or lies in */
	bool inlined;		/* BEGIN and END sites, not ENTER and RETURN */
	bool go;		/* the stack can move, and the caller can change threads */
	bool leaf;		/* it calls nothing, so nothing abandons it but a signal */
	/* Its whole call graph is known, and never unwinds, switches or reads the stack. */
	bool return_probe_safe;
	bool is_coroutine; /* a stackless one: its sites have turns, and some lie in its body */
	uint64_t instance; /* for gp_locate_signature(): which inlined copy, from 1; or 0 */
	GArray *sites;	   /* struct gp_site. Two can share an address, as in a lone `ret`. */
};

static inline bool gp_copy_is_future(const struct gp_copy *copy)
{
	return copy->is_coroutine &&
	       g_array_index(copy->sites, struct gp_site, 0).turn >= GP_TURN_POLLS;
}

/* All that one name stands for in one object. */
struct gp_match {
	char *name;	   /* as written in source: what a glob's gate is called */
	GPtrArray *copies; /* struct gp_copy */
	char *note;	   /* why its numbers are not the whole truth; or NULL */
	/* Why even its number of spans may be wrong, in words that fit any gate; or NULL. Static.
	 */
	const char *mark;
	bool awaits_any; /* it is a C++ coroutine whose calls may create any other, in any object */
	bool globbed;	 /* the name was read as a glob: `operator*` need not be */
};

enum gp_locate_flags {
	GP_LOCATE_SPAN = 1 << 0,       /* for --in: where it starts and where it ends */
	GP_LOCATE_SLIDE = 1 << 1,      /* an entry may move on to an emulated instruction */
	GP_LOCATE_ARGUMENTS = 1 << 2,  /* arguments are read, so a slide must keep them */
	GP_LOCATE_COROUTINES = 1 << 3, /* a span is the whole call of a coroutine or an async fn */
};

/*
 * Appends to `matches` (struct gp_match) one entry for a name, one per function for a glob, and
 * none where the object lacks the point. Without GP_LOCATE_SPAN a function gives ENTER and BEGIN
 * sites, and FUNC%return gives what GP_LOCATE_SPAN does, since a return is known by its entry.
 * An error means that the point is there and cannot be probed faithfully; a glob gives such a
 * function a note and no copies instead.
 */
struct gp_error *gp_locate(struct gp_object *object, const struct gp_point *point, unsigned flags,
			   GPtrArray *matches);
void gp_match_free(struct gp_match *match);
/* For a match of another object with `awaits_any`: this one's coroutines. NULL if it has none. */
struct gp_match *gp_locate_awaited(struct gp_object *object, const char *name);
bool gp_object_has_coroutines(struct gp_object *object);
#define GP_UNSEEN_AWAITED "it may await coroutines whose events spans cannot follow"

/*
 * If none of `objects` has a point that names no object, asks debuginfod about them, one by one,
 * until one has. gp_locate() itself asks only about an object that the point names.
 */
void gp_locate_download(const GPtrArray *objects, const struct gp_point *point);

struct gp_type {
	uint8_t size; /* 0: not known, or not an integer or pointer */
	bool is_signed, is_pointer;
};

/* argN is the Nth argument that is passed in a general register: floating point is skipped. */
struct gp_signature {
	struct gp_type arguments[GP_ARGUMENTS], result;
	int n_arguments; /* -1 where it is not known, or variable */
	bool returns_nothing, returns_floating;
	/* The name covers functions that differ in these: a bit for each argument. */
	uint8_t mixed_arguments;
	bool mixed_result;
};

/* The types of a function that gp_locate() matched. False where there is no DWARF for it. */
bool gp_locate_signature(struct gp_object *object, const struct gp_match *match,
			 struct gp_signature *out);

/* Why `ret` cannot be read where this copy ends, or NULL. `name` is the match's. */
struct gp_error *gp_locate_check_result(struct gp_object *object, const char *name,
					const struct gp_copy *copy);
/* The refusal of an argument that no site of the match has, with the remedy. */
struct gp_error *gp_locate_explain_argument(struct gp_object *object, const struct gp_match *match,
					    unsigned argument);

/* Why none of `objects` has the point: misspelt, stripped or inlined away; with the remedy. */
struct gp_error *gp_locate_explain(GPtrArray *objects, const struct gp_point *point);

/* Appends the object's GP_SITE_LANDING sites (struct gp_site), if it has longjmp or an unwinder. */
void gp_locate_landings(struct gp_object *object, GArray *sites);

/*
 * The HIT site at `file_offset`, if that is the instruction after a call: a return address. Where
 * that cannot be probed, the site is a little further on, with the same stack pointer.
 */
bool gp_locate_return_address(struct gp_object *object, uint64_t file_offset, struct gp_site *site);
