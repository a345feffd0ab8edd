#include "spec/scanner.h"

#include <string.h>

size_t gp_scan_offset(const struct gp_scanner *scanner)
{
	return scanner->at - scanner->condition->text;
}

struct gp_expression *gp_scan_fail(struct gp_scanner *scanner, size_t start, size_t end,
				   const char *message, const char *remedy)
{
	scanner->error = gp_error_at(gp_error_new(GP_ERROR_USAGE, remedy, "%s", message), NULL,
				     scanner->condition->text, start, end - start);
	return NULL;
}

struct gp_expression *gp_scan_fail_here(struct gp_scanner *scanner, const char *message,
					const char *remedy)
{
	return gp_scan_fail(scanner, gp_scan_offset(scanner), gp_scan_offset(scanner) + 1, message,
			    remedy);
}

bool gp_scan_sees(struct gp_scanner *scanner, const char *token)
{
	while (g_ascii_isspace(*scanner->at))
		scanner->at++;
	return strncmp(scanner->at, token, strlen(token)) == 0;
}

bool gp_scan_accept(struct gp_scanner *scanner, const char *token)
{
	bool seen = gp_scan_sees(scanner, token);

	if (seen)
		scanner->at += strlen(token);
	return seen;
}

struct gp_expression *gp_scan_make(struct gp_scanner *scanner, enum gp_operator op, size_t start,
				   const struct gp_expression *left,
				   const struct gp_expression *right)
{
	struct gp_expression *made = g_new(struct gp_expression, 1);

	*made = (struct gp_expression){
		op,
		left,
		right,
		.start = start,
		.end = right ? right->end : gp_scan_offset(scanner),
	};
	made->text = scanner->condition->text;
	made->height = 1 + MAX(left ? left->height : 0, right ? right->height : 0);
	g_ptr_array_add(scanner->condition->expressions, made);
	return made;
}

struct gp_expression *gp_scan_make_number(struct gp_scanner *scanner, size_t start, uint64_t number,
					  struct gp_c_type type)
{
	struct gp_expression *made = gp_scan_make(scanner, GP_OP_NUMBER, start, NULL, NULL);

	made->number = gp_extend(number, type.size, type.is_signed);
	made->type = type;
	return made;
}
