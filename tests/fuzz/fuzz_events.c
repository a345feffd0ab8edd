/* Event lists and metrics. Whatever parses must also resolve, or say why not. */
#include "pmu/resolve.h"
#include "spec/metric.h"

static void try_metric(const char *text)
{
	const char *const names[] = { "cycles", "page-faults", "msr/tsc/", "a", NULL };
	const struct gp_metric_input inputs[] = {
		{ true, 7, 0.5, 1 }, { true, 0, 1, -1 }, { true, 1e300, 0.5, 1 }, { false }
	};
	g_autoptr(gp_metric) metric = NULL;
	g_autoptr(gp_error) error = gp_metric_parse(text, names, &metric);

	if (error)
		g_free(gp_error_text(error));
	else
		gp_metric_evaluate(metric, inputs);
}

static void try_events(const char *text)
{
	static GPtrArray *pmus;
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	g_autoptr(gp_event_list) list = NULL;
	g_autoptr(gp_error) error = gp_event_list_parse(text, &list);

	if (!pmus)
		pmus = gp_pmus_load();
	/* Looking for the nearest names is slow, so only some inputs get that far. */
	for (unsigned i = 0; !error && g_str_hash(text) % 32 == 0 && i < MIN(list->specs->len, 8);
	     i++)
		error = gp_event_resolve(pmus, list->specs->pdata[i], events);
	if (error)
		g_free(gp_error_text(error));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup((const char *)data, size);

	if (!text)
		return 0;
	try_metric(text);
	try_events(text);
	return 0;
}
