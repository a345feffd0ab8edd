#include "result/result.h"

#include "base/output.h"
#include "result/call_log.h"

#include <math.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

static void label_clear(void *label)
{
	g_free(((struct gp_label *)label)->text);
}

GArray *gp_labels_new(void)
{
	GArray *labels = g_array_new(FALSE, FALSE, sizeof(struct gp_label));

	g_array_set_clear_func(labels, label_clear);
	return labels;
}

void gp_labels_add(GArray *labels, const char *name, const char *text)
{
	struct gp_label label = { g_intern_string(name), g_strdup(text), false };

	g_array_append_val(labels, label);
}

void gp_labels_add_number(GArray *labels, const char *name, int64_t number)
{
	struct gp_label label = { g_intern_string(name),
				  g_strdup_printf("%" G_GINT64_FORMAT, number), true };

	g_array_append_val(labels, label);
}

void gp_labels_extend(GArray *labels, const GArray *more)
{
	for (unsigned i = 0; i < more->len; i++) {
		struct gp_label label = *gp_label_at(more, i);

		label.text = g_strdup(label.text);
		g_array_append_val(labels, label);
	}
}

char *gp_labels_text(const GArray *labels)
{
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < labels->len; i++) {
		const struct gp_label *label = gp_label_at(labels, i);

		g_string_append_printf(text, "%s%s=%s", i ? " " : "", label->name,
				       !label->text		       ? "?"
				       : g_str_equal(label->text, "?") ? "\"?\""
								       : label->text);
	}
	return g_string_free(text, FALSE);
}

struct gp_result_span *gp_result_span_new(void)
{
	struct gp_result_span *span = g_new0(struct gp_result_span, 1);

	span->counts = g_array_new(FALSE, FALSE, sizeof(double));
	span->show = gp_labels_new();
	return span;
}

void gp_result_span_free(struct gp_result_span *span)
{
	if (!span)
		return;
	g_array_unref(span->counts);
	g_array_unref(span->show);
	gp_call_log_free(span->calls);
	g_free(span);
}

void gp_span_set(struct gp_result_span *span, unsigned event, double value)
{
	const double unknown = NAN;

	while (span->counts->len <= event)
		g_array_append_val(span->counts, unknown);
	g_array_index(span->counts, double, event) = value;
}

double gp_span_get(const struct gp_result_span *span, unsigned event)
{
	return event < span->counts->len ? g_array_index(span->counts, double, event) : NAN;
}

static void row_free(void *data)
{
	struct gp_row *row = data;

	g_clear_pointer(&row->parts_by_key, g_hash_table_unref);
	g_ptr_array_unref(row->parts);
	g_ptr_array_unref(row->top);
	g_ptr_array_unref(row->notes);
	g_array_unref(row->slowest);
	for (unsigned i = 0; i < row->n_values; i++)
		gp_histogram_free(row->values[i].per_span);
	g_free(row->values);
	gp_call_tree_free(row->tree);
	g_array_unref(row->key);
	g_free(row->comm);
	g_free(row->name);
	g_free(row);
}

static struct gp_row *row_new(struct gp_result *result, const char *name, struct gp_row *parent)
{
	const struct gp_row *sibling = parent ? gp_row_part(parent, 0) : NULL;
	struct gp_row *row = g_new0(struct gp_row, 1);

	row->result = result;
	row->name = g_strdup(name);
	row->key = gp_labels_new();
	row->parent = parent;
	row->parts = sibling ? g_ptr_array_ref(sibling->parts)
			     : g_ptr_array_new_with_free_func(row_free);
	row->top = sibling ? g_ptr_array_ref(sibling->top)
			   : g_ptr_array_new_with_free_func((GDestroyNotify)gp_result_span_free);
	row->notes = g_ptr_array_new_with_free_func(g_free);
	row->slowest = sibling ? g_array_ref(sibling->slowest)
			       : g_array_new(FALSE, FALSE, sizeof(struct gp_contribution));
	return row;
}

struct gp_result *gp_result_blank(void)
{
	struct gp_result *result = g_new0(struct gp_result, 1);

	result->pid = result->rank = -1;
	result->events = g_array_new(FALSE, FALSE, sizeof(struct gp_result_event));
	result->metrics = g_ptr_array_new_with_free_func(gp_result_metric_free);
	result->whole = row_new(result, "whole run", NULL);
	result->gates = g_ptr_array_new_with_free_func(row_free);
	result->gates_by_name = g_hash_table_new(g_str_hash, g_str_equal);
	result->runs = g_ptr_array_new_with_free_func((GDestroyNotify)gp_result_free);
	result->hosts = g_hash_table_new(NULL, NULL);
	return result;
}

