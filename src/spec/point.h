/* A point, as the user wrote it: something that fires. */
#pragma once

#include "base/error.h"

enum gp_point_kind {
	GP_POINT_FUNCTION,   /* [OBJECT:]FUNC, with %return or +OFFSET */
	GP_POINT_ADDRESS,    /* OBJECT:0xADDR, a virtual address as the object's ELF file has it */
	GP_POINT_LINE,	     /* FILE:LINE, FILE:FIRST-LAST */
	GP_POINT_SYSCALL,    /* syscall:NAME, with %return */
	GP_POINT_KERNEL,     /* kernel:FUNC, with %return or +OFFSET */
	GP_POINT_TRACEPOINT, /* tracepoint:SYSTEM:NAME */
	GP_POINT_USDT,	     /* usdt:PROVIDER:NAME */
	GP_POINT_WATCH,	     /* watch:VARIABLE, watch:0xADDR */
	GP_POINT_EVENT,	     /* event:EVENT@N */
	GP_POINT_MARKER,     /* marker:NAME; %return is its GP_END */
};

struct gp_point {
	enum gp_point_kind kind;
	char *text;   /* as typed */
	char *object; /* NULL: any object */
	char *group;  /* a tracepoint's system, a USDT provider */
	char *name;   /* of the function, source file, call, variable, event or marker */
	bool is_return;
	bool has_offset;
	uint64_t offset; /* +OFFSET, or the address where there is no name */
	unsigned first_line, last_line;
	uint64_t every; /* the N of event:EVENT@N */
};

struct gp_error *gp_point_parse(const char *text, struct gp_point **out);
struct gp_point *gp_point_copy(const struct gp_point *point);
void gp_point_free(struct gp_point *point);
GP_AUTOPTR(gp_point)

/* Appends the points (struct gp_point) of 'A > B > C', outermost first. */
struct gp_error *gp_point_parse_chain(const char *text, GPtrArray *points);
/* An empty array that frees its points. */
GPtrArray *gp_points_new(void);

/* Whether it is in a program's own code, and so is found by gp_locate(). */
bool gp_point_in_code(const struct gp_point *point);
/* Whether it has an end as well as a start, as --in needs. */
bool gp_point_has_end(const struct gp_point *point);
/* Whether its name has a wildcard. An exact symbol (operator*) still wins over the glob. */
bool gp_point_is_glob(const struct gp_point *point);
