/*
 * What the user has asked for so far: a target, events and gates. A gate is kept as the options
 * that make it, so whatever the command line can say of a gate survives editing.
 */
#pragma once

#include "common.h"

struct tui_option {
	const char *name, *value; /* interned; the name is the long one, without dashes */
};

struct tui_setup {
	struct gp_spec *base; /* all but the gates */
	GPtrArray *gates;     /* each a GArray of struct tui_option, its points first */
	GPtrArray *events;    /* interned names that replace the base's; empty to keep those */
	bool split;	      /* by context; the target sets it where that works */
};

struct tui_setup *tui_setup_new(const struct gp_spec *spec);
struct tui_setup *tui_setup_copy(const struct tui_setup *setup);
void tui_setup_free(struct tui_setup *setup);
/* Rows are found by name, so the second gate of a name gets "NAME#2", as it would in a result. */
void tui_setup_name_apart(struct tui_setup *setup);

struct gp_error *tui_setup_spec(const struct tui_setup *setup, enum gp_purpose purpose,
				struct gp_spec **out);
/* The events of each -e, one by one, as interned texts. */
GPtrArray *tui_setup_events(const struct tui_setup *setup);

GArray *tui_gate_new(void);
/* Appends to `gates` those that `text` makes: options as on the command line, or a bare point. */
struct gp_error *tui_gates_parse(const char *text, GPtrArray *gates);
/* The other way. */
char *tui_gate_text(const GArray *gate);

/* The first value of an option, or NULL. */
const char *tui_gate_get(const GArray *gate, const char *name);
bool tui_gate_has(const GArray *gate, const char *name, const char *value);
void tui_gate_add(GArray *gate, const char *name, const char *value);
/* Removes the option where it has this value; with NULL, wherever it is. */
void tui_gate_remove(GArray *gate, const char *name, const char *value);
/* Its name in results, interned: --name, else its points without their directories. */
const char *tui_gate_name(const GArray *gate);
/* Its other options, as they would be typed. */
char *tui_gate_rules(const GArray *gate);
/* Whether it is --in this point, alone or as the last of a chain. */
bool tui_gate_is_in(const GArray *gate, const char *point);
bool tui_gate_is_glob(const GArray *gate);
/* Whether a result's gate of this name looks like one that the glob made. */
bool tui_gate_matches(const GArray *gate, const char *name);

/* A point without the directory of its file. */
const char *tui_short_point(const char *point);
