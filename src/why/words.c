#include "why/words.h"

#include "format/number.h"
#include "symbols/names.h"

char *gp_why_headline(const struct gp_why *why)
{
	uint64_t all = why->survey.durations->count + why->survey.unlisted;
	g_autofree char *spans = gp_format_counted(all, "span");
	g_autofree char *slow = gp_format_count(why->spans[GP_SLOW]);
	g_autofree char *share = gp_format_share((double)why->spans[GP_SLOW] / (double)MAX(all, 1));
	g_autofree char *usual = gp_format_time(why->mean_ns[GP_TYPICAL]);
	g_autofree char *mean = gp_format_time(why->mean_ns[GP_SLOW]);
	g_autofree char *extra = gp_format_time(gp_why_extra_ns(why));
	g_autofree char *longest = gp_format_time(why->survey.durations->max);

	switch (why->verdict) {
	case GP_WHY_WHOLE_RUN:
		return g_strdup_printf("The whole run took %s.", mean);
	case GP_WHY_NO_SPANS:
		return g_strdup_printf("%s: no span closed, so there is nothing to explain.",
				       why->gate);
	case GP_WHY_NO_TAIL:
		return g_strdup_printf(
			"%s: %s. Typical %s; the slowest takes %s. There is no tail to "
			"explain.",
			why->gate, spans, usual, longest);
	case GP_WHY_TOO_FEW:
		return g_strdup_printf(
			"%s: %s. Typical %s; the slowest takes %s. Too few are slow to "
			"explain: %s, where it takes %d.",
			why->gate, spans, usual, longest, slow, GP_FEWEST_SLOW);
	default:
		if (!why->spans[GP_TYPICAL])
			return g_strdup_printf(
				"%s: %s, all slow. They take %s, and there are no typical "
				"ones to compare them with.",
				why->gate, spans, mean);
		return g_strdup_printf("%s: %s. Typical %s; the slowest %s take %s, %s more.",
				       why->gate, spans, usual, *share == '<' ? slow : share, mean,
				       extra);
	}
}

const char *gp_activity_name(const struct gp_activity *activity)
{
	const struct gp_frame_function *function = activity->function;
	const char *name = gp_why_function_name(function);

	if (!function->known || !gp_is_system_function(function))
		return name;
	name += strspn(name, "_");
	name += g_str_has_prefix(name, "GI_") ? 2 + strspn(name + 2, "_") : 0;
	return name + (g_str_has_prefix(name, "libc_") ? strlen("libc_") : 0);
}

const struct gp_activity *gp_activity_own(const struct gp_activity *activity)
{
	while (activity && activity->function &&
	       (!activity->function->known || gp_is_system_function(activity->function)))
		activity = activity->parent;
	return activity && activity->function ? activity : NULL;
}

const struct gp_frame *gp_activity_line(const struct gp_activity *activity)
{
	const struct gp_activity *own = gp_activity_own(activity);

	return own && own->line->file ? own->line : NULL;
}

char *gp_activity_path(const struct gp_activity *activity)
{
	const struct gp_activity *own = gp_activity_own(activity);
	GString *path = g_string_new(NULL);
	bool reached_own = !own, has_nameless = false, skipped = false;

	for (unsigned count = 0; activity->function && (count < 3 || !reached_own);
	     count++, activity = activity->parent) {
		g_autofree char *name = gp_short_name(gp_activity_name(activity));

		/* The outermost is the gate's function or `main`, which goes without saying. */
		if (count >= 2 && !activity->parent->function && reached_own)
			break;
		/* A row of addresses tells a reader no more than the innermost does. */
		if (has_nameless && !activity->function->known) {
			skipped = true;
			continue;
		}
		if (count)
			g_string_prepend(path, skipped ? " > ... > " : " > ");
		g_string_prepend(path, name);
		skipped = false;
		has_nameless |= !activity->function->known;
		reached_own |= activity == own;
	}
	return g_string_free(path, false);
}

char *gp_activity_doing(const struct gp_activity *activity)
{
	static const char *const joints[] = { " ", " on ", " by ", " by ", " on ", " " };

	return g_strconcat(gp_state_names[activity->state],
			   *activity->what ? joints[activity->state] : "",
			   activity->state == GP_INTERRUPTED ? "a " : "", activity->what, NULL);
}

char *gp_activity_where(const struct gp_activity *activity)
{
	const struct gp_frame *line = gp_activity_line(activity);
	g_autofree char *path = gp_activity_path(activity);
	g_autofree char *file = line ? g_path_get_basename(line->file) : NULL;

	return line ? g_strdup_printf("%s  %s:%u", path, file, line->line) : g_steal_pointer(&path);
}

char *gp_activity_phrase(const struct gp_activity *activity)
{
	g_autofree char *path = gp_activity_path(activity);
	g_autofree char *doing = gp_activity_doing(activity);

	return *path ? g_strdup_printf("in %s, %s", path, doing) : g_steal_pointer(&doing);
}

char *gp_cause_what(const struct gp_cause *cause)
{
	static const char *const found[] = { "", "; only in slow calls", "; longer in slow calls" };
	g_autofree char *doing = gp_activity_doing(cause->activity);

	if (cause->activity->state == GP_PREEMPTED && cause->n_hops)
		return g_strdup_printf("%s[%d]", doing, cause->hops->thread.tid);
	return g_strconcat(doing, found[cause->found], NULL);
}

char *gp_cause_hop_sentence(const struct gp_cause *cause, unsigned index)
{
	const struct gp_hop *hop = &cause->hops[index];
	bool preempted = (index ? hop[-1].activity : cause->activity)->state == GP_PREEMPTED;
	g_autofree char *share = gp_format_share(hop->share);
	GString *text;

	if (preempted && !hop->activity)
		return NULL;
	text = g_string_new(preempted ? "lost its CPU to " : "waited for ");
	g_string_append_printf(text, "%s[%d]", hop->thread.comm, hop->thread.tid);
	if (hop->share < 0.7)
		g_string_append_printf(text, " (%s of the time)", share);
	if (hop->activity) {
		g_autofree char *phrase = gp_activity_phrase(hop->activity);

		g_string_append_printf(text, ", which was %s", phrase);
	}
	return g_string_free(text, false);
}

char *gp_trait_sentence(const struct gp_trait *trait)
{
	g_autofree char *slow = gp_format_share(trait->shares[GP_SLOW]);
	g_autofree char *typical = gp_format_share(trait->shares[GP_TYPICAL]);

	return g_strdup_printf("%s: %s of slow spans, %s of typical ones", trait->text, slow,
			       typical);
}