/* x86 names its model; arm64 gives only a part number. */
static const char *read_cpu_model(void)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	const char *model = NULL;
	char line[256];

	while (file && !model && fgets(line, sizeof(line), file))
		if ((g_str_has_prefix(line, "model name") || g_str_has_prefix(line, "CPU part")) &&
		    strchr(line, ':'))
			model = g_intern_string(g_strstrip(strchr(line, ':') + 1));
	if (file)
		fclose(file);
	return model;
}

static const struct gp_result_machine *this_machine(void)
{
	static struct gp_result_machine machine;
	static gsize known;
	struct utsname names = { 0 };

	if (g_once_init_enter(&known)) {
		uname(&names);
		machine.cpu = read_cpu_model();
		machine.arch = g_intern_string(names.machine);
		machine.kernel = g_intern_string(names.release);
		machine.cpus = (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
		g_once_init_leave(&known, 1);
	}
	return &machine;
}

struct gp_result *gp_result_new(const char *engine, char *const *command)
{
	struct gp_result *result = gp_result_blank();

	result->engine = g_intern_string(engine);
	result->command = g_strdupv((char **)command);
	result->machine = *this_machine();
	result->host = g_intern_string(g_get_host_name());
	result->pid = getpid();
	result->rank = gp_own_rank();
	return result;
}

struct gp_result *gp_result_like(const struct gp_result *other)
{
	struct gp_result *result = gp_result_blank();

	result->engine = other->engine;
	result->command = g_strdupv(other->command);
	result->exited = other->exited;
	result->exit_status = other->exit_status;
	result->machine = other->machine;
	result->host = other->host;
	result->target = other->target;
	result->tree_arguments = other->tree_arguments;
	result->date = other->date;
	result->pid = other->pid;
	result->rank = other->rank;
	result->time_ns = other->time_ns;
	result->holds_memory = other->holds_memory;
	g_array_append_vals(result->events, other->events->data, other->events->len);
	gp_result_adopt_metrics(result, other);
	return result;
}

void gp_result_free(struct gp_result *result)
{
	if (!result)
		return;
	g_hash_table_unref(result->hosts);
	g_ptr_array_unref(result->runs);
	g_hash_table_unref(result->gates_by_name);
	g_ptr_array_unref(result->gates);
	row_free(result->whole);
	g_ptr_array_unref(result->metrics);
	g_array_unref(result->events);
	g_strfreev(result->command);
	g_free(result);
}

int gp_result_event_index(const struct gp_result *result, const char *name)
{
	for (unsigned i = 0; i < result->events->len; i++)
		if (g_str_equal(gp_result_event_at(result, i)->name, name))
			return (int)i;
	return -1;
}

void gp_result_event_identify(struct gp_result_event *event, struct gp_identity is)
{
	struct gp_identity named = gp_identity_of_name(event->name);

	event->is = is;
	event->name_misleads = gp_identity_text(&is) != gp_identity_text(&named);
}

unsigned gp_result_add_event(struct gp_result *result, struct gp_result_event event)
{
	int index = gp_result_event_index(result, event.name);

	if (index >= 0)
		return index;
	event.name = g_intern_string(event.name);
	event.unit = g_intern_string(event.unit ? event.unit : "");
	event.covers = g_intern_string(event.covers);
	event.scale = event.scale > 0 ? event.scale : 1;
	gp_result_event_identify(&event,
				 event.is.levels ? event.is : gp_identity_of_name(event.name));
	g_array_append_val(result->events, event);
	return result->events->len - 1;
}

struct gp_row *gp_result_gate_named(struct gp_result *result, const char *name)
{
	struct gp_row *row = g_hash_table_lookup(result->gates_by_name, name);

	if (!row) {
		row = row_new(result, name, NULL);
		g_ptr_array_add(result->gates, row);
		g_hash_table_insert(result->gates_by_name, row->name, row);
	}
	return row;
}

struct gp_row *gp_row_part_keyed(struct gp_row *row, const GArray *key)
{
	g_autofree char *name = gp_labels_text(key);
	struct gp_row *part;

	if (!row->parts_by_key)
		row->parts_by_key = g_hash_table_new(g_str_hash, g_str_equal);
	part = g_hash_table_lookup(row->parts_by_key, name);
	if (!part) {
		part = row_new(row->result, name, row);
		gp_labels_extend(part->key, key);
		g_ptr_array_add(row->parts, part);
		g_hash_table_insert(row->parts_by_key, part->name, part);
	}
	return part;
}

const struct gp_row *gp_row_twin(const struct gp_result *result, const struct gp_row *like)
{
	const struct gp_row *parent;

	if (!like->parent)
		return gp_row_is_whole(like) ? result->whole
					     : gp_result_find_gate(result, like->name);
	parent = gp_row_is_whole(like) ? result->whole
				       : gp_result_find_gate(result, like->parent->name);
	if (!parent || !parent->parts_by_key)
		return NULL;
	return g_hash_table_lookup(parent->parts_by_key, like->name);
}

GPtrArray *gp_result_rows(const struct gp_result *result)
{
	GPtrArray *rows = g_ptr_array_new();

	for (unsigned i = 0; i <= result->gates->len; i++) {
		struct gp_row *row =
			i < result->gates->len ? result->gates->pdata[i] : result->whole;

		g_ptr_array_add(rows, row);
		g_ptr_array_extend(rows, row->parts, NULL, NULL);
	}
	return rows;
}

const struct gp_value *gp_row_at(const struct gp_row *row, int event)
{
	static const struct gp_value absent = { .standing = GP_ABSENT };

	if (event >= 0 && (unsigned)event < row->n_values)
		return &row->values[event];
	if (row->parent && gp_row_at(row->parent, event)->standing == GP_NOT_SUPPORTED)
		return gp_row_at(row->parent, event);
	return &absent;
}

const struct gp_value *gp_row_named(const struct gp_row *row, const char *event)
{
	return gp_row_at(row, gp_result_event_index(row->result, event));
}

/* A part stores nothing for the last events if the machine lacks them: its parent speaks for it. */
static unsigned values_needed(const struct gp_row *row)
{
	unsigned count = row->result->events->len;

	while (row->parent && count &&
	       gp_row_at(row->parent, (int)count - 1)->standing == GP_NOT_SUPPORTED)
		count--;
	return count;
}

struct gp_value *gp_row_slot(struct gp_row *row, unsigned event)
{
	if (event >= row->n_values) {
		unsigned count = MAX(event + 1, values_needed(row));

		row->values = g_renew(struct gp_value, row->values, count);
		for (; row->n_values < count; row->n_values++)
			row->values[row->n_values] = *gp_row_at(row, (int)row->n_values);
	}
	return &row->values[event];
}

void gp_value_forget(struct gp_value *value, enum gp_standing standing, const char *reason)
{
	gp_histogram_free(value->per_span);
	*value = (struct gp_value){ .standing = standing, .reason = g_intern_string(reason) };
}

void gp_value_add_spans(struct gp_value *value, const struct gp_histogram *per_span)
{
	if (!per_span || !per_span->count)
		return;
	if (!value->per_span)
		value->per_span = gp_histogram_new();
	gp_histogram_merge(value->per_span, per_span);
}

static const char uncertain[] = "the probes' cost varied by more than a tenth of what is left";

void gp_value_judge_uncertainty(struct gp_value *value)
{
	bool too_uncertain = value->uncertainty > value->total / 10;

	if (value->standing == GP_MEASURED || !g_strcmp0(value->reason, uncertain)) {
		value->standing = too_uncertain ? GP_ESTIMATED : GP_MEASURED;
		value->reason = too_uncertain ? uncertain : NULL;
	}
}

void gp_value_judge(struct gp_value *value, const char *reason)
{
	static const char shared[] = "the counter was shared with other events";
	bool partial = value->running_ns < value->enabled_ns;

	if (!g_strcmp0(reason, shared) || !g_strcmp0(reason, uncertain))
		reason = NULL;
	value->coverage = partial ? (double)value->running_ns / (double)value->enabled_ns : 1;
	value->standing = partial || reason ? GP_ESTIMATED : GP_MEASURED;
	value->reason = g_intern_string(partial && !reason ? shared : reason);
	if (partial && !value->running_ns) {
		value->standing = GP_NOT_COUNTED;
		value->reason = reason ? value->reason : "its counter was never scheduled";
	}
	gp_value_judge_uncertainty(value);
}

struct gp_value *gp_row_count(struct gp_row *row, unsigned event, const struct gp_reading *reading)
{
	struct gp_value *value = gp_row_slot(row, event);
	const char *reason = value->standing == GP_ESTIMATED ? value->reason : NULL;
	double scale = gp_result_event_at(row->result, event)->scale;
	long double stretch = 1;

	if (reading->running_ns && reading->running_ns < reading->enabled_ns)
		stretch = (long double)reading->enabled_ns / reading->running_ns;
	value->total += (reading->estimate ?: roundl(reading->total * stretch)) * scale;
	value->uncertainty += round(reading->uncertainty * (double)stretch) * scale;
	value->raw += reading->raw;
	value->enabled_ns += reading->enabled_ns;
	value->running_ns += reading->running_ns;
	value->skew_ns = MAX(value->skew_ns, reading->skew_ns);
	value->cost = MAX(value->cost, reading->cost);
	gp_value_add_spans(value, reading->per_span);
	gp_value_judge(value, reading->reason ? reading->reason : reason);
	return value;
}

void gp_row_miss(struct gp_row *row, unsigned event, enum gp_standing standing, const char *reason)
{
	const struct gp_value *value = gp_row_at(row, (int)event);

	if (!gp_value_known(value) &&
	    !(standing == GP_NOT_SUPPORTED && value->standing == standing))
		gp_value_forget(gp_row_slot(row, event), standing,
				reason ? reason : "it was not counted");
}

void gp_row_add_note(struct gp_row *row, const char *format, ...)
{
	g_autofree char *note = NULL;
	va_list args;

	va_start(args, format);
	note = g_strdup_vprintf(format, args);
	va_end(args);
	if (row->notes->len < GP_MAX_NOTES &&
	    !g_ptr_array_find_with_equal_func(row->notes, note, g_str_equal, NULL))
		g_ptr_array_add(row->notes, g_steal_pointer(&note));
}

double gp_row_share(const struct gp_row *row, unsigned event)
{
	const struct gp_row *around = row->parent ? row->parent : row->result->whole;
	const struct gp_value *part = gp_row_at(row, (int)event);
	const struct gp_value *all = gp_row_at(around, (int)event);

	if (row == around || !gp_value_known(part) || !gp_value_known(all) ||
	    all->total <= part->whole_before)
		return NAN;
	return (double)(part->total / (all->total - part->whole_before));
}

const char *gp_row_covers(const struct gp_row *row, unsigned event)
{
	const char *covers = gp_row_at(row, (int)event)->covers;

	return covers ? covers : gp_result_event_at(row->result, event)->covers;
}

double gp_row_quantile(const struct gp_row *row, unsigned event, double share)
{
	const struct gp_value *value = gp_row_at(row, (int)event);

	if (!gp_value_known(value) || !value->per_span)
		return NAN;
	return (double)gp_histogram_quantile(value->per_span, share) *
	       gp_result_event_at(row->result, event)->scale;
}

double gp_row_duration(const struct gp_row *row)
{
	const struct gp_value *value = gp_row_named(row, GP_DURATION);

	return gp_value_known(value) ? (double)value->total : 0;
}

static int context_depth(const char *context)
{
	return !g_strcmp0(context, "hardirq") ? 2 : !g_strcmp0(context, "softirq");
}

/* Places and contexts have an order of their own; other keys do not. */
static int compare_labels(const struct gp_label *a, const struct gp_label *b)
{
	if (g_str_equal(a->name, "context"))
		return context_depth(a->text) - context_depth(b->text);
	if (g_strv_contains((const char *[]){ "cpu", "core", "socket", NULL }, a->name) &&
	    a->text && b->text)
		return strverscmp(a->text, b->text);
	return 0;
}

static int compare_parts(const void *left, const void *right)
{
	const struct gp_row *a = *(struct gp_row *const *)left;
	const struct gp_row *b = *(struct gp_row *const *)right;

	for (unsigned i = 0; i < MIN(a->key->len, b->key->len); i++) {
		int order = compare_labels(gp_label_at(a->key, i), gp_label_at(b->key, i));

		if (order)
			return order;
	}
	if (gp_row_duration(a) != gp_row_duration(b))
		return gp_row_duration(a) < gp_row_duration(b) ? 1 : -1;
	return strverscmp(a->name, b->name);
}

static int compare_spans(const void *left, const void *right, void *event)
{
	double a = gp_span_get(*(struct gp_result_span *const *)left, *(int *)event);
	double b = gp_span_get(*(struct gp_result_span *const *)right, *(int *)event);

	return (a < b) - (a > b);
}

void gp_row_sort_top(struct gp_row *row)
{
	int duration = gp_result_event_index(row->result, GP_DURATION);

	g_ptr_array_sort_with_data(row->top, compare_spans, &duration);
}

void gp_result_finish(struct gp_result *result)
{
	g_ptr_array_sort(result->whole->parts, compare_parts);
	for (unsigned i = 0; i < result->gates->len; i++) {
		struct gp_row *gate = result->gates->pdata[i];

		g_ptr_array_sort(gate->parts, compare_parts);
		gp_row_sort_top(gate);
	}
}
