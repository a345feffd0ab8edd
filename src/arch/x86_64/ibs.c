#include "arch/x86_64/ibs.h"

#include <glib.h>
#include <linux/perf_event.h>

enum {
	OP_CTL,
	OP_RIP,
	OP_DATA,
	OP_DATA2,
	OP_DATA3,
	DC_LINEAR,
	DC_PHYSICAL,
	BRANCH_TARGET
};
enum {
	FETCH_CTL,
	FETCH_LINEAR,
	FETCH_PHYSICAL,
	FETCH_EXTENDED
};

enum {
	CAP_BRANCH_TARGET = 1 << 5,
	CAP_FETCH_EXTENDED = 1 << 9,
	CAP_ZEN4 = 1 << 11,
	CAP_LATENCY_FILTER = 1 << 12,
	CAP_NEW_PAGE_SIZES = 1 << 19,
};

/* Bits of OpData3. */
enum {
	LOAD = 0,
	STORE = 1,
	DC_MISS = 7,
	UNCACHED = 14,
	NO_MAB = 16,
	LINEAR_VALID = 17,
	PHYSICAL_VALID = 18,
	L2_MISS = 20,
	PREFETCH = 21,
};

/* When a field means something. */
enum condition {
	ALWAYS = 0,
	IF_RIP = 1 << 0,
	IF_BRANCH = 1 << 1,
	IF_TARGET = 1 << 2,
	IF_LINEAR = 1 << 3,
	IF_PHYSICAL = 1 << 4,
	IF_L2 = 1 << 5, /* what lies beyond L1 is reported truly */
	IF_COMPLETE = 1 << 6,
	IF_EXTENDED = 1 << 7,
	IF_ZEN4 = 1 << 8,
	IF_NOT_ZEN3 = 1 << 9,
	IF_FILTER = 1 << 10,
	IF_OLD_PAGE_SIZES = 1 << 11,
};

struct layout {
	const char *name;
	uint8_t index, shift, width; /* a width of 1 is a flag, and of 64 an address */
	enum condition needs;
};

static const struct layout op_layout[] = {
	{ "counts_ops", OP_CTL, 19, 1 },
	{ "current_count", OP_CTL, 32, 27 },
	{ "l3_miss_only", OP_CTL, 16, 1 },
	{ "latency_threshold", OP_CTL, 59, 4, IF_FILTER },
	{ "latency_filter", OP_CTL, 63, 1, IF_FILTER },
	{ "rip", OP_RIP, 0, 64, IF_RIP },
	{ "completion_to_retire", OP_DATA, 0, 16 },
	{ "tag_to_retire", OP_DATA, 16, 16 },
	{ "branch", OP_DATA, 37, 1 },
	{ "return", OP_DATA, 34, 1, IF_BRANCH },
	{ "taken", OP_DATA, 35, 1, IF_BRANCH },
	{ "mispredicted", OP_DATA, 36, 1, IF_BRANCH },
	{ "branch_target", BRANCH_TARGET, 0, 64, IF_BRANCH | IF_TARGET },
	{ "fused", OP_DATA, 39, 1 },
	{ "microcode", OP_DATA, 40, 1 },
	{ "remote_node", OP_DATA2, 4, 1, IF_L2 },
	{ "load", OP_DATA3, LOAD, 1 },
	{ "store", OP_DATA3, STORE, 1 },
	{ "l1_tlb_miss", OP_DATA3, 2, 1 },
	{ "l2_tlb_miss", OP_DATA3, 3, 1 },
	{ "l1_tlb_hit_2m", OP_DATA3, 4, 1, IF_OLD_PAGE_SIZES },
	{ "l1_tlb_hit_1g", OP_DATA3, 5, 1, IF_OLD_PAGE_SIZES },
	{ "l2_tlb_hit_2m", OP_DATA3, 6, 1, IF_OLD_PAGE_SIZES },
	{ "l2_tlb_hit_1g", OP_DATA3, 19, 1, IF_OLD_PAGE_SIZES },
	{ "dc_miss", OP_DATA3, DC_MISS, 1 },
	{ "misaligned", OP_DATA3, 8, 1 },
	{ "write_combining", OP_DATA3, 13, 1 },
	{ "uncached", OP_DATA3, UNCACHED, 1 },
	{ "locked", OP_DATA3, 15, 1 },
	{ "no_mab", OP_DATA3, NO_MAB, 1 },
	{ "l2_miss", OP_DATA3, L2_MISS, 1, IF_L2 },
	{ "software_prefetch", OP_DATA3, PREFETCH, 1 },
	{ "open_requests", OP_DATA3, 26, 6, IF_L2 },
	{ "dc_miss_latency", OP_DATA3, 32, 16 },
	{ "tlb_refill_latency", OP_DATA3, 48, 16 },
	{ "linear_address", DC_LINEAR, 0, 64, IF_LINEAR },
	{ "physical_address", DC_PHYSICAL, 0, 64, IF_PHYSICAL },
	{ NULL },
};

