#include "run/listeners.h"

struct entry {
	const struct gp_listener *calls;
	void *context;
};

struct gp_listeners {
	GArray *entries;
};

/* Those that have the member `call`. */
#define EACH_WITH(call, to, listeners)                                                             \
	for (const struct entry *(to), *next = NULL; ((to) = next = following(listeners, next));)  \
		if ((to)->calls->call)

static const struct entry *following(const struct gp_listeners *listeners, const struct entry *last)
{
	const struct entry *first = (const struct entry *)listeners->entries->data;
	size_t index = last ? (size_t)(last - first) + 1 : 0;

	return index < listeners->entries->len ? first + index : NULL;
}

struct gp_listeners *gp_listeners_new(void)
{
	struct gp_listeners *listeners = g_new(struct gp_listeners, 1);

	listeners->entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
	return listeners;
}

void gp_listeners_close(struct gp_listeners *listeners)
{
	EACH_WITH(close, to, listeners)
		to->calls->close(to->context);
	g_array_set_size(listeners->entries, 0);
}

void gp_listeners_free(struct gp_listeners *listeners)
{
	gp_listeners_close(listeners);
	g_array_unref(listeners->entries);
	g_free(listeners);
}

void gp_listeners_add(struct gp_listeners *listeners, const struct gp_listener *listener,
		      void *context)
{
	g_array_append_vals(listeners->entries, &(struct entry){ listener, context }, 1);
}

struct gp_error *gp_listeners_plan(const struct gp_listeners *listeners, struct gp_run *run,
				   struct gp_plan *plan)
{
	EACH_WITH(plan, to, listeners)
		GP_TRY(to->calls->plan(to->context, run, plan));
	return NULL;
}

void gp_listeners_describe(const struct gp_listeners *listeners, GString *out)
{
	EACH_WITH(describe, to, listeners)
		to->calls->describe(to->context, out);
}

struct gp_error *gp_listeners_attach(const struct gp_listeners *listeners, pid_t child)
{
	EACH_WITH(attach, to, listeners)
		GP_TRY(to->calls->attach(to->context, child));
	return NULL;
}

void gp_listeners_span(const struct gp_listeners *listeners, const struct gp_span_record *span)
{
	EACH_WITH(span, to, listeners)
		to->calls->span(to->context, span);
}

void gp_listeners_enable(const struct gp_listeners *listeners, bool on)
{
	EACH_WITH(enable, to, listeners)
		to->calls->enable(to->context, on);
}

void gp_listeners_probes_out(const struct gp_listeners *listeners)
{
	EACH_WITH(probes_out, to, listeners)
		to->calls->probes_out(to->context);
}

struct gp_error *gp_listeners_control(const struct gp_listeners *listeners, const char *line)
{
	bool known = false;

	EACH_WITH(control, to, listeners) {
		GP_TRY(to->calls->control(to->context, line, &known));
		if (known)
			return NULL;
	}
	return gp_error_new(GP_ERROR_USAGE, NULL, "there is no such command");
}

struct gp_error *gp_listeners_replace(const struct gp_listeners *listeners, struct gp_run *run)
{
	EACH_WITH(replace, to, listeners)
		GP_TRY(to->calls->replace(to->context, run));
	return NULL;
}

struct gp_error *gp_listeners_stop(const struct gp_listeners *listeners)
{
	struct gp_error *error = NULL;

	EACH_WITH(stop, to, listeners)
		gp_error_keep_first(&error, to->calls->stop(to->context));
	return error;
}
