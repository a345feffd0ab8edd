// SPDX-License-Identifier: MIT
/* The CPUs that can be modelled. Counters, encodings and constraints are as Linux 6.12 has them. */
#include "model.h"

#define FIXED(n) BIT_ULL(FIRST_FIXED + (n))
#define ANY_GENERAL 0xffffULL
#define EXACTLY(code, counters)                                                                    \
	{                                                                                          \
		code, code, ~0ULL, counters                                                        \
	}
#define EVENTS(first, last, counters)                                                              \
	{                                                                                          \
		first, last, 0xff, counters                                                        \
	}
#define METRIC(n) EXACTLY(CODE_FIRST_METRIC + ((n) << 8), BIT_ULL(FIRST_METRIC + (n)))

#define CACHE(cache, operation, result, code)                                                      \
	{                                                                                          \
		PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##operation << 8 |            \
			PERF_COUNT_HW_CACHE_RESULT_##result << 16,                                 \
			code                                                                       \
	}
/* Intel tells the last level's accesses from its misses in a second register. */
#define MISSED(code) (BIT_ULL(48) | (code))

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* In the order of enum perf_hw_id. */
#define INTEL_GENERIC                                                                              \
	{                                                                                          \
		0x3c, 0xc0, 0x4f2e, 0x412e, 0xc4, 0xc5, 0x013c, 0, 0, 0x0300                       \
	}
#define INTEL_FIXED                                                                                \
	EXACTLY(0xc0, FIXED(0) | ANY_GENERAL), EXACTLY(0x3c, FIXED(1) | ANY_GENERAL),              \
		EXACTLY(0x0300, FIXED(2))

static const char *const intel_files[] = {
	"format/event=config:0-7",
	"format/umask=config:8-15",
	"format/edge=config:18",
	"format/pc=config:19",
	"format/inv=config:23",
	"format/cmask=config:24-31",
	"format/offcore_rsp=config1:0-63",
	"format/ldlat=config1:0-15",
	"events/cpu-cycles=event=0x3c",
	"events/instructions=event=0xc0",
	"events/cache-references=event=0x2e,umask=0x4f",
	"events/cache-misses=event=0x2e,umask=0x41",
	"events/branch-instructions=event=0xc4",
	"events/branch-misses=event=0xc5",
	"events/bus-cycles=event=0x3c,umask=0x01",
	"events/ref-cycles=event=0x00,umask=0x03",
	"caps/max_precise=3",
	NULL,
};

static const struct core_kind skylake = {
	.general = 4, /* of 8, with hyperthreading */
	.fixed = 3,
	.max_precise = 3,
	.load_latency_code = CODE_LOAD_LATENCY,
	.generic = INTEL_GENERIC,
	.cache = (const struct cache_event[]){ CACHE(L1D, READ, ACCESS, 0x81d0),
					       CACHE(L1D, READ, MISS, 0x0151),
					       CACHE(L1D, WRITE, ACCESS, 0x82d0),
					       CACHE(L1I, READ, MISS, 0x0283),
					       CACHE(LL, READ, ACCESS, 0x01b7),
					       CACHE(LL, READ, MISS, MISSED(0x01b7)),
					       CACHE(DTLB, READ, ACCESS, 0x81d0),
					       CACHE(DTLB, READ, MISS, 0x0e08),
					       CACHE(DTLB, WRITE, ACCESS, 0x82d0),
					       CACHE(DTLB, WRITE, MISS, 0x0e49),
					       CACHE(ITLB, READ, ACCESS, 0x2085),
					       CACHE(ITLB, READ, MISS, 0x0e85),
					       CACHE(BPU, READ, ACCESS, 0xc4),
					       CACHE(BPU, READ, MISS, 0xc5),
					       {} },
	.constraints = (const struct constraint[]){ INTEL_FIXED, EXACTLY(0x01c0, 0x2), {} },
	.files = { intel_files,
		   LIST("format/any=config:21", "caps/pmu_name=skylake",
			"events/mem-loads=event=0xcd,umask=0x1,ldlat=3",
			"events/mem-stores=event=0xd0,umask=0x82",
			"events/topdown-total-slots=event=0x3c,umask=0x0,any=1",
			"events/topdown-total-slots.scale=2",
			"events/topdown-slots-issued=event=0xe,umask=0x1",
			"events/topdown-slots-retired=event=0xc2,umask=0x2",
			"events/topdown-fetch-bubbles=event=0x9c,umask=0x1",
			"events/topdown-recovery-bubbles=event=0xd,umask=0x3,cmask=1,any=1",
			"events/topdown-recovery-bubbles.scale=2") },
};

