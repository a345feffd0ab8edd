/*
 *	or      := and { "||" and }
 *	and     := compare { "&&" compare }
 *	compare := mask [ ("==" | "!=" | "<" | "<=" | ">" | ">=") mask ]
 *	mask    := sum { "&" sum }
 *	sum     := product { ("+" | "-") product }
 *	product := unary { "*" unary }
 *	unary   := ("!" | "-" | "~" | "*" | "&" | "(" TYPE ")") unary | postfix
 *	postfix := primary { ("." | "->") FIELD | "[" mask "]" }
 *	primary := "(" or ")" | "str" "(" mask [ "," mask ] ")" | NUMBER | CHARACTER | TEXT | NAME
 *
 * In C, `flags & 4 == 4` is `flags & (4 == 4)`, which nobody means. It is refused, not guessed at.
 */
#include "spec/condition.h"

#include <errno.h>
#include <string.h>

enum {
	LONGEST_CONDITION = 4096,
	DEEPEST_NESTING = 64,
	LAST_ERRNO = 133,
};

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"
#define C_INT ((struct gp_c_type){ .size = 4, .is_signed = true })

/* Each rule returns NULL once `error` is set. */
struct parser {
	struct gp_condition *condition;
	const char *at;
	unsigned depth;
	struct gp_error *error;
};

static size_t offset(const struct parser *parser)
{
	return parser->at - parser->condition->text;
}

static struct gp_expression *fail(struct parser *parser, size_t start, size_t end,
				  const char *message, const char *remedy)
{
	parser->error = gp_error_at(gp_error_new(GP_ERROR_USAGE, remedy, "%s", message), NULL,
				    parser->condition->text, start, end - start);
	return NULL;
}

static struct gp_expression *fail_here(struct parser *parser, const char *message,
				       const char *remedy)
{
	return fail(parser, offset(parser), offset(parser) + 1, message, remedy);
}

static bool sees(struct parser *parser, const char *token)
{
	while (g_ascii_isspace(*parser->at))
		parser->at++;
	return strncmp(parser->at, token, strlen(token)) == 0;
}

static bool accept_token(struct parser *parser, const char *token)
{
	bool seen = sees(parser, token);

	if (seen)
		parser->at += strlen(token);
	return seen;
}

/* An expression from `start` to where the parser stands. */
static struct gp_expression *make(struct parser *parser, enum gp_operator op, size_t start,
				  const struct gp_expression *left,
				  const struct gp_expression *right)
{
	struct gp_expression *made = g_new(struct gp_expression, 1);

	*made = (struct gp_expression){
		op, left, right, .start = start, .end = right ? right->end : offset(parser),
	};
	made->text = parser->condition->text;
	made->height = 1 + MAX(left ? left->height : 0, right ? right->height : 0);
	g_ptr_array_add(parser->condition->expressions, made);
	return made;
}

static struct gp_expression *make_number(struct parser *parser, size_t start, uint64_t number,
					 struct gp_c_type type)
{
	struct gp_expression *made = make(parser, GP_OP_NUMBER, start, NULL, NULL);

	made->number = gp_extend(number, type.size, type.is_signed);
	made->type = type;
	return made;
}

/* Passes on an expression that is a number, and refuses one that is true or false. */
static struct gp_expression *as_number(struct parser *parser, struct gp_expression *expression)
{
	if (expression && expression->height > DEEPEST_NESTING)
		return fail(parser, expression->start, expression->end,
			    "the value nests more than 64 deep", NULL);
	if (!expression || expression->op < GP_OP_COMPARE)
		return expression;
	return fail(parser, expression->start, expression->end,
		    "this is true or false, and a number is needed", "join tests with && or ||");
}

/* The first type that holds it, by C's rules. */
static struct gp_c_type type_of_literal(uint64_t value, bool decimal, const char *suffix)
{
	bool is_unsigned = strpbrk(suffix, "uU");
	uint64_t most_in_32 = decimal && !is_unsigned ? INT32_MAX : UINT32_MAX;

	if (value <= most_in_32 && !strpbrk(suffix, "lL"))
		return (struct gp_c_type){ 4, !is_unsigned && value <= INT32_MAX };
	return (struct gp_c_type){ 8, !is_unsigned && value <= INT64_MAX };
}

/* 1.5, 1e-3, or 0.1f for the float that is nearest to it. */
static struct gp_expression *fraction(struct parser *parser)
{
	size_t start = offset(parser);
	struct gp_expression *made;
	char *end;
	double value = g_ascii_strtod(parser->at, &end);

