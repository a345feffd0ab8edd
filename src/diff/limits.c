/* --fail-above: [SUBJECT:]EVENT=PERCENT, where a subject is a gate, `whole` or a symbol. */
#include "diff/diff.h"

#include <math.h>

#define EXAMPLE "write a limit such as 'page-faults=5%' or 'parse:duration_time=10%'"
#define WHOLE "whole"

struct gp_error *gp_parse_percent(const char *text, double *share)
{
	char *end;
	double percent = g_ascii_strtod(text, &end);
	g_autofree char *rest = g_strstrip(g_strdup(end));

	/* A bare 5 could be five events or five percent. A bare 0 is the same either way. */
	if (end == text || !isfinite(percent) || percent < 0 ||
	    !(g_str_equal(rest, "%") || (!*rest && percent == 0)))
		return gp_error_new(GP_ERROR_USAGE, "write it with its sign, as in 5% or 0.5%",
				    "'%s' is not a percentage", text);
	*share = percent / 100;
	return NULL;
}

/* Names may hold colons themselves, so the text is matched against them and never split. */
static bool names_both(const char *text, const char *subject, const char *event)
{
	if (!g_str_has_prefix(text, subject))
		return false;
	text += strlen(subject);
	text += strspn(text, " \t");
	return *text == ':' && !g_ascii_strcasecmp(text + 1 + strspn(text + 1, " \t"), event);
}

/* `calls` stands for every node of a tree, and FUNCTION:EVENT for the paths that end so. */
static bool selects_node(const char *text, const struct gp_change *change)
{
	const char *path = change->detail;

	if (g_str_equal(change->event, "calls") &&
	    (!g_ascii_strcasecmp(text, "calls") || names_both(text, change->subject, "calls")))
		return true;
	while (!names_both(text, path, change->event)) {
		path = strstr(path, " > ");
		if (!path)
			return false;
		path += strlen(" > ");
	}
	return true;
}

static bool is_of_node(const struct gp_diff *diff, const struct gp_change *change)
{
	const struct gp_row *gate = diff->old.result && change->detail && change->subject
					    ? gp_result_find_gate(diff->old.result, change->subject)
					    : NULL;

	return gate && gate->tree;
}

static bool selects(const struct gp_diff *diff, const char *text, const struct gp_change *change)
{
	bool of_results = diff->old.result;
	bool has_gates =
		of_results && (diff->old.result->gates->len || diff->new.result->gates->len);

	if (of_results && change->detail)
		return is_of_node(diff, change) && selects_node(text, change);
	if (!g_ascii_strcasecmp(text, change->event))
		return !!change->subject == has_gates;
	if (!of_results && !g_strcmp0(text, change->subject))
		return true;
	return names_both(text, change->subject ? change->subject : WHOLE, change->event);
}

static const char *subject_of(const struct gp_change *change)
{
	return change->subject ? change->subject : "the whole run";
}

/* Adds decimals where the rounded rise would read as "+0.1%, above the limit of 0.1%". */
static void show_excess(struct gp_change_text *text, const struct gp_change *change, double share)
{
	double percent = 100 * (change->new_value / change->old_value - 1);
	char format[] = "%+.1f", digits[G_ASCII_DTOSTR_BUF_SIZE];

	for (char *decimals = strchr(format, '1');
	     *decimals <= '9' && g_str_has_suffix(text->change, "%") &&
	     g_ascii_strtod(text->change, NULL) <= 100 * share * (1 + 1e-12);
	     ++*decimals) {
		g_free(text->change);
		text->change = g_strconcat(g_ascii_formatd(digits, sizeof(digits), format, percent),
					   "%", NULL);
	}
}

