/* What a name means at one site: a parameter, a local, a global, an enumerator or a type. */
#pragma once

#include "values/compile.h"
#include "values/datum.h"

/*
 * An error's message goes on from the name; but where nothing has that name, the error is
 * GP_ERROR_NOT_FOUND and says all. Formulas are made in `pool`.
 */
struct gp_error *gp_name_value(const struct gp_value_site *site, GPtrArray *pool, const char *name,
			       struct gp_datum *out);
/* "struct conn *", "u32". */
struct gp_error *gp_name_type(const struct gp_value_site *site, const char *text,
			      struct gp_data_type **out);
void gp_names_list(const struct gp_value_site *site, void (*each)(void *context, const char *name),
		   void *context);

/* The same for a point in the kernel, which the three above pass on. NULL: there is no such. */
struct gp_error *gp_kernel_name_value(const struct gp_value_site *site, GPtrArray *pool,
				      const char *name, struct gp_datum *out);
struct gp_data_type *gp_kernel_name_type(const struct gp_value_site *site, const char *name);
void gp_kernel_names_list(const struct gp_value_site *site,
			  void (*each)(void *context, const char *name), void *context);

/* The error for a name that nothing has. `remedy` is for where no other name is near. */
struct gp_error *gp_name_unknown(const struct gp_value_site *site, const char *name,
				 const char *remedy);
