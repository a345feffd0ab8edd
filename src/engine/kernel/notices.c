/* What the programs send to user space: single spans, new --by rows, and the lives of processes. */
#include "engine/kernel/kernel.h"
#include "symbols/function.h"

#include <errno.h>

static int by_duration(const void *a, const void *b, void *unused)
{
	return (a > b) - (a < b);
}

/* For --top alone, the programs need send only spans that beat the longest so far. */
static void raise_the_bar(struct kernel *kernel, uint32_t gate, uint64_t duration_ns)
{
	GSequence *longest = g_hash_table_lookup(kernel->longest, GUINT_TO_POINTER(gate));

	if (!longest) {
		longest = g_sequence_new(NULL);
		g_hash_table_insert(kernel->longest, GUINT_TO_POINTER(gate), longest);
	}
	g_sequence_insert_sorted(longest, GSIZE_TO_POINTER(duration_ns), by_duration, NULL);
	if ((unsigned)g_sequence_get_length(longest) <= kernel->plan->top)
		return;
	g_sequence_remove(g_sequence_get_begin_iter(longest));
	TABLE_ITEM(kernel->gates, struct gate, gate)->deliver_from_ns =
		GPOINTER_TO_SIZE(g_sequence_get(g_sequence_get_begin_iter(longest)));
}

static void take_span(struct kernel *kernel, const struct span_notice *notice)
{
	uint64_t counts[GP_MAX_EVENTS] = { 0 };

	struct gp_span_record span = {
		.outcome = gp_outcome_reported(notice->outcome),
		.gate = notice->gate,
		.span = notice->number,
		.pid = notice->pid,
		.tid = notice->tid,
		.cpu = notice->cpu,
		.open_ns = notice->open_ns,
		.close_ns = notice->close_ns,
		.counts = counts,

	};

	if (kernel->config.rules)
		span.captured = (const void *)&notice->counts[kernel->config.columns];
	for (unsigned i = 0; i < kernel->plan->events->len; i++)
		if (kernel->column_of[i] != NO_COLUMN)
			counts[i] = MAX((int64_t)notice->counts[kernel->column_of[i]], 0);
	if (kernel->plan->top && !kernel->plan->wants_spans && span.outcome == GP_SPAN_CLOSED)
		raise_the_bar(kernel, span.gate, counts[0]);
	if (kernel->sink && kernel->sink->span)
		kernel->sink->span(kernel->sink->context, &span);
}

static const char *function_at(struct gp_object *object, uint64_t return_address)
{
	/* After a call that never returns, the return address is already the next function's. */
	return object ? gp_object_function_at(object, return_address - 1, &(uint64_t){ 0 }) : NULL;
}

static const char *name_caller(struct kernel *kernel, const struct row_notice *notice)
{
	uint64_t address = notice->key.caller, offset = 0;
	const struct origin *origin = notice->site < kernel->site_origins->len
					      ? kernel->site_origins->pdata[notice->site]
					      : NULL;
	struct gp_object *object = NULL;
	g_autofree char *place = NULL;
	const char *name;

	if ((int64_t)address < 0) {
		gp_error_free(gp_objects_open_kernel(kernel->plan->objects, NULL, &object));
		return g_intern_string(function_at(object, address) ?: "[kernel]");
	}
	/* In the probed object itself this needs no mapping, which a quick process takes with it.
	 */
	name = origin ? function_at(origin->object, address - notice->site_ip + origin->address)
		      : NULL;
	if (name)
		return g_intern_string(name);
	object =
		notice->pid ? kernel_object_at(kernel, (pid_t)notice->pid, address, &offset) : NULL;
	if (!object || !gp_object_address_of(object, offset, &address))
		return g_intern_static_string("[unknown]");
	name = function_at(object, address);
	if (!name) {
		g_autofree char *file = g_path_get_basename(gp_object_path(object));

		name = place = g_strdup_printf("%s:0x%" G_GINT64_MODIFIER "x", file, address);
	}
	return g_intern_string(name);
}

static void take_row(struct kernel *kernel, const struct row_notice *notice)
{
	const struct config *config = &kernel->config;
	struct named_row *row = g_new0(struct named_row, 1);
	g_autofree char *comm = g_strndup(notice->comm, sizeof(notice->comm));

	row->gate = notice->key.gate;
	row->context = notice->key.context;
	row->key.tid = notice->key.tid;
	row->key.cpu = notice->key.cpu;
	memcpy(row->key.values, notice->key.values, sizeof(row->key.values));
	if (config->by_thread || config->by_process) {
		row->key.pid = notice->key.pid;
		row->key.comm = g_intern_string(comm);
	}
	if (config->by_caller && row->gate != config->rows - 1)
		row->key.caller = name_caller(kernel, notice);
	g_hash_table_insert(kernel->rows, GUINT_TO_POINTER(notice->row), row);
}

static int take_notice(void *context, void *data, size_t size)
{
	struct kernel *kernel = context;
	uint32_t kind = *(const uint32_t *)data;

	if (kind == NOTICE_SPAN)
		take_span(kernel, data);
	else if (kind == NOTICE_ROW)
		take_row(kernel, data);
	else
		kernel_follow_notice(kernel, data);
	/* A target that sends faster than we read must not keep us from all else. */
	return kernel->board->stopped || ++kernel->notices_taken % 65536 ? 0 : -EAGAIN;
}

struct gp_error *kernel_listen(struct kernel *kernel)
{
	kernel->notices =
		ring_buffer__new(bpf_map__fd(kernel->bpf->maps.notices), take_notice, kernel, NULL);
	return kernel->notices ? NULL : gp_error_errno(errno, NULL, "cannot map the BPF ring");
}

void kernel_drain_notices(struct kernel *kernel)
{
	ring_buffer__consume(kernel->notices);
}
