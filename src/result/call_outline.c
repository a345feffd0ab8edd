#include "result/call_outline.h"

#include "base/array.h"
#include "format/name.h"
#include "format/number.h"

#include <inttypes.h>
#include <math.h>

/* Where a span's calls do not all fit, none with less of its time gets a line of its own. */
#define LEAST_SHARE_OF_SPAN 0.002
#define NAMED_SPENDERS 3 /* of a budget */

/* How many lines something takes if calls shorter than `least_ns` are folded. */
typedef unsigned count_lines_fn(const void *shown, double least_ns);

/* 0 if all fits; otherwise at least `low`. */
static double least_that_fits(count_lines_fn *count, const void *shown, double low, double whole_ns,
			      unsigned most_lines)
{
	double high = whole_ns + 1;

	if (count(shown, 0) <= most_lines)
		return 0;
	if (low > 0 && count(shown, low) <= most_lines)
		return low;
	while (high - low > MAX(1, high / 1000)) {
		double middle = (low + high) / 2;

		*(count(shown, middle) <= most_lines ? &high : &low) = middle;
	}
	return high;
}

unsigned gp_call_node_count_shown(const struct gp_call_node *parent, double least_ns)
{
	unsigned shown = 0;

	for (unsigned i = 0; i < parent->children->len; i++)
		shown += gp_call_node_is_shown(parent->children->pdata[i], least_ns);
	return shown;
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static unsigned count_node_lines(const void *pointer, double least_ns)
{
	const struct gp_call_node *node = pointer;
	unsigned shown = gp_call_node_count_shown(node, least_ns);
	unsigned lines = 1 + (shown && shown < node->children->len);

	for (unsigned i = 0; i < node->children->len; i++)
		if (gp_call_node_is_shown(node->children->pdata[i], least_ns))
			lines += count_node_lines(node->children->pdata[i], least_ns);
	return lines;
}

double gp_call_tree_least_ns(const struct gp_call_tree *tree, unsigned most_lines)
{
	double whole_ns = tree->root->amounts[0].total;

	return tree->least_share >= 0
		       ? tree->least_share * whole_ns
		       : least_that_fits(count_node_lines, tree->root, 0, whole_ns, most_lines);
}

/* `calls` has a `double` for each function's name. Returns the calls of all of them. */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static double add_up_calls(const struct gp_call_node *parent, GHashTable *calls)
{
	double all = 0;

	for (unsigned i = 0; i < parent->children->len; i++) {
		const struct gp_call_node *node = parent->children->pdata[i];
		double *sum = g_hash_table_lookup(calls, node->name);

		all += add_up_calls(node, calls);
		if (!node->object)
			continue;
		if (!sum)
			g_hash_table_insert(calls, (void *)node->name, sum = g_new0(double, 1));
		*sum += node->calls;
		all += node->calls;
	}
	return all;
}

/* Takes the function with the most calls out of the table. NULL if none is left. */
static const char *take_most_called(GHashTable *calls, double *most)
{
	const char *found = NULL;
	GHashTableIter iterator;
	void *name, *sum;

	*most = 0;
	for (g_hash_table_iter_init(&iterator, calls);
	     g_hash_table_iter_next(&iterator, &name, &sum);) {
		if (*(double *)sum > *most ||
		    (found && *(double *)sum >= *most && strcmp(name, found) < 0)) {
			*most = *(double *)sum;
			found = name;
		}
	}
	g_hash_table_remove(calls, found);
	return found;
}

static char *describe_spending(const struct gp_call_tree *tree)
{
	g_autofree char *followed = gp_format_share(tree->followed_share);
	g_autoptr(GHashTable) calls = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	const char *name;
	double all, most;
	GString *note;

	if (tree->followed_share <= 0 || tree->followed_share >= 1)
		return NULL;
	note = g_string_new(NULL);
	g_string_printf(note, "--budget let calls be followed for %s of the time", followed);
	all = add_up_calls(tree->root, calls);
	for (unsigned i = 0; i < NAMED_SPENDERS && (name = take_most_called(calls, &most)); i++) {
		g_autofree char *printable = gp_printable(name);
		g_autofree char *share = gp_format_share(most / all);

		g_string_append_printf(note, "%s%s (%s%s)", i ? ", " : "; it went most on ",
				       printable, share, i ? "" : " of the calls");
	}
	return g_string_free(note, FALSE);
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void list_unprobed(const struct gp_call_node *node, GPtrArray *names)
{
	if (node->lost_probes && !g_ptr_array_find(names, node->name, NULL))
		g_ptr_array_add(names, (void *)node->name);
	for (unsigned i = 0; i < node->children->len; i++)
		list_unprobed(node->children->pdata[i], names);
}

char *gp_call_tree_budget_note(const struct gp_call_tree *tree)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	g_autofree char *spending = describe_spending(tree), *list = NULL, *printable = NULL;

	list_unprobed(tree->root, names);
	if (!names->len)
		return g_steal_pointer(&spending);
	g_ptr_array_add(names, NULL);
	list = g_strjoinv(", ", (char **)names->pdata);
	printable = gp_printable(list);
	return g_strdup_printf("%s%s took the probes out of %s", spending ?: "--budget",
			       spending ? ". It" : "", printable);
}

struct outline {
	const struct gp_call_log *log;
	uint64_t deepest;
	GArray *lines;
};

/* Short calls that are all that their caller made tell nothing, unless they add up to enough. */
static void drop_if_trifling(GArray *lines, double least_ns)
{
	const struct gp_log_line *last =
		lines->len > 1 ? &g_array_index(lines, struct gp_log_line, lines->len - 1) : NULL;

	if (last && last[-1].depth < last->depth && (double)last->duration_ns < least_ns)
		g_array_set_size(lines, lines->len - 1);
}

static unsigned lay_out(const void *pointer, double least_ns)
{
	const struct outline *outline = pointer;
	const struct gp_call_log *log = outline->log;
	GArray *lines = g_array_set_size(outline->lines, 0);
	struct gp_log_line *row = NULL; /* the last line, if further short calls may join it */

	for (unsigned i = 0; i < log->calls->len;) {
		const struct gp_logged_call *call = gp_call_log_at(log, i);
		bool is_short = (double)call->duration_ns < least_ns;

		if (row && row->depth > call->depth)
			drop_if_trifling(lines, least_ns);
		if (!row || row->depth != call->depth || !is_short) {
			struct gp_log_line line = { i, 0, call->depth, call->start_ns };

			g_array_append_val(lines, line);
			row = &g_array_index(lines, struct gp_log_line, lines->len - 1);
		}
		row->calls++;
		row->duration_ns += call->duration_ns;
		row->error_ns += gp_call_log_error_ns(log, 1 + call->below);
		i += 1 + (is_short || call->depth >= outline->deepest ? call->below : 0);
		row = is_short ? row : NULL;
	}
	if (row)
		drop_if_trifling(lines, least_ns);
	return lines->len;
}

GArray *gp_call_log_lines(const struct gp_call_log *log, const struct gp_call_tree *tree,
			  unsigned most_lines)
{
	struct outline outline = { log, tree && tree->depth ? tree->depth : UINT64_MAX,
				   GP_ARRAY_OF(struct gp_log_line) };
	double whole_ns = (double)log->duration_ns;

	lay_out(&outline,
		tree && tree->least_share >= 0
			? tree->least_share * whole_ns
			: least_that_fits(lay_out, &outline, LEAST_SHARE_OF_SPAN * whole_ns,
					  whole_ns, most_lines));
	return outline.lines;
}

const char *gp_log_line_name(const struct gp_call_log *log, const struct gp_log_line *line,
			     char **others)
{
	g_autofree double *times_ns = line->calls > 1 ? g_new0(double, log->functions->len) : NULL;
	const struct gp_logged_call *call = gp_call_log_at(log, line->first), *longest = call;
	unsigned functions = 0;

	for (unsigned i = 0; times_ns && i < line->calls; i++, call += 1 + call->below) {
		/* A call that took no time still has to count as seen. */
		functions += times_ns[call->function] == 0;
		times_ns[call->function] += (double)call->duration_ns + 1;
		if (times_ns[call->function] > times_ns[longest->function])
			longest = call;
	}
	*others = functions > 1 ? g_strdup_printf(" and %u more", functions - 1) : g_strdup("");
	return gp_call_log_function(log, longest)->name;
}

const char *gp_log_line_mark(const struct gp_call_log *log, const struct gp_log_line *line)
{
	struct gp_value value = { GP_MEASURED, .total = line->duration_ns,
				  .uncertainty = line->error_ns };

	if (gp_call_log_function(log, gp_call_log_at(log, line->first))->kind == GP_CALLS_UNCOUNTED)
		return "the call was not seen to start";
	gp_value_judge_uncertainty(&value);
	return value.reason;
}

char *gp_span_title(const struct gp_row *gate, const struct gp_result_span *span)
{
	g_autofree char *shown = gp_labels_text(span->show);

	return g_strconcat(gate->name, *shown ? " " : NULL, shown, NULL);
}

char *gp_span_summary(const struct gp_result_span *span)
{
	const struct gp_call_log *log = span->calls;
	double duration_ns = log ? (double)log->duration_ns : gp_span_get(span, 0);
	bool is_marked = !log || gp_call_log_error_ns(log, (double)(log->calls->len + log->lost)) >
					 duration_ns / 10;
	g_autofree char *duration = gp_format_time(duration_ns);
	g_autofree char *calls = log ? gp_format_counted(log->calls->len, "call") : NULL;

	return g_strdup_printf(
		"#%" PRIu64 ", %s%s, %s%s, tid %u%s%s", span->number, is_marked ? "~" : "",
		duration, log && gp_call_log_mark(log) ? "~" : "", calls ? calls : "calls not kept",
		span->tid, span->source ? ", from " : "", span->source ? span->source : "");
}

char *gp_call_log_note(const struct gp_call_log *log)
{
	g_autofree char *lost = gp_format_counted(log->lost, "call");

	return log->lost ? g_strdup_printf("%s: %s", gp_call_log_mark(log), lost)
			 : g_strdup(log->mark);
}
