/* Results out of results: the sum of many, the mean of runs, the interval between snapshots. */
#include "result/result.h"

#include "result/call_log.h"

#include <math.h>

#define SLOWEST_KEPT 5

char *gp_origin_name(const char *host, int64_t pid, int64_t rank)
{
	if (!host)
		host = "an unknown host";
	if (rank < 0 && pid < 0)
		return g_strdup(host);
	return g_strdup_printf("%s %" G_GINT64_FORMAT " on %s", rank < 0 ? "pid" : "rank",
			       rank < 0 ? pid : rank, host);
}

static void copy_value(struct gp_value *into, const struct gp_value *from)
{
	*into = *from;
	into->per_span = NULL;
	gp_value_add_spans(into, from->per_span);
}

/* `weight` is the share of the spans that `from` brings. */
static void add_value(struct gp_value *into, const struct gp_value *from, double weight)
{
	double least_coverage = MIN(into->coverage, from->coverage);
	bool both_timed = into->enabled_ns && from->enabled_ns;
	struct gp_value certain = *from;

	if (!gp_value_known(into) && !gp_value_known(from)) {
		if (from->standing > into->standing)
			gp_value_forget(into, from->standing, from->reason);
		return;
	}
	/* A sum with a hole in it would pass for a smaller count. */
	if (!gp_value_known(into) || !gp_value_known(from)) {
		gp_value_forget(into, GP_NOT_COUNTED, "only some of the results measured it");
		return;
	}
	into->total += from->total;
	into->raw += from->raw;
	/* An error in the cost has the same sign in every result, so none of it cancels. */
	into->uncertainty += from->uncertainty;
	into->enabled_ns += from->enabled_ns;
	into->running_ns += from->running_ns;
	into->coverage = both_timed ? MIN(1, (double)into->running_ns / (double)into->enabled_ns)
				    : least_coverage;
	into->skew_ns = MAX(into->skew_ns, from->skew_ns);
	into->cost += (from->cost - into->cost) * weight;
	into->spread = hypot(into->spread, from->spread);
	gp_value_add_spans(into, from->per_span);
	/* The sum is marked for its own uncertainty, and for any other reason that a part has. */
	certain.uncertainty = 0;
	gp_value_judge_uncertainty(&certain);
	if (certain.standing == GP_ESTIMATED) {
		into->standing = GP_ESTIMATED;
		into->reason = certain.reason;
	}
	gp_value_judge_uncertainty(into);
}

static struct gp_result_span *copy_span(const struct gp_result_span *span,
					const struct gp_result *from, const struct gp_result *into)
{
	struct gp_result_span *copy = gp_result_span_new();

	copy->number = span->number;
	copy->pid = span->pid;
	copy->tid = span->tid;
	copy->time_ns = span->time_ns;
	copy->end_ns = span->end_ns;
	copy->source = span->source;
	copy->calls = gp_call_log_ref(span->calls);
	gp_labels_extend(copy->show, span->show);
	for (unsigned i = 0; i < from->events->len; i++)
		gp_span_set(copy, gp_result_event_index(into, gp_result_event_at(from, i)->name),
			    gp_span_get(span, i));
	return copy;
}

static void add_top(struct gp_row *into, const struct gp_row *from)
{
	const struct gp_result *origin = from->result;
	unsigned keep = MAX(into->top->len, from->top->len);

	for (unsigned i = 0; i < from->top->len; i++) {
		struct gp_result_span *span = copy_span(from->top->pdata[i], origin, into->result);

		if (into->result->merged && !span->source) {
			g_autofree char *name =
				gp_origin_name(origin->host, origin->pid, origin->rank);

			span->source = g_intern_string(name);
		}
		g_ptr_array_add(into->top, span);
	}
	gp_row_sort_top(into);
	g_ptr_array_set_size(into->top, (int)keep);
}

