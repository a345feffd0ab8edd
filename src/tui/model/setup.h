/* What the user has asked for so far: a spec, and what the interface adds to it for a run. */
#pragma once

#include "common.h"

struct tui_setup {
	struct gp_spec *spec; /* gates are edited here, and known by their number in it */
	GPtrArray *events;    /* interned names that replace the spec's; empty to keep those */
};

struct tui_setup *tui_setup_new(const struct gp_spec *spec);
struct tui_setup *tui_setup_copy(const struct tui_setup *setup);
void tui_setup_free(struct tui_setup *setup);
/* A recording knows gates only by name, so the second gate of a name gets "NAME#2". */
void tui_setup_name_apart(struct tui_setup *setup);

/* The spec to run or to print. Its gates have the ids of the setup's. */
struct gp_error *tui_setup_spec(const struct tui_setup *setup, enum gp_purpose purpose,
				struct gp_spec **out);
/* The events of each -e, one by one, as interned texts. */
GPtrArray *tui_setup_events(const struct tui_setup *setup);

/* Makes a spec of the gates in `text`: options as on the command line, or a bare point. */
struct gp_error *tui_gates_parse(const char *text, struct gp_spec **out);

/* Its name in results, interned: --name, else its points without their directories. */
const char *tui_gate_name(const struct gp_spec *spec, size_t gate);
/* Whether one use of the option has this point. */
bool tui_gate_has(const struct gp_spec *spec, size_t gate, const char *option, const char *point);
/* Whether it is --in this point, alone or as the last of a chain. */
bool tui_gate_is_in(const struct gp_spec *spec, size_t gate, const char *point);

/* A point without the directory of its file. */
const char *tui_short_point(const char *point);
