/*
 *	or      := and { "||" and }
 *	and     := compare { "&&" compare }
 *	compare := mask [ ("==" | "!=" | "<" | "<=" | ">" | ">=") mask ]
 *	mask    := shift { "&" shift }
 *	shift   := sum { ("<<" | ">>") sum }
 *	sum     := product { ("+" | "-") product }
 *	product := unary { ("*" | "/" | "%") unary }
 *	unary   := ("!" | "-" | "~" | "*" | "&" | "(" TYPE ")") unary | postfix
 *	postfix := primary { ("." | "->") FIELD | "[" mask "]" }
 *	primary := "(" or ")" | "str" "(" mask [ "," mask ] ")" | NUMBER | CHARACTER | TEXT | NAME
 *
 * In C, `flags & 4 == 4` is `flags & (4 == 4)`, which nobody means. It is refused, not guessed at.
 */
#include "spec/condition.h"

#include "spec/literals.h"

#include <string.h>

enum {
	LONGEST_CONDITION = 4096,
	DEEPEST_NESTING = 64,
};

/* Passes on an expression that is a number, and refuses one that is true or false. */
static struct gp_expression *as_number(struct gp_scanner *scanner, struct gp_expression *expression)
{
	if (expression && expression->height > DEEPEST_NESTING)
		return gp_scan_fail(scanner, expression->start, expression->end,
				    "the value nests more than 64 deep", NULL);
	if (!expression || expression->op < GP_OP_COMPARE)
		return expression;
	return gp_scan_fail(scanner, expression->start, expression->end,
			    "this is true or false, and a number is needed",
			    "join tests with && or ||");
}

static struct gp_expression *or_rule(struct gp_scanner *scanner);
static struct gp_expression *unary(struct gp_scanner *scanner);

/* After "str(". */
static struct gp_expression *string(struct gp_scanner *scanner, size_t start)
{
	struct gp_expression *pointer = as_number(scanner, or_rule(scanner));
	struct gp_expression *length = NULL;
	struct gp_expression *made;

	if (!pointer)
		return NULL;
	if (gp_scan_accept(scanner, ",")) {
		length = as_number(scanner, or_rule(scanner));
		if (!length)
			return NULL;
	}
	if (!gp_scan_accept(scanner, ")"))
		return gp_scan_fail_here(scanner, "a ')' is missing", NULL);
	made = gp_scan_make(scanner, GP_OP_STRING, start, pointer, length);
	made->end = gp_scan_offset(scanner);
	return made;
}

/* With its namespaces, as in `net::Side::sell`. */
static size_t name_length(const char *text)
{
	size_t length = strspn(text, GP_NAME_CHARACTERS);

	while (g_str_has_prefix(text + length, "::") &&
	       strspn(text + length + 2, GP_NAME_CHARACTERS))
		length += 2 + strspn(text + length + 2, GP_NAME_CHARACTERS);
	return length;
}

static struct gp_expression *name(struct gp_scanner *scanner)
{
	size_t start = gp_scan_offset(scanner);
	size_t length = name_length(scanner->at);
	g_autofree char *word = g_strndup(scanner->at, length);
	bool any_case = gp_argument_number(word) >= 0 || g_ascii_strcasecmp(word, "ret") == 0;
	struct gp_expression *made;

	scanner->at += length;
	if (gp_named_constant(word) >= 0)
		return gp_scan_make_number(scanner, start, gp_named_constant(word), GP_C_INT);
	made = gp_scan_make(scanner, GP_OP_NAME, start, NULL, NULL);
	made->name = any_case ? g_ascii_strdown(word, -1) : g_strdup(word);
	if (!gp_scan_accept(scanner, "("))
		return made;
	if (g_ascii_strcasecmp(word, "str") == 0)
		return string(scanner, start);
	return gp_scan_fail(scanner, start, start + length,
			    "the target's functions are never called",
			    "the only function is str()");
}

