/* One function in a report: its callers, its callees, and its annotated listing. */
#include "report.h"

#include <gateprof/symbols.h>
#include <inttypes.h>

typedef struct gp_symbols report_symbols;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(report_symbols, gp_symbols_free)
typedef struct gp_listing report_listing;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(report_listing, gp_listing_free)

/* In JSON this leaves an object open. */
static void open_section(const struct report *report, const char *title,
			 const struct gp_frame_function *function, uint32_t event)
{
	const char *name = gp_recording_event(report->recording, event)->name;

	if (report->json) {
		gp_json_object(report->json, NULL);
		gp_json_text(report->json, "symbol", function->name);
		gp_json_text(report->json, "object", function->object);
		gp_json_text(report->json, "event", name);
		return;
	}
	if (report->out->len > 0)
		g_string_append_c(report->out, '\n');
	report_line(report, 0, "%s%s (%s), %s", title, function->name,
		    report_short_path(function->object), name);
}

void report_relatives(const struct report *report, const struct gp_frame_function *function,
		      bool callers)
{
	const struct gp_recording_event *event;

	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		struct gp_profile_query query = report_query(report, i, report->gate);
		g_autoptr(report_view) view = NULL;

		if (event->samples == 0)
			continue;
		view = (callers ? gp_profile_callers : gp_profile_callees)(report->profile, &query,
									   function);
		open_section(report, callers ? "callers of " : "callees of ", function, i);
		if (report->json) {
			report_json_rows(report, "rows", view, GP_KEY_FUNCTION, true);
			gp_json_end(report->json);
		} else if (event->has_stacks) {
			report_relatives_table(report, view);
		} else {
			report_line(report, 2, "this event has no call stacks: record with -g");
		}
	}
}

struct annotation {
	const struct report *report;
	const struct gp_listing *listing;
	GPtrArray *hits; /* struct gp_profile_row, by rising address */
	size_t next_hit;
	struct gp_weight self; /* of the whole function */
	GHashTable *sources;   /* file -> its lines, or NULL */
	const char *last_file;
	unsigned last_line;
};

static int by_address(const void *a, const void *b)
{
	uint64_t left = (*(const struct gp_profile_row *const *)a)->frame->address;
	uint64_t right = (*(const struct gp_profile_row *const *)b)->frame->address;

	return (left > right) - (left < right);
}

static const char *source_line(struct annotation *annotation, const char *file, unsigned line)
{
	GPtrArray *lines = g_hash_table_lookup(annotation->sources, file);

	if (!lines) {
		g_autofree char *text = NULL;

		lines = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(annotation->sources, g_strdup(file), lines);
		gp_error_free(gp_listing_source(annotation->listing, file, &text));
		for (char *rest = text; rest;)
			g_ptr_array_add(
				lines,
				g_strdup(g_strdelimit(g_strstrip(strsep(&rest, "\n")), "\t", ' ')));
	}
	return line >= 1 && line <= lines->len ? lines->pdata[line - 1] : "";
}

static void print_instruction(struct annotation *annotation, const struct gp_listing_row *row,
			      const struct gp_profile_row *sum)
{
	const struct report *report = annotation->report;
	g_autoptr(GString) text = g_string_new(row->text);
	g_autofree char *samples = gp_format_count(sum->self.samples);
	g_autofree char *share = report_share_text(sum->self, annotation->self);
	g_autofree char *below = gp_format_count(sum->total.samples - sum->self.samples);

	if (row->file && (row->line != annotation->last_line ||
			  g_strcmp0(row->file, annotation->last_file) != 0))
		report_line(report, 18, "%s:%u%s%s%s  %s", report_short_path(row->file), row->line,
			    row->inlined ? " (" : "", row->inlined ? row->inlined : "",
			    row->inlined ? ", inlined)" : "",
			    source_line(annotation, row->file, row->line));
	annotation->last_file = row->file;
	annotation->last_line = row->line;
	if (row->target_name && !strstr(row->text, row->target_name))
		g_string_append_printf(text, " <%s>", row->target_name);
	if (sum->total.samples > sum->self.samples)
		g_string_append_printf(text, "   [samples below: %s]", below);
	if (sum->self.samples)
		report_line(report, 0, "%7s %8s  %8" PRIx64 ":  %s", share, samples, row->address,
			    text->str);
	else
		report_line(report, 18, "%8" PRIx64 ":  %s", row->address, text->str);
}