static const struct layout fetch_layout[] = {
	{ "latency", FETCH_CTL, 32, 16 },
	{ "complete", FETCH_CTL, 50, 1 },
	{ "ic_miss", FETCH_CTL, 51, 1, IF_NOT_ZEN3 },
	{ "l1_tlb_miss", FETCH_CTL, 55, 1 },
	{ "l2_tlb_miss", FETCH_CTL, 56, 1 },
	{ "randomized", FETCH_CTL, 57, 1 },
	{ "l2_miss", FETCH_CTL, 58, 1, IF_COMPLETE },
	{ "l3_miss_only", FETCH_CTL, 59, 1, IF_ZEN4 },
	{ "op_cache_miss", FETCH_CTL, 60, 1, IF_ZEN4 },
	{ "l3_miss", FETCH_CTL, 61, 1, IF_ZEN4 },
	{ "linear_address", FETCH_LINEAR, 0, 64 },
	{ "physical_address", FETCH_PHYSICAL, 0, 64, IF_PHYSICAL },
	{ "tlb_refill_latency", FETCH_EXTENDED, 0, 16, IF_EXTENDED },
	{ NULL },
};

#define LEVEL(name) PERF_MEM_S(LVLNUM, name)
#define REMOTE PERF_MEM_S(REMOTE, REMOTE)

struct source {
	const char *text;
	uint64_t level;
};

static const struct source early_sources[32] = {
	[2] = { "a cache in this node", LEVEL(L3) },
	[3] = { "DRAM", LEVEL(RAM) },
	[4] = { "a cache in another node", LEVEL(ANY_CACHE) | REMOTE | PERF_MEM_S(HOPS, 1) },
	[7] = { "I/O", LEVEL(IO) },
};

static const struct source zen4_sources[32] = {
	[1] = { "L3, or another core's cache, in this complex", LEVEL(L3) },
	[2] = { "another complex's cache, same node",
		LEVEL(ANY_CACHE) | REMOTE | PERF_MEM_S(HOPS, 0) },
	[3] = { "DRAM", LEVEL(RAM) },
	[5] = { "another complex's cache, other node",
		LEVEL(ANY_CACHE) | REMOTE | PERF_MEM_S(HOPS, 1) },
	[6] = { "long-latency DIMM", LEVEL(PMEM) },
	[7] = { "I/O", LEVEL(IO) },
	[8] = { "extension memory (CXL)", LEVEL(CXL) },
	[12] = { "another kind of processor's memory", LEVEL(CXL) },
};

static uint64_t bits(const struct gp_ibs *ibs, unsigned index, unsigned shift, unsigned width)
{
	return gp_word(&ibs->registers, index) >> shift & (UINT64_MAX >> (64 - width));
}

static bool did(const struct gp_ibs *ibs, unsigned bit)
{
	return bits(ibs, OP_DATA3, bit, 1);
}

bool gp_ibs_read(struct gp_cursor payload, bool is_op, const char *cpuid, struct gp_ibs *ibs)
{
	static const char family[] = "AuthenticAMD,25,";

	ibs->is_op = is_op;
	ibs->zen3 = cpuid && g_str_has_prefix(cpuid, family) &&
		    g_ascii_strtoull(cpuid + strlen(family), NULL, 10) < 0x10;
	ibs->caps = gp_cursor_u32(&payload);
	ibs->registers = gp_cursor_words(&payload, gp_cursor_left(&payload) / 8);
	/* En and Val are neighbours. */
	if (is_op)
		return ibs->registers.count > DC_PHYSICAL && bits(ibs, OP_CTL, 17, 2) == 3;
	return ibs->registers.count > FETCH_PHYSICAL && bits(ibs, FETCH_CTL, 48, 2) == 3;
}

static unsigned when(bool holds, enum condition condition)
{
	return holds ? condition : 0;
}

static unsigned conditions(const struct gp_ibs *ibs)
{
	if (!ibs->is_op)
		return when(bits(ibs, FETCH_CTL, 52, 1), IF_PHYSICAL) |
		       when(bits(ibs, FETCH_CTL, 50, 1), IF_COMPLETE) |
		       when(ibs->caps & CAP_FETCH_EXTENDED, IF_EXTENDED) |
		       when(ibs->caps & CAP_ZEN4, IF_ZEN4) | when(!ibs->zen3, IF_NOT_ZEN3);
	return when(!bits(ibs, OP_DATA, 38, 1), IF_RIP) |
	       when(bits(ibs, OP_DATA, 37, 1), IF_BRANCH) |
	       when(ibs->caps & CAP_BRANCH_TARGET, IF_TARGET) |
	       when(did(ibs, LINEAR_VALID), IF_LINEAR) |
	       when(did(ibs, PHYSICAL_VALID), IF_PHYSICAL) |
	       when(!ibs->zen3 || !(did(ibs, NO_MAB) || did(ibs, PREFETCH)), IF_L2) |
	       when(ibs->caps & CAP_LATENCY_FILTER, IF_FILTER) |
	       when(!(ibs->caps & CAP_NEW_PAGE_SIZES), IF_OLD_PAGE_SIZES);
}

