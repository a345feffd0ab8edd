#include "pmu/cpu_model.h"

#include <gateprof/machine.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define ARM 0x41
#define MICROSOFT 0x6d

static const struct {
	enum gp_core_design design;
	unsigned char models[24]; /* of family 6; 0 ends them */
} intel_cores[] = {
	{ GP_CORE_SKYLAKE, { 0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6 } },
	{ GP_CORE_SUNNY_COVE, { 0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7 } },
	{ GP_CORE_GOLDEN_COVE,
	  { 0x8f, 0x97, 0x9a, 0xaa, 0xac, 0xad, 0xae, 0xb5, 0xb7, 0xba, 0xbd, 0xbf, 0xc5, 0xc6,
	    0xcc, 0xcf } },
};

/* The first match counts. */
static const struct {
	enum gp_core_design design;
	unsigned family, first_model, last_model;
} amd_cores[] = {
	{ GP_CORE_ZEN2, 0x17, 0x30, 0xff }, { GP_CORE_ZEN3, 0x19, 0x00, 0x0f },
	{ GP_CORE_ZEN3, 0x19, 0x20, 0x5f }, { GP_CORE_ZEN4, 0x19, 0x10, 0xff },
	{ GP_CORE_ZEN5, 0x1a, 0x00, 0x2f }, { GP_CORE_ZEN5, 0x1a, 0x40, 0x4f },
	{ GP_CORE_ZEN5, 0x1a, 0x60, 0x7f },
};

static const struct {
	enum gp_core_design design;
	unsigned implementer, part;
} arm_cores[] = {
	{ GP_CORE_NEOVERSE_N1, ARM, 0xd0c },	   { GP_CORE_NEOVERSE_N2, ARM, 0xd49 },
	{ GP_CORE_NEOVERSE_N2, MICROSOFT, 0xd49 }, { GP_CORE_NEOVERSE_N3, ARM, 0xd8e },
	{ GP_CORE_NEOVERSE_V1, ARM, 0xd40 },	   { GP_CORE_NEOVERSE_V2, ARM, 0xd4f },
	{ GP_CORE_NEOVERSE_V3, ARM, 0xd84 },	   { GP_CORE_NEOVERSE_V3, ARM, 0xd83 },
};

/* The lines of the first CPU, by name. */
static GHashTable *read_first_cpu(void)
{
	GHashTable *fields = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	FILE *file = fopen("/proc/cpuinfo", "re");
	char *line = NULL;
	size_t room = 0;

	while (file && getline(&line, &room, file) > 1) {
		g_auto(GStrv) halves = g_strsplit(line, ":", 2);

		if (halves[1])
			g_hash_table_insert(fields, g_strdup(g_strstrip(halves[0])),
					    g_strdup(g_strstrip(halves[1])));
	}
	free(line);
	if (file)
		fclose(file);
	return fields;
}

static unsigned number(GHashTable *fields, const char *name)
{
	const char *text = g_hash_table_lookup(fields, name);

	return text ? (unsigned)strtoul(text, NULL, 0) : 0;
}

static enum gp_core_design x86_design(const char *vendor, unsigned family, unsigned model)
{
	if (g_str_equal(vendor, "GenuineIntel")) {
		for (size_t i = 0; family == 6 && i < G_N_ELEMENTS(intel_cores); i++)
			for (const unsigned char *known = intel_cores[i].models; *known; known++)
				if (*known == model)
					return intel_cores[i].design;
		return GP_CORE_OTHER_INTEL;
	}
	for (size_t i = 0; g_str_equal(vendor, "AuthenticAMD") && i < G_N_ELEMENTS(amd_cores); i++)
		if (family == amd_cores[i].family && model >= amd_cores[i].first_model &&
		    model <= amd_cores[i].last_model)
			return amd_cores[i].design;
	return GP_CORE_UNKNOWN;
}

static enum gp_core_design arm_design(GHashTable *fields, unsigned implementer, unsigned part)
{
	bool before_r0p3 = number(fields, "CPU variant") == 0 && number(fields, "CPU revision") < 3;

	for (size_t i = 0; i < G_N_ELEMENTS(arm_cores); i++)
		if (implementer == arm_cores[i].implementer && part == arm_cores[i].part)
			return arm_cores[i].design == GP_CORE_NEOVERSE_N2 && before_r0p3
				       ? GP_CORE_NEOVERSE_N2_EARLY
				       : arm_cores[i].design;
	return GP_CORE_UNKNOWN;
}

struct gp_cpu_model gp_cpu_model(void)
{
	g_autoptr(GHashTable) fields = read_first_cpu();
	const char *vendor = g_hash_table_lookup(fields, "vendor_id");
	unsigned family = number(fields, vendor ? "cpu family" : "CPU implementer");
	unsigned model = number(fields, vendor ? "model" : "CPU part");
	g_autofree char *id =
		vendor ? g_strdup_printf("%s family 0x%x model 0x%x", vendor, family, model)
		       : g_strdup_printf("implementer 0x%x part 0x%x", family, model);

	return (struct gp_cpu_model){ vendor ? x86_design(vendor, family, model)
					     : arm_design(fields, family, model),
				      g_intern_string(id) };
}

const char *gp_cpu_id(void)
{
	return gp_cpu_model().id;
}
