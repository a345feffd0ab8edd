/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "result/call_tree.h"
#include "result/json_read.h"

#include <math.h>

/* A function of each of these kinds has a member that is true. */
static const char *const kind_members[] = {
	[GP_CALLS_RECURSIVE] = "recursive",
	[GP_CALLS_UNCOUNTED] = "uncounted",
	[GP_CALLS_SYSTEM] = "system_call",
	[GP_CALLS_INLINED] = "inlined",
};

void gp_call_key_write(struct gp_json *json, struct gp_call_key key)
{
	gp_json_text(json, "name", key.name);
	gp_json_text(json, "object", key.object);
	if (key.kind < G_N_ELEMENTS(kind_members) && kind_members[key.kind])
		gp_json_bool(json, kind_members[key.kind], true);
}

static void write_amount(struct gp_json *json, const struct gp_row *gate,
			 const struct gp_call_node *node, unsigned event)
{
	struct gp_value total = gp_call_node_value(gate, node, event, false);
	struct gp_value self = gp_call_node_value(gate, node, event, true);

	if (total.standing == GP_ABSENT)
		return;
	gp_json_object(json, gp_result_event(gate->result, event));
	gp_json_number(json, "total", gp_value_known(&total) ? total.total : NAN);
	gp_json_number(json, "self", gp_value_known(&self) ? self.total : NAN);
	gp_json_optional_number(json, "uncertainty", total.uncertainty);
	gp_json_optional_number(json, "self_uncertainty", self.uncertainty);
	if (total.standing == GP_ESTIMATED)
		gp_json_bool(json, "estimated", true);
	gp_json_optional_text(json, "reason", total.reason);
	if (self.standing == GP_ESTIMATED)
		gp_json_bool(json, "self_estimated", true);
	gp_json_end(json);
}

static void write_counts(struct gp_json *json, const struct gp_row *gate,
			 const struct gp_call_node *node)
{
	gp_json_number(json, "calls", node->kind == GP_CALLS_UNCOUNTED ? NAN : node->calls);
	gp_json_optional_text(json, "calls_reason",
			      node->kind == GP_CALLS_UNCOUNTED ? "it was not seen to start"
							       : gp_call_node_mark(gate, node));
	gp_json_object(json, "events");
	for (unsigned event = 0; event < gate->result->events->len; event++)
		write_amount(json, gate, node, event);
	gp_json_end(json);
}

/* A tree can be deeper than one writer goes, so each node has its own, and one line. */
static void write_node(const struct gp_json *outer, const struct gp_row *gate,
		       const struct gp_call_node *node, double least_ns)
{
	struct gp_json json = { outer->out, outer->output, GP_JSON_SPACED, .depth = 1 };
	g_autofree struct gp_call_node *rest = gp_call_node_fold(node, least_ns);

	gp_json_object(&json, NULL);
	gp_call_key_write(&json, gp_call_node_key(node));
	if (node->lost_probes)
		gp_json_bool(&json, "lost_probes", true);
	write_counts(&json, gate, node);
	if (rest) {
		gp_json_object(&json, "folded");
		gp_json_unsigned(&json, "nodes", rest->folded);
		write_counts(&json, gate, rest);
		gp_json_end(&json);
	}
	gp_json_array(&json, "children");
	for (unsigned i = 0; i < node->children->len; i++) {
		if (!gp_call_node_is_shown(node->children->pdata[i], least_ns))
			continue;
		gp_json_raw(&json, NULL, outer->layout == GP_JSON_COMPACT ? "" : "\n");
		write_node(outer, gate, node->children->pdata[i], least_ns);
	}
	gp_json_end(&json);
	gp_json_end(&json);
}

void gp_call_tree_write(struct gp_json *json, const struct gp_row *gate)
{
	const struct gp_call_tree *tree = gate->tree;

	gp_json_raw(json, "tree", "");
	write_node(json, gate, tree->root, tree->least_share * tree->root->amounts[0].total);
	gp_json_optional_number(json, "followed_share", tree->followed_share);
}