	if (g_ascii_tolower(*end) == 'f') {
		value = (float)value;
		end++;
	}
	parser->at = end + strspn(end, NAME_CHARACTERS ".");
	if (parser->at != end)
		return fail(parser, start, offset(parser), "this is not a number", NULL);
	made = make(parser, GP_OP_FLOAT, start, NULL, NULL);
	memcpy(&made->number, &value, sizeof(value));
	return made;
}

static struct gp_expression *number(struct parser *parser)
{
	size_t start = offset(parser);
	size_t length = strspn(parser->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._");
	g_autofree char *word = g_strndup(parser->at, length);
	bool binary = g_ascii_strncasecmp(word, "0b", 2) == 0 && g_ascii_isdigit(word[2]);
	char *suffix;
	uint64_t value;

	if (word[strspn(word, G_CSET_DIGITS)] && strchr(".eE", word[strspn(word, G_CSET_DIGITS)]))
		return fraction(parser);
	errno = 0;
	value = g_ascii_strtoull(binary ? word + 2 : word, &suffix, binary ? 2 : 0);
	parser->at += length;
	if (errno || suffix[strspn(suffix, "uUlL")])
		return fail(parser, start, start + length, "this is not an integer of 64 bits",
			    NULL);
	return make_number(parser, start, value, type_of_literal(value, *word != '0', suffix));
}

static struct gp_expression *character(struct parser *parser)
{
	static const char escapes[] = "n\nt\tr\r\\\\''0";
	size_t start = offset(parser);
	const char *inside = parser->at + 1;
	const char *escape = inside[0] == '\\' && inside[1] ? strchr(escapes, inside[1]) : NULL;

	if (!*inside || (*inside == '\\' && !escape) || inside[escape ? 2 : 1] != '\'')
		return fail_here(parser, "this is not one character in quotes", NULL);
	parser->at = inside + (escape ? 3 : 2);
	return make_number(parser, start, (unsigned char)(escape ? escape[1] : *inside), C_INT);
}

static struct gp_expression *quoted(struct parser *parser)
{
	size_t start = offset(parser);
	const char *end = parser->at + 1;
	g_autofree char *inside = NULL;
	struct gp_expression *made;

	while (*end && *end != '"')
		end += end[0] == '\\' && end[1] ? 2 : 1;
	if (!*end)
		return fail_here(parser, "this string has no closing quote", NULL);
	inside = g_strndup(parser->at + 1, end - parser->at - 1);
	parser->at = end + 1;
	made = make(parser, GP_OP_TEXT, start, NULL, NULL);
	made->name = g_strcompress(inside);
	if (strlen(made->name) > GP_STRING_BYTES)
		return fail(parser, start, made->end, "a string is at most 255 bytes long", NULL);
	return made;
}

/* The value of NULL, true, false or an errno such as ENOENT; else -1. */
static int constant(const char *word)
{
	if (g_ascii_strcasecmp(word, "null") == 0 || g_ascii_strcasecmp(word, "false") == 0)
		return 0;
	if (g_ascii_strcasecmp(word, "true") == 0)
		return 1;
	for (int number = 1; *word == 'E' && number <= LAST_ERRNO; number++)
		if (g_strcmp0(strerrorname_np(number), word) == 0)
			return number;
	return -1;
}

static struct gp_expression *or_rule(struct parser *parser);
static struct gp_expression *unary(struct parser *parser);

/* After "str(". */
static struct gp_expression *string(struct parser *parser, size_t start)
{
	struct gp_expression *pointer = as_number(parser, or_rule(parser));
	struct gp_expression *length = NULL;
	struct gp_expression *made;

	if (!pointer)
		return NULL;
	if (accept_token(parser, ",")) {
		length = as_number(parser, or_rule(parser));
		if (!length)
			return NULL;
	}
	if (!accept_token(parser, ")"))
		return fail_here(parser, "a ')' is missing", NULL);
	made = make(parser, GP_OP_STRING, start, pointer, length);
	made->end = offset(parser);
	return made;
}

/* With its namespaces, as in `net::Side::sell`. */
static size_t name_length(const char *text)
{
	size_t length = strspn(text, NAME_CHARACTERS);

	while (g_str_has_prefix(text + length, "::") && strspn(text + length + 2, NAME_CHARACTERS))
		length += 2 + strspn(text + length + 2, NAME_CHARACTERS);
	return length;
}

static struct gp_expression *name(struct parser *parser)
{
	size_t start = offset(parser);
	size_t length = name_length(parser->at);
	g_autofree char *word = g_strndup(parser->at, length);
	bool any_case = gp_argument_number(word) >= 0 || g_ascii_strcasecmp(word, "ret") == 0;
	struct gp_expression *made;

