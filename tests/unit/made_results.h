/* Results made to order, for the tests of what reads them. */
#pragma once

#include "result/result.h"
#include "unit.h"

#include <glib/gstdio.h>
#include <unistd.h>

enum {
	DURATION,
	FAULTS,
	CYCLES
};

/* It has one gate, "work", and no hardware counters. */
static inline struct gp_result *made_result(void)
{
	struct gp_result *result = gp_result_new("kernel", (char *[]){ "./app", NULL });

	gp_result_add_event(result, (struct gp_result_event){ GP_DURATION, "ns", .group = -1 });
	gp_result_add_event(result, (struct gp_result_event){ "page-faults", .group = -1 });
	gp_result_add_event(result, (struct gp_result_event){ "cycles", .group = -1 });
	gp_row_miss(gp_result_gate_named(result, "work"), CYCLES, GP_NOT_SUPPORTED, "no counters");
	return result;
}

static inline void add_value(struct gp_histogram *histogram, uint64_t value, uint64_t exact_below)
{
	gp_histogram_add(histogram,
			 (struct gp_bucket){ gp_bucket_floor(value, exact_below), 1, value }, value,
			 value);
}

static inline void count_span(struct gp_row *row, unsigned event, uint64_t value)
{
	g_autoptr(gp_histogram) histogram = gp_histogram_new();

	add_value(histogram, value, event == DURATION ? GP_EXACT_TIMES : GP_EXACT_COUNTS);
	gp_row_count(row, event, &(struct gp_reading){ value, value, .per_span = histogram });
}

static inline void add_span(struct gp_result *result, uint64_t duration_ns, uint64_t faults)
{
	struct gp_row *gate = gp_result_gate_named(result, "work");

	gate->spans++;
	count_span(gate, DURATION, duration_ns);
	count_span(gate, FAULTS, faults);
}

static inline char *formatted(const struct gp_result *result, enum gp_view view)
{
	return gp_result_format(result,
				&(struct gp_view_options){ sizeof(struct gp_view_options), view });
}

static inline struct gp_error *read_text(const char *text, struct gp_result **out)
{
	g_autofree char *path = NULL;
	int fd = g_file_open_tmp("gateprof-XXXXXX", &path, NULL);
	struct gp_error *error;

	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	close(fd);
	error = gp_result_read(path, out);
	g_unlink(path);
	return error;
}
