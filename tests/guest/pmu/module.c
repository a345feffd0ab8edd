// SPDX-License-Identifier: MIT
/* Loading the model, and the two instructions that drive it: both trap as invalid opcodes. */
#include "model.h"

#include <asm/trapnr.h>
#include <linux/delay.h>
#include <linux/kdebug.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#define UD2 0x0b0f
#define RDPMC 0x330f
#define AS_PROFILE -1

static char *cpu = "zen", *vendor;
static int family = AS_PROFILE, model = AS_PROFILE, watchdog = AS_PROFILE, user_time = AS_PROFILE;
static struct settings settings = {
	.read_us = 200, .cpu1_factor = 1, .swfilt = true, .user_rdpmc = true
};
static unsigned int rdpmc_us;
static unsigned long rdpmcs;

#define PARAMETER(name, variable, type, mode, text)                                                \
	module_param_named(name, variable, type, mode);                                            \
	MODULE_PARM_DESC(name, text)

PARAMETER(cpu, cpu, charp, 0444, "The profile: zen, skylake, sapphire, hybrid or kvm");
PARAMETER(vendor, vendor, charp, 0444, "For /proc/cpuinfo");
PARAMETER(family, family, int, 0444, "For /proc/cpuinfo");
PARAMETER(model, model, int, 0444, "For /proc/cpuinfo");
PARAMETER(counters, settings.counters, uint, 0444, "General counters, the watchdog's included");
PARAMETER(watchdog, watchdog, int, 0444, "Whether the NMI watchdog takes a counter");
PARAMETER(user_time, user_time, int, 0444, "Whether a counter's page has cap_user_time");
PARAMETER(user_rdpmc, settings.user_rdpmc, bool, 0444, "Whether programs may use rdpmc");
PARAMETER(swfilt, settings.swfilt, bool, 0444, "Whether IBS can leave the kernel out");
PARAMETER(rdpmc_us, rdpmc_us, uint, 0444, "Time that each rdpmc takes, besides the trap's own");
PARAMETER(read_us, settings.read_us, uint, 0444, "Time that a read() of a group takes");
PARAMETER(read_cost, settings.read_cost, uint, 0444, "Events that a read() of a group retires");
PARAMETER(cpu1_factor, settings.cpu1_factor, uint, 0444,
	  "How much more a reading retires on CPU 1");
PARAMETER(by_time, settings.by_time, bool, 0444, "Whether counters also count each nanosecond");
PARAMETER(rdpmcs, rdpmcs, ulong, 0644, "How often programs have used rdpmc");

/* Modules are given neither. */
static int (*report_overflow)(struct perf_event *, struct perf_sample_data *, struct pt_regs *);
static struct perf_callchain_entry *(*follow_frames)(struct perf_event *, struct pt_regs *);

void next_period(struct hw_perf_event *hw, s64 least)
{
	s64 left = local64_read(&hw->period_left);

	if (left > 0)
		return;
	hw->last_period = hw->sample_period;
	local64_set(&hw->period_left, max_t(s64, left + hw->sample_period, least));
}

static void describe_load(struct perf_sample_data *data, const struct work *work)
{
	static const u64 levels[] = {
		[MODEL_L1] = PERF_MEM_S(LVL, L1) | PERF_MEM_S(LVLNUM, L1),
		[MODEL_L2] = PERF_MEM_S(LVL, L2) | PERF_MEM_S(LVLNUM, L2),
		[MODEL_L3] = PERF_MEM_S(LVL, L3) | PERF_MEM_S(LVLNUM, L3),
		[MODEL_DRAM] = PERF_MEM_S(LVL, LOC_RAM) | PERF_MEM_S(LVLNUM, RAM),
	};

	data->addr = work->address;
	data->weight.full = work->latency;
	data->data_src.val = PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) | levels[work->source & 3];
	data->sample_flags |= PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT_TYPE | PERF_SAMPLE_DATA_SRC;
}

/* As with IBS, the call chain starts where the thread is, and the registers hold the sampled IP. */
bool take_sample(struct perf_event *event, const struct work *work, u64 period, void *raw,
		 u32 raw_bytes)
{
	struct perf_raw_record record = { .frag = { .size = raw_bytes, .data = raw } };
	u64 wanted = event->attr.sample_type;
	struct pt_regs regs = *work->regs;
	struct perf_sample_data data;

	perf_sample_data_init(&data, 0, period);
	if (work->loads)
		describe_load(&data, work);
	if (raw && (wanted & PERF_SAMPLE_RAW)) {
#if ONE_HARDWARE_CONTEXT
		data.raw = &record;
		data.sample_flags |= PERF_SAMPLE_RAW;
#else
		perf_sample_save_raw_data(&data, event, &record);
#endif
	}
	if (wanted & PERF_SAMPLE_CALLCHAIN) {
		data.callchain = follow_frames(event, work->regs);
		data.sample_flags |= PERF_SAMPLE_CALLCHAIN;
#if !ONE_HARDWARE_CONTEXT
		data.dyn_size += (1 + data.callchain->nr) * sizeof(u64);
#endif
	}
	regs.ip = work->ip ?: regs.ip;
	if (raw || event->attr.precise_ip)
		regs.flags |= PERF_EFLAGS_EXACT;
	return report_overflow(event, &data, &regs);
}