static unsigned source_number(const struct gp_ibs *ibs)
{
	uint64_t high = ibs->caps & CAP_ZEN4 ? bits(ibs, OP_DATA2, 6, 2) : 0;

	return (unsigned)(high << 3 | bits(ibs, OP_DATA2, 0, 3));
}

static const struct source *source_of(const struct gp_ibs *ibs)
{
	return &(ibs->caps & CAP_ZEN4 ? zen4_sources : early_sources)[source_number(ibs)];
}

/* The fields that are more than a run of bits. Returns how many. */
static size_t derive(const struct gp_ibs *ibs, unsigned holds, struct gp_ibs_field *out)
{
	static const char *const page_sizes[2][4] = { { "4K", "2M", "1G", "reserved" },
						      { "4K", "16K", "2M", "1G" } };
	uint64_t period = bits(ibs, 0, 0, 16), width = bits(ibs, OP_DATA3, 22, 4);
	size_t count = 0;

	if (ibs->is_op)
		period |= bits(ibs, OP_CTL, 20, 7) << 16;
	out[count++] = (struct gp_ibs_field){ "period", GP_IBS_NUMBER, period * 16 };
	if (!ibs->is_op) {
		out[count++] = (struct gp_ibs_field){ "count", GP_IBS_NUMBER,
						      bits(ibs, FETCH_CTL, 16, 16) * 16 };
		if (holds & IF_PHYSICAL)
			out[count++] = (struct gp_ibs_field){
				"page_size", GP_IBS_TEXT,
				.text = page_sizes[ibs->zen3][bits(ibs, FETCH_CTL, 53, 2)]
			};
		return count;
	}
	if (width)
		out[count++] =
			(struct gp_ibs_field){ "width", GP_IBS_NUMBER, UINT64_C(1) << (width - 1) };
	if (holds & IF_L2)
		out[count++] =
			(struct gp_ibs_field){ "data_src", GP_IBS_NUMBER, source_number(ibs) };
	if (holds & IF_L2 && source_of(ibs)->text)
		out[count++] = (struct gp_ibs_field){ "source", GP_IBS_TEXT,
						      .text = source_of(ibs)->text };
	if (holds & IF_L2 && source_number(ibs) == 2)
		out[count++] =
			(struct gp_ibs_field){ "cache_state", GP_IBS_TEXT,
					       .text = bits(ibs, OP_DATA2, 5, 1) ? "owned"
										 : "modified" };
	return count;
}

void gp_ibs_fields(const struct gp_ibs *ibs,
		   void (*visit)(void *context, const struct gp_ibs_field *field), void *context)
{
	unsigned holds = conditions(ibs);
	struct gp_ibs_field derived[5];
	size_t count = derive(ibs, holds, derived);

	for (size_t i = 0; i < count; i++)
		visit(context, &derived[i]);
	for (const struct layout *at = ibs->is_op ? op_layout : fetch_layout; at->name; at++) {
		struct gp_ibs_field field = { at->name, GP_IBS_NUMBER,
					      bits(ibs, at->index, at->shift, at->width) };

		if (at->needs & ~holds || at->index >= ibs->registers.count)
			continue;
		if (at->width == 1)
			field.kind = GP_IBS_FLAG;
		else if (at->width == 64)
			field.kind = GP_IBS_ADDRESS;
		visit(context, &field);
	}
}

static uint64_t level_of(const struct gp_ibs *ibs)
{
	bool trusted = conditions(ibs) & IF_L2;
	uint64_t level = source_of(ibs)->level;

	if (did(ibs, UNCACHED) && level != LEVEL(CXL))
		return PERF_MEM_S(LVL, UNC);
	if (!did(ibs, DC_MISS))
		return LEVEL(L1);
	if (trusted && !did(ibs, L2_MISS))
		return LEVEL(L2);
	if (trusted && did(ibs, LOAD) && level)
		return bits(ibs, OP_DATA2, 4, 1) && level != LEVEL(L3) ? level | REMOTE : level;
	return did(ibs, NO_MAB) ? LEVEL(LFB) : 0;
}

bool gp_ibs_access(const struct gp_ibs *ibs, struct gp_ibs_access *access)
{
	uint64_t level;

	if (!ibs->is_op || !(did(ibs, LOAD) || did(ibs, STORE)))
		return false;
	level = level_of(ibs);
	*access = (struct gp_ibs_access){
		.has_address = did(ibs, LINEAR_VALID),
		.address = bits(ibs, DC_LINEAR, 0, 64),
		.has_latency = did(ibs, LOAD) && did(ibs, DC_MISS),
		.latency = bits(ibs, OP_DATA3, 32, 16),
		.data_source = (did(ibs, LOAD) ? PERF_MEM_S(OP, LOAD) : PERF_MEM_S(OP, STORE)) |
			       (level ? level | PERF_MEM_S(LVL, HIT) : PERF_MEM_S(LVL, NA)),
	};
	return true;
}
