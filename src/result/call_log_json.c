/* A span may hold a million calls, so each is four numbers, and names stand once. */
#include "result/call_log.h"
#include "result/json_read.h"

enum column {
	FUNCTION,
	DEPTH,
	START,
	DURATION,
	COLUMNS
};

void gp_call_log_write(struct gp_json *json, const struct gp_call_log *log)
{
	gp_json_object(json, "calls");
	gp_json_unsigned(json, "duration_ns", log->duration_ns);
	gp_json_bool(json, "overran", log->lost);
	gp_json_unsigned(json, "lost", log->lost);
	gp_json_optional_text(json, "reason", gp_call_log_mark(log));
	gp_json_number(json, "call_uncertainty", log->call_error_ns);
	gp_json_array(json, "functions");
	for (unsigned i = 0; i < log->functions->len; i++) {
		const struct gp_call_key *key =
			&g_array_index(log->functions, struct gp_call_key, i);

		gp_json_object(json, NULL);
		gp_json_one_line(json);
		gp_call_key_write(json, *key);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_array(json, "order");
	gp_json_one_line(json);
	for (unsigned i = 0; i < log->calls->len; i++) {
		const struct gp_logged_call *call = gp_call_log_at(log, i);

		gp_json_array(json, NULL);
		gp_json_unsigned(json, NULL, call->function);
		gp_json_unsigned(json, NULL, call->depth);
		gp_json_unsigned(json, NULL, call->start_ns);
		gp_json_unsigned(json, NULL, call->duration_ns);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_end(json);
}

static struct gp_error *malformed(const char *key)
{
	return gp_error_new(GP_ERROR_FORMAT, NULL, "a span's calls have a wrong or missing '%s'",
			    key);
}

static bool read_columns(json_object *list, uint64_t columns[COLUMNS])
{
	if (!json_object_is_type(list, json_type_array) || json_object_array_length(list) < COLUMNS)
		return false;
	for (size_t i = 0; i < COLUMNS; i++) {
		json_object *number = json_object_array_get_idx(list, i);

		if (!json_object_is_type(number, json_type_int) ||
		    json_object_get_int64(number) < 0)
			return false;
		columns[i] = (uint64_t)json_object_get_int64(number);
	}
	return true;
}

/* `ends` holds when each call that is under way ends. */
static void leave_to_depth(struct gp_call_log *log, GArray *ends, unsigned depth)
{
	for (; ends->len > depth; g_array_set_size(ends, ends->len - 1))
		gp_call_log_leave(log, g_array_index(ends, uint64_t, ends->len - 1));
}

static struct gp_error *read_order(struct gp_call_log *log, const GArray *functions,
				   json_object *order)
{
	g_autoptr(GArray) ends = g_array_new(FALSE, FALSE, sizeof(uint64_t));

	for (size_t i = 0; i < json_object_array_length(order); i++) {
		uint64_t call[COLUMNS], end_ns;

		if (!read_columns(json_object_array_get_idx(order, i), call) ||
		    call[FUNCTION] >= functions->len || call[DEPTH] - 1 > ends->len)
			return malformed("order");
		leave_to_depth(log, ends, (unsigned)call[DEPTH] - 1);
		gp_call_log_enter(log, g_array_index(functions, struct gp_call_key, call[FUNCTION]),
				  call[START]);
		end_ns = call[START] + call[DURATION];
		g_array_append_val(ends, end_ns);
	}
	leave_to_depth(log, ends, 0);
	return NULL;
}

struct gp_error *gp_call_log_read(struct gp_result_span *span, json_object *object)
{
	json_object *calls = json_object_object_get(object, "calls");
	json_object *names = gp_json_member(calls, "functions", json_type_array);
	json_object *order = gp_json_member(calls, "order", json_type_array);
	g_autoptr(GArray) functions = NULL;
	double lost = 0, duration_ns = 0;

	if (!calls)
		return NULL;
	if (!names || !order)
		return malformed(names ? "order" : "functions");
	span->calls = gp_call_log_new();
	if (!gp_json_add_amount(calls, "lost", &lost))
		return malformed("lost");
	if (!gp_json_add_amount(calls, "call_uncertainty", &span->calls->call_error_ns))
		return malformed("call_uncertainty");
	if (!gp_json_add_amount(calls, "duration_ns", &duration_ns))
		return malformed("duration_ns");
	span->calls->lost = (uint64_t)lost;
	span->calls->mark = g_intern_string(gp_json_string(calls, "reason"));
	functions = g_array_new(FALSE, FALSE, sizeof(struct gp_call_key));
	for (size_t i = 0; i < json_object_array_length(names); i++) {
		struct gp_call_key key = gp_call_key_read(json_object_array_get_idx(names, i));

		if (!key.name)
			return malformed("name");
		g_array_append_val(functions, key);
	}
	GP_TRY(read_order(span->calls, functions, order));
	gp_call_log_finish(span->calls, (uint64_t)duration_ns);
	return NULL;
}
