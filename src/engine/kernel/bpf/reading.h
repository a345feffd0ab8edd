/* What reader.bpf.c and its loader both know. */
#pragma once

#define GP_READER_MEMBERS 32  /* of one group */
#define GP_READER_COUNTERS 64 /* on one CPU: a memory controller has several */

/* The counters that a CPU owns, and the member of the group that each adds to. */
struct gp_owned_counters {
	unsigned count;
	unsigned char members[GP_READER_COUNTERS];
};

/* The bits of `read` and `failed`, and the arrays, are by member. */
struct gp_uncore_reading {
	unsigned long long started_ns, ended_ns;
	unsigned read, failed;
	struct {
		unsigned long long value, enabled_ns, running_ns;
	} members[GP_READER_MEMBERS];
};
