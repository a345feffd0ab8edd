/*
 * Which functions gained or lost soft counts. A function's own counts are added up over all the
 * paths that lead to it, so the gains of a gate add up to its change.
 */
#include "diff/diff.h"

#include "base/array.h"
#include "format/number.h"
#include "pmu/soft.h"
#include "result/call_tree.h"
#include "spec/words.h"

#include <math.h>

#define NAMED_IN_A_SENTENCE 3

const char *const gp_gain_headings[] = { "", "old", "new", "change", "calls", NULL };

struct sums {
	GArray *gains;	     /* struct gp_gain */
	GHashTable *indexes; /* a function's name -> its place there, plus one */
	int side;
	unsigned event;
};

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void add_node(struct sums *sums, const struct gp_call_node *node)
{
	unsigned place = GPOINTER_TO_UINT(g_hash_table_lookup(sums->indexes, node->name));
	struct gp_gain *gain;

	if (!place) {
		g_array_append_vals(sums->gains, &(struct gp_gain){ node->name }, 1);
		place = sums->gains->len;
		g_hash_table_insert(sums->indexes, (void *)node->name, GUINT_TO_POINTER(place));
	}
	gain = &g_array_index(sums->gains, struct gp_gain, place - 1);
	gain->object = node->object ? node->object : gain->object;
	gain->calls[sums->side] += node->calls;
	gain->self[sums->side] += node->amounts[sums->event].self;
	for (unsigned i = 0; i < node->children->len; i++)
		add_node(sums, node->children->pdata[i]);
}

static int largest_gain_first(const void *left, const void *right)
{
	const struct gp_gain *a = left, *b = right;

	return gp_gain_of(a) != gp_gain_of(b) ? GP_COMPARE(gp_gain_of(b), gp_gain_of(a))
					      : strcmp(a->function, b->function);
}

/* `rows` are the old and the new. */
static GArray *gains_of(const struct gp_row *const rows[2], const char *event)
{
	g_autoptr(GArray) all = GP_ARRAY_OF(struct gp_gain);
	g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
	GArray *changed = GP_ARRAY_OF(struct gp_gain);

	for (int side = 0; side < 2; side++)
		add_node(&(struct sums){ all, indexes, side,
					 gp_result_event_index(rows[side]->result, event) },
			 rows[side]->tree->root);
	GP_EACH(struct gp_gain, gain, all) {
		for (int side = 0; side < 2; side++) {
			gain->calls[side] /= gp_spans_in_total(rows[side], event);
			gain->self[side] /= gp_spans_in_total(rows[side], event);
		}
		/* Two divisions of equal shares may round apart. */
		if (fabs(gp_gain_of(gain)) > 1e-12 * gain->self[0])
			g_array_append_vals(changed, gain, 1);
	}
	g_array_sort(changed, largest_gain_first);
	return changed;
}

static bool has_counts(const struct gp_row *row, const char *event)
{
	int index = gp_result_event_index(row->result, event);

	return gp_spans_in_total(row, event) > 0 && gp_value_known(gp_row_at(row, index)) &&
	       (unsigned)index < row->tree->n_events;
}

void gp_diff_gains(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new)
{
	const char *event;

	for (size_t i = 0; (event = gp_result_event(new->result, i)); i++) {
		struct gp_gains gains = { new->name, event };

		if (!g_str_has_prefix(event, GP_SOFT_PREFIX) || !has_counts(old, event) ||
		    !has_counts(new, event))
			continue;
		gains.functions = gains_of((const struct gp_row *[]){ old, new }, event);
		g_array_append_val(diff->gains, gains);
	}
}

void gp_gains_clear(void *gains)
{
	g_array_unref(((struct gp_gains *)gains)->functions);
}

static char *signed_count(double count)
{
	g_autofree char *digits = gp_format_count(fabs(count));

	return g_strconcat(count < 0 ? "-" : "+", digits, NULL);
}

