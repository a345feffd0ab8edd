#include "pmu/formulas.h"
#include "spec/event_list.h"
#include "spec/metric.h"
#include "unit.h"

/* The names that a row's events have in a result. */
static GStrv names_in(const struct gp_formula_row *row)
{
	g_auto(GStrv) words = g_strsplit(row->events, " ", -1);
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();

	g_strv_builder_add(names, "duration_time");
	for (char **word = words; *word && **word; word++) {
		g_auto(GStrv) raw = g_strsplit(*word, ":=", 2);
		g_autoptr(gp_event_list) list = NULL;

		assert_null(gp_event_list_parse(raw[0], &list));
		for (unsigned i = 0; i < list->specs->len; i++) {
			const struct gp_event_spec *spec = list->specs->pdata[i];
			const struct gp_event_term *name = gp_event_spec_term(spec, "name");

			g_strv_builder_add(names, name ? name->value : spec->text);
		}
	}
	return g_strv_builder_end(names);
}

static void every_formula_uses_only_its_own_events(void **state)
{
	for (const struct gp_formula_row *row = gp_formula_rows; row->set; row++) {
		g_auto(GStrv) names = names_in(row);

		assert_true(g_strv_contains(gp_metric_set_names, row->set));
		for (const struct gp_figure *figure = row->figures; figure->name; figure++) {
			g_autofree char *text =
				g_strconcat(figure->name, "=", figure->formula, NULL);
			g_autoptr(gp_metric) metric = NULL;

			if (gp_metric_parse(text, (const char *const *)names, &metric))
				fail_msg("%s: %s", row->events, text);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_formula_uses_only_its_own_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
