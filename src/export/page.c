#include "export/page.h"

#include "export/assets.h"
#include "format/escape.h"
#include "format/number.h"

#include <inttypes.h>

void gp_html_cell(GString *out, char *text)
{
	bool marked = text && (text[0] == '~' || (text[0] == '<' && text[1] == 'n'));

	gp_append_markup(out, marked ? "<td class=\"marked\">" : "<td>", text, "</td>");
	g_free(text);
}

void gp_html_headings(GString *out, const char *const *headings)
{
	g_string_append(out, "<div class=\"table\"><table><tr>");
	for (; *headings; headings++)
		gp_append_markup(out, "<th>", *headings, "</th>");
}

void gp_html_lines(GString *out, const char *class, const GPtrArray *lines)
{
	for (unsigned i = 0; i < lines->len; i++) {
		g_string_append_printf(out, "<p class=\"%s\">", class);
		gp_append_markup(out, "", lines->pdata[i], "</p>\n");
	}
}

void gp_html_begin(GString *out, const char *title)
{
	g_string_append(
		out, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
		     "<meta name=\"viewport\" content=\"width=device-width\">\n"
		     "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
		     "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n");
	gp_append_markup(out, "<title>gateprof: ", title,
			 "</title>\n<style>" GP_ASSET_PAGE_CSS "</style>\n");
	gp_append_markup(out, "<header><h1>", title,
			 "</h1><input id=\"search\" type=\"search\" placeholder=\"Search (/)\" "
			 "aria-label=\"Search\"></header>\n");
}

void gp_html_end(GString *out)
{
	g_string_append(out, "<script>\n" GP_ASSET_PAGE_JS "</script>\n</html>\n");
}

void gp_html_section(GString *out, const char *title, const char *summary, bool open)
{
	gp_append_markup(out, open ? "<details open><summary><h2>" : "<details><summary><h2>",
			 title, "</h2>");
	gp_append_markup(out, "<span>", summary, "</span></summary>\n");
}

/* As [[typical value, count], ...]. */
void gp_html_buckets(GString *out, const char *attribute, const struct gp_histogram *histogram,
		     double scale)
{
	g_string_append_printf(out, " %s=\"[", attribute);
	for (unsigned i = 0; i < histogram->n_buckets; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(histogram, i);

		g_string_append(out, i ? ",[" : "[");
		gp_append_number(out, (long double)gp_histogram_typical(histogram, bucket) * scale);
		g_string_append_printf(out, ",%" PRIu64 "]", bucket->count);
	}
	g_string_append(out, "]\"");
}
