/* The table behind -M: for each design of core, the events to count and the figures to derive. */
#pragma once

#include "pmu/cpu_model.h"

#include <stdbool.h>

#define GP_MOST_FIGURES 7

struct gp_figure {
	const char *name, *unit;
	const char *formula; /* as the expression of a --metric */
};

struct gp_formula_row {
	const char *set;
	unsigned designs; /* enum gp_core_design */
	/*
	 * Separated by spaces. Each is as -e takes it, or is NAME:=CONFIG for a raw event of the
	 * core, in hexadecimal.
	 */
	const char *events;
	struct gp_figure figures[GP_MOST_FIGURES + 1]; /* a NULL name ends them */
	/*
	 * Its events count a whole socket. A set takes the first row of each kind whose events the
	 * machine has.
	 */
	bool of_socket;
	const char *note_with_smt; /* what its reader must know where threads share a core */
};

/* A NULL set ends them. */
extern const struct gp_formula_row gp_formula_rows[];
