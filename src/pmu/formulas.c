/*
 * The formulas follow the vendors' definitions: Intel's Top-down Microarchitecture Analysis and
 * its event lists, AMD's "Performance Measurement" and "Pipeline Utilization" tables in each
 * Processor Programming Reference, and Arm's Telemetry Specification for each Neoverse core.
 *
 * Where a published category is implied by the others it is computed as what they leave. That
 * spares a counter, so that a set fits beside the NMI watchdog, and the shares add up to 100%.
 *
 * Events are in no group unless the hardware needs one. A group that is one counter too large is
 * accepted and then never runs, while single events take turns and give marked estimates.
 */
#include "pmu/formulas.h"

#include <stddef.h>

#define INTEL_BIG (GP_CORE_SKYLAKE | GP_CORE_SUNNY_COVE | GP_CORE_GOLDEN_COVE)
#define INTEL (INTEL_BIG | GP_CORE_OTHER_INTEL)
#define ZEN (GP_CORE_ZEN2 | GP_CORE_ZEN3 | GP_CORE_ZEN4 | GP_CORE_ZEN5)
#define NEOVERSE                                                                                   \
	(GP_CORE_NEOVERSE_N1 | GP_CORE_NEOVERSE_N2_EARLY | GP_CORE_NEOVERSE_N2 |                   \
	 GP_CORE_NEOVERSE_N3 | GP_CORE_NEOVERSE_V1 | GP_CORE_NEOVERSE_V2 | GP_CORE_NEOVERSE_V3)
#define ANY_CORE (~0U)

/* clang-format off */
#define PERCENT(name, part, whole) { name, "%", "100 * (" part ") / (" whole ")" }
/* A difference of counters that are read one after another can come out just below 0. */
#define SHARE(name, slots, all) { name, "%", "max(0, 100 * (" slots ") / (" all "))" }
#define MPKI(name, misses) { name " MPKI", "", "1000 * " misses " / instructions" }
#define LINES(name, lines) { name " bandwidth", "MB/s", "64000 * (" lines ") / duration_time" }
#define MEBIBYTES(name, mib) { name " bandwidth", "MB/s", "1048576000 * " mib " / duration_time" }

/* Each argument is a number of the pipeline's slots. */
#define TOPDOWN(all, retiring, speculation, frontend, backend) \
	SHARE("retiring", retiring, all), SHARE("bad speculation", speculation, all), \
	SHARE("frontend bound", frontend, all), SHARE("backend bound", backend, all)

#define INTEL_METRICS "topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound"
#define INTEL_TOPDOWN \
	TOPDOWN("topdown-retiring + topdown-bad-spec + topdown-fe-bound + topdown-be-bound", \
		"topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound")

#define ZEN_TOPDOWN(design, width) \
	{ "topdown", design, \
	  "cycles ex_ret_ops:=c1 de_src_op_disp.all:=7aa " \
	  "de_no_dispatch_per_slot.no_ops_from_frontend:=1000001a0 " \
	  "de_no_dispatch_per_slot.backend_stalls:=100001ea0", \
	  { TOPDOWN(width " * cycles", "ex_ret_ops", "de_src_op_disp.all - ex_ret_ops", \
		    "de_no_dispatch_per_slot.no_ops_from_frontend", \
		    "de_no_dispatch_per_slot.backend_stalls"), \
	    SHARE("SMT contention", \
		  width " * cycles - de_src_op_disp.all - " \
		  "de_no_dispatch_per_slot.no_ops_from_frontend - " \
		  "de_no_dispatch_per_slot.backend_stalls", width " * cycles") } }

#define ZEN_TLB(designs, itlb_walks) \
	{ "tlb", designs, \
	  "instructions ls_dispatch.all:=729 ls_l1_d_tlb_miss.all_l2_miss:=f045 " \
	  "bp_l1_tlb_miss_l2_tlb_miss.all:=" itlb_walks, \
	  { PERCENT("dTLB miss rate", "ls_l1_d_tlb_miss.all_l2_miss", "ls_dispatch.all"), \
	    MPKI("dTLB", "ls_l1_d_tlb_miss.all_l2_miss"), \
	    MPKI("iTLB", "bp_l1_tlb_miss_l2_tlb_miss.all") } }

/*
 * The slots after a pipeline flush count as stalls, and belong to bad speculation. Each `flush`
 * event moves `front` cycles from the frontend's stalls and `back` from the backend's.
 */
#define NEOVERSE_TOPDOWN(design, width, stalled_front, flush, code, front, back) \
	{ "topdown", design, \
	  "cycles op_retired:=3a op_spec:=3b stall_slot_backend:=3d stall_slot_frontend:=3e " \
	  flush ":=" code, \
	  { TOPDOWN(width " * cycles", \
		    NEOVERSE_USED(width, stalled_front) " * op_retired / op_spec", \
		    NEOVERSE_USED(width, stalled_front) " * (1 - op_retired / op_spec) + " \
			width " * (" front " + " back ") * " flush, \
		    stalled_front " - " width " * " front " * " flush, \
		    "stall_slot_backend - " width " * " back " * " flush) } }
