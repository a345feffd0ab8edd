/*
 * A snapshot as OpenMetrics text, which node_exporter's textfile collector reads too. A counter's
 * samples end in _total, and its family's name must not.
 *
 * A value that was not measured has no series. Parts have families of their own, so that summing
 * a family never counts a span twice. Bucket bounds never change from one snapshot to the next,
 * and are edges of our own buckets, so the counts below them are exact.
 */
#include "view/view.h"

#include <math.h>

#define NS_PER_SECOND 1e9L

struct scrape {
	const struct gp_page *page;
	const struct gp_result *result;
	GPtrArray *rows;     /* the gates, the whole run, or the parts of either */
	const char *prefix;  /* of their families' names */
	const char *run;     /* node_exporter refuses a series that two files both have */
	const char *family;  /* being written, after the prefix */
	char *pending_intro; /* its HELP and TYPE, which wait for a first sample */
};

static void begin_family(struct scrape *scrape, const char *family, const char *type,
			 const char *help)
{
	g_free(scrape->pending_intro);
	scrape->family = family;
	scrape->pending_intro = g_strdup_printf("# HELP %s%s %s\n# TYPE %s%s %s\n", scrape->prefix,
						family, help, scrape->prefix, family, type);
}

static void add_label(GString *labels, const char *name, const char *value)
{
	g_autofree char *printable = gp_printable(value ? value : "");
	g_autofree char *key =
		g_strcanon(g_strdup(name), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
	g_autoptr(GString) escaped = g_string_new(printable);

	g_string_replace(escaped, "\\", "\\\\", 0);
	g_string_replace(escaped, "\"", "\\\"", 0);
	g_string_append_printf(labels, "%s%s=\"%s\"", labels->len ? "," : "", key, escaped->str);
}

static GString *labels_of(const struct scrape *scrape, const struct gp_row *row, int event)
{
	GString *labels = g_string_new(NULL);

	if (scrape->run)
		add_label(labels, "run", scrape->run);
	if (!gp_row_is_whole(row))
		add_label(labels, "gate", (row->parent ? row->parent : row)->name);
	for (unsigned i = 0; i < row->key->len; i++)
		add_label(labels, gp_label_at(row->key, i)->name, gp_label_at(row->key, i)->text);
	if (event < 0)
		return labels;
	add_label(labels, "event", gp_result_event(row->result, event));
	if (!g_strv_contains((const char *[]){ "", "ns", NULL },
			     gp_result_event_at(row->result, event)->unit))
		add_label(labels, "unit", gp_result_event_at(row->result, event)->unit);
	if (gp_row_covers(row, event))
		add_label(labels, "covers", gp_row_covers(row, event));
	return labels;
}

static void add_sample(struct scrape *scrape, const char *suffix, const char *labels,
		       long double value)
{
	if (scrape->pending_intro)
		g_string_append(scrape->page->out, scrape->pending_intro);
	g_clear_pointer(&scrape->pending_intro, g_free);
	g_string_append_printf(scrape->page->out, "%s%s%s%s%s%s ", scrape->prefix, scrape->family,
			       suffix, *labels ? "{" : "", labels, *labels ? "}" : "");
	gp_append_number(scrape->page->out, value);
	gp_page_end_line(scrape->page);
}

static void add_span_counts(struct scrape *scrape)
{
	static const struct {
		const char *family, *help;
		size_t offset;
	} kinds[] = {
		{ "spans", "Spans that closed normally.", offsetof(struct gp_row, spans) },
		{ "unclosed_spans", "Spans that were cut short.",
		  offsetof(struct gp_row, unclosed) },
		{ "missed_spans", "Spans that could not be measured.",
		  offsetof(struct gp_row, missed) },
		{ "rejected_spans", "Spans that a gate option turned down.",
		  offsetof(struct gp_row, rejected) },
		{ "overlapped_spans_total", "Times that --on fired while the gate was open.",
		  offsetof(struct gp_row, overlapped) },
	};

	for (size_t kind = 0; kind < G_N_ELEMENTS(kinds); kind++) {
		begin_family(scrape, kinds[kind].family, "counter", kinds[kind].help);
		for (unsigned i = 0; i < scrape->rows->len; i++) {
			const struct gp_row *row = scrape->rows->pdata[i];
			g_autoptr(GString) labels = labels_of(scrape, row, -1);

			if (!row->missing && !gp_row_is_whole(row))
				add_sample(scrape, "_total", labels->str,
					   G_STRUCT_MEMBER(double, row, kinds[kind].offset));
		}
	}
}

/* One value of one row, and how its numbers become a family's. */
struct series {
	const struct gp_value *value;
	const char *labels;
	double scale;	     /* from the counter's units to the event's */
	long double divisor; /* from the event's units to the family's */
	bool is_time;
};

static void add_total(struct scrape *scrape, const struct series *series)
{
	add_sample(scrape, "_total", series->labels, series->value->total / series->divisor);
}

static void add_coverage(struct scrape *scrape, const struct series *series)
{
	add_sample(scrape, "", series->labels, series->value->coverage);
}

/* Times double from 15 ns to 69 s. Counts double from 0 to 255, and then go by fours. */
static void add_histogram(struct scrape *scrape, const struct series *series)
{
	const struct gp_histogram *histogram = series->value->per_span;
	g_autoptr(GString) labels = g_string_new(NULL);
	long double factor = series->scale / series->divisor;
	uint64_t below = 0;
	unsigned next = 0;

	for (unsigned bits = series->is_time ? 4 : 0; bits <= 36;
	     bits += series->is_time || bits < 8 ? 1 : 2) {
		uint64_t bound = (1ULL << bits) - 1;

		while (histogram && next < histogram->n_buckets &&
		       gp_histogram_bucket(histogram, next)->floor <= bound)
			below += gp_histogram_bucket(histogram, next++)->count;
		g_string_printf(labels, "%s,le=\"", series->labels);
		gp_append_number(labels, bound * factor);
		g_string_append_c(labels, '"');
		add_sample(scrape, "_bucket", labels->str, below);
	}
	g_string_printf(labels, "%s,le=\"+Inf\"", series->labels);
	add_sample(scrape, "_bucket", labels->str, histogram ? histogram->count : 0);
	add_sample(scrape, "_sum", series->labels,
		   histogram ? gp_histogram_sum(histogram) * factor : 0);
	add_sample(scrape, "_count", series->labels, histogram ? histogram->count : 0);
}

static const struct family {
	const char *name, *type, *help;
	enum {
		TIMES = 1,
		COUNTS = 2
	} takes;
	void (*add)(struct scrape *scrape, const struct series *series);
} families[] = {
	{ "time_seconds", "counter", "Time, without the probes' own.", TIMES, add_total },
	{ "events", "counter", "Events, without the probes' own.", COUNTS, add_total },
	{ "coverage_ratio", "gauge",
	  "The share of the time that the counter ran. Below 1, its total is an estimate.",
	  TIMES | COUNTS, add_coverage },
	{ "span_time_seconds", "histogram", "Time in each span.", TIMES, add_histogram },
	{ "span_events", "histogram", "Events in each span.", COUNTS, add_histogram },
};

static void add_values(struct scrape *scrape, const struct family *family, const struct gp_row *row)
{
	for (unsigned i = 0; i < scrape->result->events->len; i++) {
		const struct gp_result_event *event = gp_result_event_at(scrape->result, i);
		const struct gp_value *value = gp_row_at(row, (int)i);
		bool is_time = g_str_equal(event->unit, "ns");
		g_autoptr(GString) labels = NULL;

		if (!gp_value_known(value) || !(family->takes & (is_time ? TIMES : COUNTS)))
			continue;
		/* An empty histogram is right only for a gate that has had no span. */
		if (family->add == add_histogram && !value->per_span &&
		    (gp_row_is_whole(row) || row->spans > 0))
			continue;
		labels = labels_of(scrape, row, (int)i);
		family->add(scrape, &(struct series){ value, labels->str, event->scale,
						      is_time ? NS_PER_SECOND : 1, is_time });
	}
}

static void add_metrics(struct scrape *scrape, const struct gp_row *row)
{
	g_autoptr(GArray) derived = gp_row_derive(row);

	for (unsigned i = derived->len - scrape->result->metrics->len; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);
		g_autoptr(GString) labels = labels_of(scrape, row, -1);

		add_label(labels, "metric", figure->name);
		if (figure->standing >= GP_ESTIMATED)
			add_sample(scrape, "", labels->str, figure->value);
	}
}

