/* The records that the kernel would have written, had the recording begun before the target. */
#pragma once

#include "record/journal.h"
#include "symbols/object.h"

struct gp_comm_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	char comm[];
};

/* FORK and EXIT. */
struct gp_task_record {
	struct perf_event_header header;
	uint32_t pid, parent_pid, tid, parent_tid;
};

struct gp_mmap2_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, length, file_offset;
	union {
		struct {
			uint32_t major, minor;
			uint64_t inode, generation;
		};
		struct {
			uint8_t build_id_size, reserved[3], build_id[20];
		};
	};
	uint32_t protection, flags;
	char path[];
};

struct gp_synthesis {
	struct gp_objects *objects;
	bool data_maps; /* those that hold no code, too */
	/* Gets each record, with a trailer whose time and id are 0. */
	void (*take)(void *context, const struct perf_event_header *record);
	void *context;
};

/* The kernel and its modules. Nothing, where this user may not know their addresses. */
void gp_synthesize_kernel(const struct gp_synthesis *synthesis);
/* A process's maps, and its threads' names. `only`, unless 0, is the one thread to name. */
void gp_synthesize_process(const struct gp_synthesis *synthesis, pid_t pid, pid_t only);
void gp_synthesize_machine(const struct gp_synthesis *synthesis);
