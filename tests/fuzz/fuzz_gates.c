/* Gates as a file and as a command line, with their points and conditions. */
#include "spec/condition.h"

#include <stdlib.h>
#include <string.h>

static struct gp_error *any_name(void *context, const struct gp_expression *value,
				 struct gp_variable *out)
{
	unsigned hash = g_str_hash(value->text + value->start);

	*out = (struct gp_variable){
		hash % GP_MAX_CAPTURES, { 1 << (hash & 3), hash & 4 }, hash & 8, hash >> 4 & 3
	};
	return NULL;
}

static void run_conditions(const struct gp_gate_spec *gate)
{
	const unsigned long long slots[GP_MAX_CAPTURES] = { 1, ~0ULL, 1ULL << 31 };
	struct gp_predicate at_open = { 0 };
	struct gp_predicate at_close = { 0 };
	g_autofree char *warning = NULL;

	for (unsigned i = 0; i < gate->conditions->len; i++)
		gp_error_free(gp_condition_compile(gate->conditions->pdata[i], any_name, NULL,
						   &at_open, &at_close, &warning));
	gp_predicate_decide(&at_open, slots, 0);
	gp_predicate_decide(&at_close, slots, 2);
}

static void exercise(const struct gp_spec *spec, struct gp_error *error)
{
	g_autoptr(gp_spec) copy = gp_spec_copy(spec, spec->purpose);
	g_autofree char *line = gp_spec_command_line(spec);
	g_autofree char *copied_line = gp_spec_command_line(copy);

	if (strcmp(line, copied_line) != 0)
		abort();
	if (error)
		g_free(gp_error_text(error));
	gp_error_free(error);
	gp_error_free(gp_spec_check(spec));
	g_free(gp_spec_gates_text(spec));
	for (unsigned i = 0; i < spec->gates->len; i++)
		run_conditions(spec->gates->pdata[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_autofree char *lower = g_ascii_strdown(text, -1);
	g_auto(GStrv) words = g_strsplit_set(text, " \n", -1);
	g_autoptr(gp_spec) from_file = gp_spec_new(GP_FOR_STAT);
	g_autoptr(gp_spec) from_words = gp_spec_new(size % 2 ? GP_FOR_STAT : GP_FOR_RECORD);

	exercise(from_file, gp_spec_add_gates(from_file, "input", (const char *)data, size));
	/* --gates would open whatever file the fuzzer thought of. */
	if (!strstr(lower, "--gates"))
		exercise(from_words, gp_spec_parse(from_words, (const char *const *)words));
	return 0;
}