static void offer_slowest(struct gp_row *row, const struct gp_contribution *offer)
{
	unsigned place = 0;

	while (place < row->slowest->len &&
	       g_array_index(row->slowest, struct gp_contribution, place).duration_ns >=
		       offer->duration_ns)
		place++;
	g_array_insert_vals(row->slowest, place, offer, 1);
	g_array_set_size(row->slowest, MIN(row->slowest->len, SLOWEST_KEPT));
}

static void add_slowest(struct gp_row *into, const struct gp_row *from)
{
	const struct gp_result *origin = from->result;

	for (unsigned i = 0; i < from->slowest->len; i++)
		offer_slowest(into, &g_array_index(from->slowest, struct gp_contribution, i));
	if (!origin->merged && gp_row_duration(from) > 0)
		offer_slowest(into,
			      &(struct gp_contribution){ origin->host, origin->pid, origin->rank,
							 gp_row_duration(from), from->spans });
}

static void add_row(struct gp_row *into, const struct gp_row *from)
{
	bool is_new = !into->n_values;
	double weight = from->spans > 0 ? from->spans / (into->spans + from->spans) : 0;

	for (unsigned i = 0; i < into->result->events->len; i++) {
		const struct gp_value *value =
			gp_row_named(from, gp_result_event_at(into->result, i)->name);

		if (value->standing == GP_NOT_SUPPORTED &&
		    gp_row_at(into, (int)i)->standing == GP_NOT_SUPPORTED)
			continue;
		if (is_new)
			copy_value(gp_row_slot(into, i), value);
		else
			add_value(gp_row_slot(into, i), value, weight);
	}
	into->spans += from->spans;
	into->unclosed += from->unclosed;
	into->missed += from->missed;
	into->rejected += from->rejected;
	into->undelivered += from->undelivered;
	into->overlapped += from->overlapped;
	if (!into->missing)
		into->missing = from->missing;
	if (!into->mark)
		into->mark = from->mark;
	if (!into->comm)
		into->comm = g_strdup(from->comm);
	for (unsigned i = 0; i < from->notes->len; i++)
		gp_row_add_note(into, "%s", gp_row_note(from, i));
	if (from->tree)
		gp_row_add_tree(into, from);
}

static bool split_alike(const struct gp_row *a, const struct gp_row *b)
{
	const struct gp_row *left = gp_row_part(a, 0);
	const struct gp_row *right = gp_row_part(b, 0);

	if (!left || !right)
		return left == right || !(left ? b : a)->spans;
	for (unsigned i = 0; i < left->key->len; i++)
		if (!gp_row_key(right, gp_label_at(left->key, i)->name))
			return false;
	return left->key->len == right->key->len;
}

static void add_gate(struct gp_row *into, const struct gp_row *from)
{
	if (!split_alike(into, from))
		gp_row_add_note(into, "the results were not all split by the same keys, so the "
				      "parts do not add up");
	add_row(into, from);
	add_top(into, from);
	if (into->result->merged)
		add_slowest(into, from);
	for (unsigned i = 0; i < from->parts->len; i++)
		add_row(gp_row_part_keyed(into, gp_row_part(from, i)->key), gp_row_part(from, i));
}

static bool measured_anywhere(const struct gp_result *result, int event)
{
	for (unsigned i = 0; i < result->gates->len; i++)
		if (gp_value_known(gp_row_at(gp_result_gate(result, i), event)))
			return true;
	return gp_value_known(gp_row_at(result->whole, event));
}

/* An event that a result did not measure has no unit there. */
static struct gp_error *agree_on_units(struct gp_result *sum, const struct gp_result *from)
{
	for (unsigned i = 0; i < from->events->len; i++) {
		const struct gp_result_event *theirs = gp_result_event_at(from, i);
		int index = gp_result_event_index(sum, theirs->name);
		struct gp_result_event *ours =
			index < 0 ? NULL
				  : &g_array_index(sum->events, struct gp_result_event, index);

		if (!ours || (ours->unit == theirs->unit && ours->scale == theirs->scale) ||
		    !measured_anywhere(from, (int)i))
			continue;
		if (measured_anywhere(sum, index))
			return gp_error_new(GP_ERROR_FORMAT, "merge results of the same events",
					    "its '%s' has another unit or scale", theirs->name);
		*ours = *theirs;
	}
	return NULL;
}

