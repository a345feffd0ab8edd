/* The numbers of a report that are more than a table of the profile. */
#include "report.h"

/* An estimate this many standard deviations out is chance less than once in 10,000 reports. */
#define SIGMAS 4.0
/* With very many samples, the small bias of any sampler would pass for a finding. */
#define LEAST_DIFFERENCE 0.05

struct gp_profile_query report_query(const struct report *report, uint32_t event, uint32_t gate)
{
	return (struct gp_profile_query){
		.size = sizeof(struct gp_profile_query),
		.event = event,
		.gate = gate,
		.keys = report->keys,
		.children = report->children &&
			    gp_recording_event(report->recording, event)->has_stacks,
		.fold_inlined = !report->inlined,
		/* Every sleep ends in the scheduler, which would be the only row. */
		.fold_kernel = gp_recording_event(report->recording, event)->off_cpu,
	};
}

static int by_falling_self(const void *a, const void *b)
{
	uint64_t left = (*(const struct gp_profile_row *const *)a)->self.period;
	uint64_t right = (*(const struct gp_profile_row *const *)b)->self.period;

	return (left < right) - (left > right);
}

GPtrArray *report_order(const struct report *report, const struct gp_profile_view *view)
{
	GPtrArray *rows = g_ptr_array_new();

	for (size_t i = 0; i < gp_profile_view_length(view); i++)
		g_ptr_array_add(rows, (void *)gp_profile_view_row(view, i));
	if (!report->by_children || report->json)
		g_ptr_array_sort(rows, by_falling_self);
	return rows;
}

void report_weigh_gates(struct report *report)
{
	const struct gp_recording_info *info = gp_recording_info(report->recording);

	g_ptr_array_set_size(report->by_gate, (int)info->n_events);
	for (uint32_t event = 0; info->n_gates > 0 && event < info->n_events; event++) {
		struct gp_profile_query query = { sizeof(query), event, GP_ANY_GATE,
						  .keys = GP_KEY_GATE };
		g_autoptr(report_view) view = NULL;
		const struct gp_profile_row *row;
		struct gp_weight *weights;

		if (gp_recording_event(report->recording, event)->samples == 0)
			continue;
		view = gp_profile_rows(report->profile, &query);
		weights = report->by_gate->pdata[event] = g_new0(struct gp_weight, info->n_gates);
		for (size_t i = 0; (row = gp_profile_view_row(view, i)); i++)
			if (row->gate != GP_ANY_GATE)
				weights[row->gate] = row->self;
	}
}

struct gp_weight report_weight(const struct report *report, uint32_t event, uint32_t gate)
{
	const struct gp_recording_event *all = gp_recording_event(report->recording, event);
	const struct gp_weight *weights = report->by_gate->pdata[event];

	if (gate == GP_ANY_GATE)
		return (struct gp_weight){ all->samples, all->period };
	return weights ? weights[gate] : (struct gp_weight){ 0 };
}

/* Whether a sample falls inside a gate is taken to be chance, so their number is Poisson. */
struct report_check report_check(const struct report *report, uint32_t event, uint32_t gate)
{
	struct gp_weight weight = report_weight(report, event, gate);
	struct report_check check = { false };
	double period, larger, difference;
	bool comparable;

	check.counted =
		gp_recording_counted(report->recording, event, gate, &check.count, &comparable);
	period = weight.samples
			 ? (double)weight.period / (double)weight.samples
			 : (double)gp_recording_event(report->recording, event)->usual_period;
	check.partial = check.counted && !comparable;
	if (!check.counted || period == 0)
		return check;
	larger = (double)MAX(check.count, weight.period);
	difference = larger - (double)MIN(check.count, weight.period);
	if (difference * difference > SIGMAS * SIGMAS * larger * period &&
	    difference > LEAST_DIFFERENCE * larger)
		check.difference =
			MAX(check.count, weight.period) - MIN(check.count, weight.period);
	check.disagrees = check.difference && !check.partial;
	return check;
}

static uint64_t period_in(const struct report *report, uint32_t event, uint32_t gate,
			  const struct gp_recorded_span *span)
{
	struct gp_profile_query query = { sizeof(query), event, gate, span ? span->id.span : 0,
					  GP_KEY_CONTEXT };
	g_autoptr(report_view) view = span ? gp_profile_rows(report->profile, &query) : NULL;

	return view ? gp_profile_view_total(view).period
		    : report_weight(report, event, gate).period;
}