static struct gp_error *malformed(const char *key)
{
	return gp_error_new(GP_ERROR_FORMAT, NULL, "its tree has a wrong or missing '%s'", key);
}

static struct gp_error *read_number(json_object *object, const char *key, double *number)
{
	return gp_json_add_amount(object, key, number) ? NULL : malformed(key);
}

static const char *interned(json_object *object, const char *key)
{
	return g_intern_string(gp_json_string(object, key));
}

static bool is_true(json_object *object, const char *key)
{
	return json_object_get_boolean(gp_json_member(object, key, json_type_boolean));
}

struct gp_call_key gp_call_key_read(json_object *object)
{
	struct gp_call_key key = { interned(object, "name"), interned(object, "object") };

	for (unsigned kind = 0; kind < G_N_ELEMENTS(kind_members); kind++)
		if (kind_members[kind] && is_true(object, kind_members[kind]))
			key.kind = kind;
	return key;
}

static struct gp_error *read_counts(const struct gp_row *gate, struct gp_call_node *node,
				    json_object *object)
{
	json_object *events = gp_json_member(object, "events", json_type_object);

	if (!events)
		return malformed("events");
	GP_TRY(read_number(object, "calls", &node->calls));
	node->mark = node->kind == GP_CALLS_UNCOUNTED ? NULL : interned(object, "calls_reason");
	for (unsigned i = 0; i < gate->result->events->len; i++) {
		json_object *amount =
			gp_json_member(events, gp_result_event(gate->result, i), json_type_object);

		GP_TRY(read_number(amount, "self", &node->amounts[i].self));
		GP_TRY(read_number(amount, "self_uncertainty", &node->amounts[i].self_error));
		GP_TRY(read_number(amount, "uncertainty", &node->amounts[i].measured_total_error));
	}
	return NULL;
}

static struct gp_error *read_folded(const struct gp_row *gate, struct gp_call_node *parent,
				    json_object *object)
{
	struct gp_call_node *rest = gp_call_node_child(parent, gp_folded_key());
	double nodes = 0;

	if (!rest)
		return malformed("folded");
	GP_TRY(read_number(object, "nodes", &nodes));
	rest->folded = (unsigned)MIN(nodes, INT_MAX);
	return read_counts(gate, rest, object);
}

static struct gp_error *read_node(const struct gp_row *gate, struct gp_call_node *node,
				  json_object *object)
{
	json_object *children = gp_json_member(object, "children", json_type_array);
	json_object *folded = gp_json_member(object, "folded", json_type_object);

	if (!children)
		return malformed("children");
	GP_TRY(read_counts(gate, node, object));
	node->lost_probes = is_true(object, "lost_probes");
	for (size_t i = 0; i < json_object_array_length(children); i++) {
		json_object *item = json_object_array_get_idx(children, i);
		struct gp_call_key key = gp_call_key_read(item);
		struct gp_call_node *child;

		if (!key.name)
			return malformed("name");
		if (!json_object_object_get(item, "calls"))
			key.kind = GP_CALLS_UNCOUNTED;
		child = gp_call_node_child(node, key);
		if (!child)
			return gp_error_new(GP_ERROR_LIMIT, NULL,
					    "its tree has more than %d levels", GP_DEEPEST_TREE);
		GP_TRY(read_node(gate, child, item));
	}
	return folded ? read_folded(gate, node, folded) : NULL;
}

struct gp_error *gp_call_tree_read(struct gp_row *gate, json_object *object)
{
	json_object *root = json_object_object_get(object, "tree");

	if (!root || gate->tree)
		return NULL;
	gate->tree = gp_row_new_tree(gate);
	gate->tree->root->object = interned(root, "object");
	GP_TRY(read_number(object, "followed_share", &gate->tree->followed_share));
	GP_TRY(read_node(gate, gate->tree->root, root));
	gp_call_tree_finish(gate->tree);
	return NULL;
}
/* NOLINTEND(misc-no-recursion) */
