/*
 * Explaining a recording takes two readings of it, so that memory does not grow with its spans.
 *
 *	survey.c	finds the tail of the durations
 *	compare.c	has pieces.c put each sample in the tree of activity.c, on its span's side,
 *			and wakers.c follow the waits; causes.c and traits.c then choose what to say
 *
 * A result with a tree of calls takes another way, through calls.c.
 */
#include "why/why.h"

#include "base/array.h"
#include "why/calls.h"
#include "why/compare.h"
#include "why/next.h"
#include "why/pieces.h"

#include <stdio.h>
#include <string.h>

static void clear_slow_span(void *span)
{
	g_free(((struct gp_slow_span *)span)->shown);
}

static void gather_notes(struct gp_why *why, const struct gp_why_options *options)
{
	const struct gp_recording_gate *gate = gp_recording_gate(why->recording, why->survey.gate);
	const struct gp_recording_event *event;
	bool has_waits = false;
	const char *warning;

	for (uint32_t i = 0; (event = gp_recording_event(why->recording, i)); i++)
		has_waits |= event->off_cpu;
	/* The first warning of a file that was cut short says so. */
	for (size_t i = options->is_growing && gp_recording_info(why->recording)->cut_short;
	     (warning = gp_recording_warning(why->recording, i)); i++)
		g_ptr_array_add(why->notes, g_strdup(warning));
	if (!has_waits)
		g_ptr_array_add(why->notes,
				g_strdup("the recording has no time off the CPU: make one "
					 "with 'gateprof record --waits'"));
	if (gate && !options->gate && gp_recording_info(why->recording)->n_gates > 1 &&
	    !strstr(why->gate, " > "))
		g_ptr_array_add(why->notes,
				g_strdup("this is the gate that loses most time in slow "
					 "spans: choose another with --gate NAME"));
	if (gate && gate->unclosed + gate->missed > gate->spans / 100 + 1)
		g_ptr_array_add(
			why->notes,
			g_strdup_printf("spans that were unclosed or missed, and are left out: "
					"%" G_GUINT64_FORMAT,
					gate->unclosed + gate->missed));
}

static bool starts_like_json(const char *path)
{
	FILE *file = g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "re") : NULL;
	char start[64] = "";

	if (!file)
		return false;
	if (!fread(start, 1, sizeof(start) - 1, file))
		start[0] = '\0';
	(void)fclose(file);
	return start[strspn(start, "\xef\xbb\xbf \t\r\n")] == '{';
}

static struct gp_error *explain(struct gp_why *why, const struct gp_why_options *options)
{
	if (!options->result && starts_like_json(options->input))
		GP_TRY(gp_result_read(options->input, &why->result));
	if (options->result || why->result)
		return gp_why_calls_new(options->result ? options->result : why->result, options,
					&why->calls);
	if (!g_file_test(options->input, G_FILE_TEST_IS_REGULAR) &&
	    (g_str_equal(options->input, "-") || g_file_test(options->input, G_FILE_TEST_EXISTS)))
		return gp_error_new(GP_ERROR_USAGE, "save the recording in a file",
				    "%s is not a file, and it has to be read twice",
				    options->input);
	GP_TRY(gp_survey_take(options, &why->survey));
	GP_TRY(gp_recording_open(options->input, &why->recording));
	why->gate = why->survey.gate_name;
	why->pieces = gp_pieces_new(why->recording, why->tree,
				    why->gate ? gp_why_gate_function(why->gate) : NULL);
	GP_TRY(gp_why_compare(why));
	gather_notes(why, options);
	why->target = options->target_text ? g_strdup(options->target_text)
					   : gp_why_recorded_target(why->recording);
	why->next = gp_why_next_command(why, options);
	gp_why_suggest_tree(why, options);
	return NULL;
}

struct gp_error *gp_why_new(const struct gp_why_options *given, struct gp_why **out)
{
	struct gp_why_options options = { 0 };
	struct gp_why *why = g_new0(struct gp_why, 1);
	struct gp_error *error;

	memcpy(&options, given, MIN(given->size, sizeof(options)));
	why->tree = gp_activities_new();
	why->notes = g_ptr_array_new_with_free_func(g_free);
	why->slowest = GP_ARRAY_OF(struct gp_slow_span);
	g_array_set_clear_func(why->slowest, clear_slow_span);
	error = explain(why, &options);
	if (error)
		gp_why_free(why);
	else
		*out = why;
	return error;
}

void gp_why_free(struct gp_why *why)
{
	if (!why)
		return;
	g_clear_pointer(&why->causes, g_array_unref);
	g_clear_pointer(&why->traits, g_array_unref);
	g_array_unref(why->slowest);
	g_ptr_array_unref(why->notes);
	g_free(why->target);
	g_free(why->next);
	g_clear_pointer(&why->pieces, gp_pieces_free);
	gp_activities_free(why->tree);
	g_clear_pointer(&why->calls, gp_why_calls_free);
	gp_result_free(why->result);
	gp_recording_free(why->recording);
	gp_survey_clear(&why->survey);
	g_free(why);
}

double gp_why_unexplained(const struct gp_why *why)
{
	double share = 1;

	GP_EACH(const struct gp_cause, cause, why->causes)
		share -= cause->extra_ns / gp_why_extra_ns(why);
	return share;
}
