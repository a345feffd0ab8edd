/*
 * A spec: what to measure, in the words of the command line.
 *
 *	struct gp_spec *spec = gp_spec_new(GP_FOR_STAT);
 *
 *	error = gp_spec_set(spec, "in", "parse");
 *	error = gp_spec_set(spec, "event", "page-faults");
 *	gp_spec_set_command(spec, argv);
 *
 * Only the spelling is checked here. Names are looked up when a run starts: see <gateprof/run.h>.
 */
#ifndef GATEPROF_SPEC_H
#define GATEPROF_SPEC_H

#include <gateprof/base.h>

/* What a spec is for, which decides the options that it takes and its default events. */
enum gp_purpose {
	GP_FOR_STAT = 1 << 0,
	GP_FOR_RECORD = 1 << 1,
	GP_FOR_TUI = 1 << 2,
	GP_FOR_WHY = 1 << 3,  /* a command line only: record a copy of it, with "waits" */
	GP_FOR_TREE = 1 << 4, /* as for stat, and the last result has each gate's tree of calls */
};

/* A row of the option table, from which help, manual pages and completions are made. */
struct gp_option {
	size_t size;
	const char *name;     /* the long form, without its dashes */
	char letter;	      /* the short form, or 0 */
	const char *argument; /* what the value is called in help ("POINT"); NULL for a flag */
	bool optional;	      /* the value may be left out, so it must follow an '=' */
	unsigned purposes;    /* enum gp_purpose */
	const char *section;  /* rows of one section are adjacent */
	const char *help;
	const char *const *keywords; /* the words that its value is made of, then NULL; or NULL */
};

/* NULL past the last row. */
GP_API const struct gp_option *gp_option_at(size_t index);

struct gp_spec;

GP_API struct gp_spec *gp_spec_new(enum gp_purpose purpose);
/* A copy for the same or another purpose. Options that `purpose` does not take are left out. */
GP_API struct gp_spec *gp_spec_copy(const struct gp_spec *spec, enum gp_purpose purpose);
GP_API void gp_spec_free(struct gp_spec *spec);

/*
 * Applies one option, named by its long form or its letter; `value` is NULL for a flag. Order
 * matters as on the command line: a gate's options follow it. An error changes nothing.
 */
GP_API struct gp_error *gp_spec_set(struct gp_spec *spec, const char *option, const char *value);
/* Applies a NULL-terminated command line: options, then (after an optional "--") the command. */
GP_API struct gp_error *gp_spec_parse(struct gp_spec *spec, const char *const *arguments);
/* The last value of an option of the whole command, "" for a flag, NULL if it was not given. */
GP_API const char *gp_spec_get(const struct gp_spec *spec, const char *option);
/* Forgets every use of an option of the whole command, such as "event". */
GP_API void gp_spec_unset(struct gp_spec *spec, const char *option);

/* -I, or 0; and -r, which is 1 unless it was given. A run leaves both to its caller. */
GP_API uint64_t gp_spec_interval_ms(const struct gp_spec *spec);
GP_API uint64_t gp_spec_repeat(const struct gp_spec *spec);
/* The first --slower-than, or 0. */
GP_API uint64_t gp_spec_slower_than_ns(const struct gp_spec *spec);

/* The program to start and its arguments, NULL-terminated; or NULL for none. */
GP_API void gp_spec_set_command(struct gp_spec *spec, const char *const *arguments);
GP_API const char *const *gp_spec_command(const struct gp_spec *spec);

/* Gates are numbered from 0 as they were given. A glob is one gate here. */
GP_API size_t gp_spec_gate_count(const struct gp_spec *spec);
GP_API const char *gp_spec_gate_name(const struct gp_spec *spec, size_t gate);
/*
 * A number that no other gate of this process has, and never 0. Copies of the spec keep it, and so
 * does a new --name; any other edit makes it another gate. See gate_id in <gateprof/result.h>.
 */
GP_API uint64_t gp_spec_gate_id(const struct gp_spec *spec, size_t gate);
/* One point of its "in" (outermost first), "on", "off" or "not-in"; NULL past the last. */
GP_API const char *gp_spec_gate_point(const struct gp_spec *spec, size_t gate, const char *option,
				      size_t index);
/* The last value of one gate's option ("in", "on", "if" ...), or NULL. */
GP_API const char *gp_spec_gate_get(const struct gp_spec *spec, size_t gate, const char *option);
/* Replaces every use of one gate's option with `value`, or with nothing for NULL. */
GP_API struct gp_error *gp_spec_gate_set(struct gp_spec *spec, size_t gate, const char *option,
					 const char *value);
/* Adds or removes one use of an option that can be repeated, such as "not-in". */
GP_API struct gp_error *gp_spec_gate_add(struct gp_spec *spec, size_t gate, const char *option,
					 const char *value);
GP_API struct gp_error *gp_spec_gate_remove(struct gp_spec *spec, size_t gate, const char *option,
					    const char *value);
/* Puts new gates like those of `from` in front of the gate numbered `before`, or at the end. */
GP_API struct gp_error *gp_spec_insert_gates(struct gp_spec *spec, size_t before,
					     const struct gp_spec *from);
GP_API void gp_spec_remove_gate(struct gp_spec *spec, size_t gate);

/* For free(): a gate's points and its own options, quoted for a shell. */
GP_API char *gp_spec_gate_text(const struct gp_spec *spec, size_t gate);
/* For free(): all the options that apply to it, other than its points and its name. */
GP_API char *gp_spec_gate_options_text(const struct gp_spec *spec, size_t gate);
/* For free(): one event, or one {group}, of all the -e in order; NULL past the last. */
GP_API char *gp_spec_event(const struct gp_spec *spec, size_t index);

/* The options and the command, quoted for a shell: what follows "gateprof stat ". */
GP_API char *gp_spec_command_line(const struct gp_spec *spec);
/* The gates, as the text of a file for --gates. */
GP_API char *gp_spec_gates_text(const struct gp_spec *spec);

#endif