static void add_result(struct gp_result *sum, const struct gp_result *from)
{
	for (unsigned i = 0; i < from->events->len; i++)
		gp_result_add_event(sum, *gp_result_event_at(from, i));
	gp_result_adopt_metrics(sum, from);
	if (from->exited && !sum->exit_status)
		sum->exit_status = from->exit_status;
	sum->exited |= from->exited;
	sum->holds_memory |= from->holds_memory;
	sum->overhead_ns += from->overhead_ns;
	sum->target_cpu_ns += from->target_cpu_ns;
	sum->time_ns = MAX(sum->time_ns, from->time_ns);
	add_gate(sum->whole, from->whole);
	for (unsigned i = 0; i < from->gates->len; i++)
		add_gate(gp_result_gate_named(sum, gp_result_gate(from, i)->name),
			 gp_result_gate(from, i));
}

/* Ranks may well run different code, so the sum stands; but it must not pass for that of all. */
static void note_uneven_gates(struct gp_result *sum, const struct gp_result *from,
			      unsigned gates_before)
{
	for (unsigned i = 0; i < sum->gates->len; i++) {
		struct gp_row *gate = sum->gates->pdata[i];

		if (i >= gates_before || !gp_result_find_gate(from, gate->name))
			gp_row_add_note(gate, "only some of the results have this gate; the others "
					      "count as 0");
	}
}

struct gp_error *gp_result_accumulate(struct gp_result *sum, const struct gp_result *from)
{
	unsigned events = sum->events->len;

	GP_TRY(agree_on_units(sum, from));
	for (unsigned i = 0; i < from->events->len; i++)
		events += gp_result_event_index(sum, gp_result_event(from, i)) < 0;
	if (events > GP_MAX_RESULT_EVENTS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "the results have more than %d events",
				    GP_MAX_RESULT_EVENTS);
	add_result(sum, from);
	return NULL;
}

/* Ranks on one host each saw the whole socket's count, so their sum would count it twice. */
static void drop_shared_counts(struct gp_result *sum, const struct gp_result *from)
{
	g_autoptr(GPtrArray) rows = gp_result_rows(from);

	for (unsigned i = 0; i < rows->len; i++) {
		struct gp_row *row = (struct gp_row *)gp_row_twin(sum, rows->pdata[i]);

		for (unsigned event = 0; row && event < sum->events->len; event++) {
			const char *covers = gp_row_covers(row, event);

			if (covers && gp_value_known(gp_row_at(row, (int)event)) &&
			    !g_str_equal(covers, "process") && !g_str_equal(covers, "cpu"))
				gp_value_forget(gp_row_slot(row, event), GP_NOT_COUNTED,
						"it counts more than one rank's work, and ranks "
						"shared a host");
		}
	}
}

/* Keeps of the origin only what all inputs share. */
static void blend_origin(struct gp_result *sum, const struct gp_result *from)
{
	if (sum->machine.cpu != from->machine.cpu || sum->machine.arch != from->machine.arch)
		gp_row_add_note(sum->whole, "merged from different kinds of machine");
	if (sum->engine != from->engine)
		sum->engine = "mixed";
	if (sum->target != from->target)
		sum->target = NULL;
	if (sum->tree_arguments != from->tree_arguments)
		sum->tree_arguments = NULL;
	if (sum->host != from->host)
		sum->host = NULL;
	sum->pid = sum->rank = -1;
}

