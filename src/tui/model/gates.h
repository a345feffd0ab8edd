/* The rows of the Gates view, the gate that is being marked, and those that narrow the profile. */
#pragma once

#include "model.h"

/* A glob is one gate of the spec, and has a row for each match. */
struct tui_gate_row {
	const char *name;	  /* interned */
	int gate;		  /* in the spec, or -1 */
	const struct gp_row *row; /* NULL until it is measured */
	uint64_t recorded_spans;
	bool recorded;
};

struct tui_gates {
	GArray *rows;	      /* struct tui_gate_row */
	const char *selected; /* its name */
	int histogram;	      /* which of its events has the histogram, modulo their number */
	const char *on, *off; /* half of a gate; interned */
	GPtrArray *narrowed;  /* gates' names, the one in force last */
};

struct tui_gates *tui_gates_new(void);
void tui_gates_free(struct tui_gates *gates);

void tui_list_gates(struct tui_model *model);
/* NULL where there is none. */
const struct tui_gate_row *tui_selected_gate(const struct tui_model *model);
/* The gate that the profile is narrowed to, or NULL. */
const char *tui_narrowed(const struct tui_model *model);
/* The function as a point, interned; NULL if it cannot be one. */
const char *tui_function_point(const struct tui_model *model, const struct tui_function *function);
