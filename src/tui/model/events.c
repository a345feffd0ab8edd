/* Picking events: typing narrows the list, Enter ticks one, and Esc puts the choice to work. */
#include "events.h"

#include "actions.h"
#include "browse.h"
#include "gates.h"
#include "prompt.h"
#include "session.h"

#include <gateprof/machine.h>
#include <string.h>

#define EVENT(array, i) (&g_array_index(array, struct tui_event, i))

static bool matches(const struct tui_event *event, const char *text)
{
	return strcasestr(event->name, text) || strcasestr(event->description, text);
}

static bool has_row(const struct tui_model *model, const char *name)
{
	for (unsigned i = 0; i < model->picker->rows->len; i++)
		if (EVENT(model->picker->rows, i)->name == name)
			return true;
	return false;
}

static void add_typed(struct tui_model *model, const char *name)
{
	struct tui_event event = { tui_intern(name), "", "as typed" };

	if (!has_row(model, event.name))
		g_array_append_val(model->picker->rows, event);
}

/* The chosen come first, and those that this machine cannot count last. */
static int order_of(const struct tui_model *model, const struct tui_event *event, const char *text)
{
	if (*text ? g_ascii_strcasecmp(event->name, text) == 0
		  : g_ptr_array_find(model->picker->chosen, event->name, NULL))
		return 0;
	if (event->unavailable)
		return 3;
	return strcasestr(event->name, text) ? 1 : 2;
}

static void list_events(struct tui_model *model)
{
	g_autofree char *text = g_strstrip(g_strdup(model->dialog->prompt.text->str));

	g_array_set_size(model->picker->rows, 0);
	for (int order = 0; order <= 3; order++) {
		for (unsigned i = 0; model->picker->events && i < model->picker->events->len; i++)
			if (matches(EVENT(model->picker->events, i), text) &&
			    order_of(model, EVENT(model->picker->events, i), text) == order)
				g_array_append_vals(model->picker->rows,
						    EVENT(model->picker->events, i), 1);
		for (unsigned i = 0; !order && i < model->picker->chosen->len; i++)
			if (strcasestr(model->picker->chosen->pdata[i], text))
				add_typed(model, model->picker->chosen->pdata[i]);
	}
	if (*text && !model->picker->rows->len)
		add_typed(model, text);
	model->browser->cursors[TUI_EVENTS] = (struct tui_cursor){ 0 };
}

static void finish(struct tui_model *model)
{
	tui_back(model, 0);
	if (!model->picker->chosen_changed)
		return;
	g_ptr_array_set_size(model->session->setup->events, 0);
	g_ptr_array_extend(model->session->setup->events, model->picker->chosen, NULL, NULL);
	if (!model->picker->chosen->len)
		gp_spec_unset(model->session->setup->spec, "event");
	tui_apply(model);
}

static void typed(struct tui_model *model, const char *text)
{
	if (model->dialog->prompt.label)
		list_events(model);
	else
		finish(model);
}

static void ask(struct tui_model *model);

static void tick(struct tui_model *model, const char *text)
{
	const struct tui_event *event =
		model->picker->rows->len
			? EVENT(model->picker->rows, model->browser->cursors[TUI_EVENTS].at)
			: NULL;

	ask(model);
	if (event && g_ptr_array_remove(model->picker->chosen, (void *)event->name)) {
		model->picker->chosen_changed = true;
	} else if (event && event->unavailable) {
		tui_refuse(model, "%s", event->unavailable);
		g_string_assign(model->dialog->prompt.text, text);
		model->dialog->prompt.caret = strlen(text);
		return;
	} else if (event) {
		g_ptr_array_add(model->picker->chosen, (void *)event->name);
		model->picker->chosen_changed = true;
	}
	if (*text)
		list_events(model);
}

static void ask(struct tui_model *model)
{
	tui_ask(model,
		(struct tui_prompt){ "Event", "type to search, or any event in perf's syntax",
				     .change = typed, .accept = tick, .enter = "tick",
				     .escape = "done" },
		"");
}

struct loading {
	struct tui_model *model;
	GArray *events;
};

static void keep_event(void *context, const struct gp_event_info *info)
{
	struct tui_event event = { tui_intern(info->name), tui_intern(info->source),
				   tui_intern(info->description), tui_intern(info->unavailable) };

	g_array_append_val((GArray *)context, event);
}

/* What could not be listed can still be typed. */
static void load(void *data)
{
	gp_error_free(gp_list_events(NULL, keep_event, ((struct loading *)data)->events));
}

static void loaded(void *data)
{
	g_autofree struct loading *job = data;
	struct tui_model *model = job->model;

	g_clear_pointer(&model->picker->events, g_array_unref);
	model->picker->events = job->events;
	if (model->browser->view == TUI_EVENTS)
		list_events(model);
	model->changed(model->context);
}

/* With no -e, those of the default list that this machine counts. */
static void choose_counted(struct tui_model *model)
{
	const struct gp_result *result = model->session->snapshot->result;
	const struct tui_gate_row *gate = tui_selected_gate(model);
	const char *name;

	for (size_t i = 0; result && (name = gp_result_event(result, i)); i++) {
		struct gp_value_info value = { sizeof(value) };

		gp_row_value(gate && gate->row ? gate->row : gp_result_whole(result), name, &value);
		if (value.standing != GP_NOT_SUPPORTED && !g_str_equal(name, "duration_time"))
			g_ptr_array_add(model->picker->chosen, (void *)tui_intern(name));
	}
}

TUI_ACTION(tui_pick_events)
{
	g_clear_pointer(&model->picker->chosen, g_ptr_array_unref);
	model->picker->chosen = tui_setup_events(model->session->setup);
	model->picker->chosen_changed = false;
	if (!model->picker->chosen->len)
		choose_counted(model);
	if (!model->picker->events) {
		struct loading *job = g_new(struct loading, 1);

		*job = (struct loading){ model,
					 g_array_new(FALSE, FALSE, sizeof(struct tui_event)) };
		tui_worker_submit(model->reader, G_PRIORITY_DEFAULT, load, loaded, job);
	}
	tui_show(model, TUI_EVENTS);
	ask(model);
	list_events(model);
}

struct tui_event_picker *tui_event_picker_new(void)
{
	struct tui_event_picker *picker = g_new0(struct tui_event_picker, 1);

	picker->rows = g_array_new(FALSE, FALSE, sizeof(struct tui_event));
	return picker;
}

void tui_event_picker_free(struct tui_event_picker *picker)
{
	g_clear_pointer(&picker->events, g_array_unref);
	g_array_unref(picker->rows);
	g_clear_pointer(&picker->chosen, g_ptr_array_unref);
	g_free(picker);
}
