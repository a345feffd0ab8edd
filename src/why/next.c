#include "why/next.h"

#include "base/array.h"
#include "spec/words.h"
#include "why/words.h"

#include <string.h>

const char *gp_why_gate_function(const char *gate)
{
	const char *inner = g_strrstr(gate, " > "), *colon;

	inner = inner ? inner + strlen(" > ") : gate;
	colon = strchr(inner, ':');
	return colon && colon[1] != ':' ? colon + 1 : inner;
}

char *gp_why_recorded_target(const struct gp_recording *recording)
{
	const char *command = gp_recording_info(recording)->command;
	const char *dashes = command ? strstr(command, " -- ") : NULL;
	const char *pids = command ? strstr(command, " -p ") : NULL;

	if (pids && (!dashes || pids < dashes))
		return g_strndup(pids + 1, 3 + strcspn(pids + 4, " "));
	return g_strdup(dashes ? dashes + 1 : "-- COMMAND");
}

static char *option_with(const char *option, const char *value)
{
	GString *text = g_string_new(option);

	gp_append_word(g_string_append_c(text, ' '), value);
	return g_string_free(text, false);
}

static bool is_gated(const struct gp_why *why, const char *function)
{
	const char *gated = why->gate ? gp_why_gate_function(why->gate) : "";

	return g_str_equal(function, gated) || g_str_equal(gp_why_gate_function(function), gated);
}

static bool can_be_gated(const struct gp_activity *activity)
{
	const struct gp_frame_function *function = activity->function;

	return (function->known || gp_goes_by_address(function)) && function->file &&
	       !gp_is_system_function(function) && !activity->line->inlined;
}

/* The innermost function of the program's own that is in a file and was not inlined; or NULL. */
static const char *function_to_gate(const struct gp_why *why, const struct gp_activity *activity)
{
	const char *name;

	while (activity && activity->function && !can_be_gated(activity))
		activity = activity->parent;
	if (!activity || !activity->function)
		return NULL;
	name = gp_why_function_name(activity->function);
	/* A running process has long since called `main` and its threads' functions. */
	if (!activity->parent->function && !g_str_has_prefix(why->target, "-- ") &&
	    !is_gated(why, name))
		return NULL;
	return name;
}

/* Of the largest cause that has one: at the far end of its waits, or else its own. */
static const char *function_to_blame(const struct gp_why *why, bool *is_another_threads)
{
	GP_EACH(const struct gp_cause, cause, why->causes) {
		for (unsigned i = cause->n_hops; i--;) {
			*is_another_threads = function_to_gate(why, cause->hops[i].activity);
			if (*is_another_threads)
				return function_to_gate(why, cause->hops[i].activity);
		}
		if (function_to_gate(why, cause->activity))
			return function_to_gate(why, cause->activity);
	}
	return NULL;
}

static char *advise(const struct gp_why *why, const char *gate)
{
	bool elsewhere = false;
	const char *function = function_to_blame(why, &elsewhere);
	bool nests = why->gate && !elsewhere && g_str_has_prefix(gate, "--in ") &&
		     strstr(gate, why->gate);
	g_autofree char *chain =
		nests && function ? g_strdup_printf("%s > %s", why->gate, function) : NULL;
	g_autofree char *inner = function ? option_with("--in", chain ? chain : function) : NULL;

	if (!why->gate)
		return inner ? g_strdup_printf("stat %s --top 5", inner)
			     : g_strdup("record -g --off-cpu");
	if (why->verdict == GP_WHY_TOO_FEW || (function && !elsewhere && is_gated(why, function)))
		return g_strdup_printf("record -g %s --slower-than %" G_GUINT64_FORMAT "us", gate,
				       MAX(why->survey.slow_ns / 1000, 1));
	if (why->verdict == GP_WHY_NO_TAIL)
		return g_strdup_printf("record -g --off-cpu %s", gate);
	return why->verdict == GP_WHY_NO_SPANS
		       ? g_strdup("why")
		       : g_strdup_printf("stat %s --top 5", inner ? inner : gate);
}

void gp_why_suggest_tree(struct gp_why *why, const struct gp_why_options *options)
{
	bool ran_longer = false;

	if (why->verdict != GP_WHY_EXPLAINED ||
	    (options->gate_text && strstr(options->gate_text, "--key")))
		return;
	GP_EACH(const struct gp_cause, cause, why->causes)
		ran_longer |=
			cause->found == GP_FOUND_LONGER && cause->activity->state == GP_RUNNING;
	if (ran_longer)
		g_ptr_array_add(why->notes, g_strdup("samples cannot tell more calls from slower "
						     "calls: 'why --tree' counts them"));
}

char *gp_why_next_command(const struct gp_why *why, const struct gp_why_options *options)
{
	g_autofree char *gate = options->gate_text
					? g_strdup(options->gate_text)
					: option_with("--in", why->gate ? why->gate : "");
	g_autofree char *words = advise(why, gate);

	return g_strdup_printf("gateprof %s %s", words, why->target);
}
