/* An event list as typed after -e: perf's syntax. What the names mean is left to src/pmu. */
#pragma once

#include "base/error.h"

#define GP_MAX_EVENT_LIST 16384 /* bytes */

/* A stretch of the list's text, for a caret. */
struct gp_extent {
	size_t offset, length;
};

struct gp_event_term {
	char *name;
	char *value; /* NULL for a bare term */
	struct gp_extent at;
};

struct gp_event_spec {
	const char *list; /* the whole text, which the list owns */
	struct gp_extent at, head_at;
	char *text; /* as typed, without the spaces between its parts */
	/* Before any terms and modifiers: "cycles", "sched:sched_switch", "cpu", or a point. */
	char *head;
	GArray *terms;	 /* struct gp_event_term; NULL without slashes */
	char *modifiers; /* "" for none */
	char *group_modifiers;
	int group;  /* numbered from 0 in this list; -1 outside any */
	bool leads; /* it is first in its group, or in none */
};

struct gp_event_list {
	char *text;
	GPtrArray *specs; /* struct gp_event_spec */
	int n_groups;
};

struct gp_error *gp_event_list_parse(const char *text, struct gp_event_list **out);
void gp_event_list_free(struct gp_event_list *list);
GP_AUTOPTR(gp_event_list)

static inline bool gp_term_is(const struct gp_event_term *term, const char *name)
{
	return g_ascii_strcasecmp(term->name, name) == 0;
}

/* The last term of that name, or NULL. */
const struct gp_event_term *gp_event_spec_term(const struct gp_event_spec *spec, const char *name);

/* Whether it has an on= or off= term. */
bool gp_event_spec_switches(const struct gp_event_spec *spec);

/* Its text with `head` for its own, and without the terms in `dropped` (ended by NULL). */
char *gp_event_spec_text(const struct gp_event_spec *spec, const char *head,
			 const char *const *dropped);

/* Puts a caret under a part of the event. */
struct gp_error *gp_event_spec_blame(const struct gp_event_spec *spec, struct gp_extent at,
				     struct gp_error *error) __attribute__((returns_nonnull));

/* A term's value, decimal or 0x hexadecimal. A bare term is 1. */
struct gp_error *gp_term_number(const struct gp_event_term *term, uint64_t *out);
