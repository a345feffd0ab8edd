/* What the reader of a recording's numbers must be told about them. */
#include "perfdata/reader.h"

#include <inttypes.h>

static void __attribute__((format(printf, 2, 3)))
add(struct gp_recording *recording, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(recording->warnings, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

static void add_count(struct gp_recording *recording, const char *what, uint64_t count,
		      const char *remedy)
{
	if (count > 0)
		add(recording, "%s: %" PRIu64 "%s", what, count, remedy);
}

void gp_warnings_gather(struct gp_recording *recording, const char *cut)
{
	const struct gp_recording_info *info = &recording->info;
	uint64_t skipped = 0;

	for (uint32_t i = 0; i < info->n_events; i++)
		skipped += gp_recording_event(recording, i)->skipped;
	if (cut)
		add(recording, "%s", cut);
	add_count(recording, "samples lost while recording", info->lost,
		  "; record with a larger -m or at a lower rate");
	add_count(recording, "times that the kernel throttled sampling", info->throttled,
		  "; events in those pauses have no samples, so record at a lower rate");
	add_count(recording, "samples skipped while recording", skipped, "");
	add_count(recording, "records of an unknown type, skipped", info->unknown_records, "");
	add_count(recording, "malformed records, skipped", info->bad_records, "");
	add_count(recording, "blocks of hardware trace, skipped", recording->trace.skipped,
		  "; 'perf inject --itrace' turns them into samples");
	/* A few are usual: a process in the middle of exec has no stack to speak of. */
	if (info->cut_stacks > info->samples / 100)
		add_count(recording, "stacks that could not be unwound to their end",
			  info->cut_stacks, "; their outer callers are undercounted");
	gp_tasks_advise(recording->tasks, recording->warnings);
}

const char *gp_recording_warning(const struct gp_recording *recording, size_t index)
{
	const GPtrArray *lists[] = { recording->warnings, recording->facts.notes,
				     gp_images_warnings(recording->metadata.images) };

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
		if (index < lists[i]->len)
			return lists[i]->pdata[index];
		index -= lists[i]->len;
	}
	return NULL;
}
