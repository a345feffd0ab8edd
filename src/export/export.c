#include "export/export.h"

static const struct {
	struct gp_export_format about;
	struct gp_error *(*write)(struct gp_export_job *job);
} formats[] = {
	{ { "pprof", "a profile for `go tool pprof`, with gates and contexts as labels", ".pb.gz",
	    .binary = true },
	  gp_export_pprof },
	{ { "folded", "one line a stack, for flamegraph.pl, inferno and speedscope", ".folded",
	    .compares = true },
	  gp_export_folded },
	{ { "flamegraph", "an interactive SVG", ".svg", .compares = true }, gp_export_flamegraph },
	{ { "trace", "spans, and their calls, on a timeline, for Perfetto", ".json" },
	  gp_export_trace },
	{ { "html", "a page with tables, histograms and trees", ".html", .compares = true },
	  gp_export_html },
	{ { "callgrind", "a tree of calls, for KCachegrind", ".callgrind" }, gp_export_callgrind },
};

const struct gp_export_format *gp_export_format(size_t index)
{
	return index < G_N_ELEMENTS(formats) ? &formats[index].about : NULL;
}

static struct gp_error *find_format(const char *name, size_t *index)
{
	g_autofree char *word = g_strstrip(g_strdup(name ? name : ""));
	g_autoptr(GString) remedy = g_string_new("the formats are");

	for (*index = 0; *index < G_N_ELEMENTS(formats); ++*index) {
		if (!g_ascii_strcasecmp(word, formats[*index].about.name))
			return NULL;
		g_string_append_printf(remedy, "%s %s", *index ? "," : "",
				       formats[*index].about.name);
	}
	if (!name)
		return gp_error_new(GP_ERROR_USAGE, remedy->str, "export needs a --format");
	return gp_error_new(GP_ERROR_USAGE, remedy->str, "no format '%s'", name);
}

struct gp_error *gp_export_find(const char *name, const struct gp_export_format **out)
{
	size_t index;

	GP_TRY(find_format(name, &index));
	*out = &formats[index].about;
	return NULL;
}

struct gp_error *gp_export(const struct gp_export_options *options, struct gp_output *output)
{
	struct gp_export_options full = { 0 };
	g_autoptr(GString) text = g_string_new(NULL);
	struct gp_export_job job = { &full, output, text };
	size_t index;

	memcpy(&full, options, MIN(options->size, sizeof(full)));
	GP_TRY(find_format(full.format, &index));
	if (full.baseline && !formats[index].about.compares)
		return gp_error_new(GP_ERROR_USAGE, "give it one file",
				    "the %s format cannot show a difference", full.format);
	GP_TRY(formats[index].write(&job));
	gp_export_flush(&job);
	return NULL;
}

void gp_export_flush(struct gp_export_job *job)
{
	gp_output_drain(job->output, job->text);
}

void gp_export_warn(const struct gp_export_job *job, const char *path, const char *warning)
{
	g_autofree char *text = g_strconcat(path, ": ", warning, NULL);

	if (job->options->warn)
		job->options->warn(job->options->context, text);
}

struct gp_error *gp_export_load(const struct gp_export_job *job, const char *path,
				struct gp_stacks **out)
{
	GP_TRY(gp_stacks_load(path, job->options->gate, out));
	if ((*out)->result && (*out)->result->holds_memory)
		gp_output_make_private(job->output);
	for (unsigned i = 0; i < (*out)->warnings->len; i++)
		gp_export_warn(job, path, (*out)->warnings->pdata[i]);
	return NULL;
}
