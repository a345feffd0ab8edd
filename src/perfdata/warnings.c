#include "perfdata/warnings.h"

#include <inttypes.h>

static void add_count(GPtrArray *warnings, const char *what, uint64_t count, const char *remedy)
{
	if (count > 0)
		g_ptr_array_add(warnings,
				g_strdup_printf("%s: %" PRIu64 "%s", what, count, remedy));
}

void gp_warn_of_losses(const struct gp_metadata *metadata, uint64_t skipped_blocks,
		       GPtrArray *warnings)
{
	const struct gp_recording_info *info = metadata->info;
	uint64_t skipped = 0;

	for (uint32_t i = 0; i < info->n_events; i++)
		skipped += gp_metadata_event(metadata, i)->info.skipped;
	add_count(warnings, "samples lost while recording", info->lost,
		  "; record with a larger -m or at a lower rate");
	add_count(warnings, "times that the kernel throttled sampling", info->throttled,
		  "; events in those pauses have no samples, so record at a lower rate");
	add_count(warnings, "samples skipped while recording", skipped, "");
	add_count(warnings, "records of an unknown type, skipped", info->unknown_records, "");
	add_count(warnings, "malformed records, skipped", info->bad_records, "");
	add_count(warnings, "blocks of hardware trace, skipped", skipped_blocks,
		  "; 'perf inject --itrace' turns them into samples");
	/* A few are usual: a process in the middle of exec has no stack to speak of. */
	if (info->cut_stacks > info->samples / 100)
		add_count(warnings, "stacks that could not be unwound to their end",
			  info->cut_stacks, "; their outer callers are undercounted");
}
