#include "engine/inline/soft_results.h"

#include "engine/estimate.h"
#include "pmu/soft.h"
#include "symbols/object.h"

#include <string.h>

#define SHOWN_ID_BYTES 4

const char *gp_soft_gap_reason(const struct gp_channel *channel, bool of_instructions)
{
	static const char *const reasons[GP_SOFT_GAPS] = {
		[GP_SOFT_GAP_MEMORY] = "a thread could not have executable memory to count in",
		[GP_SOFT_GAP_WRITTEN] =
			"code was changed from outside, and its old form may have run",
		[GP_SOFT_GAP_CODE] = "some code could not be followed, and ran uncounted",
		[GP_SOFT_GAP_DEPTH] = "over 500,000 calls were under way at once, and the rest of "
				      "that span ran uncounted",
		[GP_SOFT_GAP_SIGNAL] = "a signal handler may have run uncounted",
		[GP_SOFT_GAP_LATE_END] = "some spans include their caller's return",
		[GP_SOFT_GAP_OVERLAP] =
			"two spans that are judged as they close overlapped, and the "
			"later lost some calls",
	};
	uint32_t gaps = GP_PEEK(channel->arena->soft_gaps);

	for (unsigned i = 0; i < GP_SOFT_GAPS; i++)
		if (gaps >> i & 1 && (of_instructions || i != GP_SOFT_GAP_LATE_END))
			return reasons[i];
	return NULL;
}

void gp_soft_judge(const struct gp_channel *channel, const struct gp_tally_row *row,
		   struct gp_tally_count *count)
{
	count->reason = count->reason ?: gp_soft_gap_reason(channel, true);
	if (count->running_ns >= count->enabled_ns)
		return;
	if (!count->reason)
		count->reason = count->running_ns ? "--budget left part of the time out, so this "
						    "is scaled up from the rest"
						  : "--budget left all of its spans out";
	/* Like the total, the uncertainty is kept unscaled. */
	count->uncertainty = gp_estimate_slowed_error(count, row->spans, row->unclosed) *
			     (double)count->running_ns / (double)count->enabled_ns;
}

/* "libc.so.6 6196744a"; NULL for a program, and for a library with no build id. */
static char *describe_library(struct gp_object *object)
{
	const char *soname = object ? gp_object_dynamic(object)->soname : NULL;
	const uint8_t *id = NULL;
	GString *text;

	if (!soname || gp_object_build_id(object, &id) < SHOWN_ID_BYTES)
		return NULL;
	text = g_string_new(soname);
	g_strdelimit(text->str, " ,", '_');
	g_string_append_c(text, ' ');
	for (unsigned i = 0; i < SHOWN_ID_BYTES; i++)
		g_string_append_printf(text, "%02x", id[i]);
	return g_string_free(text, FALSE);
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

void gp_soft_note_libraries(const struct gp_channel *channel, const struct gp_patch_sets *sets,
			    struct gp_tally *tally)
{
	g_autoptr(GPtrArray) libraries = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *list = NULL;

	for (unsigned i = 0; i < GP_SOFT_LIBRARIES; i++) {
		char *library = GP_PEEK(channel->arena->soft_libraries[i])
					? describe_library(gp_patch_sets_object(sets, i))
					: NULL;

		if (library)
			g_ptr_array_add(libraries, library);
	}
	if (!libraries->len)
		return;
	g_ptr_array_sort(libraries, compare_texts);
	g_ptr_array_add(libraries, NULL);
	list = g_strjoinv(", ", (char **)libraries->pdata);
	gp_tally_note(tally, GP_WHOLE, GP_SOFT_LIBRARIES_NOTE "%s", list);
}