/* Whether `inside`, which is in brackets before `after`, can only be a type. */
static bool is_type(const char *inside, const char *after)
{
	static const char *const starts[] = { "struct ", "union ", "enum ", "class ", "const " };

	for (size_t i = 0; i < G_N_ELEMENTS(starts); i++)
		if (g_str_has_prefix(inside, starts[i]))
			return true;
	after += strspn(after, " \t");
	return name_length(inside) &&
	       (g_str_has_suffix(inside, "*") ||
		(!inside[name_length(inside)] && (*after == '(' || name_length(after))));
}

/* After a "(": a cast, or a condition in brackets. */
static struct gp_expression *bracketed(struct gp_scanner *scanner, size_t start)
{
	size_t length = strcspn(scanner->at, "()");
	g_autofree char *inside = g_strstrip(g_strndup(scanner->at, length));
	struct gp_c_type type = { 0 };
	struct gp_expression *made;

	if (scanner->at[length] == ')' &&
	    (gp_c_type_parse(inside, &type) || is_type(inside, scanner->at + length + 1))) {
		scanner->at += length + 1;
		made = as_number(scanner, unary(scanner));
		if (made) {
			made = gp_scan_make(scanner, GP_OP_CAST, start, made, NULL);
			made->end = made->left->end;
			made->type = type;
			made->name = g_steal_pointer(&inside);
		}
		return made;
	}
	made = or_rule(scanner);
	if (!made)
		return NULL;
	if (!gp_scan_accept(scanner, ")"))
		return gp_scan_fail_here(scanner, "a ')' is missing", NULL);
	made->start = start;
	made->end = gp_scan_offset(scanner);
	return made;
}

static struct gp_expression *prefixed(struct gp_scanner *scanner, size_t start, char sign)
{
	struct gp_expression *operand = unary(scanner);
	struct gp_expression *made;

	if (!operand || (sign != '!' && !as_number(scanner, operand)))
		return NULL;
	if (strchr("!*&", sign)) {
		made = gp_scan_make(scanner,
				    sign == '!'	  ? GP_OP_NOT
				    : sign == '*' ? GP_OP_DEREFERENCE
						  : GP_OP_ADDRESS_OF,
				    start, operand, NULL);
		made->end = operand->end;
		return made;
	}
	if (operand->op == GP_OP_FLOAT && sign == '-') {
		operand->number ^= UINT64_C(1) << 63;
		operand->start = start;
		return operand;
	}
	if (operand->op != GP_OP_NUMBER && sign == '-')
		return gp_scan_make(scanner, GP_OP_PRODUCT, start,
				    gp_scan_make_number(scanner, start, -1, GP_C_INT), operand);
	if (operand->op != GP_OP_NUMBER)
		return gp_scan_fail(scanner, start, operand->end, "~ takes only a constant", NULL);
	return gp_scan_make_number(
		scanner, start, sign == '-' ? -operand->number : ~operand->number, operand->type);
}

static struct gp_expression *primary(struct gp_scanner *scanner)
{
	size_t start = gp_scan_offset(scanner);

	if (*scanner->at && strchr("!-~*&", *scanner->at))
		return prefixed(scanner, start, *scanner->at++);
	if (gp_scan_accept(scanner, "("))
		return bracketed(scanner, start);
	if (gp_starts_literal(scanner->at))
		return gp_parse_literal(scanner);
	if (name_length(scanner->at))
		return name(scanner);
	return gp_scan_fail_here(
		scanner, "a value is missing",
		"write a number, a variable's or field's name, arg0 to arg5, or ret");
}

/* After "." or "->". */
static struct gp_expression *member(struct gp_scanner *scanner, struct gp_expression *whole)
{
	struct gp_expression *made;
	size_t length;

	gp_scan_sees(scanner, "");
	length = strspn(scanner->at, GP_NAME_CHARACTERS);
	if (!length)
		return gp_scan_fail_here(scanner, "a field's name is missing", NULL);
	scanner->at += length;
	made = gp_scan_make(scanner, GP_OP_MEMBER, whole->start, whole, NULL);
	made->name = g_strndup(scanner->at - length, length);
	return made;
}

