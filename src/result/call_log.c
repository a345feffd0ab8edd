#include "result/call_log.h"

static guint hash_key(const void *pointer)
{
	const struct gp_call_key *key = pointer;

	return (uintptr_t)key->name * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean same_key(const void *left, const void *right)
{
	const struct gp_call_key *a = left, *b = right;

	return a->name == b->name && a->object == b->object && a->kind == b->kind;
}

struct gp_call_log *gp_call_log_new(void)
{
	struct gp_call_log *log = g_atomic_rc_box_new0(struct gp_call_log);

	log->functions = g_array_new(FALSE, FALSE, sizeof(struct gp_call_key));
	log->calls = g_array_new(FALSE, FALSE, sizeof(struct gp_logged_call));
	log->function_numbers = g_hash_table_new_full(hash_key, same_key, g_free, NULL);
	log->open_calls = g_array_new(FALSE, FALSE, sizeof(unsigned));
	return log;
}

struct gp_call_log *gp_call_log_ref(struct gp_call_log *log)
{
	return log ? g_atomic_rc_box_acquire(log) : NULL;
}

static void clear_log(void *pointer)
{
	struct gp_call_log *log = pointer;

	g_array_unref(log->functions);
	g_array_unref(log->calls);
	g_hash_table_unref(log->function_numbers);
	g_array_unref(log->open_calls);
}

void gp_call_log_free(struct gp_call_log *log)
{
	if (log)
		g_atomic_rc_box_release_full(log, clear_log);
}

static uint32_t function_number(struct gp_call_log *log, struct gp_call_key function)
{
	void *number;

	if (g_hash_table_lookup_extended(log->function_numbers, &function, NULL, &number))
		return GPOINTER_TO_UINT(number);
	g_hash_table_insert(log->function_numbers, g_memdup2(&function, sizeof(function)),
			    GUINT_TO_POINTER(log->functions->len));
	g_array_append_val(log->functions, function);
	return log->functions->len - 1;
}

void gp_call_log_enter(struct gp_call_log *log, struct gp_call_key function, uint64_t time_ns)
{
	struct gp_logged_call call = { .start_ns = MAX(time_ns, log->latest_ns),
				       .function = function_number(log, function),
				       .depth = log->open_calls->len + 1 };

	log->latest_ns = call.start_ns;
	g_array_append_val(log->open_calls, log->calls->len);
	g_array_append_val(log->calls, call);
}

void gp_call_log_leave(struct gp_call_log *log, uint64_t time_ns)
{
	struct gp_logged_call *call;
	unsigned index;

	if (!log->open_calls->len)
		return;
	index = g_array_index(log->open_calls, unsigned, log->open_calls->len - 1);
	g_array_set_size(log->open_calls, log->open_calls->len - 1);
	log->latest_ns = MAX(time_ns, log->latest_ns);
	call = &g_array_index(log->calls, struct gp_logged_call, index);
	call->duration_ns = log->latest_ns - call->start_ns;
	call->below = log->calls->len - index - 1;
}

void gp_call_log_finish(struct gp_call_log *log, uint64_t time_ns)
{
	while (log->open_calls->len)
		gp_call_log_leave(log, time_ns);
	log->duration_ns = MAX(time_ns, log->latest_ns);
	g_hash_table_remove_all(log->function_numbers);
}

const char *gp_call_log_mark(const struct gp_call_log *log)
{
	return log->lost ? "the ring of calls overran, so some calls of the span are missing"
			 : log->mark;
}

double gp_call_log_error_ns(const struct gp_call_log *log, double calls)
{
	return log->call_error_ns * calls;
}