static void add_rows(struct scrape *scrape)
{
	add_span_counts(scrape);
	for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
		begin_family(scrape, families[i].name, families[i].type, families[i].help);
		for (unsigned row = 0; row < scrape->rows->len; row++)
			add_values(scrape, &families[i], scrape->rows->pdata[row]);
	}
	begin_family(scrape, "metric", "gauge", "A --metric, over the run so far.");
	for (unsigned row = 0; row < scrape->rows->len; row++)
		add_metrics(scrape, scrape->rows->pdata[row]);
	g_clear_pointer(&scrape->pending_intro, g_free);
}

void gp_view_openmetrics(const struct gp_page *page, const struct gp_result *result)
{
	static const char *const prefixes[] = { "gateprof_", "gateprof_by_", "gateprof_whole_",
						"gateprof_whole_by_" };
	g_autoptr(GPtrArray) all = gp_result_rows(result);
	g_autofree char *run =
		page->options->path ? g_path_get_basename(page->options->path) : NULL;

	if (run && g_str_has_suffix(run, ".prom"))
		*strrchr(run, '.') = '\0';
	for (unsigned kind = 0; kind < G_N_ELEMENTS(prefixes); kind++) {
		g_autoptr(GPtrArray) rows = g_ptr_array_new();

		for (unsigned i = 0; i < all->len; i++) {
			const struct gp_row *row = all->pdata[i];

			if (2U * gp_row_is_whole(row) + !!row->parent == kind)
				g_ptr_array_add(rows, all->pdata[i]);
		}
		add_rows(&(struct scrape){ page, result, rows, prefixes[kind], run });
	}
	g_string_append(page->out, "# EOF\n");
}
