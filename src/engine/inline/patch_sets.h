/* Each object's patch set, and the gates that its probes act on, in the control file. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/inline/notes.h"

struct gp_patch_sets *gp_patch_sets_new(struct gp_plan *plan, struct gp_channel *channel,
					struct gp_inline_notes *notes);
void gp_patch_sets_free(struct gp_patch_sets *sets);

/* The offset of the object's struct gp_patch_set, made on first use; 0 where there is no room. */
uint32_t gp_patch_sets_get(struct gp_patch_sets *sets, struct gp_object *object);
/* From now on gp_patch_sets_get() gives sets that have only the agent's own probes; or all again.
 */
void gp_patch_sets_take_gates_out(struct gp_patch_sets *sets, bool out);
/* The plan's gates have changed. If a new one cannot be patched, it fails and changes nothing. */
struct gp_error *gp_patch_sets_update(struct gp_patch_sets *sets);
/* The offset of a gate that no probe names. */
uint32_t gp_patch_sets_write_gate(struct gp_patch_sets *sets, unsigned gate);
/* The object that a patch set's number stands for, or NULL. */
struct gp_object *gp_patch_sets_object(const struct gp_patch_sets *sets, uint64_t number);
/* As gp_trampolines_watch_return(). */
uint64_t gp_patch_sets_watch_return(struct gp_patch_sets *sets, uint64_t number, uint64_t address);
/* As gp_trampolines_original(). */
uint64_t gp_patch_sets_original(const struct gp_patch_sets *sets, uint64_t number, uint64_t offset);
/* The target has mapped this part of a file by itself, so the gates in it run without probes. */
void gp_patch_sets_note_mapping(struct gp_patch_sets *sets, struct gp_object *object,
				uint64_t offset, uint64_t bytes);
/* A function of an object's first set, known by its first patch, was left out in some process. */
void gp_patch_sets_note_left_out(struct gp_patch_sets *sets, uint32_t set, uint32_t first_patch);
/* Why a gate lacks some of its probes, or NULL. */
const char *gp_patch_sets_refusal(struct gp_patch_sets *sets, unsigned gate);
