/*
 * Attaching programs. Every attachment is a descriptor, appended to `fds` (int), so the kernel
 * undoes all of them however gateprof ends. closer.h closes them.
 */
#pragma once

#include "engine/kernel/programs.h"

struct uprobe {
	uint64_t file_offset, semaphore_offset;
	uint64_t address; /* as the ELF file has it */
	int site;
};

/* For sorting by address. */
int kernel_compare_uprobes(const void *a, const void *b);

bool kernel_has_multi_links(void);

struct uprobe_link {
	struct bpf_program *program;
	int file;
	bool at_return;
	pid_t pid;	     /* 0 for every process */
	uint32_t generation; /* see COOKIE */
};

/* `uprobes` holds struct uprobe. */
struct gp_error *kernel_attach_uprobes(const struct kernel_programs *programs,
				       const struct uprobe_link *link, const GArray *uprobes,
				       GArray *fds);
struct gp_error *kernel_attach_kprobe(const struct kernel_programs *programs, const char *function,
				      uint64_t offset, bool at_return, int site, GArray *fds);
/* Opens a perf event that runs `program` when it fires or overflows. */
struct gp_error *kernel_attach_event(struct bpf_program *program, struct perf_event_attr attr,
				     pid_t pid, int cpu, uint64_t cookie, GArray *fds);
/* The same on each of the target's CPUs, for every process. */
struct gp_error *kernel_attach_on_cpus(const struct kernel_programs *programs,
				       struct bpf_program *program, struct perf_event_attr attr,
				       uint64_t cookie, GArray *fds);
/* To a tracepoint, by its id. The program runs on every CPU, and can attach to each only once. */
struct gp_error *kernel_attach_tracepoint(const struct kernel_programs *programs,
					  struct bpf_program *program, uint64_t id, uint64_t cookie,
					  GArray *fds);
struct gp_error *kernel_attach_raw(struct bpf_program *program, const char *tracepoint,
				   GArray *fds);
