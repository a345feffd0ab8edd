#include "view/view.h"

#include "base/output.h"
#include "result/call_tree.h"
#include "result/json_write.h"

struct gp_view_options gp_view_defaults(const struct gp_view_options *options)
{
	struct gp_view_options full = { 0 };

	if (options)
		memcpy(&full, options, MIN(options->size, sizeof(full)));
	full.separator = full.separator && *full.separator ? full.separator : ",";
	full.columns = full.columns ? CLAMP(full.columns, 60, 200) : 80;
	full.ascii |= !g_get_charset(NULL);
	return full;
}

static void view_table(const struct gp_page *page, const struct gp_result *result)
{
	(gp_result_has_trees(result) ? gp_view_trees : gp_view_table)(page, result);
}

static void view_json(const struct gp_page *page, const struct gp_result *result)
{
	struct gp_json json = { page->out, page->output,
				result->is_interval ? GP_JSON_COMPACT : GP_JSON_INDENTED };

	gp_result_json(&json, result);
}

/* Returns what `output`, which may be NULL, has not taken yet. */
static GString *show(const struct gp_result *result, const struct gp_view_options *options,
		     struct gp_output *output)
{
	static void (*const views[])(const struct gp_page *, const struct gp_result *) = {
		[GP_VIEW_TABLE] = view_table,
		[GP_VIEW_JSON] = view_json,
		[GP_VIEW_CSV] = gp_view_csv,
		[GP_VIEW_OPENMETRICS] = gp_view_openmetrics,
	};
	struct gp_view_options full = gp_view_defaults(options);
	const struct gp_page page = { g_string_new(NULL), &full, output };

	views[full.view < G_N_ELEMENTS(views) ? full.view : GP_VIEW_TABLE](&page, result);
	return page.out;
}

char *gp_result_format(const struct gp_result *result, const struct gp_view_options *options)
{
	return g_string_free(show(result, options, NULL), FALSE);
}

struct gp_error *gp_result_write(const struct gp_result *result,
				 const struct gp_view_options *options, struct gp_output *output)
{
	g_autoptr(GString) rest = NULL;

	/* An exporter that runs as another user has to read the metrics, and they have no --show.
	 */
	if (result->holds_memory && gp_view_defaults(options).view != GP_VIEW_OPENMETRICS)
		gp_output_make_private(output);
	rest = show(result, options, output);
	gp_output_drain(output, rest);
	return gp_output_commit(output);
}
