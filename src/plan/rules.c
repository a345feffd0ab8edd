#include "plan/rules.h"

#include "base/text.h"
#include "spec/condition.h"

#include <string.h>

struct maker {
	const struct gp_end *open, *close;
	struct gp_rules rules;
	const char *shown_as[GP_MAX_CAPTURES];
};

static void set_type(struct gp_capture *capture, struct gp_type type)
{
	capture->size = type.size ? type.size : sizeof(long);
	capture->is_signed = type.size ? type.is_signed : true;
	capture->is_pointer = type.is_pointer;
}

static struct gp_error *from_field(const struct gp_end *end,
				   const struct gp_tracepoint_field *field,
				   struct gp_capture *capture)
{
	struct gp_c_type declared;

	if (end->is_one_of_many)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "give each point a gate of its own",
				    "'%s' is in %s, but not in the other points of this gate",
				    field->name, end->point->text);
	if (field->is_relative || (field->is_array && !field->is_string))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "the field '%s' is %s, which a span cannot keep", field->name,
				    field->type);
	capture->source = GP_CAPTURE_FIELD;
	capture->field_offset = field->offset;
	set_type(capture, (struct gp_type){ MIN(field->size, UINT8_MAX), field->is_signed,
					    field->is_pointer });
	if (field->is_string) {
		capture->string = field->is_dynamic ? GP_STRING_DYNAMIC : GP_STRING_ARRAY;
	} else if (g_str_equal(end->tracepoint->system, "syscalls") &&
		   gp_c_type_parse(field->type, &declared)) {
		/* The record has whole registers, whose upper halves an int does not define. */
		set_type(capture, (struct gp_type){ declared.size, declared.is_signed,
						    declared.is_pointer });
	}
	return NULL;
}

/* System calls have __syscall_nr too, and on new kernels copies of what they point to. */
static bool is_own_field(const struct gp_tracepoint_field *field)
{
	return !g_str_has_prefix(field->name, "common_") && !g_str_has_prefix(field->name, "__");
}

static const struct gp_tracepoint_field *field_at(const struct gp_tracepoint *tracepoint,
						  unsigned index)
{
	return &g_array_index(tracepoint->fields, struct gp_tracepoint_field, index);
}

static struct gp_error *too_few(const struct gp_point *point, int count, int number)
{
	return gp_error_new(GP_ERROR_NOT_FOUND, "the first is arg0",
			    "%s has %d integer or pointer argument%s, so no arg%d", point->text,
			    count, count == 1 ? "" : "s", number);
}

static struct gp_error *field_argument(const struct gp_end *end, int number,
				       struct gp_capture *capture)
{
	int count = 0;

	for (unsigned i = 0; i < end->tracepoint->fields->len; i++)
		if (is_own_field(field_at(end->tracepoint, i)) && count++ == number)
			return from_field(end, field_at(end->tracepoint, i), capture);
	return too_few(end->point, count, number);
}

static bool has_arguments(const struct gp_end *end)
{
	const struct gp_point *point = end->point;

	if (end->is_return)
		return false;
	if (point->kind == GP_POINT_KERNEL)
		return !point->offset;
	return end->tracepoint || (gp_point_in_code(point) && point->kind != GP_POINT_MARKER);
}

static struct gp_error *mixed_types(const struct gp_point *point, const char *value)
{
	return gp_error_new(
		GP_ERROR_USAGE,
		"name one, as in 'f(int)' or 'f<int>', or give its address: see --dry-run",
		"%s stands for several functions, which differ in the type of %s", point->text,
		value);
}