struct gp_error *gp_result_merge(struct gp_result **sum, const struct gp_result *from)
{
	if (!*sum) {
		*sum = gp_result_like(from);
		(*sum)->merged = MAX(from->merged, 1);
		add_result(*sum, from);
	} else {
		unsigned gates = (*sum)->gates->len;

		GP_TRY(gp_result_accumulate(*sum, from));
		note_uneven_gates(*sum, from, gates);
		(*sum)->merged += MAX(from->merged, 1);
	}
	blend_origin(*sum, from);
	if (from->runs->len > 1)
		gp_row_add_note((*sum)->whole, "a mean of runs counts once in the totals, but with "
					       "every run's spans in percentiles and histograms");
	if (from->rank >= 0 && !g_hash_table_add((*sum)->hosts, (void *)from->host))
		drop_shared_counts(*sum, from);
	return NULL;
}

static double standard_error(const struct gp_row *mean, unsigned event)
{
	const GPtrArray *runs = mean->result->runs;
	const char *name = gp_result_event_at(mean->result, event)->name;
	long double squares = 0;

	for (unsigned i = 0; i < runs->len; i++) {
		const struct gp_row *row = gp_row_twin(runs->pdata[i], mean);
		long double total = row ? gp_row_named(row, name)->total : 0;

		squares += powl(total - gp_row_at(mean, (int)event)->total, 2);
	}
	return runs->len < 2 ? 0 : (double)sqrtl(squares / (runs->len - 1) / runs->len);
}

/* The histograms stay pooled: a percentile of all spans says more than a mean of percentiles. */
static void divide_row(struct gp_row *row, unsigned runs)
{
	if (row->tree)
		gp_call_tree_divide(row->tree, runs);
	row->spans /= runs;
	row->unclosed /= runs;
	row->missed /= runs;
	row->rejected /= runs;
	row->undelivered /= runs;
	row->overlapped /= runs;
	for (unsigned i = 0; i < row->n_values; i++) {
		struct gp_value *value = gp_row_slot(row, i);

		value->total /= runs;
		value->raw /= runs;
		value->uncertainty /= runs;
		value->enabled_ns /= runs;
		value->running_ns /= runs;
		value->spread = standard_error(row, i);
	}
}

struct gp_result *gp_result_mean(struct gp_result **runs, size_t count)
{
	struct gp_result *mean = count ? gp_result_like(runs[0]) : gp_result_blank();
	g_autoptr(GPtrArray) rows = NULL;

	for (size_t i = 0; i < count; i++) {
		unsigned gates = mean->gates->len;

		add_result(mean, runs[i]);
		if (i)
			note_uneven_gates(mean, runs[i], gates);
		g_ptr_array_add(mean->runs, runs[i]);
	}
	rows = gp_result_rows(mean);
	for (unsigned i = 0; count && i < rows->len; i++)
		divide_row(rows->pdata[i], count);
	mean->overhead_ns /= (double)MAX(count, 1);
	mean->target_cpu_ns /= (double)MAX(count, 1);
	gp_result_finish(mean);
	return mean;
}

static uint64_t gain(uint64_t now, uint64_t before)
{
	return now - MIN(now, before);
}

static void subtract_value(struct gp_value *value, const struct gp_value *before, double scale)
{
	/* Each total was scaled by its own coverage, and the interval has a third. */
	long double counted = value->total * value->coverage - before->total * before->coverage;
	bool scaled = value->coverage < 1 || before->coverage < 1;

	if (value->per_span && before->per_span) {
		g_autoptr(gp_histogram) now = g_steal_pointer(&value->per_span);
		g_autoptr(gp_histogram) since = gp_histogram_since(now, before->per_span);

		gp_value_add_spans(value, since);
	}
	/* It has its share of the error, and all of what a new estimate of the cost changed. */
	if (value->raw > 0)
		value->uncertainty = MAX(
			value->uncertainty - before->uncertainty,
			round(value->uncertainty * (double)MAX(1 - before->raw / value->raw, 0)));
	value->raw = MAX(value->raw - before->raw, 0);
	value->enabled_ns = gain(value->enabled_ns, before->enabled_ns);
	value->running_ns = gain(value->running_ns, before->running_ns);
	gp_value_judge(value, value->reason);
	value->total = MAX(counted, 0);
	if (scaled && value->coverage > 0)
		value->total = roundl(value->total / value->coverage / scale) * scale;
	gp_value_judge_uncertainty(value);
}