static void write_instruction(struct gp_json *json, const struct gp_listing_row *row,
			      const struct gp_profile_row *sum)
{
	gp_json_object(json, NULL);
	gp_json_one_line(json);
	gp_json_hex(json, "address", row->address);
	gp_json_text(json, "text", row->text);
	if (row->file) {
		gp_json_text(json, "file", row->file);
		gp_json_unsigned(json, "line", row->line);
	}
	gp_json_unsigned(json, "samples", sum->self.samples);
	gp_json_unsigned(json, "period", sum->self.period);
	report_json_weight(json, "children", sum->total);
	gp_json_end(json);
}

/* Takes the hits that lie before `end`. */
static struct gp_profile_row take_hits(struct annotation *annotation, uint64_t end)
{
	struct gp_profile_row sum = { NULL };

	for (; annotation->next_hit < annotation->hits->len; annotation->next_hit++) {
		const struct gp_profile_row *hit = annotation->hits->pdata[annotation->next_hit];

		if (hit->frame->address >= end)
			break;
		sum.self.samples += hit->self.samples;
		sum.self.period += hit->self.period;
		sum.total.samples += hit->total.samples;
		sum.total.period += hit->total.period;
	}
	return sum;
}

/* Lists the symbol that the next hit is in: the function, a clone, or one that it was inlined in.
 */
static struct gp_error *list_next(struct annotation *annotation, struct gp_symbols *symbols,
				  size_t object)
{
	const struct gp_frame *frame =
		((struct gp_profile_row *)annotation->hits->pdata[annotation->next_hit])->frame;
	const struct report *report = annotation->report;
	g_autoptr(report_listing) listing = NULL;
	struct gp_error *error;
	size_t function;

	if (!gp_symbols_function_at(symbols, object, frame->address, &function))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s has no function at 0x%" PRIx64,
				    frame->function->object, frame->address);
	error = gp_listing_open(symbols, object, function, &listing);
	if (error)
		return error;
	annotation->listing = listing;
	annotation->last_file = NULL;
	if (!report->json)
		g_string_append_c(report->out, '\n');
	for (size_t i = 0; i < gp_listing_rows(listing); i++) {
		struct gp_listing_row row = { .size = sizeof(row) };
		struct gp_profile_row sum;

		gp_listing_row(listing, i, &row);
		sum = take_hits(annotation, row.address + row.length);
		if (report->json)
			write_instruction(report->json, &row, &sum);
		else
			print_instruction(annotation, &row, &sum);
	}
	take_hits(annotation, frame->address + 1);
	annotation->listing = NULL;
	return NULL;
}

static struct gp_error *annotate_event(const struct report *report,
				       const struct gp_frame_function *function, uint32_t event,
				       struct gp_symbols *symbols, size_t object)
{
	struct gp_profile_query query = report_query(report, event, report->gate);
	g_autoptr(report_view) view = gp_profile_addresses(report->profile, &query, function);
	g_autoptr(GPtrArray) hits = report_order(report, view);
	g_autoptr(GHashTable) sources = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
							      (GDestroyNotify)g_ptr_array_unref);
	struct annotation annotation = { .report = report, .hits = hits, .sources = sources };
	g_autofree char *samples = NULL, *share = NULL;
	struct gp_error *error = NULL;

	if (hits->len == 0)
		return NULL;
	g_ptr_array_sort(hits, by_address);
	annotation.self = take_hits(&annotation, UINT64_MAX).self;
	annotation.next_hit = 0;
	samples = gp_format_count(annotation.self.samples);
	share = report_share_text(annotation.self, gp_profile_view_total(view));
	open_section(report, "", function, event);
	if (report->json)
		gp_json_array(report->json, "instructions");
	else
		report_line(report, 0,
			    "samples in it: %s, %s of the profile; shares below are of those",
			    samples, share);
	while (!error && annotation.next_hit < hits->len)
		error = list_next(&annotation, symbols, object);
	if (report->json) {
		gp_json_end(report->json);
		gp_json_end(report->json);
	}
	return error;
}

struct gp_error *report_annotate(const struct report *report,
				 const struct gp_frame_function *function)
{
	g_autoptr(report_symbols) symbols = gp_symbols_new();
	struct gp_error *error;
	size_t object = 0;

	if (!function->file)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "see 'gateprof report --sort symbol,address'",
				    "the instructions of '%s' were generated at run time, and are "
				    "not in the recording",
				    function->name);
	error = function->kernel ? gp_symbols_add_kernel(symbols, &object)
				 : gp_symbols_add_file(symbols, function->file, &object);
	for (uint32_t event = 0; !error && gp_recording_event(report->recording, event); event++)
		error = annotate_event(report, function, event, symbols, object);
	return error;
}