/* False where some of the gate's spans have no samples, and so are not in the file. */
static bool duration_of(const struct report *report, uint32_t index, uint64_t *duration_ns)
{
	const struct gp_recording_gate *gate = gp_recording_gate(report->recording, index);
	struct report_spans spans = { 0 };

	if (index < report->spans->len)
		spans = g_array_index(report->spans, struct report_spans, index);
	*duration_ns = spans.duration_ns;
	return spans.count == gate->spans + gate->unclosed;
}

struct report_time report_time(const struct report *report, uint32_t gate,
			       const struct gp_recorded_span *span)
{
	const struct gp_recording_event *event;
	struct report_time time = { false };
	uint64_t duration_ns = span ? span->duration_ns : 0;

	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		struct report_check check = report_check(report, i, gate);

		/* A clock with no count here samples another gate, or only some threads. */
		if (event->off_cpu) {
			time.known = true;
			time.off_ns += period_in(report, i, gate, span);
		} else if (event->is_time && !time.on_known && check.counted &&
			   !(span && check.partial)) {
			time.on_known = true;
			time.on_sampled = !check.partial;
			time.on_ns = check.partial ? check.count : period_in(report, i, gate, span);
		}
	}
	/* Clearly more time off than there was is the sum of several threads'. */
	if (!time.on_known && (span || duration_of(report, gate, &duration_ns)) &&
	    (double)time.off_ns <= (double)duration_ns * (1 + LEAST_DIFFERENCE)) {
		time.on_known = true;
		time.on_ns = duration_ns - MIN(duration_ns, time.off_ns);
	}
	return time;
}

struct gp_error *report_check_memory(const struct report *report)
{
	const struct gp_recording_info *info = gp_recording_info(report->recording);

	for (uint32_t event = 0; event < info->n_events; event++)
		if (gp_recording_event(report->recording, event)->has_memory)
			return NULL;
	if (info->samples == 0)
		return NULL;
	return gp_error_new(GP_ERROR_USAGE, "record with --mem, or with -d for addresses alone",
			    "the recording has no data addresses, cache levels or latencies");
}

/* GLib aborts on text that is not UTF-8, and fnmatch() would misread operator[]. */
static bool matches_glob(const char *glob, const char *name)
{
	g_autofree char *valid_glob = g_utf8_make_valid(glob, -1);
	g_autofree char *valid_name = g_utf8_make_valid(name, -1);

	return g_pattern_match_simple(valid_glob, valid_name);
}

static bool is_named(const struct gp_frame_function *function, const char *name)
{
	const char *object = report_short_path(function->object), *colon = strchr(name, ':');
	size_t length;

	if (colon && colon[1] != ':' && strcmp(function->name, name) != 0) {
		length = (size_t)(colon - name);
		if (strncmp(object, name, length) != 0 &&
		    strncmp(function->object, name, length) != 0)
			return false;
		name = colon + 1;
	}
	/* A compiler's clones are NAME.constprop.0 and so on. */
	length = strlen(name);
	return (strncmp(function->name, name, length) == 0 &&
		strchr(".", function->name[length])) ||
	       matches_glob(name, function->name);
}

struct gp_error *report_find_functions(const struct report *report, const char *name,
				       GPtrArray *found)
{
	g_autoptr(GString) remedy = g_string_new(NULL);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	int hints = 0;

	for (uint32_t event = 0; gp_recording_event(report->recording, event); event++) {
		struct gp_profile_query query = { sizeof(query), event, report->gate,
						  .children = true, .fold_inlined = true };
		g_autoptr(report_view) view = gp_profile_rows(report->profile, &query);
		g_autoptr(GPtrArray) rows = report_order(report, view);

		for (size_t i = 0; i < rows->len; i++) {
			const struct gp_frame_function *function =
				((struct gp_profile_row *)rows->pdata[i])->frame->function;

			if (!function->known || !g_hash_table_add(seen, (void *)function))
				continue;
			if (is_named(function, name))
				g_ptr_array_add(found, (void *)function);
			else if (hints++ < 5)
				g_string_append_printf(remedy, "%s%s",
						       remedy->len ? ", " : "the most sampled are ",
						       function->name);
		}
	}
	if (found->len > 0)
		return NULL;
	return gp_error_new(GP_ERROR_NOT_FOUND, remedy->len ? remedy->str : NULL,
			    "no sample has a function '%s' on its stack", name);
}
