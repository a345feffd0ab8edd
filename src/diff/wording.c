/* A diff's changes in the words that every view and export uses. */
#include "diff/diff.h"

#include "format/number.h"

#include <math.h>

const char *const gp_verdict_names[] = {
	[GP_VERDICT_MISSING] = "missing",
	[GP_VERDICT_SAME] = "same",
	[GP_VERDICT_LESS] = "lower",
	[GP_VERDICT_MORE] = "higher",
};

/* In percent of the old value; where that is 0, in the event's unit. */
static char *signed_text(double difference, const struct gp_change *change)
{
	double percent = 100 * fabs(difference) / change->old_value;
	const char *sign = difference > 0 ? "+" : difference < 0 ? "-" : "";
	g_autofree char *amount = gp_format_brief(fabs(difference), change->unit);
	char digits[G_ASCII_DTOSTR_BUF_SIZE];

	if (change->old_value <= 0)
		return g_strconcat(sign, amount, NULL);
	g_ascii_formatd(digits, sizeof(digits),
			percent >= 9.95 || percent == 0 ? "%.0f"
			: percent >= 0.1		? "%.1f"
							: "%.1g",
			percent);
	return g_strconcat(sign, digits, "%", NULL);
}

static char *value_text(double value, const struct gp_change *change)
{
	g_autofree char *text = gp_format_quantity(value, change->unit);

	return g_strconcat(change->reason && change->verdict != GP_VERDICT_MISSING ? "~" : "", text,
			   NULL);
}

/* Its interval is at most what rounding needs. */
static bool is_exact(const struct gp_change *change)
{
	return change->high - change->low <= 1e-11 * change->old_value;
}

struct gp_change_text gp_change_describe(const struct gp_diff *diff, const struct gp_change *change)
{
	struct gp_change_text text = {
		.old = value_text(change->old_value, change),
		.new = value_text(change->new_value, change),
		.verdict =
			change->verdict == GP_VERDICT_SAME ? "" : gp_verdict_names[change->verdict],
	};
	g_autofree char *coverage = gp_format_share(change->coverage);
	g_autofree char *low = signed_text(change->low, change);
	g_autofree char *high = signed_text(change->high, change);
	bool missing = change->verdict == GP_VERDICT_MISSING;
	GString *name = g_string_new(diff->old.result ? change->event : change->subject);

	if (!name->len)
		g_string_append(name, "(all samples)");
	if (!missing && !g_str_equal(change->basis, "total"))
		g_string_append_printf(name, " %s", change->basis);
	if (change->coverage < 1)
		g_string_append_printf(name, " (%s)", coverage);
	text.name = g_string_free(name, FALSE);
	text.change =
		missing ? g_strdup("") : signed_text(change->new_value - change->old_value, change);
	text.interval = missing		   ? g_strdup("")
			: is_exact(change) ? g_strdup("exact")
					   : g_strconcat(low, " to ", high, NULL);
	return text;
}

void gp_change_text_clear(struct gp_change_text *text)
{
	g_free(text->name);
	g_free(text->old);
	g_free(text->new);
	g_free(text->change);
	g_free(text->interval);
}

bool gp_change_is_notable(const struct gp_change *change)
{
	if (change->failed)
		return true;
	if (g_strv_contains((const char *[]){ "quiet", "p50", NULL }, change->basis))
		return change->old_value > 0 || change->new_value > 0;
	return !isnan(change->old_value) || !isnan(change->new_value);
}

bool gp_change_is_only_noise(const struct gp_change *change)
{
	return change->verdict == GP_VERDICT_SAME && !change->failed && change->high > 0 &&
	       change->low <= -change->old_value;
}

char *gp_diff_summary(const struct gp_diff *diff)
{
	unsigned counts[G_N_ELEMENTS(gp_verdict_names)] = { 0 };
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < diff->changes->len; i++)
		counts[gp_diff_at(diff, i)->verdict] += gp_change_is_notable(gp_diff_at(diff, i));
	for (unsigned i = G_N_ELEMENTS(gp_verdict_names); i-- > 0;)
		if (counts[i])
			g_string_append_printf(text, "%s%u %s", text->len ? ", " : "", counts[i],
					       i == GP_VERDICT_SAME ? "within noise"
								    : gp_verdict_names[i]);
	if (!text->len)
		g_string_append(text, "nothing to compare");
	if (diff->limits->len)
		g_string_append(text, diff->failures->len ? "; FAILED" : "; passed");
	return g_string_free(text, FALSE);
}
