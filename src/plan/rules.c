#include "plan/rules.h"

#include "plan/programs.h"
#include "spec/condition.h"
#include "values/type.h"

#include <string.h>

struct maker {
	const struct gp_end *open, *close;
	struct gp_rules rules;
	const char *shown_as[GP_MAX_CAPTURES];
	const struct gp_expression *computed[GP_MAX_CAPTURES];
	const struct gp_data_type *types[GP_MAX_CAPTURES];
	struct gp_programs *programs;
};

/* A value, as it is to be kept. */
struct wanted {
	struct gp_capture capture;
	const struct gp_expression *computed;
	const struct gp_data_type *type;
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
		if (gp_tracepoint_field_is_own(field_at(end->tracepoint, i)) && count++ == number)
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

static struct gp_error *result(const struct maker *maker, struct gp_capture *capture)
{
	const struct gp_end *end = maker->close->is_return ? maker->close : maker->open;

	if (!end->is_return)
		return gp_error_new(GP_ERROR_USAGE,
				    "ret is known where a function or a system call returns",
				    "the gate of %s has no return value", end->point->text);
	if (end->typed && end->signature.mixed_result)
		return mixed_types(end->point, "their result");
	if (end->typed && end->signature.returns_nothing)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
				    "%s returns no integer or pointer, so there is no ret",
				    end->point->text);
	capture->source = GP_CAPTURE_RETURN;
	capture->at_close = end == maker->close;
	set_type(capture, end->typed ? end->signature.result : (struct gp_type){ 0 });
	return NULL;
}

/* For a name that is_plain(). */
static struct gp_error *find_plain(const struct maker *maker, const char *name,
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
	return result(maker, capture);
}

static bool has_field(const struct gp_end *end, const char *name)
{
	return end->tracepoint && gp_tracepoint_field(end->tracepoint, name);
}

/* Whether an engine reads it with no program: argN, ret, or a field of a tracepoint. */
static bool is_plain(const struct maker *maker, const struct gp_expression *value)
{
	const struct gp_end *last = maker->close->is_return ? maker->close : maker->open;

	if (value->op != GP_OP_NAME)
		return false;
	if (has_field(maker->open, value->name) || has_field(maker->close, value->name))
		return true;
	if (!g_str_equal(value->name, "ret"))
		return gp_argument_number(value->name) >= 0;
	/* At a line, `ret` can only be a local variable. */
	return last->is_return ? !(last->typed && last->signature.returns_floating)
			       : last->point->kind != GP_POINT_LINE;
}

/* Whether it needs the result, or a field that only the closing tracepoint has. */
/* NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth */
static bool needs_closing(const struct maker *maker, const struct gp_expression *value)
{
	if (!value)
		return false;
	if (value->op != GP_OP_NAME)
		return needs_closing(maker, value->left) || needs_closing(maker, value->right);
	if (g_str_equal(value->name, "ret"))
		return maker->close->is_return || has_field(maker->close, "ret");
	return has_field(maker->close, value->name) && !has_field(maker->open, value->name);
}

static struct gp_error *under(struct gp_error *error, const char *option,
			      const struct gp_expression *value)
{
	return error ? gp_error_at(error, option, value->text, value->start,
				   value->end - value->start)
		     : NULL;
}

static struct gp_error *want_computed(const struct maker *maker, const char *option,
				      const struct gp_expression *value, struct wanted *out)
{
	bool at_close = needs_closing(maker, value);
	const struct gp_end *end = at_close ? maker->close : maker->open;

	*out = (struct wanted){ { GP_CAPTURE_PROGRAM, at_close }, value };
	if (end->is_one_of_many && !gp_point_in_code(end->point))
		return under(gp_error_new(GP_ERROR_UNSUPPORTED, "give each point a gate of its own",
					  "this value cannot be read at %s and at the other points "
					  "of its gate",
					  end->point->text),
			     option, value);
	GP_TRY(gp_programs_type(maker->programs, end, option, value, &out->type));
	if (value->op == GP_OP_STRING)
		out->capture.string = GP_STRING_POINTER;
	/* A slot has the bits of a double for any float. */
	if (out->type && gp_data_type_is_integral(out->type))
		set_type(&out->capture, (struct gp_type){ out->type->size, out->type->is_signed,
							  out->type->kind == GP_DATA_POINTER });
	else
		set_type(&out->capture, (struct gp_type){ 0 });
	return NULL;
}

/* How to capture one value, whichever option it is for. */
static struct gp_error *want(const struct maker *maker, const char *option,
			     const struct gp_expression *value, struct wanted *out)
{
	bool is_string = value->op == GP_OP_STRING && !value->right;
	const struct gp_expression *name = is_string ? value->left : value;

	if (!is_plain(maker, name))
		return want_computed(maker, option, value, out);
	if (is_string && maker->open->match) {
		g_autoptr(gp_error) error = want_computed(maker, option, value, out);

		/* It is a std::string or the like, and not a pointer to the bytes themselves. */
		if (!error && out->type && out->type->size)
			return NULL;
	}
	*out = (struct wanted){ 0 };
	GP_TRY(under(find_plain(maker, name->name, &out->capture), option, value));
	if (!is_string || out->capture.string)
		return NULL;
	if (out->capture.size < sizeof(void *))
		return under(gp_error_new(GP_ERROR_USAGE, "drop the str()",
					  "%s is an integer of %d bytes, and points to no text",
					  name->name, out->capture.size),
			     option, value);
	out->capture.string = GP_STRING_POINTER;
	return NULL;
}

