/*
 * sum     = product {("+" | "-") product}
 * product = factor {("*" | "/") factor}
 * factor  = INPUT | QUOTED | NUMBER | "-" factor | "(" sum ")" | ("min" | "max") "(" sum "," sum
 * ")"
 */
#include "spec/metric.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

#define MAX_LENGTH 4096
#define MAX_DEPTH 64
/* Counters that start and stop one after another differ by this much without any multiplexing. */
#define SAME_COVERAGE 0.001

const char *const gp_metric_set_names[] = { "topdown", "cache", "branch", "tlb", "memory", NULL };

/* The expression in postfix order. */
struct step {
	char operation; /* '#' a number, '$' an input, '<' min, '>' max, or one of + - * / */
	double number;
	unsigned input;
};

struct parser {
	const char *text, *at;
	const char *const *inputs;
	GArray *steps;
	unsigned depth;
};

static struct gp_error *parse_sum(struct parser *parser);

static struct gp_error *blame(const struct parser *parser, size_t length, struct gp_error *error)
{
	return gp_error_at(error, "--metric", parser->text, (size_t)(parser->at - parser->text),
			   length);
}

static bool accept(struct parser *parser, char wanted)
{
	parser->at += strspn(parser->at, " \t\r\n");
	if (*parser->at != wanted)
		return false;
	parser->at += wanted != '\0';
	return true;
}

static struct gp_error *expect(struct parser *parser, char wanted)
{
	if (accept(parser, wanted))
		return NULL;
	return blame(parser, 1, gp_error_new(GP_ERROR_USAGE, NULL, "a '%c' is missing", wanted));
}

static struct gp_error *emit(struct parser *parser, struct step step)
{
	g_array_append_val(parser->steps, step);
	return NULL;
}

/* The longest input that the text starts with, as a whole word; the exact case breaks a tie. */
static int find_input(const struct parser *parser, const char *text, size_t *length)
{
	int found = -1;

	*length = 0;
	for (int i = 0; parser->inputs[i]; i++) {
		const char *name = parser->inputs[i];
		size_t size = strlen(name);

		if (!size || g_ascii_strncasecmp(text, name, size) != 0 ||
		    g_ascii_isalnum(text[size]) || (text[size] && strchr("_:#.", text[size])))
			continue;
		if (size > *length || (size == *length && strncmp(text, name, size) == 0)) {
			found = i;
			*length = size;
		}
	}
	return found;
}

static struct gp_error *unknown_input(const struct parser *parser, size_t length)
{
	g_autofree char *word = g_strndup(parser->at, length);
	g_autoptr(gp_nearest) nearest = gp_nearest_new(word);
	g_autofree char *hint = NULL;

	if (!length)
		return blame(parser, 1,
			     gp_error_new(GP_ERROR_USAGE, NULL, "an event or a number is missing"));
	for (const char *const *name = parser->inputs; *name; name++)
		gp_nearest_offer(nearest, *name, NULL);
	hint = gp_nearest_hint(nearest);
	return blame(parser, length,
		     gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : "add it with -e",
				  "'%s' is not an event of this run", word));
}

static struct gp_error *parse_quoted(struct parser *parser, char quote)
{
	size_t length = strcspn(parser->at, (char[]){ quote, '\0' });
	g_autofree char *name = g_strndup(parser->at, length);
	size_t matched;
	int input = find_input(parser, name, &matched);

	if (input < 0 || matched != length)
		return unknown_input(parser, length);
	parser->at += length;
	GP_TRY(expect(parser, quote));
	return emit(parser, (struct step){ '$', .input = (unsigned)input });
}

static struct gp_error *parse_extreme(struct parser *parser, char operation)
{
	parser->at += strlen("min");
	GP_TRY(expect(parser, '('));
	GP_TRY(parse_sum(parser));
	GP_TRY(expect(parser, ','));
	GP_TRY(parse_sum(parser));
	GP_TRY(expect(parser, ')'));
	return emit(parser, (struct step){ operation });
}

static bool starts_call(const char *text, const char *name)
{
	size_t length = strlen(name);

	return g_ascii_strncasecmp(text, name, length) == 0 &&
	       text[length + strspn(text + length, " \t")] == '(';
}

static struct gp_error *parse_word(struct parser *parser)
{
	size_t length;
	int input = find_input(parser, parser->at, &length);
	char *end = NULL;
	double number = g_ascii_strtod(parser->at, &end);

	if (starts_call(parser->at, "min"))
		return parse_extreme(parser, '<');
	if (starts_call(parser->at, "max"))
		return parse_extreme(parser, '>');
	if (input >= 0) {
		parser->at += length;
		return emit(parser, (struct step){ '$', .input = (unsigned)input });
	}
	if (end == parser->at || !isfinite(number))
		return unknown_input(parser, strcspn(parser->at, " \t\r\n+*/(),"));
	parser->at = end;
	return emit(parser, (struct step){ '#', number });
}

