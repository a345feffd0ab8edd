/*
 * A datum in the target: its type, and where its bytes are. An optimiser may have put each part
 * of a structure in a register of its own, so nothing is read until it is known which part is
 * meant.
 *
 * A function that returns an error may have changed the datum. Its message goes on from the
 * datum's text: "'req->peer' ...".
 */
#pragma once

#include "values/formula.h"
#include "values/type.h"

#define GP_MAX_PIECES 16
#define GP_MOST_POINTERS 4		   /* that are followed to reach a structure or text */
#define GP_REST_OF_DATUM (UINT64_MAX >> 8) /* as a piece's size */

struct gp_piece {
	uint64_t size;
	const struct gp_formula *formula; /* its bytes, or their address; NULL: optimised out */
	bool is_in_memory;
};

struct gp_datum {
	struct gp_data_type *type;
	uint64_t bit_offset;		/* into the pieces */
	unsigned bit_size;		/* 0 unless it is a bit field */
	const struct gp_formula *guard; /* it is there only where this is not 0; or NULL */
	unsigned n_pieces;
	struct gp_piece pieces[GP_MAX_PIECES];
};

struct gp_datum gp_datum_at(struct gp_data_type *type, const struct gp_formula *address);
struct gp_datum gp_datum_of(struct gp_data_type *type, const struct gp_formula *word);

/* The refusal of a datum for its type: "is an integer, WHICH". */
struct gp_error *gp_datum_refuse(const struct gp_datum *datum, const char *which,
				 const char *remedy);
struct gp_error *gp_optimised_out(void);

/* Makes a C++ reference what it refers to. */
struct gp_error *gp_datum_follow_reference(struct gp_datum *datum);
/* The value of a number or a pointer, or of a wrapper around one such as std::atomic. */
struct gp_error *gp_datum_read(struct gp_datum *datum, const struct gp_formula **word);
struct gp_error *gp_datum_address(const struct gp_datum *datum, const struct gp_formula **address);

/* Follows pointers, smart ones too, until it is at a structure. */
struct gp_error *gp_datum_reach_fields(struct gp_datum *datum);
/* Makes a structure one of its fields, or of its bases' fields. False where it has none such. */
bool gp_datum_enter(struct gp_datum *datum, const char *field);
void gp_datum_list_fields(const struct gp_datum *datum,
			  void (*each)(void *context, const char *name), void *context);

/* Its bits, whatever its type. */
struct gp_error *gp_datum_read_bits(const struct gp_datum *datum, const struct gp_formula **word);
/* Makes a pointer what it points to. */
struct gp_error *gp_datum_follow(struct gp_datum *datum);
/* Makes an Option what it holds. */
void gp_datum_open_option(struct gp_datum *datum);
/* Goes into a structure for as long as one member fills it. */
void gp_datum_unwrap(struct gp_datum *datum);
/* Goes to the first pointer inside a structure. False where it has none. */
bool gp_datum_enter_pointer(struct gp_datum *datum);
/* Whether it is a pointer, once a smart pointer has been made the plain one that is inside. */
bool gp_datum_as_pointer(struct gp_datum *datum);
