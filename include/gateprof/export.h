/* Converting results, recordings and --spans files for other viewers. */
#ifndef GATEPROF_EXPORT_H
#define GATEPROF_EXPORT_H

#include <gateprof/output.h>

/* It belongs to the library, and may gain fields at its end. */
struct gp_export_format {
	const char *name, *summary;
	const char *extension; /* ".svg" */
	bool binary;
	bool compares; /* it can show a difference */
};

/* NULL past the last. */
GP_API const struct gp_export_format *gp_export_format(size_t index);
/* By name, in any letter case. */
GP_API struct gp_error *gp_export_find(const char *name, const struct gp_export_format **out);

/* All but `format` and `input` may be NULL or false. */
struct gp_export_options {
	size_t size;
	const char *format;
	const char *input;
	const char *baseline; /* the older file, for a difference */
	const char *event;    /* default: all in pprof, else the first that has samples */
	const char *gate;
	bool periods; /* folded: weigh stacks by their periods, not by their samples */
	/* Told of what the export cannot show: lost samples, a file cut short. */
	void (*warn)(void *context, const char *warning);
	void *context;
};

/* Writes to `output`, which the caller commits. */
GP_API struct gp_error *gp_export(const struct gp_export_options *options,
				  struct gp_output *output);

#endif
