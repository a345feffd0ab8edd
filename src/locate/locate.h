/* The parts of gp_locate(), one for each kind of point. */
#pragma once

#include "locate/site.h"
#include "symbols/private.h"

GP_AUTOPTR(gp_match)

/* What one name stands for, before any code is looked at. */
struct gp_candidate {
	char *name;
	GArray *entries;   /* uint64_t: functions and clones */
	GArray *resolvers; /* uint64_t: of IFUNCs */
	GArray *inlined;   /* uint64_t: the numbers of inlined copies */
};

/* lookup.c */

struct gp_lookup {
	GPtrArray *candidates; /* struct gp_candidate */
	bool globbed;
};

enum gp_lookup_depth {
	GP_LOOKUP_SYMBOLS,
	GP_LOOKUP_USUAL, /* inlined copies too, unless they are a system library's secret */
	GP_LOOKUP_EVERYTHING,
};

/* Several candidates without `globbed` mean that the name is ambiguous. */
struct gp_lookup *gp_lookup_new(struct gp_object *object, const char *name,
				enum gp_lookup_depth depth);
void gp_lookup_free(struct gp_lookup *lookup);
GP_AUTOPTR(gp_lookup)
/* Where its first copy is; 0 if the compiler left none. */
uint64_t gp_candidate_address(struct gp_object *object, const struct gp_candidate *candidate);

/* ifunc.c */

/* Appends every function that the resolver can return. */
struct gp_error *gp_add_implementations(struct gp_object *object, const char *name,
					uint64_t resolver, GArray *entries);

/* sites.c */

struct gp_match *gp_match_new(const char *name);
struct gp_copy *gp_match_add_copy(struct gp_match *match, struct gp_object *object,
				  const struct gp_function *function);
void gp_match_warn(struct gp_match *match, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct gp_site gp_site_at(struct gp_object *object, enum gp_site_role role,
			  const struct gp_instruction *instruction);
/* The arguments where the calling convention puts them. */
void gp_site_take_arguments(struct gp_object *object, const struct gp_copy *copy,
			    struct gp_site *site);
/* Why no probe can go on this instruction of the body, or NULL. */
const char *gp_refusal(const struct gp_body *body, const struct gp_instruction *instruction);
/* "NAME+0x12 in OBJECT", for messages. */
char *gp_place_name(struct gp_object *object, uint64_t address);

/* calls.c */

/* `entry`, or else the first probeable instruction that runs exactly when it does; or NULL. */
const struct gp_instruction *gp_next_probeable(struct gp_object *object, const struct gp_body *body,
					       const struct gp_instruction *entry);
/* Adds a copy for each of the functions that start at `entries`. */
struct gp_error *gp_add_functions(struct gp_object *object, const GArray *entries, unsigned flags,
				  struct gp_match *match);

/* inlined.c */

/* A function of which there are inlined copies. */
struct gp_inlined_function {
	const char *symbol; /* its mangled name if it has one, else its qualified name */
	GArray *copies;	    /* uint64_t: their numbers */
};

/* Every struct gp_inlined_function; or NULL where a quick look shows that none has `word` in its
 * name. */
const GArray *gp_object_inlines(struct gp_object *object, const char *word);
Dwarf_Die *gp_inlined_die(struct gp_object *object, uint64_t copy);
/* An address in the copy; 0 if it has no code. */
uint64_t gp_inlined_address(struct gp_object *object, uint64_t copy);
/* Adds each of `copies` that lies in none of the functions at `entries`. */
void gp_add_inlined(struct gp_object *object, const GArray *copies, const GArray *entries,
		    unsigned flags, struct gp_match *match);

/* region.c */

/* A part of one function. */
struct gp_region {
	const GArray *ranges; /* struct gp_range: at least one */
	const GArray
		*anchors; /* uint64_t: where the compiler says that its statements start; or NULL */
	GHashTable
		*claimed; /* the addresses that other regions of the match have; it adds its own */
	bool is_copy;	  /* of an inlined function */
};

/* Returns the copy that it added; or NULL, having given the match a note. */
struct gp_copy *gp_add_region(struct gp_object *object, const struct gp_region *region,
			      unsigned flags, struct gp_match *match);

/* types.c */

/* Corrects the arguments of a function whose parameters the compiler was free to change. */
void gp_correct_arguments(struct gp_object *object, const struct gp_function *function,
			  struct gp_site *site);
/* The arguments of an inlined copy, where DWARF says that they are at the site. */
void gp_inlined_arguments(struct gp_object *object, Dwarf_Die *copy, struct gp_site *site);

/* lines.c */

struct gp_nearby_lines {
	bool has_file, has_statement;
	unsigned before, after; /* the nearest lines with code, or 0 */
};

struct gp_nearby_lines gp_nearby_lines(struct gp_object *object, const struct gp_point *point);
struct gp_error *gp_locate_lines(struct gp_object *object, const struct gp_point *point,
				 unsigned flags, GPtrArray *matches);

/* notes.c */

struct gp_static_point {
	uint64_t address, semaphore;
	const char *provider; /* NULL for a marker */
	const char *name, *arguments;
	bool is_end;
};

/* The USDT probes or the markers (struct gp_static_point). */
GArray *gp_object_notes(struct gp_object *object, enum gp_point_kind kind);
/* As it would be typed. */
char *gp_static_point_name(const struct gp_static_point *note);
struct gp_error *gp_locate_note(struct gp_object *object, const struct gp_point *point,
				unsigned flags, GPtrArray *matches);
