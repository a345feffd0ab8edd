/* The inline engine's state, and what its files ask of each other. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/inline/inline.h"
#include "engine/inline/probes.h"

/* What is known of one of the plan's gates. */
struct gp_inline_gate {
	uint32_t offset;     /* of its struct gp_agent_gate, once it has one */
	const char *refusal; /* why some point of it was not patched; or NULL */
	GArray *longest;     /* --top: uint64_t, the longest durations so far, rising */
};

struct gp_inline {
	struct gp_engine engine;
	struct gp_plan *plan;
	const struct gp_sink *sink;
	struct gp_channel *channel;
	int inherited[GP_FILES]; /* the command's copies of the files, until it is forked */
	bool stopped;

	/* image.c */
	GHashTable *images; /* struct gp_object -> its image's offset */
	GPtrArray *objects; /* by their numbers, less one */
	GArray *gates;	    /* struct gp_inline_gate */
	uint32_t span_indexes;

	/* serve.c */
	struct gp_peers *peers;
	uint64_t seen_ns[GP_MAILBOXES]; /* when each mailbox took its present ticket */
	uint32_t seen_tickets[GP_MAILBOXES];
	GHashTable *expected; /* pid -> struct gp_arrival: its agent has yet to speak */
	GArray *own_code;     /* struct gp_own_code, by rising start */

	/* collect.c, drain.c */
	struct gp_tally *retired; /* of processes that have ended */
	/* All that the spans of quick.S have cost: as of the last collection, and in those
	 * processes.
	 */
	uint64_t quick_ns, retired_quick_ns;
	uint64_t tails[GP_RINGS];
	uint64_t next_reaping_ns;
	GPtrArray *notes;	 /* char *: what every gate's reader must know */
	const char *mark_reason; /* why every gate's counts may be too low; or NULL */
};

struct gp_own_code {
	uint64_t start, end;
};

struct gp_arrival {
	uint64_t since_ns;
	char program[];
};

/* check.c */
struct gp_error *gp_inline_check(struct gp_plan *plan);
/* Whether another engine has taken what cannot be patched of the gate in that object. */
bool gp_inline_delegates(const struct gp_plan *plan, struct gp_object *object, unsigned gate);
void gp_inline_describe(struct gp_plan *plan, GString *out);
/* How the agent counts an event. With GP_METER_NONE, `reason` may say why it does not. */
enum gp_meter_kind gp_inline_meter(const struct gp_event *event, const char **reason);

/* image.c */
struct gp_inline_gate *gp_inline_gate(struct gp_inline *session, unsigned index);
/* The offset of the object's struct gp_patch_set, made on first use; 0 where there is no room. */
uint32_t gp_inline_image(struct gp_inline *session, struct gp_object *object);

/* peer_identity.c */
struct gp_peer {
	pid_t pid, tid; /* 0 if no such thread belongs to the target */
	unsigned filters;
	bool changes_identity; /* its real and effective ids differ, so the loader trusts nothing */
};
struct gp_peers *gp_peers_new(uint64_t arena_inode);
void gp_peers_free(struct gp_peers *peers);
/* Finds the thread that says it is `tid`. With `prove`, nothing is taken from earlier answers. */
struct gp_peer gp_peers_find(struct gp_peers *peers, uint32_t tid, bool prove, bool remember);
/* The interned name that a remembered thread had when it asked, or NULL. */
const char *gp_peers_name(const struct gp_peers *peers, uint32_t tid);

/* serve.c */
void gp_inline_serve(struct gp_inline *session);
void gp_inline_expect(struct gp_inline *session, pid_t pid, const char *program);
void gp_inline_report_missing_agents(struct gp_inline *session);
/* Takes the note over. */
void gp_inline_note(struct gp_inline *session, char *note);
/* Marks every gate: some of its spans may have gone unseen. `reason` is static. */
void gp_inline_mark(struct gp_inline *session, const char *reason, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* surcharge.c */
uint64_t gp_inline_surcharge_ns(void);

/* whole.c */
/* After a collection, and once the tally has the whole run. */
void gp_inline_correct_whole(struct gp_inline *session, struct gp_tally *tally);

/* drain.c */
void gp_inline_drain(struct gp_inline *session);

/* collect.c */
/* Marks the result with what the agents say they could not do. */
void gp_inline_note_troubles(struct gp_inline *session);
/* Takes back the chunks and rings of processes that have ended, or with `all`, the counts of all.
 */
void gp_inline_reap(struct gp_inline *session, bool all);
void gp_inline_collect(struct gp_inline *session, struct gp_tally *tally);