static struct gp_error *parse_factor(struct parser *parser)
{
	if (++parser->depth > MAX_DEPTH)
		return blame(parser, 1,
			     gp_error_new(GP_ERROR_LIMIT, NULL, "a metric nests %d deep at most",
					  MAX_DEPTH));
	if (accept(parser, '-')) {
		GP_TRY(emit(parser, (struct step){ '#', 0 }));
		GP_TRY(parse_factor(parser));
		GP_TRY(emit(parser, (struct step){ '-' }));
	} else if (accept(parser, '(')) {
		GP_TRY(parse_sum(parser));
		GP_TRY(expect(parser, ')'));
	} else if (accept(parser, '"') || accept(parser, '\'')) {
		GP_TRY(parse_quoted(parser, parser->at[-1]));
	} else {
		GP_TRY(parse_word(parser));
	}
	parser->depth--;
	return NULL;
}

static struct gp_error *parse_product(struct parser *parser)
{
	GP_TRY(parse_factor(parser));
	while (accept(parser, '*') || accept(parser, '/')) {
		char operation = parser->at[-1];

		GP_TRY(parse_factor(parser));
		GP_TRY(emit(parser, (struct step){ operation }));
	}
	return NULL;
}

static struct gp_error *parse_sum(struct parser *parser)
{
	GP_TRY(parse_product(parser));
	while (accept(parser, '+') || accept(parser, '-')) {
		char operation = parser->at[-1];

		GP_TRY(parse_product(parser));
		GP_TRY(emit(parser, (struct step){ operation }));
	}
	return NULL;
}

struct gp_error *gp_metric_parse(const char *text, const char *const *inputs,
				 struct gp_metric **out)
{
	g_autoptr(gp_metric) metric = g_new0(struct gp_metric, 1);
	size_t name_length = strcspn(text, "=");
	struct parser parser = { text, text, inputs };

	parser.steps = metric->steps = g_array_new(FALSE, FALSE, sizeof(struct step));
	if (strlen(text) > MAX_LENGTH)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a metric may be %d bytes at most",
				    MAX_LENGTH);
	metric->name = g_strstrip(g_strndup(text, name_length));
	if (!*metric->name || !text[name_length])
		return blame(&parser, name_length,
			     gp_error_new(GP_ERROR_USAGE, "for example 'ipc=instructions/cycles'",
					  "a metric is written NAME=EXPRESSION"));
	parser.at += name_length + 1;
	metric->expression = g_strstrip(g_strdup(parser.at));
	GP_TRY(parse_sum(&parser));
	if (!accept(&parser, '\0'))
		return blame(&parser, 1,
			     gp_error_new(GP_ERROR_USAGE, "the operators are + - * /",
					  "an operator is missing"));
	*out = g_steal_pointer(&metric);
	return NULL;
}

void gp_metric_free(struct gp_metric *metric)
{
	if (!metric)
		return;
	g_free(metric->name);
	g_free(metric->expression);
	g_array_unref(metric->steps);
	g_free(metric);
}

bool gp_metric_same_time(const struct gp_metric_input *a, const struct gp_metric_input *b)
{
	if (MIN(a->coverage, b->coverage) >= 1 - SAME_COVERAGE)
		return true;
	/* Equal shares are not enough: counters that take turns have those too. */
	return a->schedule >= 0 && a->schedule == b->schedule &&
	       fabs(a->coverage - b->coverage) <= SAME_COVERAGE;
}

static double combine(char operation, double a, double b)
{
	switch (operation) {
	case '+':
		return a + b;
	case '-':
		return a - b;
	case '*':
		return a * b;
	case '/':
		return a / b;
	case '<':
		return MIN(a, b);
	default:
		return MAX(a, b);
	}
}

static struct gp_metric_value withheld(const char *reason)
{
	return (struct gp_metric_value){ .reason = reason };
}

struct gp_metric_value gp_metric_evaluate(const struct gp_metric *metric,
					  const struct gp_metric_input *inputs)
{
	g_autofree double *stack = g_new0(double, metric->steps->len + 1);
	const struct gp_metric_input *first = NULL;
	const char *refusal = NULL;
	bool estimated = false;
	unsigned top = 0;

	for (unsigned i = 0; i < metric->steps->len; i++) {
		const struct step *step = &g_array_index(metric->steps, struct step, i);
		const struct gp_metric_input *input = &inputs[step->input];

		if (step->operation == '#') {
			stack[++top] = step->number;
		} else if (step->operation == '$') {
			if (!input->known)
				return withheld("one of its events was not counted");
			if (first && first != input && !metric->mixes_times &&
			    !gp_metric_same_time(first, input))
				refusal = "its events did not cover the same time";
			first = first ? first : input;
			estimated |= input->estimated || input->coverage < 1;
			stack[++top] = input->value;
		} else {
			if (step->operation == '/' && stack[top] == 0 && !refusal)
				refusal = "it would divide by zero";
			top--;
			stack[top] = combine(step->operation, stack[top], stack[top + 1]);
		}
	}
	if (refusal || !isfinite(stack[1]))
		return withheld(refusal ? refusal : "it is too large");
	return (struct gp_metric_value){ true, stack[1], estimated };
}