static const struct cache_event golden_cove_cache[] = {
	CACHE(L1D, READ, ACCESS, 0x81d0),   CACHE(L1D, READ, MISS, 0xe124),
	CACHE(L1D, WRITE, ACCESS, 0x82d0),  CACHE(L1I, READ, MISS, 0xe424),
	CACHE(LL, READ, ACCESS, 0x012a),    CACHE(LL, READ, MISS, MISSED(0x012a)),
	CACHE(DTLB, READ, ACCESS, 0x81d0),  CACHE(DTLB, READ, MISS, 0x0e12),
	CACHE(DTLB, WRITE, ACCESS, 0x82d0), CACHE(DTLB, WRITE, MISS, 0x0e13),
	CACHE(ITLB, READ, MISS, 0x0e11),    CACHE(BPU, READ, ACCESS, 0x04c4),
	CACHE(BPU, READ, MISS, 0x04c5),	    {},
};

/* The first row that matches holds. */
static const struct constraint golden_cove_constraints[] = {
	INTEL_FIXED,
	EXACTLY(CODE_SLOTS, FIXED(3)),
	METRIC(0),
	METRIC(1),
	METRIC(2),
	METRIC(3),
	METRIC(4),
	METRIC(5),
	METRIC(6),
	METRIC(7),
	EXACTLY(CODE_LOAD_LATENCY, 0xfe),
	EXACTLY(0x02cd, 0x1),
	EXACTLY(0x04a4, 0x1),
	EXACTLY(0x08a4, 0x1),
	EVENTS(0x2e, 0x2e, 0xff),
	EVENTS(0x3c, 0x3c, 0xff),
	EVENTS(0x01, 0x8f, 0xf),
	EVENTS(0xd0, 0xdf, 0xf),
	{},
};

static const char *const golden_cove_files[] = {
	"events/slots=event=0x00,umask=0x4",
	"events/topdown-retiring=event=0x00,umask=0x80",
	"events/topdown-bad-spec=event=0x00,umask=0x81",
	"events/topdown-fe-bound=event=0x00,umask=0x82",
	"events/topdown-be-bound=event=0x00,umask=0x83",
	"events/topdown-heavy-ops=event=0x00,umask=0x84",
	"events/topdown-br-mispredict=event=0x00,umask=0x85",
	"events/topdown-fetch-lat=event=0x00,umask=0x86",
	"events/topdown-mem-bound=event=0x00,umask=0x87",
	"events/mem-loads=event=0xcd,umask=0x1,ldlat=3",
	"events/mem-stores=event=0xcd,umask=0x2",
	"events/mem-loads-aux=event=0x03,umask=0x82",
	NULL,
};

#define GOLDEN_COVE(name)                                                                          \
	{                                                                                          \
		.general = 8, .fixed = 4, .max_precise = 3, .has_metrics = true,                   \
		.level_3_on_counter_0 = true, .needs_loads_aux = true,                             \
		.load_latency_code = CODE_LOAD_LATENCY, .generic = INTEL_GENERIC,                  \
		.cache = golden_cove_cache, .constraints = golden_cove_constraints,                \
		.files = { intel_files, golden_cove_files, LIST("caps/pmu_name=" name) },          \
	}

static const struct core_kind sapphire_rapids = GOLDEN_COVE("sapphire_rapids");
static const struct core_kind alder_lake = GOLDEN_COVE("alderlake_hybrid");