static struct gp_error *argument(const struct gp_end *open, int number, struct gp_capture *capture)
{
	if (number >= GP_ARGUMENTS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "only arg0 to arg%d can be read",
				    GP_ARGUMENTS - 1);
	if (!has_arguments(open))
		return gp_error_new(GP_ERROR_USAGE,
				    "arguments are read at a function's entry, a system call, a "
				    "tracepoint or a USDT probe",
				    "%s has no arguments", open->point->text);
	if (open->tracepoint)
		return field_argument(open, number, capture);
	if (open->typed && open->signature.mixed_arguments >> number & 1)
		return mixed_types(open->point, "this argument");
	if (open->typed && open->signature.n_arguments >= 0 &&
	    number >= open->signature.n_arguments)
		return too_few(open->point, open->signature.n_arguments, number);
	capture->source = GP_CAPTURE_ARGUMENT;
	capture->argument = number;
	set_type(capture, open->typed ? open->signature.arguments[number] : (struct gp_type){ 0 });
	return NULL;
}

static struct gp_error *unknown_name(const struct maker *maker, const char *name)
{
	const struct gp_end *ends[] = { maker->open, maker->close };
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GString) choices = g_string_new("it has arg0 to arg5, ret");
	g_autofree char *hint = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
		const struct gp_tracepoint *tracepoint = ends[i]->tracepoint;

		if (tracepoint && !i)
			g_string_assign(choices, "it has argN");
		for (unsigned j = 0; tracepoint && j < tracepoint->fields->len; j++) {
			if (!is_own_field(field_at(tracepoint, j)))
				continue;
			gp_nearest_offer(nearest, field_at(tracepoint, j)->name, NULL);
			g_string_append_printf(choices, ", %s", field_at(tracepoint, j)->name);
		}
	}
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : choices->str,
			    "%s has no field or value '%s'", maker->open->point->text, name);
}

static struct gp_error *result(const struct maker *maker, struct gp_capture *capture)
{
	const struct gp_end *end = maker->close->is_return ? maker->close : maker->open;

	if (!end->is_return)
		return gp_error_new(GP_ERROR_USAGE,
				    "ret is known where a function or a system call returns",
				    "the gate of %s has no return value", end->point->text);
	if (end->typed && end->signature.mixed_result)
		return mixed_types(end->point, "their result");
	if (end->typed && (end->signature.returns_nothing || end->signature.returns_floating))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
				    "%s returns no integer or pointer, so there is no ret",
				    end->point->text);
	capture->source = GP_CAPTURE_RETURN;
	capture->at_close = end == maker->close;
	set_type(capture, end->typed ? end->signature.result : (struct gp_type){ 0 });
	return NULL;
}

static struct gp_error *find_value(const struct maker *maker, const char *name,
				   struct gp_capture *capture)
{
	bool is_ret = g_ascii_strcasecmp(name, "ret") == 0;
	/* Where both ends have a field of this name: the closing's ret, else the opening's. */
	const struct gp_end *ends[] = { is_ret ? maker->close : maker->open,
					is_ret ? maker->open : maker->close };

	if (is_ret && maker->close->is_return && !maker->close->tracepoint)
		return result(maker, capture);
	for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
		const struct gp_tracepoint_field *field =
			ends[i]->tracepoint
				? gp_tracepoint_field(ends[i]->tracepoint, is_ret ? "ret" : name)
				: NULL;

		if (field) {
			capture->at_close = ends[i] == maker->close;
			return from_field(ends[i], field, capture);
		}
	}
	if (gp_argument_number(name) >= 0)
		return argument(maker->open, gp_argument_number(name), capture);
	return is_ret ? result(maker, capture) : unknown_name(maker, name);
}

static bool same_capture(const struct gp_capture *a, const struct gp_capture *b)
{
	return a->source == b->source && a->at_close == b->at_close && a->argument == b->argument &&
	       a->field_offset == b->field_offset && a->string == b->string;
}

/* A slot is shared, unless it is shown already and would be shown again under another key. */
static struct gp_error *keep(struct maker *maker, struct gp_capture *capture, bool shown,
			     uint8_t *slot)
{
	struct gp_rules *rules = &maker->rules;

	for (*slot = 0; *slot < rules->n_captures; ++*slot)
		if (same_capture(&rules->captures[*slot], capture) &&
		    !(shown && maker->shown_as[*slot]))
			return NULL;
	if (rules->n_captures == GP_MAX_CAPTURES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d values",
				    GP_MAX_CAPTURES);
	if (capture->string && rules->n_strings == GP_MAX_STRINGS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d strings",
				    GP_MAX_STRINGS);
	if (capture->string)
		capture->string_slot = rules->n_strings++;
	rules->captures[rules->n_captures++] = *capture;
	return NULL;
}

