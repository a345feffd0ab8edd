/*
 * What an event counts, whatever it is called.
 *
 * cpu-cycles:pu, cpu/cycles/u, r003c:u and cycles/name=spin/u all count cycles in user space. An
 * identity says so in one spelling, "cycles:u", so that a figure such as IPC can find its events.
 */
#pragma once

#include "pmu/event.h"

/* Its strings are interned. */
struct gp_identity {
	const char *what;   /* a generic event's first name; NULL for any other event */
	const char *levels; /* "" for all, or letters such as "u" and "kG" */
	const char *cores;  /* "" for all, or the PMU of one kind of core, such as "cpu_atom" */
};

/* From its encoding on this machine. */
struct gp_identity gp_identity_of_event(const struct gp_event *event);
/* From a name in a stored result, or from gp_identity_text(). It needs nothing of the machine. */
struct gp_identity gp_identity_of_name(const char *name);
/* As -e would take it: "cycles:u", "cpu_atom/cycles/"; "" for no generic event. Interned. */
const char *gp_identity_text(const struct gp_identity *identity);
