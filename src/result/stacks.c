#include "result/stacks.h"

#include "result/call_tree.h"
#include "result/wording.h"

#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

bool gp_is_recording(const char *path)
{
	bool is_stdin = g_str_equal(path, "-");
	char magic[8] = { 0 };
	struct stat status;
	ssize_t size;
	int fd;

	/* Opening a FIFO only to close it would cut off its writer. */
	if (!is_stdin && (stat(path, &status) < 0 || !S_ISREG(status.st_mode)))
		return false;
	fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	size = pread(fd, magic, sizeof(magic), 0);
	if (!is_stdin)
		close(fd);
	return size == sizeof(magic) && (!memcmp(magic, "PERFILE2", sizeof(magic)) ||
					 !memcmp(magic, "2ELIFREP", sizeof(magic)));
}

char *gp_stack_frame_name(const struct gp_frame *frame)
{
	g_autofree char *object = NULL;

	if (frame->function->known)
		return g_strdup(frame->function->name);
	object = g_path_get_basename(frame->function->object);
	return object[0] == '[' ? g_strdup(object) : g_strdup_printf("[%s]", object);
}

struct gp_error *gp_stacks_narrow(struct gp_stacks *stacks, const char *gate)
{
	uint32_t number = GP_ANY_GATE;
	struct gp_error *error =
		gate ? gp_recording_find_gate(stacks->recording, gate, &number) : NULL;

	stacks->gate = gate;
	stacks->gate_number = error ? GP_ANY_GATE : number;
	return error;
}

/* Takes both over. Either may be NULL. */
static void describe_source(struct gp_stacks *stacks, char *target, char *date)
{
	stacks->command = target ? g_strjoin(" · ", target, date, NULL) : NULL;
	g_free(target);
	g_free(date);
}

static struct gp_error *load_recording(struct gp_stacks *stacks)
{
	const struct gp_profile_options options = { sizeof(options), GP_KEY_COMM };
	const struct gp_recording_event *event;
	const char *warning;

	GP_TRY(gp_recording_open(stacks->path, &stacks->recording));
	stacks->profile = gp_profile_new(&options);
	GP_TRY(gp_profile_load(stacks->profile, stacks->recording));
	GP_TRY(gp_stacks_narrow(stacks, stacks->gate));
	for (uint32_t i = 0; (event = gp_recording_event(stacks->recording, i)); i++)
		g_array_append_vals(stacks->events,
				    &(struct gp_stack_event){ event->name,
							      event->is_time ? "ns" : "",
							      event->off_cpu, event->samples > 0 },
				    1);
	for (size_t i = 0; (warning = gp_recording_warning(stacks->recording, i)); i++)
		g_ptr_array_add(stacks->warnings, g_strdup(warning));
	describe_source(stacks, g_strdup(gp_recording_info(stacks->recording)->command),
			gp_format_date(gp_recording_info(stacks->recording)->started_s));
	return NULL;
}

/* The gates asked for, or the whole run where there are none. */
static GPtrArray *chosen_rows(const struct gp_stacks *stacks)
{
	GPtrArray *rows = g_ptr_array_new();

	for (unsigned i = 0; i < stacks->result->gates->len; i++)
		if (!stacks->gate ||
		    g_str_equal(stacks->gate, gp_result_gate(stacks->result, i)->name))
			g_ptr_array_add(rows, stacks->result->gates->pdata[i]);
	if (!stacks->result->gates->len)
		g_ptr_array_add(rows, stacks->result->whole);
	return rows;
}

static struct gp_error *load_result(struct gp_stacks *stacks)
{
	g_autoptr(GPtrArray) rows = NULL;

	GP_TRY(gp_result_read(stacks->path, &stacks->result));
	if (stacks->gate && !gp_result_find_gate(stacks->result, stacks->gate))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s has no gate '%s'", stacks->path,
				    stacks->gate);
	rows = chosen_rows(stacks);
	for (unsigned i = 0; i < stacks->result->events->len; i++) {
		const struct gp_result_event *about = gp_result_event_at(stacks->result, i);
		struct gp_stack_event event = { about->name, about->unit };

		for (unsigned row = 0; row < rows->len; row++)
			event.has_weight |= gp_value_known(gp_row_at(rows->pdata[row], (int)i));
		g_array_append_val(stacks->events, event);
	}
	g_ptr_array_extend_and_steal(stacks->warnings, gp_mark_legend(rows));
	describe_source(stacks, gp_format_command(stacks->result), g_strdup(stacks->result->date));
	return NULL;
}

struct gp_error *gp_stacks_load(const char *path, const char *gate, struct gp_stacks **out)
{
	g_autoptr(gp_stacks) stacks = g_new0(struct gp_stacks, 1);

	stacks->path = path;
	stacks->gate = gate;
	stacks->gate_number = GP_ANY_GATE;
	stacks->events = g_array_new(FALSE, FALSE, sizeof(struct gp_stack_event));
	stacks->warnings = g_ptr_array_new_with_free_func(g_free);
	GP_TRY(gp_is_recording(path) ? load_recording(stacks) : load_result(stacks));
	*out = g_steal_pointer(&stacks);
	return NULL;
}

void gp_stacks_free(struct gp_stacks *stacks)
{
	if (!stacks)
		return;
	g_clear_pointer(&stacks->profile, gp_profile_free);
	g_clear_pointer(&stacks->recording, gp_recording_free);
	gp_result_free(stacks->result);
	g_ptr_array_unref(stacks->warnings);
	g_array_unref(stacks->events);
	g_free(stacks->command);
	g_free(stacks);
}