/* The commands that replace the results of `stat` with ones that have the functions. */
static void advise_tree(struct gp_diff *diff)
{
	const struct gp_diff_side *sides[] = { &diff->old, &diff->new };

	for (int i = 0; i < 2; i++)
		if (!sides[i]->result ||
		    (!sides[i]->result->tree_arguments && !gp_result_has_trees(sides[i]->result)))
			return;
	for (int i = 0; i < 2; i++) {
		GString *command;

		if (!sides[i]->result->tree_arguments)
			continue;
		command = g_string_new("gateprof tree --json -o ");
		gp_append_word(command, sides[i]->path ?: i ? "new.json" : "old.json");
		g_string_append_printf(command, " %s", sides[i]->result->tree_arguments);
		g_ptr_array_add(diff->commands, g_string_free(command, FALSE));
	}
}

char *gp_diff_name_gainers(struct gp_diff *diff, const struct gp_change *change)
{
	GString *text = g_string_new(NULL);

	GP_EACH(const struct gp_gains, gains, diff->gains) {
		if (change->detail || g_strcmp0(gains->gate, change->subject) ||
		    !g_str_equal(gains->event, change->event))
			continue;
		for (unsigned i = 0; i < MIN(gains->functions->len, NAMED_IN_A_SENTENCE); i++) {
			const struct gp_gain *gain =
				&g_array_index(gains->functions, struct gp_gain, i);
			g_autofree char *count = signed_count(gp_gain_of(gain));

			if (gp_gain_of(gain) > 0)
				g_string_append_printf(text, "%s%s (%s)", i ? ", " : "; gained by ",
						       gain->function, count);
		}
		return g_string_free(text, FALSE);
	}
	if (!change->detail && g_str_has_prefix(change->event, GP_SOFT_PREFIX) &&
	    !diff->commands->len)
		advise_tree(diff);
	return g_string_free(text, FALSE);
}

static int largest_change_first(const void *left, const void *right)
{
	return GP_COMPARE(fabs(gp_gain_of(right)), fabs(gp_gain_of(left)));
}

static void add_line(GPtrArray *lines, const struct gp_gain *gain)
{
	g_autofree char *before = gp_format_count(gain->calls[0]);
	g_autofree char *after = gp_format_count(gain->calls[1]);
	char *cells[GP_GAIN_COLUMNS + 1] = {
		g_strdup(gain->function), gp_format_count(gain->self[0]),
		gp_format_count(gain->self[1]), signed_count(gp_gain_of(gain)),
		g_str_equal(before, after) ? g_strdup(after)
					   : g_strconcat(before, " to ", after, NULL)
	};

	g_ptr_array_add(lines, g_memdup2(cells, sizeof(cells)));
}

GPtrArray *gp_gains_describe(const struct gp_gains *gains, unsigned most_lines)
{
	g_autoptr(GArray) largest = g_array_copy(gains->functions);
	GPtrArray *lines = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
	unsigned named = largest->len > most_lines ? most_lines - 1 : largest->len;
	g_autofree char *more = g_strdup_printf("%u more", largest->len - named);
	struct gp_gain rest = { more };

	g_array_sort(largest, largest_change_first);
	for (unsigned i = named; i < largest->len; i++) {
		for (int side = 0; side < 2; side++) {
			rest.self[side] += g_array_index(largest, struct gp_gain, i).self[side];
			rest.calls[side] += g_array_index(largest, struct gp_gain, i).calls[side];
		}
	}
	g_array_sort(g_array_set_size(largest, named), largest_gain_first);
	GP_EACH(const struct gp_gain, gain, largest)
		add_line(lines, gain);
	if (named < gains->functions->len)
		add_line(lines, &rest);
	return lines;
}

char *gp_gains_title(const struct gp_gains *gains)
{
	return g_strdup_printf("%s: %s by function", gains->gate, gains->event);
}