static void retire(const struct work *work)
{
	core_retire(work);
	ibs_retire(work);
}

static bool finish_ud2(struct pt_regs *regs)
{
	struct work work = { .regs = regs, .count = regs->di };

	if (regs->ax == MODEL_PLANT) {
		work.one_event = true;
		work.config = regs->si;
		work.type = regs->dx;
	} else if (regs->ax == MODEL_LOAD) {
		work.loads = true;
		work.address = regs->si;
		work.latency = regs->dx;
		work.source = regs->cx;
		work.ip = regs->r8;
	} else if (regs->ax != MODEL_RETIRE) {
		return false;
	}
	retire(&work);
	return true;
}

/* A counter that this kind of core lacks kills the program, as it does on the hardware. */
static bool finish_rdpmc(struct pt_regs *regs)
{
	u64 value;

	retire(&(struct work){ .regs = regs, .count = reading_cost(&settings, MODEL_RDPMC_COST) });
	rdpmcs++;
	if (rdpmc_us)
		udelay(rdpmc_us);
	if (!core_rdpmc(regs->cx, &value))
		return false;
	regs->ax = (u32)value;
	regs->dx = value >> 32;
	return true;
}

/* Interrupts are off here. */
static int finish_instruction(struct notifier_block *block, unsigned long kind, void *data)
{
	struct die_args *args = data;
	struct pt_regs *regs = args->regs;
	u16 opcode;

	if (kind != DIE_TRAP || args->trapnr != X86_TRAP_UD || !user_mode(regs) ||
	    copy_from_user_nofault(&opcode, (void __user *)regs->ip, sizeof(opcode)))
		return NOTIFY_DONE;
	if (opcode == UD2 ? !finish_ud2(regs) : opcode != RDPMC || !finish_rdpmc(regs))
		return NOTIFY_DONE;
	regs->ip += sizeof(opcode);
	return NOTIFY_STOP;
}

static struct notifier_block traps = { .notifier_call = finish_instruction };

/* The architecture fills a counter's page from a PMU that is not there. */
static int remember_page(struct kretprobe_instance *call, struct pt_regs *regs)
{
	*(unsigned long *)call->data = regs->si;
	return 0;
}

static int mend_page(struct kretprobe_instance *call, struct pt_regs *regs)
{
	struct perf_event_mmap_page *page = *(void **)call->data;

	page->pmc_width = COUNTER_BITS;
	page->cap_user_time &= user_time;
	page->cap_user_time_zero &= user_time;
	return 0;
}

static struct kretprobe page_probe = {
	.kp.symbol_name = "arch_perf_update_userpage",
	.entry_handler = remember_page,
	.handler = mend_page,
	.data_size = sizeof(unsigned long),
};

static void *address_of(const char *name)
{
	struct kprobe probe = { .symbol_name = name };

	if (register_kprobe(&probe))
		return NULL;
	unregister_kprobe(&probe);
	return probe.addr;
}

/* The CPUID instruction cannot be changed, but /proc/cpuinfo can. */
static void identify_as(const char *vendor_id, unsigned int family_id, unsigned int model_id)
{
	int number;

	for_each_online_cpu(number)
	{
		struct cpuinfo_x86 *info = &cpu_data(number);

		strscpy(info->x86_vendor_id, vendor_id, sizeof(info->x86_vendor_id));
		info->x86 = family_id;
		info->x86_model = model_id;
	}
}

static void unload(void)
{
	unregister_die_notifier(&traps);
	/* The timer that rotates events may fire once more after the last has gone. */
	msleep(20);
	ibs_unregister();
	core_unregister();
	unregister_kretprobe(&page_probe);
	free_folders();
	identify_as(boot_cpu_data.x86_vendor_id, boot_cpu_data.x86, boot_cpu_data.x86_model);
}
module_exit(unload);

static int __init load(void)
{
	const struct profile *profile = find_profile(cpu);
	int error;

	report_overflow = address_of("perf_event_overflow");
	follow_frames = address_of("perf_callchain");
	if (!profile || !report_overflow || !follow_frames)
		return -EINVAL;
	settings.watchdog = watchdog == AS_PROFILE ? profile->watchdog : watchdog;
	user_time = user_time == AS_PROFILE ? profile->user_time : !!user_time;
	error = register_kretprobe(&page_probe);
	if (error)
		return error;
	identify_as(vendor ?: profile->vendor, family == AS_PROFILE ? profile->family : family,
		    model == AS_PROFILE ? profile->model : model);
	error = core_register(profile, &settings);
	if (!error && profile->ibs)
		error = ibs_register(&settings);
	if (!error)
		error = register_die_notifier(&traps);
	if (error)
		unload();
	return error;
}
module_init(load);

MODULE_DESCRIPTION("The PMUs of a modelled CPU, for gateprof's tests in an emulated guest");
MODULE_LICENSE("Dual MIT/GPL");
