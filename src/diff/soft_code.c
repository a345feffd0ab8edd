/* Soft counts are exact, so they also show a library's upgrade, or its choice of another memcpy. */
#include "diff/diff.h"

#include "pmu/soft.h"

#include <string.h>

bool gp_diff_is_about_soft_code(const char *note)
{
	return g_str_has_prefix(note, GP_SOFT_CPU_NOTE) ||
	       g_str_has_prefix(note, GP_SOFT_LIBRARIES_NOTE);
}

/* What follows `prefix` in the result's note that has it; or NULL. */
static const char *noted(const struct gp_result *result, const char *prefix)
{
	for (unsigned i = 0; i < result->whole->notes->len; i++)
		if (g_str_has_prefix(gp_row_note(result->whole, i), prefix))
			return gp_row_note(result->whole, i) + strlen(prefix);
	return NULL;
}

/* A library that ran on one side only is part of the change that is being measured. */
static void compare_builds(struct gp_diff *diff, const char *old_list, const char *new_list)
{
	g_auto(GStrv) old = g_strsplit(old_list, ", ", -1);
	g_auto(GStrv) new = g_strsplit(new_list, ", ", -1);

	for (char **before = old; *before; before++) {
		int length = (int)strcspn(*before, " ");

		if (!(*before)[length] || g_strv_contains((const char *const *)new, *before))
			continue;
		for (char **after = new; *after; after++)
			if (strncmp(*before, *after, length + 1) == 0)
				gp_diff_warn(
					diff,
					"the builds of %.*s differ, which changes soft counts: "
					"%s, then %s",
					length, *before, *before + length + 1, *after + length + 1);
	}
}

void gp_diff_soft_code(struct gp_diff *diff, const struct gp_result *old,
		       const struct gp_result *new)
{
	const char *old_cpu = noted(old, GP_SOFT_CPU_NOTE), *new_cpu = noted(new, GP_SOFT_CPU_NOTE);

	if (old_cpu && new_cpu && !g_str_equal(old_cpu, new_cpu))
		gp_diff_warn(diff,
			     "libraries may have chosen different code, which changes soft counts: "
			     "%s, then %s",
			     old_cpu, new_cpu);
	compare_builds(diff, noted(old, GP_SOFT_LIBRARIES_NOTE) ?: "",
		       noted(new, GP_SOFT_LIBRARIES_NOTE) ?: "");
}