static const struct core_kind gracemont = {
	.general = 6,
	.fixed = 3,
	.max_precise = 3,
	.level_3_on_counter_0 = true,
	.load_latency_code = 0x05d0,
	.generic = INTEL_GENERIC,
	.cache = (const struct cache_event[]){ CACHE(L1D, READ, ACCESS, 0x81d0),
					       CACHE(L1D, WRITE, ACCESS, 0x82d0),
					       CACHE(L1I, READ, ACCESS, 0x0380),
					       CACHE(L1I, READ, MISS, 0x0280),
					       CACHE(LL, READ, ACCESS, 0x01b7),
					       CACHE(LL, READ, MISS, MISSED(0x01b7)),
					       CACHE(DTLB, READ, ACCESS, 0x81d0),
					       CACHE(DTLB, READ, MISS, 0x0e08),
					       CACHE(DTLB, WRITE, ACCESS, 0x82d0),
					       CACHE(DTLB, WRITE, MISS, 0x0e49),
					       CACHE(ITLB, READ, MISS, 0x0481),
					       CACHE(BPU, READ, ACCESS, 0xc4),
					       CACHE(BPU, READ, MISS, 0xc5),
					       {} },
	.constraints = (const struct constraint[]){ INTEL_FIXED, EXACTLY(0x05d0, 0x3), {} },
	.files = { intel_files, LIST("caps/pmu_name=alderlake_hybrid",
				     "events/mem-loads=event=0xd0,umask=0x5,ldlat=3",
				     "events/mem-stores=event=0xd0,umask=0x6",
				     "events/topdown-retiring=event=0xc2,umask=0x0",
				     "events/topdown-bad-spec=event=0x73,umask=0x0",
				     "events/topdown-fe-bound=event=0x71,umask=0x0",
				     "events/topdown-be-bound=event=0x74,umask=0x0") },
};

static const struct core_kind zen4 = {
	.general = 6,
	.precise_by_ibs = true,
	.generic = { 0x76, 0xc0, 0xff60, 0x0964, 0xc2, 0xc3, 0, 0xa9, 0, 0x100000120 },
	.cache = (const struct cache_event[]){ CACHE(L1D, READ, ACCESS, 0x0040),
					       CACHE(L1D, READ, MISS, 0xc860),
					       CACHE(L1I, READ, ACCESS, 0x0080),
					       CACHE(L1I, READ, MISS, 0x0081),
					       CACHE(DTLB, READ, ACCESS, 0xff45),
					       CACHE(DTLB, READ, MISS, 0xf045),
					       CACHE(ITLB, READ, ACCESS, 0x0084),
					       CACHE(ITLB, READ, MISS, 0xff85),
					       CACHE(BPU, READ, ACCESS, 0xc2),
					       CACHE(BPU, READ, MISS, 0xc3),
					       {} },
	.constraints = (const struct constraint[]){ {} },
	.files = { LIST("format/event=config:0-7,32-35", "format/umask=config:8-15",
			"format/edge=config:18", "format/inv=config:23",
			"format/cmask=config:24-31", "caps/max_precise=0",
			"events/cpu-cycles=event=0x76", "events/instructions=event=0xc0",
			"events/cache-references=event=0x60,umask=0xff",
			"events/cache-misses=event=0x64,umask=0x09",
			"events/branch-instructions=event=0xc2", "events/branch-misses=event=0xc3",
			"events/stalled-cycles-frontend=event=0xa9",
			"events/ref-cycles=event=0x120,umask=0x01") },
};

#define AMD "AuthenticAMD"
#define INTEL "GenuineIntel"

static const struct profile profiles[] = {
	{ "zen", AMD, 0x19, 0x11, { &zen4 }, .watchdog = true, .ibs = true, .user_time = true },
	{ "skylake", INTEL, 6, 0x55, { &skylake }, .watchdog = true, .user_time = true },
	{ "sapphire", INTEL, 6, 0x8f, { &sapphire_rapids }, .watchdog = true, .user_time = true },
	{ "hybrid",
	  INTEL,
	  6,
	  0x97,
	  { &alder_lake, &gracemont },
	  .watchdog = true,
	  .user_time = true },
	/* A guest of KVM has no watchdog and no IBS, and its clock is not one that a page can tell.
	 */
	{ "kvm", AMD, 0x19, 0x11, { &zen4 } },
};

const struct profile *find_profile(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(profiles); i++)
		if (!strcmp(profiles[i].name, name))
			return &profiles[i];
	return NULL;
}
