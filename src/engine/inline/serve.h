/* Answers the agents: who a thread is, what to patch, and what to do about a new program. */
#pragma once

#include "engine/engine.h"
#include "engine/inline/displaced.h"
#include "engine/inline/patch_sets.h"
#include "engine/inline/peer_identity.h"
#include "engine/inline/processes.h"

/* All of these outlive the server. */
struct gp_server_parts {
	struct gp_plan *plan;
	const struct gp_sink *sink;
	struct gp_channel *channel;
	struct gp_patch_sets *sets;
	struct gp_peers *peers;
	struct gp_inline_notes *notes;
	struct gp_processes *processes;
	struct gp_displaced *displaced;
};

struct gp_server *gp_server_new(struct gp_server_parts parts);
void gp_server_free(struct gp_server *server);

/* Answers the requests that are waiting. */
void gp_server_answer(struct gp_server *server);
/* From now on no program is followed, and nothing more is patched. */
void gp_server_stop(struct gp_server *server);
