/* The formats of `export`. Adding one is a file and a row in export.c. */
#pragma once

#include "base/output.h"
#include "format/escape.h"
#include "result/stacks.h"

#include <gateprof/export.h>

struct gp_export_job {
	const struct gp_export_options *options;
	struct gp_output *output;
	GString *text; /* gp_export_flush() sends it to `output`, and so does the job's end */
};

struct gp_error *gp_export_pprof(struct gp_export_job *job);
struct gp_error *gp_export_folded(struct gp_export_job *job);
struct gp_error *gp_export_flamegraph(struct gp_export_job *job);
struct gp_error *gp_export_trace(struct gp_export_job *job);
struct gp_error *gp_export_html(struct gp_export_job *job);
struct gp_error *gp_export_callgrind(struct gp_export_job *job);

void gp_export_flush(struct gp_export_job *job);
void gp_export_warn(const struct gp_export_job *job, const char *path, const char *warning);
/* Loads the job's input or baseline, and passes its warnings on. */
struct gp_error *gp_export_load(const struct gp_export_job *job, const char *path,
				struct gp_stacks **out);
