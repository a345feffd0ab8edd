/* The conditions of --if, and the lists of values in --show and --by. */
#pragma once

#include "gate/predicate.h"
#include "spec/spec.h"

/* An integer type of C. A pointer is unsigned. */
struct gp_c_type {
	uint8_t size;
	bool is_signed, is_pointer;
};

#define GP_C_LONG ((struct gp_c_type){ .size = 8, .is_signed = true })

/* "unsigned int", "const char *", "u32", "pid_t". False for a name that it does not know. */
bool gp_c_type_parse(const char *text, struct gp_c_type *out);

struct gp_expression {
	enum gp_operator {
		GP_OP_NUMBER,
		GP_OP_FLOAT, /* `number` has the bits of a double */
		GP_OP_TEXT,  /* a string in quotes, which is in `name` */
		GP_OP_NAME,
		GP_OP_CAST, /* to the type `name` */
		GP_OP_MASK,
		GP_OP_SUM,
		GP_OP_DIFFERENCE,
		GP_OP_PRODUCT,
		GP_OP_QUOTIENT,
		GP_OP_REMAINDER,
		GP_OP_SHIFT_LEFT,
		GP_OP_SHIFT_RIGHT,
		GP_OP_MEMBER, /* the field `name`, after "." or "->" */
		GP_OP_INDEX,
		GP_OP_DEREFERENCE,
		GP_OP_ADDRESS_OF,
		GP_OP_STRING, /* str(left), or str(left, right) */
		/* The rest are true or false. */
		GP_OP_COMPARE,
		GP_OP_NOT,
		GP_OP_AND,
		GP_OP_OR,
	} op;
	const struct gp_expression *left, *right;
	uint64_t number;       /* extended from `type` */
	struct gp_c_type type; /* of a number or a cast; of size 0 if C has no such type built in */
	char *name;
	unsigned outcomes; /* of a comparison: GP_LESS, GP_EQUAL, GP_GREATER, GP_UNORDERED */
	const char *text;  /* all of the condition or value */
	size_t start, end; /* in that text */
	unsigned height;
};

/* A parsed condition, or a parsed value. */
struct gp_condition {
	char *text;
	const struct gp_expression *root;
	GPtrArray *expressions; /* all of them, to be freed */
};

struct gp_error *gp_condition_parse(const char *text, struct gp_condition **out);
/* The same for one value, such as `str(req->url)`. */
struct gp_error *gp_value_parse(const char *text, struct gp_condition **out);
void gp_condition_free(struct gp_condition *condition);
GP_AUTOPTR(gp_condition)

/* Whether two values are the same but for spaces and brackets. Either may be NULL. */
bool gp_expression_equal(const struct gp_expression *a, const struct gp_expression *b);

/* What a value in a condition stands for, in one gate. */
struct gp_variable {
	uint8_t slot;
	struct gp_c_type type;
	bool at_close;
	enum gp_variable_kind {
		GP_VARIABLE_INTEGER,
		GP_VARIABLE_FLOAT,   /* its slot has the bits of a double */
		GP_VARIABLE_TEXT,    /* its slot has gp_text_hash() */
		GP_VARIABLE_UNKNOWN, /* a number, whose point has not been found yet */
	} kind;
};

/* An error that it returns has its caret. */
typedef struct gp_error *gp_lookup_fn(void *context, const struct gp_expression *value,
				      struct gp_variable *out);

/*
 * Adds the condition to a gate's two predicates: what can be known at the opening goes in the
 * first. `*warning`, if it is NULL, may be set to a comparison's flaw, for the caller to free.
 */
struct gp_error *gp_condition_compile(const struct gp_condition *condition, gp_lookup_fn *lookup,
				      void *context, struct gp_predicate *at_open,
				      struct gp_predicate *at_close, char **warning);

/* An empty array that frees its struct gp_value_spec. */
GPtrArray *gp_values_new(void);
/* Appends the items of "arg0, str(arg1), ret". */
struct gp_error *gp_values_parse(const char *text, GPtrArray *values);
/* The items of such a list, which a comma in brackets does not split. */
char **gp_values_split(const char *text);
/* Moves those of `from` that `into` lacks. */
void gp_values_merge(GPtrArray *into, GPtrArray *from);
/* The N of "argN", or -1. */
int gp_argument_number(const char *name);
