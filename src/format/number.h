/*
 * Numbers, times, sizes and shares as text, whatever the locale. The caller frees what is returned.
 *
 * The commands and the TUI include the headers of this folder by their relative path, so those
 * headers include only GLib's, the public ones and each other.
 */
#pragma once

#include <gateprof/result.h>
#include <glib.h>

/* For people. gp_format_quantity() is the public form of the first. */

/* "1.25ms" for the unit "ns"; else "12,345" or "3.20 MiB". A 64-bit count keeps every digit. */
char *gp_format_amount(long double value, const char *unit);
/* The same, but a count from 100,000 up is cut to three figures: "1.23M". */
char *gp_format_brief(double value, const char *unit);
/* "1 sample", "1,200 samples" */
char *gp_format_counted(long double count, const char *noun);
/* "512 B", "3.20 MiB" */
char *gp_format_bytes(uint64_t bytes);
/* "19.5%", from 0.195. Only 0 and 1 are written "0%" and "100%". NaN is "". */
char *gp_format_share(double share);

/* "2026-03-01T14:05:09Z", from seconds since 1970; NULL for 0. */
char *gp_format_date(int64_t time_s);

static inline char *gp_format_count(long double count)
{
	return gp_format_amount(count, "");
}

static inline char *gp_format_time(long double time_ns)
{
	return gp_format_amount(time_ns, "ns");
}

/* For programs. */

/* Every digit of an integer, and 15 figures of anything else. */
void gp_append_number(GString *out, long double number);
void gp_append_decimal(GString *out, uint64_t number);
/* Without "0x". */
void gp_append_hex(GString *out, uint64_t number);