/* After "[". */
static struct gp_expression *element(struct gp_scanner *scanner, struct gp_expression *array)
{
	struct gp_expression *index = as_number(scanner, or_rule(scanner));
	struct gp_expression *made;

	if (!index)
		return NULL;
	if (!gp_scan_accept(scanner, "]"))
		return gp_scan_fail_here(scanner, "a ']' is missing", NULL);
	made = gp_scan_make(scanner, GP_OP_INDEX, array->start, array, index);
	made->end = gp_scan_offset(scanner);
	return made;
}

static struct gp_expression *unary(struct gp_scanner *scanner)
{
	struct gp_expression *made;

	gp_scan_sees(scanner, "");
	if (++scanner->depth > DEEPEST_NESTING)
		return gp_scan_fail_here(scanner, "the condition nests more than 64 deep", NULL);
	made = primary(scanner);
	while (made) {
		if (gp_scan_accept(scanner, ".") || gp_scan_accept(scanner, "->"))
			made = as_number(scanner, made) ? member(scanner, made) : NULL;
		else if (gp_scan_accept(scanner, "["))
			made = as_number(scanner, made) ? element(scanner, made) : NULL;
		else
			break;
	}
	scanner->depth--;
	return made;
}

/* After an operator: `left`, and the number that `part` reads next. */
static struct gp_expression *binary(struct gp_scanner *scanner, enum gp_operator op,
				    struct gp_expression *left,
				    struct gp_expression *(*part)(struct gp_scanner *))
{
	struct gp_expression *right =
		as_number(scanner, left) ? as_number(scanner, part(scanner)) : NULL;

	return right ? gp_scan_make(scanner, op, left->start, left, right) : NULL;
}

static struct gp_expression *product(struct gp_scanner *scanner)
{
	struct gp_expression *left = unary(scanner);

	while (left && (gp_scan_sees(scanner, "*") || gp_scan_sees(scanner, "/") ||
			gp_scan_sees(scanner, "%"))) {
		char sign = *scanner->at++;

		left = binary(scanner,
			      sign == '*'   ? GP_OP_PRODUCT
			      : sign == '/' ? GP_OP_QUOTIENT
					    : GP_OP_REMAINDER,
			      left, unary);
	}
	return left;
}

static struct gp_expression *sum(struct gp_scanner *scanner)
{
	struct gp_expression *left = product(scanner);

	while (left && (gp_scan_sees(scanner, "+") || gp_scan_sees(scanner, "-")))
		left = binary(scanner, *scanner->at++ == '+' ? GP_OP_SUM : GP_OP_DIFFERENCE, left,
			      product);
	return left;
}

static struct gp_expression *shift(struct gp_scanner *scanner)
{
	struct gp_expression *left = sum(scanner);

	while (left && (gp_scan_accept(scanner, "<<") || gp_scan_accept(scanner, ">>")))
		left = binary(scanner,
			      scanner->at[-1] == '<' ? GP_OP_SHIFT_LEFT : GP_OP_SHIFT_RIGHT, left,
			      sum);
	return left;
}

static struct gp_expression *mask(struct gp_scanner *scanner, bool *bare)
{
	struct gp_expression *left = shift(scanner);

	while (left && !gp_scan_sees(scanner, "&&") && gp_scan_accept(scanner, "&")) {
		left = binary(scanner, GP_OP_MASK, left, shift);
		*bare = true;
	}
	return left;
}

static unsigned relation(struct gp_scanner *scanner)
{
	static const struct {
		const char *token;
		unsigned outcomes;
	} relations[] = {
		{ "==", GP_EQUAL },
		{ "!=", GP_LESS | GP_GREATER | GP_UNORDERED },
		{ "<=", GP_LESS | GP_EQUAL },
		{ ">=", GP_GREATER | GP_EQUAL },
		{ "<", GP_LESS },
		{ ">", GP_GREATER },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(relations); i++)
		if (gp_scan_accept(scanner, relations[i].token))
			return relations[i].outcomes;
	return 0;
}

