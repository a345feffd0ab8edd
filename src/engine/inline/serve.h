/* Answers the agents: who a thread is, what to patch, and what to do about a new program. */
#pragma once

#include "engine/engine.h"
#include "engine/inline/displaced.h"
#include "engine/inline/patch_sets.h"
#include "engine/inline/peer_identity.h"

/* All of these outlive the server. */
struct gp_server_parts {
	struct gp_plan *plan;
	const struct gp_sink *sink;
	struct gp_channel *channel;
	struct gp_patch_sets *sets;
	struct gp_peers *peers;
	struct gp_inline_notes *notes;
	struct gp_displaced *displaced;
};

struct gp_server *gp_server_new(struct gp_server_parts parts);
void gp_server_free(struct gp_server *server);

/* Answers the requests that are waiting. */
void gp_server_answer(struct gp_server *server);
/* An agent should start in the process, once that runs `program`. */
void gp_server_expect(struct gp_server *server, pid_t pid, const char *program);
void gp_server_report_missing_agents(struct gp_server *server);
/* Whether an agent has said that its code or its trampolines lie at the address. */
bool gp_server_is_agent_code(const struct gp_server *server, uint64_t address);