static void subtract_row(struct gp_row *row, const struct gp_row *before)
{
	row->spans = MAX(row->spans - before->spans, 0);
	row->unclosed = MAX(row->unclosed - before->unclosed, 0);
	row->missed = MAX(row->missed - before->missed, 0);
	row->rejected = MAX(row->rejected - before->rejected, 0);
	row->undelivered = MAX(row->undelivered - before->undelivered, 0);
	row->overlapped = MAX(row->overlapped - before->overlapped, 0);
	for (unsigned i = row->notes->len; i-- > 0;)
		if (g_ptr_array_find_with_equal_func(before->notes, row->notes->pdata[i],
						     g_str_equal, NULL))
			g_ptr_array_remove_index(row->notes, i);
	for (unsigned i = 0; i < row->n_values; i++) {
		const struct gp_result_event *event = gp_result_event_at(row->result, i);
		const struct gp_value *earlier = gp_row_named(before, event->name);

		if (gp_value_known(gp_row_slot(row, i)) && gp_value_known(earlier))
			subtract_value(gp_row_slot(row, i), earlier, event->scale);
	}
}

/* An interval lists the spans that have newly made the top. */
static void drop_old_top(struct gp_row *row, const struct gp_row *before)
{
	g_autoptr(GHashTable) old = g_hash_table_new(g_int64_hash, g_int64_equal);

	for (unsigned i = 0; i < before->top->len; i++)
		g_hash_table_add(old, &((struct gp_result_span *)before->top->pdata[i])->number);
	for (unsigned i = row->top->len; i-- > 0;)
		if (g_hash_table_contains(old,
					  &((struct gp_result_span *)row->top->pdata[i])->number))
			g_ptr_array_remove_index(row->top, i);
}

struct gp_result *gp_result_interval(const struct gp_result *now, const struct gp_result *before)
{
	struct gp_result *interval = gp_result_like(now);
	g_autoptr(GPtrArray) rows = NULL;

	interval->is_interval = true;
	add_result(interval, now);
	if (before) {
		interval->overhead_ns = MAX(now->overhead_ns - before->overhead_ns, 0);
		interval->target_cpu_ns = MAX(now->target_cpu_ns - before->target_cpu_ns, 0);
	}
	rows = gp_result_rows(interval);
	for (unsigned i = 0; before && i < rows->len; i++) {
		const struct gp_row *earlier = gp_row_twin(before, rows->pdata[i]);

		if (!earlier)
			continue;
		subtract_row(rows->pdata[i], earlier);
		if (earlier->top->len)
			drop_old_top(rows->pdata[i], earlier);
	}
	gp_result_finish(interval);
	return interval;
}

struct gp_result *gp_result_rising(const struct gp_result *now, const struct gp_result *before)
{
	struct gp_result *rising = gp_result_like(now);
	g_autoptr(GPtrArray) rows = NULL;

	add_result(rising, now);
	rows = gp_result_rows(rising);
	for (unsigned i = 0; before && i < rows->len; i++) {
		struct gp_row *row = rows->pdata[i];
		const struct gp_row *earlier = gp_row_twin(before, row);

		for (unsigned event = 0; earlier && event < row->n_values; event++) {
			struct gp_value *value = gp_row_slot(row, event);

			if (gp_value_known(value))
				value->total =
					MAX(value->total,
					    gp_row_named(earlier, gp_result_event(rising, event))
						    ->total);
		}
	}
	return rising;
}
