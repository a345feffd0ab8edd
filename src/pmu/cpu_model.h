/* Which design of core this machine has, as far as the formulas of -M tell them apart. */
#pragma once

enum gp_core_design {
	GP_CORE_UNKNOWN = 1 << 0,
	GP_CORE_SKYLAKE = 1 << 1,     /* up to Comet Lake and Cooper Lake */
	GP_CORE_SUNNY_COVE = 1 << 2,  /* Ice Lake, Tiger Lake, Rocket Lake */
	GP_CORE_GOLDEN_COVE = 1 << 3, /* and later: Alder Lake's P-cores, Sapphire Rapids */
	GP_CORE_OTHER_INTEL = 1 << 4,
	GP_CORE_ZEN2 = 1 << 5,
	GP_CORE_ZEN3 = 1 << 6,
	GP_CORE_ZEN4 = 1 << 7,
	GP_CORE_ZEN5 = 1 << 8,
	GP_CORE_NEOVERSE_N1 = 1 << 9,
	GP_CORE_NEOVERSE_N2_EARLY = 1 << 10, /* before r0p3 */
	GP_CORE_NEOVERSE_N2 = 1 << 11,
	GP_CORE_NEOVERSE_N3 = 1 << 12,
	GP_CORE_NEOVERSE_V1 = 1 << 13,
	GP_CORE_NEOVERSE_V2 = 1 << 14,
	GP_CORE_NEOVERSE_V3 = 1 << 15,
};

struct gp_cpu_model {
	enum gp_core_design design;
	const char *id; /* interned: "AuthenticAMD family 0x19 model 0x11" */
};

/* That of the first CPU in /proc/cpuinfo. */
struct gp_cpu_model gp_cpu_model(void);
