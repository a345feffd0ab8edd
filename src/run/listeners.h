/* Those who listen to one plan at work. Each function makes its call of struct gp_listener on all.
 */
#pragma once

#include "run/run.h"

struct gp_listeners;

struct gp_listeners *gp_listeners_new(void);
/* Closes them first. */
void gp_listeners_free(struct gp_listeners *listeners);
void gp_listeners_add(struct gp_listeners *listeners, const struct gp_listener *listener,
		      void *context);

struct gp_error *gp_listeners_plan(const struct gp_listeners *listeners, struct gp_run *run,
				   struct gp_plan *plan);
void gp_listeners_describe(const struct gp_listeners *listeners, GString *out);
struct gp_error *gp_listeners_attach(const struct gp_listeners *listeners, pid_t child);
void gp_listeners_span(const struct gp_listeners *listeners, const struct gp_span_record *span);
void gp_listeners_enable(const struct gp_listeners *listeners, bool on);
void gp_listeners_probes_out(const struct gp_listeners *listeners);
/* It is an error if none of them knows the command. */
struct gp_error *gp_listeners_control(const struct gp_listeners *listeners, const char *line);
struct gp_error *gp_listeners_replace(const struct gp_listeners *listeners, struct gp_run *run);
/* All of them stop, whichever fails. */
struct gp_error *gp_listeners_stop(const struct gp_listeners *listeners);
/* Closes and forgets them. */
void gp_listeners_close(struct gp_listeners *listeners);
