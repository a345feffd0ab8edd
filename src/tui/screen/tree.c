/* The Tree view. */
#include "views.h"

#include "../model/browse.h"
#include "../model/tree.h"

#include <math.h>

enum {
	CALLS_WIDTH = 12,
	TIME_WIDTH = 9,
	BAR_WIDTH = 6,
	NARROWEST_NAME = 20,
};

static void put_amount(struct tui_pen *pen, int width, double amount, const char *unit,
		       const char *reason)
{
	g_autofree char *number = isnan(amount) ? NULL : tui_quantity(amount, unit, width - 2);
	g_autofree char *text = g_strconcat(number && reason ? "~" : "", number, NULL);

	tui_field(pen, reason ? TUI_WARNING : TUI_PLAIN, -width, text);
}

static void draw_node(const struct tui_model *model, struct tui_pen *pen, int row, void *unused)
{
	const struct tui_tree *tree = model->tree;
	const struct gp_call_node *node = tree->rows->pdata[row];
	struct gp_node_info info = tui_tree_describe(tree, node);
	double share = info.total / MAX(tui_tree_describe(tree, tree->rows->pdata[0]).total, 1);
	int room;

	put_amount(pen, CALLS_WIDTH, info.calls, "", info.calls_reason);
	put_amount(pen, TIME_WIDTH, info.total, "ns", info.total_reason);
	put_amount(pen, TIME_WIDTH, info.self, "ns", info.self_reason);
	share = isnan(share) ? 0 : share;
	tui_put(pen, TUI_PLAIN, " ");
	tui_share(pen, share);
	tui_put(pen, TUI_PLAIN, " ");
	tui_bar(pen, tui_heat_style(share), BAR_WIDTH, share);
	room = MAX(pen->end - pen->column - NARROWEST_NAME, 4);
	if ((int)info.depth + 1 <= room)
		tui_printf(pen, TUI_DIM, "%*s", (int)info.depth + 1, "");
	else
		tui_printf(pen, TUI_DIM, "%*u ", room - 1, info.depth);
	tui_put(pen, TUI_ACCENT,
		!gp_node_callee(node, 0)		      ? "  "
		: g_hash_table_contains(tree->unfolded, node) ? "- "
							      : "+ ");
	tui_name(pen, TUI_PLAIN, pen->end - pen->column, info.name);
}

/* The selected node's object, and the reason for its marks. */
static void draw_details(const struct tui_model *model, struct tui_area area)
{
	const struct tui_tree *tree = model->tree;
	struct gp_node_info info =
		tui_tree_describe(tree, tree->rows->pdata[model->browser->cursors[TUI_TREE].at]);
	const char *reason = info.calls_reason	 ? info.calls_reason
			     : info.total_reason ? info.total_reason
						 : info.self_reason;
	struct tui_pen pen = tui_pen_at(area, 0);

	if (info.object)
		tui_printf(&pen, TUI_DIM, " %s ", tui_object_name(info.object));
	if (reason)
		tui_printf(&pen, TUI_WARNING, " ~ %s", reason);
}

void tui_draw_tree(struct tui_model *model, struct tui_area area)
{
	struct tui_pen pen = tui_heading(&area);

	tui_field(&pen, TUI_BAND, -(CALLS_WIDTH + 1), "Calls");
	tui_field(&pen, TUI_BAND, -TIME_WIDTH, "Total");
	tui_field(&pen, TUI_BAND, -TIME_WIDTH, "Self");
	tui_printf(&pen, TUI_BAND, "  Share %*s   Function", BAR_WIDTH, "");
	if (!model->tree->rows->len) {
		tui_draw_message(area, "%s", model->tree->message);
		return;
	}
	draw_details(model, tui_cut_bottom(&area, 1));
	tui_draw_rows(model, area, draw_node, NULL);
}