static struct gp_error *keep_integer(void *context, const char *name, struct gp_variable *out)
{
	struct gp_capture capture = { 0 };

	GP_TRY(find_value(context, name, &capture));
	if (capture.string)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "--show can keep it with each span",
				    "'%s' is text, and an integer is needed", name);
	out->type = (struct gp_c_type){ capture.size, capture.is_signed, capture.is_pointer };
	out->at_close = capture.at_close;
	return keep(context, &capture, false, &out->slot);
}

static struct gp_error *keep_shown(struct maker *maker, const struct gp_value_spec *value)
{
	struct gp_capture capture = { 0 };
	uint8_t slot;

	GP_TRY(find_value(maker, value->name, &capture));
	if (value->is_string && !capture.string) {
		if (capture.size < sizeof(void *))
			return gp_error_new(GP_ERROR_USAGE, "drop the str()",
					    "%s is an integer of %d bytes, and points to no text",
					    value->name, capture.size);
		capture.string = GP_STRING_POINTER;
	}
	GP_TRY(keep(maker, &capture, true, &slot));
	maker->shown_as[slot] = value->text;
	return NULL;
}

static struct gp_error *under(struct gp_error *error, const char *option,
			      const struct gp_value_spec *value)
{
	return error ? gp_error_at(error, option, value->text, 0, strlen(value->text)) : NULL;
}

bool gp_rules_read_values(const struct gp_gate_spec *options, const GPtrArray *by_values)
{
	return options->conditions->len || options->shown->len || by_values->len;
}

/* An option that spells out the default, such as --scope thread, needs nothing. */
static unsigned features_of(const struct gp_gate_spec *options, const struct gp_rules *rules)
{
	unsigned features = options->features;

	if (rules->scope == GP_SCOPE_THREAD)
		features &= ~GP_FEATURE_SCOPES;
	if (rules->contexts == GP_ALL_CONTEXTS)
		features &= ~GP_FEATURE_CONTEXTS;
	return features | (gp_rules_use_values(rules) ? GP_FEATURE_VALUES : 0);
}

struct gp_error *gp_rules_make(const struct gp_gate_spec *options, const GPtrArray *by_values,
			       const struct gp_end *open, const struct gp_end *close,
			       struct gp_gate *gate, char **warning)
{
	struct maker maker = {
		open,
		close,
		{ .scope = options->scope,
		  .selection = options->selection,
		  .limit = options->limit,
		  .contexts = options->contexts,
		  .events = gate->rules.events,
		  .by_slots = { GP_NO_SLOT, GP_NO_SLOT } },
	};

	/* Shown values come first, so that their slots are in the order of --show. */
	for (unsigned i = 0; i < options->shown->len; i++)
		GP_TRY(under(keep_shown(&maker, options->shown->pdata[i]), "--show",
			     options->shown->pdata[i]));
	for (unsigned i = 0; i < by_values->len; i++) {
		const struct gp_value_spec *value = by_values->pdata[i];
		struct gp_variable kept = { 0 };

		GP_TRY(under(keep_integer(&maker, value->name, &kept), "--by", value));
		maker.rules.by_slots[i] = kept.slot;
	}
	for (unsigned i = 0; i < options->conditions->len; i++)
		GP_TRY(gp_condition_compile(options->conditions->pdata[i], keep_integer, &maker,
					    &maker.rules.at_open, &maker.rules.at_close, warning));
	gate->rules = maker.rules;
	memcpy(gate->shown_as, maker.shown_as, sizeof(gate->shown_as));
	gate->features = features_of(options, &gate->rules);
	return NULL;
}