static void fail(struct gp_diff *diff, struct gp_change *change, const char *limit, double share)
{
	g_auto(gp_change_text) text = gp_change_describe(diff, change);
	const char *subject = is_of_node(diff, change) ? change->detail : subject_of(change);
	g_autofree char *gainers = gp_diff_name_gainers(diff, change);

	change->failed = true;
	show_excess(&text, change, share);
	if (change->verdict == GP_VERDICT_MISSING)
		g_ptr_array_add(diff->failures, g_strdup_printf("%s: %s is missing: %s", subject,
								change->event, change->reason));
	else
		g_ptr_array_add(
			diff->failures,
			g_strdup_printf(
				"%s: %s (%s) rose from %s to %s, %s, above the limit of %s%s",
				subject, change->event, change->basis, text.old, text.new,
				text.change, limit, gainers));
}

/* Of an event's two comparisons in one gate, the sharper counts. */
static void warn_of_noise(struct gp_diff *diff, const GPtrArray *subjects, GHashTable *resolved,
			  const char *limit, const char *percent)
{
	g_autofree char *others = NULL;
	const char *first = NULL;
	unsigned count = 0;

	for (unsigned i = 0; i < subjects->len; i++)
		if (g_hash_table_add(resolved, subjects->pdata[i]) && !count++)
			first = subjects->pdata[i];
	if (!count)
		return;
	others = count > 1 ? g_strdup_printf(" and %u more", count - 1) : g_strdup("");
	gp_diff_warn(diff,
		     "in %s%s, noise is wider than the limit of %s on %s, so a rise just above it "
		     "would pass; 'stat -r 5' narrows it, and so does --drift on a quiet machine",
		     first, others, percent, limit);
}

static struct gp_error *check_one(struct gp_diff *diff, char *limit)
{
	char *equals = strrchr(limit, '=');
	g_autoptr(GPtrArray) subjects = g_ptr_array_new();
	g_autoptr(GHashTable) resolved = g_hash_table_new(g_str_hash, g_str_equal);
	double share = 0;

	if (!equals || equals == limit)
		return gp_error_new(GP_ERROR_USAGE, EXAMPLE, "'%s' is not EVENT=PERCENT", limit);
	GP_TRY(gp_parse_percent(equals + 1, &share));
	g_ptr_array_add(diff->limits, g_strdup(limit));
	*equals = '\0';
	g_strchomp(limit);
	for (unsigned i = 0; i < diff->changes->len; i++) {
		struct gp_change *change = gp_diff_at(diff, i);
		double rise = change->new_value - change->old_value;

		if (!selects(diff, limit, change))
			continue;
		g_ptr_array_add(subjects, (void *)subject_of(change));
		if (change->verdict == GP_VERDICT_MISSING ||
		    (change->verdict == GP_VERDICT_MORE &&
		     rise > share * change->old_value * (1 + 1e-9)))
			fail(diff, change, g_strstrip(equals + 1), share);
		if (change->failed || change->high <= share * change->old_value ||
		    change->high - rise <= MAX(share, 0.001) * change->old_value)
			g_hash_table_add(resolved, (void *)subject_of(change));
	}
	if (!subjects->len)
		g_ptr_array_add(diff->failures,
				g_strdup_printf("'%s' is missing: no gate with spans, event or "
						"symbol has that name",
						limit));
	warn_of_noise(diff, subjects, resolved, limit, g_strstrip(equals + 1));
	return NULL;
}

struct gp_error *gp_diff_check(struct gp_diff *diff, const char *limits)
{
	/* An event's terms have commas too, but never after a percent sign; a bare 0 has none. */
	g_auto(GStrv) each = g_regex_split_simple(
		"(?<=%)\\s*,|(?<==0)\\s*,(?![^/%]*/[a-zA-Z]*\\s*=)", limits, G_REGEX_RAW, 0);

	if (!each || !*each)
		return gp_error_new(GP_ERROR_USAGE, EXAMPLE, "the limit is empty");
	for (char **limit = each; *limit; limit++)
		if (*g_strstrip(*limit) || limit == each)
			GP_TRY(check_one(diff, *limit));
	return NULL;
}
