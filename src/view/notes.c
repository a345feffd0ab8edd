#include "view/notes.h"

#include "format/name.h"
#include "result/result.h"

enum {
	NAMES_SHOWN = 3,
	NAME_COLUMNS = 40,
	MOST_TOLD_APART = 2, /* gates with one mark, whose own notes are still shown */
};

struct paragraph {
	const char *label, *text;
	GPtrArray *gates;
};

struct gathering {
	GPtrArray *paragraphs;
	GHashTable *by_text;
};

static void paragraph_free(void *data)
{
	g_ptr_array_unref(((struct paragraph *)data)->gates);
	g_free(data);
}

static void gather(struct gathering *gathering, const char *label, const char *text,
		   const struct gp_row *gate)
{
	struct paragraph *paragraph = g_hash_table_lookup(gathering->by_text, text);

	if (!paragraph) {
		paragraph = g_new(struct paragraph, 1);
		*paragraph = (struct paragraph){ label, text, g_ptr_array_new() };
		g_ptr_array_add(gathering->paragraphs, paragraph);
		g_hash_table_insert(gathering->by_text, (void *)text, paragraph);
	}
	g_ptr_array_add(paragraph->gates, (void *)gate);
}

static void print_paragraph(const struct gp_page *page, const struct paragraph *paragraph)
{
	g_autoptr(GString) names = g_string_new(NULL);

	for (unsigned i = 0; i < MIN(paragraph->gates->len, NAMES_SHOWN); i++) {
		g_autofree char *name =
			gp_printable(((const struct gp_row *)paragraph->gates->pdata[i])->name);
		g_autofree char *fitted = gp_fit_name(name, NAME_COLUMNS, "..");

		g_string_append_printf(names, "%s%s", i ? ", " : "", fitted);
	}
	if (paragraph->gates->len > NAMES_SHOWN)
		g_string_append_printf(names, " and %u more", paragraph->gates->len - NAMES_SHOWN);
	gp_page_paragraph(page, GP_YELLOW, "%s %s: %s", paragraph->label, names->str,
			  paragraph->text);
}

/* How many gates have each mark. */
static GHashTable *count_marks(const struct gp_result *result)
{
	GHashTable *counts = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < result->gates->len; i++) {
		const char *mark = gp_result_gate(result, i)->mark;

		if (mark)
			g_hash_table_insert(
				counts, (void *)mark,
				GUINT_TO_POINTER(
					GPOINTER_TO_UINT(g_hash_table_lookup(counts, mark)) + 1));
	}
	return counts;
}

void gp_print_gathered_notes(const struct gp_page *page, const struct gp_result *result,
			     unsigned limit)
{
	g_autoptr(GPtrArray) paragraphs = g_ptr_array_new_with_free_func(paragraph_free);
	g_autoptr(GHashTable) by_text = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) marks = count_marks(result);
	struct gathering gathering = { paragraphs, by_text };
	unsigned left_out = 0;

	for (unsigned i = 0; i < result->gates->len; i++) {
		const struct gp_row *gate = gp_result_gate(result, i);

		if (gate->missing)
			gather(&gathering, "<not counted>", gate->missing, gate);
		/* The note beside a mark names a place, so no two are alike. The mark says the same
		 * in general. */
		if (gate->mark &&
		    GPOINTER_TO_UINT(g_hash_table_lookup(marks, gate->mark)) > MOST_TOLD_APART) {
			gather(&gathering, "note:", gate->mark, gate);
			left_out++;
			continue;
		}
		for (unsigned j = 0; j < gate->notes->len; j++)
			gather(&gathering, "note:", gp_row_note(gate, j), gate);
	}
	for (unsigned i = 0; i < paragraphs->len; i++) {
		const struct paragraph *paragraph = paragraphs->pdata[i];

		if (i < limit)
			print_paragraph(page, paragraph);
		else
			left_out += paragraph->gates->len;
	}
	if (left_out)
		gp_page_paragraph(page, GP_YELLOW,
				  "each gate's own notes are in -o FILE and --json");
}