static struct gp_expression *compare(struct gp_scanner *scanner)
{
	bool bare_mask = false;
	struct gp_expression *left = mask(scanner, &bare_mask);
	unsigned outcomes = left ? relation(scanner) : 0;
	struct gp_expression *right;
	struct gp_expression *made;

	if (!outcomes)
		return left;
	right = as_number(scanner, left) ? as_number(scanner, mask(scanner, &bare_mask)) : NULL;
	if (!right)
		return NULL;
	if (bare_mask)
		return gp_scan_fail(scanner, left->start, right->end,
				    "C would compare first, and apply the & afterwards",
				    "put the & in brackets: (arg0 & 4) == 4");
	if (relation(scanner))
		return gp_scan_fail(scanner, left->start, gp_scan_offset(scanner),
				    "comparisons do not chain", "write 1 < arg0 && arg0 < 9");
	made = gp_scan_make(scanner, GP_OP_COMPARE, left->start, left, right);
	made->outcomes = outcomes;
	return made;
}

static struct gp_expression *joined(struct gp_scanner *scanner, const char *token,
				    enum gp_operator op,
				    struct gp_expression *(*part)(struct gp_scanner *))
{
	struct gp_expression *left = part(scanner);

	while (left && gp_scan_accept(scanner, token)) {
		struct gp_expression *right = part(scanner);

		left = right ? gp_scan_make(scanner, op, left->start, left, right) : NULL;
	}
	return left;
}

static struct gp_expression *and_rule(struct gp_scanner *scanner)
{
	return joined(scanner, "&&", GP_OP_AND, compare);
}

static struct gp_expression *or_rule(struct gp_scanner *scanner)
{
	return joined(scanner, "||", GP_OP_OR, and_rule);
}

static void free_expression(void *expression)
{
	g_free(((struct gp_expression *)expression)->name);
	g_free(expression);
}

static struct gp_error *parse(const char *text, bool is_value, struct gp_condition **out)
{
	g_autoptr(gp_condition) condition = g_new0(struct gp_condition, 1);
	struct gp_scanner scanner = { .condition = condition };

	condition->expressions = g_ptr_array_new_with_free_func(free_expression);
	if (strlen(text) > LONGEST_CONDITION)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a condition is at most %d bytes long",
				    LONGEST_CONDITION);
	scanner.at = condition->text = g_strdup(text);
	condition->root = is_value ? as_number(&scanner, or_rule(&scanner)) : or_rule(&scanner);
	if (condition->root && is_value && gp_scan_sees(&scanner, "") && *scanner.at)
		gp_scan_fail_here(&scanner, "the value should end here",
				  "put commas between values");
	else if (condition->root && gp_scan_sees(&scanner, "="))
		gp_scan_fail_here(&scanner, "a single '=' compares nothing", "write ==");
	else if (condition->root && *scanner.at)
		gp_scan_fail_here(&scanner, "the condition should end here",
				  "its operators are == != < <= > >= && || ! & + - * / % << >> . "
				  "-> [] and casts");
	if (!scanner.error)
		*out = g_steal_pointer(&condition);
	return scanner.error;
}

struct gp_error *gp_condition_parse(const char *text, struct gp_condition **out)
{
	return parse(text, false, out);
}

struct gp_error *gp_value_parse(const char *text, struct gp_condition **out)
{
	return parse(text, true, out);
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth */
bool gp_expression_equal(const struct gp_expression *a, const struct gp_expression *b)
{
	if (!a || !b)
		return a == b;
	return a->op == b->op && a->number == b->number && !g_strcmp0(a->name, b->name) &&
	       gp_expression_equal(a->left, b->left) && gp_expression_equal(a->right, b->right);
}

void gp_condition_free(struct gp_condition *condition)
{
	if (!condition)
		return;
	g_ptr_array_unref(condition->expressions);
	g_free(condition->text);
	g_free(condition);
}