static bool is_in_slot(const struct maker *maker, unsigned slot, const struct wanted *wanted)
{
	const struct gp_capture *a = &maker->rules.captures[slot], *b = &wanted->capture;

	return a->source == b->source && a->at_close == b->at_close && a->argument == b->argument &&
	       a->field_offset == b->field_offset && a->string == b->string &&
	       gp_expression_equal(maker->computed[slot], wanted->computed);
}

static struct gp_error *add_slot(struct maker *maker, struct wanted *wanted)
{
	struct gp_rules *rules = &maker->rules;
	unsigned slot = rules->n_captures;

	if (slot == GP_MAX_CAPTURES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d values",
				    GP_MAX_CAPTURES);
	if (wanted->capture.string && rules->n_strings == GP_MAX_STRINGS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d strings",
				    GP_MAX_STRINGS);
	if (wanted->capture.string)
		wanted->capture.string_slot = rules->n_strings++;
	if (wanted->computed)
		rules->computed[wanted->capture.at_close] |= 1U << slot;
	maker->computed[slot] = wanted->computed;
	maker->types[slot] = wanted->type;
	rules->captures[rules->n_captures++] = wanted->capture;
	return NULL;
}

/*
 * Gives a value a slot: the one way in for every option. `shown_as` is its key in --show, or NULL
 * for a value that is compared, for which a string's slot has its hash. A slot is shared, unless it
 * is shown already and would be shown again under another key.
 */
static struct gp_error *keep(struct maker *maker, const char *option,
			     const struct gp_expression *value, const char *shown_as, uint8_t *slot)
{
	struct gp_rules *rules = &maker->rules;
	struct wanted wanted = { 0 };

	GP_TRY(want(maker, option, value, &wanted));
	for (*slot = 0; *slot < rules->n_captures; ++*slot)
		if (is_in_slot(maker, *slot, &wanted) && !(shown_as && maker->shown_as[*slot]))
			break;
	if (*slot == rules->n_captures)
		GP_TRY(under(add_slot(maker, &wanted), option, value));
	if (shown_as) {
		maker->shown_as[*slot] = shown_as;
	} else if (wanted.capture.string) {
		rules->captures[*slot].is_hashed = true;
		set_type(&rules->captures[*slot], (struct gp_type){ 0 });
	}
	return NULL;
}

static struct gp_error *keep_tested(void *context, const struct gp_expression *value,
				    struct gp_variable *out)
{
	struct maker *maker = context;
	const struct gp_capture *capture;
	const struct gp_data_type *type;

	GP_TRY(keep(maker, "--if", value, NULL, &out->slot));
	capture = &maker->rules.captures[out->slot];
	type = maker->types[out->slot];
	out->type = (struct gp_c_type){ capture->size, capture->is_signed, capture->is_pointer };
	out->at_close = capture->at_close;
	if (capture->string)
		out->kind = GP_VARIABLE_TEXT;
	else if (type)
		out->kind = type->kind == GP_DATA_FLOAT ? GP_VARIABLE_FLOAT : GP_VARIABLE_INTEGER;
	else if (maker->computed[out->slot] ||
		 (capture->source == GP_CAPTURE_RETURN && !maker->close->match &&
		  gp_point_in_code(maker->close->point)))
		out->kind = GP_VARIABLE_UNKNOWN;
	return NULL;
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

/* A point of a gate with --key shows its key too. */
static const char *option_of_shown(const struct gp_gate_spec *options,
				   const struct gp_value_spec *value)
{
	if (g_ptr_array_find(options->key, value, NULL))
		return "--key";
	if (g_ptr_array_find(options->off_key, value, NULL))
		return "--off-key";
	return g_ptr_array_find(options->work_keys, value, NULL) ? "--work-key" : "--show";
}

struct gp_error *gp_rules_make(struct gp_programs *programs, const struct gp_gate_spec *options,
			       const GPtrArray *by_values, const struct gp_end *open,
			       const struct gp_end *close, struct gp_gate *gate, char **warning)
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
		.programs = programs,
	};

	/* Shown values come first, so that their slots are in the order of --show. */
	for (unsigned i = 0; i < options->shown->len; i++) {
		const struct gp_value_spec *value = options->shown->pdata[i];

		GP_TRY(keep(&maker, option_of_shown(options, value), value->parsed->root,
			    value->text, &(uint8_t){ 0 }));
	}
	for (unsigned i = 0; i < by_values->len; i++) {
		const struct gp_value_spec *value = by_values->pdata[i];

		GP_TRY(keep(&maker, "--by", value->parsed->root, NULL, &maker.rules.by_slots[i]));
	}
	for (unsigned i = 0; i < options->conditions->len; i++)
		GP_TRY(gp_condition_compile(options->conditions->pdata[i], keep_tested, &maker,
					    &maker.rules.at_open, &maker.rules.at_close, warning));
	gate->rules = maker.rules;
	memcpy(gate->shown_as, maker.shown_as, sizeof(gate->shown_as));
	memcpy(gate->computed, maker.computed, sizeof(gate->computed));
	memcpy(gate->types, maker.types, sizeof(gate->types));
	gate->features =
		features_of(options, &gate->rules) | (gate->features & GP_FEATURE_FLOAT_REGISTERS);
	return NULL;
}
