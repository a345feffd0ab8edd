/* SPDX-License-Identifier: MIT */
/*
 * The PMUs of a CPU, for an emulated x86-64 guest, which has none. Linux's own perf core schedules
 * them, so groups, rotation, inheritance, the counter's page and reads from BPF are the real ones.
 * The model stands in for the drivers and the hardware. Nothing counts by itself: see retire.h.
 */
#pragma once

#include "retire.h"

#include <linux/perf_event.h>
#include <linux/version.h>

/* Before 6.2 a task has one context for all hardware, which IBS may not share. */
#define ONE_HARDWARE_CONTEXT (LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0))

/* Counters are numbered as in Linux: general ones from 0, then these. */
#define FIRST_FIXED 32
#define FIRST_METRIC 48
#define COUNTERS 56
#define COUNTER_BITS 48

/* An event's code is its raw encoding. */
#define CODE_SLOTS 0x0400
#define CODE_FIRST_METRIC 0x8000
#define CODE_LOAD_LATENCY 0x01cd
#define CODE_LOADS_AUX 0x8203

/* The codes from `first` to `last`, under `mask`, may use only these counters. */
struct constraint {
	u64 first, last, mask, counters;
};

struct cache_event {
	u64 config, code;
};

/* One kind of core. The lists end with a row of zeros, or NULL. */
struct core_kind {
	unsigned int general, fixed;
	unsigned int max_precise;
	bool has_metrics; /* PERF_METRICS */
	bool level_3_on_counter_0;
	bool needs_loads_aux;
	bool precise_by_ibs;
	u64 load_latency_code;
	u64 generic[PERF_COUNT_HW_MAX];
	const struct cache_event *cache;
	const struct constraint *constraints;
	const char *const *files[3]; /* "format/event=config:0-7" */
};

struct profile {
	const char *name;
	const char *vendor;
	unsigned int family, model;
	const struct core_kind *kinds[2]; /* a hybrid CPU's last CPU is of the second kind */
	bool watchdog, ibs, user_time;
};

/* The module's parameters, with the profile's values where none was given. */
struct settings {
	unsigned int counters; /* general ones, or 0 for the profile's */
	unsigned int read_us, read_cost;
	unsigned int cpu1_factor; /* so many times as much is retired by a reading on CPU 1 */
	bool by_time, watchdog, swfilt, user_rdpmc;
};

/* What one request retires. */
struct work {
	struct pt_regs *regs;
	u64 count;
	bool one_event;
	u64 type, config;
	bool loads;
	u64 address, latency, source, ip;
};

/* What a reading of the counters retires on this CPU. */
static inline u64 reading_cost(const struct settings *settings, u64 cost)
{
	return raw_smp_processor_id() == 1 ? cost * settings->cpu1_factor : cost;
}

/* profiles.c */
const struct profile *find_profile(const char *name);

/* sysfs.c: a PMU's folders, from lists of "PATH=CONTENT". They last until free_folders(). */
const struct attribute_group **make_folders(const char *const *const *lists, unsigned int count);
void free_folders(void);

/* core.c */
int core_register(const struct profile *profile, const struct settings *settings);
void core_unregister(void);
void core_retire(const struct work *work);
/* False for a counter that this CPU lacks. */
bool core_rdpmc(u32 number, u64 *value);

/* ibs.c */
int ibs_register(const struct settings *settings);
void ibs_unregister(void);
void ibs_retire(const struct work *work);
/* Hands a precise event of the core PMU to ibs_op, and returns what event_init() must. */
int ibs_forward(struct perf_event *event);

/* module.c */
/* Starts the next period, of `least` or more. */
void next_period(struct hw_perf_event *hw, s64 least);
/* Delivers a sample with the work's load in it, if any. True if the event must be throttled. */
bool take_sample(struct perf_event *event, const struct work *work, u64 period, void *raw,
		 u32 raw_bytes);
