/* The option table, as the rest of src/spec sees it. */
#pragma once

#include "spec/spec.h"

struct gp_option_row {
	struct gp_option option;
	/* Parses `value` into `field`. On an error, nothing has changed. */
	struct gp_error *(*set)(const struct gp_option_row *row, void *field, const char *value);
	enum {
		GP_OF_COMMAND, /* the field is in struct gp_spec */
		GP_OF_GATE,    /* in struct gp_gate_spec */
		GP_MAKES_GATE, /* likewise: --in, --on and --off */
		GP_READS_GATES /* --gates, which stands for the options in its file */
	} place;
	size_t offset;
	enum gp_feature needs; /* of an engine, for an option of a gate */
	uint64_t least, most;
	bool in_files; /* an option of the whole command that a --gates file may hold */
	bool verbatim; /* spaces around its value are part of it */
};

static inline const struct gp_option_row *gp_option_row(const struct gp_option *option)
{
	return (const struct gp_option_row *)option;
}

/* By its long form or its letter, without dashes. */
struct gp_error *gp_option_find(enum gp_purpose purpose, const char *name,
				const struct gp_option_row **out);

/* Exchanges the contents of two specs. */
void gp_spec_swap(struct gp_spec *a, struct gp_spec *b);
/* The last value of an option, named by its long form or its letter; or NULL. */
const char *gp_settings_last(const GArray *settings, const char *option);
/*
 * Takes an option out of one of the spec's lists of settings, where it has `value` or with NULL
 * everywhere, and parses the rest afresh. Returns whether there was any.
 */
bool gp_spec_forget(struct gp_spec *spec, GArray *settings, const char *option, const char *value);
/* Applies an option to one gate. */
struct gp_error *gp_gate_spec_store(struct gp_gate_spec *gate, const struct gp_option_row *row,
				    const char *value);
/* Brings a gate's label and id up to date, after that option of it has changed. */
void gp_gate_spec_changed(struct gp_gate_spec *gate, const struct gp_option_row *row);
/* Makes a gate with no points yet, and makes it the one that gate options change. */
struct gp_error *gp_spec_start_gate(struct gp_spec *spec);
/* Applies an option to the current gates; --in, --on and --off start no new one here. */
struct gp_error *gp_spec_apply(struct gp_spec *spec, const struct gp_option_row *row,
			       const char *value);
/* Reads the file of --gates: the one system call of src/spec. */
struct gp_error *gp_spec_read_gates(struct gp_spec *spec, const char *path);
