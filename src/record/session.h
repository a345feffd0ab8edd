/*
 * The recorder at work on one plan. A sample's way through this folder:
 *
 *	taps -> intake -> samplers -> keeper -> journal
 *
 * taps.c reads the kernel's rings in order of time. intake.c finds each sample's spans and
 * context, and samplers.c the feeds whose turn it is. keeper.c has encode.c give it the form that
 * it has in the file, holds it until its spans are judged, and enforces --limit.
 */
#pragma once

#include "record/setup.h"

/* `sampling` is the setup's. It outlives the session, and --control adds to it. */
struct gp_session *gp_session_new(const struct gp_record_setup *setup,
				  struct gp_sampling *sampling);
void gp_session_free(struct gp_session *session);

/* `child` waits to exec, or is 0. Samples that wait for their spans overflow into `folder`. */
struct gp_error *gp_session_start(struct gp_session *session, pid_t child, const char *folder);
void gp_session_enable(struct gp_session *session, bool on);
/* Ends the spans that are open, since the probes that would close them are gone. */
void gp_session_lose_spans(struct gp_session *session);

/* Makes an epoll instance wake, with no data, when a ring fills. */
struct gp_error *gp_session_watch(struct gp_session *session, int epoll_fd);
/* Takes a span from the engine. Returns how many wait for the next drain. */
size_t gp_session_take_span(struct gp_session *session, const struct gp_span_record *span);
/* Takes in all that has happened so far. */
struct gp_error *gp_session_drain(struct gp_session *session);
/* How soon to drain again, if no ring fills before then. */
long gp_session_patience_ns(const struct gp_session *session);
/* Whether --limit leaves nothing more to sample. */
bool gp_session_spent(const struct gp_session *session);

/* --control's add and remove. An error changes nothing. */
struct gp_error *gp_session_add(struct gp_session *session, const char *text);
struct gp_error *gp_session_remove(struct gp_session *session, const char *name);

/* After the engine has stopped. */
void gp_session_end(struct gp_session *session, struct gp_tally *tally);
