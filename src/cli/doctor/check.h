/* `gateprof doctor --check`: measuring code whose counts are known, on this machine's counters. */
#pragma once

#include <stdbool.h>

/* What one call of each workload does. */
#define CHECK_INSTRUCTIONS 1000
#define CHECK_BRANCHES 500
#define CHECK_FAULTS 5
#define CHECK_SPIN_NS 200000

#define CHECK_CALLS 100
#define CHECK_THREADS 40
#define CHECK_CALLS_IN_A_THREAD 2

/* Prints what held, and returns whether something held and nothing failed. */
bool doctor_check(void);

/* The target of those checks is gateprof itself, which then runs this. False: no such workload. */
bool doctor_workload(const char *name);