#define NEOVERSE_USED(width, stalled_front) \
	"(" width " * cycles - " stalled_front " - stall_slot_backend)"

#define ZEN_CHANNEL(number, event) "amd_df/event=" event ",umask=0x38,name=dram_channel_" number "/ "

const struct gp_formula_row gp_formula_rows[] = {
	/* From Ice Lake on, the core sorts its slots itself, and the kernel names the events. */
	{ "topdown", INTEL, "{slots," INTEL_METRICS "}", { INTEL_TOPDOWN } },
	/* An E-core has them as ordinary events. */
	{ "topdown", GP_CORE_OTHER_INTEL, INTEL_METRICS, { INTEL_TOPDOWN } },
	/* A virtual machine often has only the general counters. */
	{ "topdown", GP_CORE_SUNNY_COVE | GP_CORE_GOLDEN_COVE,
	  "topdown.slots_p:=1a4 uops_retired.slots:=2c2 topdown.backend_bound_slots:=2a4 "
	  "idq_uops_not_delivered.core:=19c",
	  { TOPDOWN("topdown.slots_p", "uops_retired.slots",
		    "topdown.slots_p - uops_retired.slots - idq_uops_not_delivered.core - "
		    "topdown.backend_bound_slots",
		    "idq_uops_not_delivered.core", "topdown.backend_bound_slots") } },
	{ "topdown", GP_CORE_SKYLAKE,
	  "cycles uops_retired.retire_slots:=2c2 uops_issued.any:=10e "
	  "int_misc.recovery_cycles:=10d idq_uops_not_delivered.core:=19c",
	  { TOPDOWN("4 * cycles", "uops_retired.retire_slots",
		    "uops_issued.any - uops_retired.retire_slots + 4 * int_misc.recovery_cycles",
		    "idq_uops_not_delivered.core",
		    "4 * cycles - uops_issued.any - 4 * int_misc.recovery_cycles - "
		    "idq_uops_not_delivered.core") },
	  .note_with_smt = "slots that the core's other hyperthread used count as backend bound" },
	ZEN_TOPDOWN(GP_CORE_ZEN4, "6"),
	ZEN_TOPDOWN(GP_CORE_ZEN5, "8"),
	/* The N1 counts stalls by the cycle, and not by the slot. */
	{ "topdown", GP_CORE_NEOVERSE_N1, "cycles stall_frontend:=23 stall_backend:=24",
	  { SHARE("not stalled", "cycles - stall_frontend - stall_backend", "cycles"),
	    SHARE("frontend stalled", "stall_frontend", "cycles"),
	    SHARE("backend stalled", "stall_backend", "cycles") } },
	/* An erratum of the early N2 counts one frontend slot too many in every cycle. */
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_N2_EARLY, "5", "(stall_slot_frontend - cycles)",
			 "br_mis_pred", "10", "1", "3"),
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_N2, "5", "stall_slot_frontend",
			 "br_mis_pred", "10", "1", "3"),
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_V1, "8", "stall_slot_frontend",
			 "br_mis_pred", "10", "4", "0"),
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_V2, "8", "stall_slot_frontend",
			 "br_mis_pred", "10", "1", "3"),
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_N3, "5", "stall_slot_frontend",
			 "stall_frontend_flush", "8162", "1", "0"),
	NEOVERSE_TOPDOWN(GP_CORE_NEOVERSE_V3, "10", "stall_slot_frontend",
			 "stall_frontend_flush", "8162", "1", "0"),

	{ "cache", INTEL_BIG,
	  "instructions mem_inst_retired.all_loads:=81d0 mem_load_retired.l1_miss:=8d1 "
	  "mem_load_retired.l2_miss:=10d1 mem_load_retired.l3_miss:=20d1",
	  { PERCENT("L1D miss rate", "mem_load_retired.l1_miss", "mem_inst_retired.all_loads"),
	    PERCENT("L2 miss rate", "mem_load_retired.l2_miss", "mem_load_retired.l1_miss"),
	    PERCENT("LLC miss rate", "mem_load_retired.l3_miss", "mem_load_retired.l2_miss"),
	    MPKI("L1D", "mem_load_retired.l1_miss"), MPKI("L2", "mem_load_retired.l2_miss"),
	    MPKI("LLC", "mem_load_retired.l3_miss") } },
	/* The L3's own counters are the socket's. A core sees only where its demands were met. */
	{ "cache", ZEN,
	  "instructions ls_dispatch.all:=729 l2_cache_req_stat.dc_access_in_l2:=f864 "
	  "l2_cache_req_stat.ls_rd_blk_c:=864 ls_dmnd_fills_from_sys.dram_io_all:=4843",
	  { PERCENT("L1D miss rate", "l2_cache_req_stat.dc_access_in_l2", "ls_dispatch.all"),
	    PERCENT("L2 miss rate", "l2_cache_req_stat.ls_rd_blk_c",
		    "l2_cache_req_stat.dc_access_in_l2"),
	    MPKI("L1D", "l2_cache_req_stat.dc_access_in_l2"),
	    MPKI("L2", "l2_cache_req_stat.ls_rd_blk_c"),
	    MPKI("LLC", "ls_dmnd_fills_from_sys.dram_io_all") } },
	{ "cache", NEOVERSE,
	  "instructions l1d_cache:=4 l1d_cache_refill:=3 l2d_cache:=16 l2d_cache_refill:=17 "
	  "ll_cache_miss_rd:=37",
	  { PERCENT("L1D miss rate", "l1d_cache_refill", "l1d_cache"),
	    PERCENT("L2 miss rate", "l2d_cache_refill", "l2d_cache"),
	    MPKI("L1D", "l1d_cache_refill"), MPKI("L2", "l2d_cache_refill"),
	    MPKI("LLC", "ll_cache_miss_rd") } },

	/* Arm's generic branch events count speculated branches too, on most kernels. */
	{ "branch", NEOVERSE, "instructions br_retired:=21 br_mis_pred_retired:=22",
	  { PERCENT("branch miss rate", "br_mis_pred_retired", "br_retired"),
	    MPKI("branch", "br_mis_pred_retired") } },
	{ "branch", ANY_CORE, "instructions branches branch-misses",
	  { PERCENT("branch miss rate", "branch-misses", "branches"),
	    MPKI("branch", "branch-misses") } },

	/* A miss is a walk of the page tables. Intel's generic events count just that. */
	{ "tlb", INTEL, "instructions dTLB-loads dTLB-load-misses iTLB-load-misses",
	  { PERCENT("dTLB miss rate", "dTLB-load-misses", "dTLB-loads"),
	    MPKI("dTLB", "dTLB-load-misses"), MPKI("iTLB", "iTLB-load-misses") } },
	ZEN_TLB(GP_CORE_ZEN2, "785"),
	ZEN_TLB(ZEN, "f85"),
	{ "tlb", NEOVERSE, "instructions l1d_tlb:=25 dtlb_walk:=34 itlb_walk:=35",
	  { PERCENT("dTLB miss rate", "dtlb_walk", "l1d_tlb"),
	    MPKI("dTLB", "dtlb_walk"), MPKI("iTLB", "itlb_walk") } },

	{ "memory", INTEL, "cache-misses", { LINES("LLC miss", "cache-misses") } },
	{ "memory", ZEN, "ls_dmnd_fills_from_sys.dram_io_all:=4843",
	  { LINES("LLC miss", "ls_dmnd_fills_from_sys.dram_io_all") } },
	{ "memory", NEOVERSE, "ll_cache_miss_rd:=37", { LINES("LLC miss", "ll_cache_miss_rd") } },
	{ "memory", INTEL,
	  "uncore_imc/cas_count_read,name=dram_read/ uncore_imc/cas_count_write,name=dram_write/",
	  { MEBIBYTES("socket read", "dram_read"), MEBIBYTES("socket write", "dram_write") },
	  .of_socket = true },
	{ "memory", INTEL,
	  "uncore_imc/data_reads,name=dram_read/ uncore_imc/data_writes,name=dram_write/",
	  { MEBIBYTES("socket read", "dram_read"), MEBIBYTES("socket write", "dram_write") },
	  .of_socket = true },
	{ "memory", INTEL,
	  "uncore_imc_free_running/data_read,name=dram_read/ "
	  "uncore_imc_free_running/data_write,name=dram_write/",
	  { MEBIBYTES("socket read", "dram_read"), MEBIBYTES("socket write", "dram_write") },
	  .of_socket = true },
	{ "memory", GP_CORE_ZEN4 | GP_CORE_ZEN5,
	  "amd_umc/event=0xa,rdwrmask=1,name=umc_cas_cmd.rd/ "
	  "amd_umc/event=0xa,rdwrmask=2,name=umc_cas_cmd.wr/",
	  { LINES("socket read", "umc_cas_cmd.rd"), LINES("socket write", "umc_cas_cmd.wr") },
	  .of_socket = true },
	{ "memory", GP_CORE_ZEN2 | GP_CORE_ZEN3,
	  ZEN_CHANNEL("0", "0x07") ZEN_CHANNEL("1", "0x47") ZEN_CHANNEL("2", "0x87")
	  ZEN_CHANNEL("3", "0xc7") ZEN_CHANNEL("4", "0x107") ZEN_CHANNEL("5", "0x147")
	  ZEN_CHANNEL("6", "0x187") ZEN_CHANNEL("7", "0x1c7"),
	  { LINES("socket", "dram_channel_0 + dram_channel_1 + dram_channel_2 + dram_channel_3 + "
			    "dram_channel_4 + dram_channel_5 + dram_channel_6 + dram_channel_7") },
	  .of_socket = true },
	{ NULL },
};
/* clang-format on */
