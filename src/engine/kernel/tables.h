/* Writing gates, sites and actions as the programs read them. They may be running meanwhile. */
#pragma once

#include "engine/kernel/programs.h"
#include "engine/tally.h"
#include "plan/actions.h"

struct kernel_tables;

/* Writes the plan's gates. What cannot be done as asked, then or later, is said in `notes`. */
struct kernel_tables *kernel_tables_new(const struct kernel_programs *programs,
					struct gp_tally *notes);
void kernel_tables_free(struct kernel_tables *tables);

/* Writes the gates that the plan has gained. */
void kernel_sync_gates(struct kernel_tables *tables);
/* A change of gates writes sites anew, and none is ever freed. Whether the tables are half empty.
 */
bool kernel_tables_have_room(const struct kernel_tables *tables);
/* How many of the plan's gates are written. */
unsigned kernel_gate_count(const struct kernel_tables *tables);
/* A gate's types are known only once its function is found. */
void kernel_update_rules(struct kernel_tables *tables, uint32_t gate);

/* A site that is still gathering its actions. */
struct kernel_draft {
	struct site site;
	GArray *actions; /* struct gp_plan_action, in order */
	int id;		 /* the site's number, once it is committed; until then -1 */
};

struct kernel_draft *kernel_draft_new(enum trap trap);
void kernel_draft_free(struct kernel_draft *draft);
GP_AUTOPTR(kernel_draft)

/* Writes a draft, unless it is written already. */
struct gp_error *kernel_commit(struct kernel_tables *tables, struct kernel_draft *draft);
/* Writes a site that has no actions. */
struct gp_error *kernel_add_site(struct kernel_tables *tables, struct site site, int *id);
/* The place of a site's arguments and frame in their table. NULL: those of a call's entry. */
uint32_t kernel_operands(struct kernel_tables *tables, const struct gp_site *site);