	parser->at += length;
	if (constant(word) >= 0)
		return make_number(parser, start, constant(word), C_INT);
	made = make(parser, GP_OP_NAME, start, NULL, NULL);
	made->name = any_case ? g_ascii_strdown(word, -1) : g_strdup(word);
	if (!accept_token(parser, "("))
		return made;
	if (g_ascii_strcasecmp(word, "str") == 0)
		return string(parser, start);
	return fail(parser, start, start + length, "the target's functions are never called",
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
static struct gp_expression *bracketed(struct parser *parser, size_t start)
{
	size_t length = strcspn(parser->at, "()");
	g_autofree char *inside = g_strstrip(g_strndup(parser->at, length));
	struct gp_c_type type = { 0 };
	struct gp_expression *made;

	if (parser->at[length] == ')' &&
	    (gp_c_type_parse(inside, &type) || is_type(inside, parser->at + length + 1))) {
		parser->at += length + 1;
		made = as_number(parser, unary(parser));
		if (made) {
			made = make(parser, GP_OP_CAST, start, made, NULL);
			made->end = made->left->end;
			made->type = type;
			made->name = g_steal_pointer(&inside);
		}
		return made;
	}
	made = or_rule(parser);
	if (!made)
		return NULL;
	if (!accept_token(parser, ")"))
		return fail_here(parser, "a ')' is missing", NULL);
	made->start = start;
	made->end = offset(parser);
	return made;
}

static struct gp_expression *prefixed(struct parser *parser, size_t start, char sign)
{
	struct gp_expression *operand = unary(parser);
	struct gp_expression *made;

	if (!operand || (sign != '!' && !as_number(parser, operand)))
		return NULL;
	if (strchr("!*&", sign)) {
		made = make(parser,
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
	if (operand->op != GP_OP_NUMBER)
		return fail(parser, start, operand->end, "- and ~ take only a constant", NULL);
	return make_number(parser, start, sign == '-' ? -operand->number : ~operand->number,
			   operand->type);
}

static struct gp_expression *primary(struct parser *parser)
{
	size_t start = offset(parser);

	if (*parser->at && strchr("!-~*&", *parser->at))
		return prefixed(parser, start, *parser->at++);
	if (accept_token(parser, "("))
		return bracketed(parser, start);
	if (g_ascii_isdigit(*parser->at))
		return number(parser);
	if (*parser->at == '.' && g_ascii_isdigit(parser->at[1]))
		return fraction(parser);
	if (*parser->at == '\'')
		return character(parser);
	if (*parser->at == '"')
		return quoted(parser);
	if (name_length(parser->at))
		return name(parser);
	return fail_here(parser, "a value is missing",
			 "write a number, a variable's or field's name, arg0 to arg5, or ret");
}

/* After "." or "->". */
static struct gp_expression *member(struct parser *parser, struct gp_expression *whole)
{
	struct gp_expression *made;
	size_t length;

	sees(parser, "");
	length = strspn(parser->at, NAME_CHARACTERS);
	if (!length)
		return fail_here(parser, "a field's name is missing", NULL);
	parser->at += length;
	made = make(parser, GP_OP_MEMBER, whole->start, whole, NULL);
	made->name = g_strndup(parser->at - length, length);
	return made;
}

/* After "[". */
static struct gp_expression *element(struct parser *parser, struct gp_expression *array)
{
	struct gp_expression *index = as_number(parser, or_rule(parser));
	struct gp_expression *made;

	if (!index)
		return NULL;
	if (!accept_token(parser, "]"))
		return fail_here(parser, "a ']' is missing", NULL);
	made = make(parser, GP_OP_INDEX, array->start, array, index);
	made->end = offset(parser);
	return made;
}

static struct gp_expression *unary(struct parser *parser)
{
	struct gp_expression *made;

	sees(parser, "");
	if (++parser->depth > DEEPEST_NESTING)
		return fail_here(parser, "the condition nests more than 64 deep", NULL);
	made = primary(parser);
	while (made) {
		if (accept_token(parser, ".") || accept_token(parser, "->"))
			made = as_number(parser, made) ? member(parser, made) : NULL;
		else if (accept_token(parser, "["))
			made = as_number(parser, made) ? element(parser, made) : NULL;
		else
			break;
	}
	parser->depth--;
	return made;
}

/* After an operator: `left`, and the number that `part` reads next. */
static struct gp_expression *binary(struct parser *parser, enum gp_operator op,
				    struct gp_expression *left,
				    struct gp_expression *(*part)(struct parser *))
{
	struct gp_expression *right =
		as_number(parser, left) ? as_number(parser, part(parser)) : NULL;

	return right ? make(parser, op, left->start, left, right) : NULL;
}

static struct gp_expression *product(struct parser *parser)
{
	struct gp_expression *left = unary(parser);

	while (left && accept_token(parser, "*"))
		left = binary(parser, GP_OP_PRODUCT, left, unary);
	return left;
}

static struct gp_expression *sum(struct parser *parser)
{
	struct gp_expression *left = product(parser);

	while (left && (sees(parser, "+") || sees(parser, "-")))
		left = binary(parser, *parser->at++ == '+' ? GP_OP_SUM : GP_OP_DIFFERENCE, left,
			      product);
	return left;
}

static struct gp_expression *mask(struct parser *parser, bool *bare)
{
	struct gp_expression *left = sum(parser);

	while (left && !sees(parser, "&&") && accept_token(parser, "&")) {
		left = binary(parser, GP_OP_MASK, left, sum);
		*bare = true;
	}
	return left;
}

static unsigned relation(struct parser *parser)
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

	for (size_t i = 0;
	     !sees(parser, "<<") && !sees(parser, ">>") && i < G_N_ELEMENTS(relations); i++)
		if (accept_token(parser, relations[i].token))
			return relations[i].outcomes;
	return 0;
}

static struct gp_expression *compare(struct parser *parser)
{
	bool bare_mask = false;
	struct gp_expression *left = mask(parser, &bare_mask);
	unsigned outcomes = left ? relation(parser) : 0;
	struct gp_expression *right;
	struct gp_expression *made;

	if (!outcomes)
		return left;
	right = as_number(parser, left) ? as_number(parser, mask(parser, &bare_mask)) : NULL;
	if (!right)
		return NULL;
	if (bare_mask)
		return fail(parser, left->start, right->end,
			    "C would compare first, and apply the & afterwards",
			    "put the & in brackets: (arg0 & 4) == 4");
	if (relation(parser))
		return fail(parser, left->start, offset(parser), "comparisons do not chain",
			    "write 1 < arg0 && arg0 < 9");
	made = make(parser, GP_OP_COMPARE, left->start, left, right);
	made->outcomes = outcomes;
	return made;
}

static struct gp_expression *joined(struct parser *parser, const char *token, enum gp_operator op,
				    struct gp_expression *(*part)(struct parser *))
{
	struct gp_expression *left = part(parser);

	while (left && accept_token(parser, token)) {
		struct gp_expression *right = part(parser);

		left = right ? make(parser, op, left->start, left, right) : NULL;
	}
	return left;
}

static struct gp_expression *and_rule(struct parser *parser)
{
	return joined(parser, "&&", GP_OP_AND, compare);
}

static struct gp_expression *or_rule(struct parser *parser)
{
	return joined(parser, "||", GP_OP_OR, and_rule);
}

static void free_expression(void *expression)
{
	g_free(((struct gp_expression *)expression)->name);
	g_free(expression);
}

static struct gp_error *parse(const char *text, bool is_value, struct gp_condition **out)
{
	g_autoptr(gp_condition) condition = g_new0(struct gp_condition, 1);
	struct parser parser = { .condition = condition };

	condition->expressions = g_ptr_array_new_with_free_func(free_expression);
	if (strlen(text) > LONGEST_CONDITION)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a condition is at most %d bytes long",
				    LONGEST_CONDITION);
	parser.at = condition->text = g_strdup(text);
	condition->root = is_value ? as_number(&parser, or_rule(&parser)) : or_rule(&parser);
	if (condition->root && is_value && sees(&parser, "") && *parser.at)
		fail_here(&parser, "the value should end here", "put commas between values");
	else if (condition->root && sees(&parser, "="))
		fail_here(&parser, "a single '=' compares nothing", "write ==");
	else if (condition->root && *parser.at)
		fail_here(&parser, "the condition should end here",
			  "its operators are == != < <= > >= && || ! & + - * . -> [] and casts");
	if (!parser.error)
		*out = g_steal_pointer(&condition);
	return parser.error;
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