struct gp_error *gp_stacks_find_event(const struct gp_stacks *stacks, const char *name,
				      unsigned *index)
{
	g_autoptr(GString) others = g_string_new(NULL);

	for (*index = 0; *index < stacks->events->len; ++*index) {
		const struct gp_stack_event *event = gp_stacks_event(stacks, *index);

		if (!event->has_weight)
			continue;
		if (!name || !g_ascii_strcasecmp(name, event->name))
			return NULL;
		g_string_append_printf(others, "%s%s", others->len ? ", " : "it has ", event->name);
	}
	if (!name || !others->len)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s has no samples", stacks->path);
	return gp_error_new(GP_ERROR_NOT_FOUND, others->str, "%s has nothing for event '%s'",
			    stacks->path, name);
}

struct walk {
	const struct gp_stacks *stacks;
	gp_stack_visitor visit;
	void *context;
};

static void visit_sampled(void *context, const struct gp_stack *stack)
{
	const struct walk *walk = context;
	g_autoptr(GArray) labels = gp_labels_new();
	bool wanted = !walk->stacks->gate;

	for (size_t i = 0; i < stack->n_gates; i++) {
		const struct gp_recording_gate *gate =
			gp_recording_gate(walk->stacks->recording, stack->gates[i]);

		wanted |= stack->gates[i] == walk->stacks->gate_number;
		if (gate && gate->name)
			gp_labels_add(labels, "gate", gate->name);
	}
	if (stack->labels->context)
		gp_labels_add(labels, "context", stack->labels->context);
	if (stack->labels->comm)
		gp_labels_add(labels, "comm", stack->labels->comm);
	if (wanted && stack->n_frames && stack->event < walk->stacks->events->len)
		walk->visit(walk->context,
			    &(struct gp_weighed_stack){ stack->event, stack->frames,
							stack->n_frames, labels, stack->weight });
}

static void visit_row(const struct walk *walk, const struct gp_row *row)
{
	const struct gp_row *gate = row->parent ? row->parent : row;
	const struct gp_frame_function functions[] = { { row->name, "", .known = true },
						       { gate->name, "", .known = true } };
	const struct gp_frame inner = { &functions[0] };
	const struct gp_frame outer = { &functions[1] };
	const struct gp_frame *const frames[] = { &inner, &outer };
	g_autoptr(GArray) labels = gp_labels_new();

	if (!gp_row_is_whole(row))
		gp_labels_add(labels, "gate", gate->name);
	gp_labels_extend(labels, row->key);
	for (unsigned i = 0; i < walk->stacks->events->len; i++) {
		const struct gp_value *value = gp_row_at(row, (int)i);
		/* An event that could not be split stays with the gate. */
		bool in_parts = false;
		struct gp_weight weight = { (uint64_t)round(row->spans),
					    (uint64_t)roundl(value->total) };

		for (unsigned part = 0; part < row->parts->len && !in_parts; part++)
			in_parts = gp_value_known(gp_row_at(gp_row_part(row, part), (int)i));
		if (gp_value_known(value) && !in_parts)
			walk->visit(walk->context,
				    &(struct gp_weighed_stack){ i, frames, row->parent ? 2 : 1,
								labels, weight });
	}
}

/* `frames` has room before it for this node's frame, and for those of all below it. */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void visit_call(const struct walk *walk, const struct gp_row *gate, const GArray *labels,
		       const struct gp_call_node *node, const struct gp_frame **frames)
{
	const struct gp_frame_function function = { node->name, node->object ? node->object : "",
						    .known = true };
	const struct gp_frame frame = { &function };

	*--frames = &frame;
	for (unsigned i = 0; i < gate->tree->n_events; i++)
		if (gp_value_known(gp_row_at(gate, (int)i)))
			walk->visit(walk->context,
				    &(struct gp_weighed_stack){
					    i,
					    frames,
					    node->depth + 1,
					    labels,
					    { (uint64_t)round(node->calls),
					      (uint64_t)round(node->amounts[i].self) } });
	for (unsigned i = 0; i < node->children->len; i++)
		visit_call(walk, gate, labels, node->children->pdata[i], frames);
	*frames = NULL;
}

static void visit_tree(const struct walk *walk, const struct gp_row *gate)
{
	const struct gp_frame *frames[GP_DEEPEST_TREE + 2];
	g_autoptr(GArray) labels = gp_labels_new();

	gp_labels_add(labels, "gate", gate->name);
	visit_call(walk, gate, labels, gate->tree->root, frames + G_N_ELEMENTS(frames));
}

void gp_stacks_visit(const struct gp_stacks *stacks, gp_stack_visitor visit, void *context)
{
	struct walk walk = { stacks, visit, context };
	g_autoptr(GPtrArray) rows = NULL;

	if (stacks->recording) {
		gp_profile_stacks(stacks->profile, NULL, visit_sampled, &walk);
		return;
	}
	rows = chosen_rows(stacks);
	for (unsigned i = 0; i < rows->len; i++) {
		const struct gp_row *row = rows->pdata[i];

		(row->tree ? visit_tree : visit_row)(&walk, row);
		for (unsigned part = 0; part < row->parts->len; part++)
			visit_row(&walk, gp_row_part(row, part));
	}
}
