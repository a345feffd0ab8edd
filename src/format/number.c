#include "format/number.h"

#include <math.h>

#define BRIEF_FROM 100000

static char *three_figures(double value, const char *suffix)
{
	double size = fabs(value);
	const char *format = size < 0.1	    ? "%.3g"
			     : size < 9.995 ? "%.2f"
			     : size < 99.95 ? "%.1f"
					    : "%.0f";
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	return g_strconcat(g_ascii_formatd(text, sizeof(text), format, value), suffix, NULL);
}

/* Each of `units`, which end with NULL, is `step` times the one before. The first is `step`. */
static char *in_larger_unit(double value, double step, const char *const *units)
{
	for (value /= step; fabs(value) >= 999.5 && units[1]; units++)
		value /= step;
	return three_figures(value, *units);
}

static char *grouped(long double value)
{
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%.0Lf", value);
	for (gssize at = (gssize)text->len - 3; at > (value < 0); at -= 3)
		g_string_insert_c(text, at, ',');
	return g_string_free(text, FALSE);
}

static char *format_amount(long double value, const char *unit, double brief_from)
{
	g_autofree char *number = NULL;

	if (!isfinite(value))
		return g_strdup("-");
	if (g_str_equal(unit, "ns") && fabsl(value) < 999.5)
		return g_strdup_printf("%.0Lf%s", value, value == 0 ? "" : "ns");
	if (g_str_equal(unit, "ns"))
		return in_larger_unit((double)value, 1000,
				      (const char *[]){ "us", "ms", "s", NULL });
	if (fabsl(value) >= brief_from)
		number = in_larger_unit((double)value, 1000,
					(const char *[]){ "k", "M", "G", "T", "P", "E", NULL });
	else if (value == truncl(value) || fabsl(value) >= 999.5)
		number = grouped(value);
	else
		number = three_figures((double)value, "");
	return g_strconcat(number, !*unit || g_str_equal(unit, "%") ? "" : " ", unit, NULL);
}

char *gp_format_amount(long double value, const char *unit)
{
	return format_amount(value, unit, INFINITY);
}

char *gp_format_quantity(double value, const char *unit)
{
	return gp_format_amount(value, unit ? unit : "");
}

char *gp_format_brief(double value, const char *unit)
{
	return format_amount(value, unit, BRIEF_FROM);
}

char *gp_format_counted(long double count, const char *noun)
{
	g_autofree char *number = gp_format_count(count);

	return g_strconcat(number, " ", noun, count == 1 ? NULL : "s", NULL);
}

char *gp_format_bytes(uint64_t bytes)
{
	if (bytes < 1024)
		return gp_format_amount(bytes, "B");
	return in_larger_unit((double)bytes, 1024,
			      (const char *[]){ " KiB", " MiB", " GiB", " TiB", NULL });
}

char *gp_format_share(double share)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (!isfinite(share))
		return g_strdup("");
	if (share > 0 && share < 0.0005)
		return g_strdup("<0.1%");
	if (share < 1)
		share = MIN(share, 0.999);
	g_ascii_formatd(text, sizeof(text), share > 0 && share < 1 ? "%.1f" : "%.0f", share * 100);
	return g_strconcat(text, "%", NULL);
}

/* With printf, a script of a million samples would spend most of its time here. */
static inline void append_digits(GString *out, uint64_t number, unsigned base)
{
	char digits[20], *at = digits + sizeof(digits);

	do {
		*--at = "0123456789abcdef"[number % base];
		number /= base;
	} while (number);
	g_string_append_len(out, at, digits + sizeof(digits) - at);
}

void gp_append_decimal(GString *out, uint64_t number)
{
	append_digits(out, number, 10);
}

void gp_append_hex(GString *out, uint64_t number)
{
	append_digits(out, number, 16);
}

void gp_append_number(GString *out, long double number)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (number >= 0 && number <= UINT64_MAX && number == (uint64_t)number)
		gp_append_decimal(out, (uint64_t)number);
	else
		g_string_append(out, g_ascii_formatd(text, sizeof(text), "%.15g", (double)number));
}

char *gp_format_date(int64_t time_s)
{
	g_autoptr(GDateTime) date = time_s > 0 ? g_date_time_new_from_unix_utc(time_s) : NULL;

	return date ? g_date_time_format_iso8601(date) : NULL;
}
